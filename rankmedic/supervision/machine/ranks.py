"""The part of the state machine that starts a stage's ranks and notes their exits."""

from collections.abc import Iterator

from rankmedic.diagnosis.state import Phase, phase_of
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Decided, Ended, Event, HostSeen, Judged, Resources, Result, Started
from rankmedic.model.kinds import Need
from rankmedic.model.messages import State
from rankmedic.supervision.machine import actions as do
from rankmedic.supervision.machine import events as on
from rankmedic.supervision.machine.actions import Action
from rankmedic.supervision.machine.failed_inputs import count_left_out
from rankmedic.supervision.machine.state import Moment, RankQueue, RunState, StagePhase, StageState
from rankmedic.supervision.rules.judging import Breaker
from rankmedic.supervision.rules.schedule import Schedule
from rankmedic.supervision.rules.skipping import narrowed


def take_up(run: RunState, event: on.Prepared, now: Moment) -> Iterator[Action]:
    """Queue the ranks that are to do, each from where this run left it."""
    stage = event.stage
    ledger = stage.ledger
    policy = run.settings.policy
    to_do = stage.to_do - event.adopted
    phases = {rank: phase_of(ledger.of_run(rank, stage.run)) for rank in to_do if rank in ledger.attempts}
    begun = {rank for rank, phase in phases.items() if phase is not Phase.NEW}
    fresh = (rank for rank in event.order or to_do if rank not in begun and rank not in event.adopted)
    schedule = Schedule(
        fresh, event.capacity, policy.backoff, in_order=event.keeps_order, ahead=event.ahead, pause=event.pause
    )
    queue = RankQueue(schedule, Breaker(threshold=0), event.outlives_supervisor)
    stage.queue = queue
    stage.phase = StagePhase.RUNNING
    for rank in event.adopted:
        schedule.adopt(rank, now.steady)
    for rank, phase in phases.items():
        last = ledger.attempts[rank][-1]
        if phase is Phase.INTERRUPTED:
            schedule.retry(rank, now.steady, last.started.resources)
        elif phase is Phase.RETRY_DUE:
            queue_retry(queue, last, now)
        elif phase is Phase.UNJUDGED or (phase is Phase.GIVEN_UP and last.judged and _lacked_disk(last.judged)):
            queue.unjudged.append(rank)
    queue.failed_earlier = set(queue.unjudged)
    queue.inputs_left_out = count_left_out(stage)
    if not stage.completed:
        judged_ranks = sorted((begun | event.adopted) - queue.failed_earlier)
        judged = (each for rank in judged_ranks for each in failures(ledger.of_run(rank, stage.run)))
        queue.breaker = Breaker(policy.breaker, judged)
    for rank in stage.completed:
        yield from _avoid_bad_hosts(stage, queue, rank)


def are_over(stage: StageState) -> bool:
    queue = stage.queue
    if queue is None:
        return True
    is_waiting = queue.schedule.queued or queue.outages.current
    return not (queue.running or queue.unjudged or (is_waiting and not queue.is_halted))


def advance(run: RunState, stage: StageState, now: Moment) -> Iterator[Action]:
    """Have the failed ranks classified, or else fill the engine."""
    queue = stage.queue
    assert queue
    if queue.schedule.in_order and run.script_end:
        queue.cannot_go_on = queue.cannot_go_on or "the script's process has ended"
    outage = queue.outages.current
    if outage and not (outage.probes or queue.schedule.queued or queue.unjudged):
        give_up_waiting(queue)
    if queue.unjudged:
        yield classify(stage)
    elif not queue.is_halted and (due := _take_due(queue, now)):
        attempts = [_next_attempt(stage, rank, resources, now) for rank, resources in due]
        for started in attempts:
            yield record(stage, started)
        yield do.Submit(stage, attempts)


def classify(stage: StageState) -> Action:
    assert stage.queue
    failed = stage.queue.unjudged
    stage.queue.unjudged = []
    return do.Classify(stage, failed)


def note_exit(event: on.Exited, now: Moment) -> Iterator[Action]:
    stage, ended = event.stage, event.exit
    queue = stage.queue
    rank = ended.rank
    resources = stage.ledger.attempts[rank][-1].started.resources
    if ended.progress and ended.machine and stage.ledger.hosts.get(ended.progress.host) != ended.machine:
        yield record(stage, HostSeen(at=now.wall, host=ended.progress.host, machine=dict(ended.machine)))
    result = result_of(event)
    together = queue.schedule.end(rank, now.steady, succeeded=ended.succeeded) if queue else event.together
    if result is Result.SUCCEEDED:
        stage.completed.add(rank)
    yield record(
        stage,
        Ended(
            at=now.wall,
            rank=rank,
            attempt=ended.attempt,
            result=result,
            exit_code=ended.exit_code,
            state=ended.state,
            together=together or 1,
            failed_inputs=event.failed_inputs,
            checkpoint=event.checkpoint,
            progress=narrowed(ended.progress, stage.ledger.of_run(rank, stage.run)),
        ),
    )
    if queue is None:  # a dead supervisor left it open, and `take_up` goes by the ledger
        return
    if ended.halts and result is not Result.SUCCEEDED:
        queue.cannot_go_on = ended.halts
    if result is Result.INTERRUPTED:
        queue.schedule.retry(rank, now.steady, resources)
        if outage := queue.outages.current:
            outage.probes.discard(rank)
    elif result is Result.FAILED:
        queue.unjudged.append(rank)
    else:
        if ended.progress:
            queue.usage.add(rank, ended.progress)
        yield from _note_success(stage, queue, rank, now)


def result_of(event: on.Exited) -> Result:
    if event.is_complete:
        return Result.SUCCEEDED
    is_no_failure = event.exit.state in (State.WITHDRAWN, State.STOPPED, State.TRIAL_PASSED)
    return Result.INTERRUPTED if is_no_failure else Result.FAILED


def give_up_waiting(queue: RankQueue) -> None:
    """From here on, the failures that were taken for an outage are charged to their ranks."""
    queue.unjudged += queue.outages.dismiss().parked


def _take_due(queue: RankQueue, now: Moment) -> list[tuple[int, Resources]]:
    outage = queue.outages.current
    if outage is None:
        return queue.schedule.take(now.steady)
    if probes := queue.schedule.take_probes(outage.probes_due(now.wall), now.steady):
        outage.probing_with([rank for rank, _ in probes], now.wall)
    return probes


def _note_success(stage: StageState, queue: RankQueue, rank: int, now: Moment) -> Iterator[Action]:
    attempt = stage.ledger.attempts[rank][-1]
    queue.passed_since = max(queue.passed_since, attempt.started.at)
    if outage := queue.outages.succeeded(attempt):
        for held in outage.parked:
            queue_retry(queue, stage.ledger.attempts[held][-1], now)
    for proven in queue.outages.proven_by(rank):
        yield decided(stage, proven.describe(), now)
    if queue.breaker.cause:
        number = stage.ledger.numbering.number(rank)
        yield decided(stage, f"Rank {number} succeeded, so the breaker lets the other ranks start.", now)
    queue.breaker.succeeded()
    yield from _avoid_bad_hosts(stage, queue, rank)


def _lacked_disk(judged: Judged) -> bool:
    return judged.verdict.needs == Need.DISK


def queue_retry(queue: RankQueue, failed: Attempt, now: Moment) -> None:
    """The wait counts from the end of the attempt, which may have been under an earlier supervisor."""
    assert failed.ended
    assert failed.judged
    decision = failed.judged.decision
    left = min(decision.wait, failed.ended.at + decision.wait - now.wall)
    queue.schedule.retry(failed.started.rank, now.steady + left, decision.resources, is_last=decision.is_last)


def _avoid_bad_hosts(stage: StageState, queue: RankQueue, rank: int) -> Iterator[Action]:
    if attempts := stage.ledger.of_run(rank, stage.run):
        for host, proofs in queue.hosts.succeeded(attempts):
            yield do.Avoid(stage, host, proofs)


def _next_attempt(stage: StageState, rank: int, resources: Resources, now: Moment) -> Started:
    last = stage.ledger.last(rank)
    is_redone = any(each.request for each in stage.ledger.reopened_since(rank, last))
    return Started(
        at=now.wall,
        rank=rank,
        attempt=last.started.attempt + 1 if last else 1,
        resources=resources,
        old_marker=stage.markers.get(rank),
        keeps_output=not (stage.workload.skips_completed or is_redone),
    )


def decided(stage: StageState, text: str, now: Moment) -> Action:
    return record(stage, Decided(at=now.wall, text=text))


def record(stage: StageState, record: Event) -> Action:
    stage.ledger.apply(stage.run, stage.invocation, record)
    return do.Store(stage, record)
