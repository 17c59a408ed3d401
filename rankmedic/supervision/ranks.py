"""The part of the state machine that starts a stage's ranks, notes their exits and decides on their failures."""

from collections.abc import Iterator, Sequence

from rankmedic.diagnosis.state import Phase, phase_of
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Decided, Decision, Ended, Event, HostSeen, Judged, Resources, Result, Started
from rankmedic.model.kinds import Behavior, Need
from rankmedic.model.messages import State
from rankmedic.supervision import actions as do
from rankmedic.supervision import events as on
from rankmedic.supervision.actions import Action
from rankmedic.supervision.failed_inputs import allow
from rankmedic.supervision.judging import Breaker
from rankmedic.supervision.policy import decide
from rankmedic.supervision.run_skips import allowance
from rankmedic.supervision.schedule import Schedule
from rankmedic.supervision.skipping import narrowed, reconsider, since_last_skip
from rankmedic.supervision.state import Moment, RankQueue, RunState, StagePhase, StageState
from rankmedic.text.words import count


def take_up(run: RunState, event: on.Prepared, now: Moment) -> Iterator[Action]:
    """Queue the ranks that are to do, each from where this run left it."""
    stage, policy, ledger = event.stage, run.settings.policy, event.stage.ledger
    to_do = stage.to_do - event.adopted
    phases = {rank: phase_of(ledger.of_run(rank, stage.run)) for rank in to_do if rank in ledger.attempts}
    begun = {rank for rank, phase in phases.items() if phase is not Phase.NEW}
    fresh = (rank for rank in to_do if rank not in begun)
    schedule = Schedule(fresh, event.capacity, policy.backoff, in_order=event.keeps_order)
    queue = stage.queue = RankQueue(schedule, Breaker(0), event.outlives_supervisor)
    stage.phase = StagePhase.RUNNING
    for rank in event.adopted:
        schedule.adopt(rank, now.steady)
    for rank, phase in phases.items():
        last = ledger.attempts[rank][-1]
        if phase is Phase.INTERRUPTED:
            schedule.retry(rank, now.steady, last.started.resources)
        elif phase is Phase.RETRY_DUE:
            _queue_retry(queue, last, now)
        elif phase is Phase.UNJUDGED or (phase is Phase.GIVEN_UP and last.judged and _lacked_disk(last.judged)):
            queue.unjudged.append(rank)
    queue.failed_earlier = set(queue.unjudged)
    if not stage.completed:
        judged_ranks = sorted((begun | event.adopted) - queue.failed_earlier)
        judged = (each for rank in judged_ranks for each in failures(ledger.of_run(rank, stage.run)))
        queue.breaker = Breaker(policy.breaker, judged)
    for rank in stage.completed:
        yield from _weigh_hosts(stage, queue, rank)


def are_over(stage: StageState) -> bool:
    queue = stage.queue
    return queue is None or not (queue.running or queue.unjudged or (queue.schedule.queued and not queue.is_halted))


def advance(run: RunState, stage: StageState, now: Moment) -> Iterator[Action]:
    """Have the failed ranks classified, or else fill the engine."""
    queue = stage.queue
    assert queue
    if queue.schedule.in_order and run.script_end:
        queue.cannot_go_on = queue.cannot_go_on or "the script's process has ended"
    if queue.unjudged:
        yield classify(stage)
    elif not queue.is_halted and (due := queue.schedule.take(now.steady)):
        attempts = [_next_attempt(stage, rank, resources, now) for rank, resources in due]
        yield from (_record(stage, each) for each in attempts)
        yield do.Submit(stage, attempts)


def classify(stage: StageState) -> Action:
    assert stage.queue
    failed, stage.queue.unjudged = stage.queue.unjudged, []
    return do.Classify(stage, failed)


def note_exit(event: on.Exited, now: Moment) -> Iterator[Action]:
    stage, ended, queue = event.stage, event.exit, event.stage.queue
    rank, resources = ended.rank, stage.ledger.attempts[ended.rank][-1].started.resources
    if ended.progress and ended.machine and stage.ledger.hosts.get(ended.progress.host) != ended.machine:
        yield _record(stage, HostSeen(at=now.wall, host=ended.progress.host, machine=dict(ended.machine)))
    result = result_of(event)
    together = queue.schedule.end(rank, now.steady, succeeded=ended.succeeded) if queue else event.together
    if result is Result.SUCCEEDED:
        stage.completed.add(rank)
    yield _record(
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
            progress=narrowed(ended.progress, stage.ledger.of_run(rank, stage.run)),
        ),
    )
    if queue is None:  # a dead supervisor left it open, and `take_up` goes by the ledger
        return
    if ended.no_retry and result is not Result.SUCCEEDED:
        queue.cannot_go_on = f"the script's state before this rank could not be kept, as it has {ended.no_retry}"
    if result is Result.INTERRUPTED:
        queue.schedule.retry(rank, now.steady, resources)
    elif result is Result.FAILED:
        queue.unjudged.append(rank)
    else:
        if queue.breaker.cause:
            yield _decided(stage, f"Rank {rank} succeeded, so the breaker lets the other ranks start.", now)
        queue.breaker.succeeded()
        yield from _weigh_hosts(stage, queue, rank)


def result_of(event: on.Exited) -> Result:
    if event.is_complete:
        return Result.SUCCEEDED
    is_no_failure = event.exit.state in (State.WITHDRAWN, State.STOPPED, State.TRIAL_PASSED)
    return Result.INTERRUPTED if is_no_failure else Result.FAILED


def judge(run: RunState, event: on.Classified, now: Moment) -> Iterator[Action]:
    stage, verdict, queue = event.stage, event.verdict, event.stage.queue
    assert queue
    attempts = since_last_skip(stage.ledger.of_run(event.rank, stage.run))
    last, decision = attempts[-1], _decide(run, event, queue, attempts)
    assert last.ended
    decision = reconsider(decision, verdict, attempts, allowance(run, stage), others_passed=bool(stage.completed))
    decision = allow(decision, verdict, stage, last)
    if queue.cannot_go_on and decision.retry:
        decision = Decision(False, f"Not retried, because {queue.cannot_go_on}. Run the same command again to resume.")
    judged = Judged(at=now.wall, rank=event.rank, attempt=last.started.attempt, verdict=verdict, decision=decision)
    yield _record(stage, judged)
    schedule = queue.schedule
    if decision.retry:
        _queue_retry(queue, stage.ledger.attempts[event.rank][-1], now)
    is_crowded = verdict.behavior is Behavior.TRANSIENT_CONFLICT or (
        verdict.needs and decision.retry and decision.resources.together
    )
    if is_crowded and schedule.ease_off(now.steady, now.wall - last.started.at, last.ended.together):
        text = (
            f"After {verdict.phrase}, run {count(schedule.window, 'rank')} at once in place of "
            f"{schedule.capacity:,}, with staggered starts, until it eases."
        )
        yield _decided(stage, text, now)
    was_tripped = queue.breaker.cause
    queue.breaker.failed(judged)
    if queue.breaker.cause and not was_tripped:
        yield do.Withdraw(stage)


def _decide(run: RunState, event: on.Classified, queue: RankQueue, attempts: Sequence[Attempt]) -> Decision:
    settings, verdict, last = run.settings, event.verdict, attempts[-1]
    if event.rank in queue.failed_earlier:
        queue.failed_earlier.remove(event.rank)
        if verdict.needs == Need.DISK:
            return Decision(True, "The run was resumed, and the disk may have room now.", 0, last.started.resources)
    is_users_rule = verdict.phrase in settings.spec.own
    history = None if is_users_rule else settings.history
    decision = decide(verdict, attempts, settings.policy, event.remedies, event.chance, history)
    is_open = not (decision.retry or is_users_rule) and len(failures(attempts)) < settings.policy.max_retries
    if is_open and event.can_avoid_host and queue.hosts.may_be_at_fault(verdict, attempts):
        reason = f"One retry on another node, since {last.host} has completed no rank and others have."
        return Decision(True, reason, 0, last.started.resources)
    return decision


def _lacked_disk(judged: Judged) -> bool:
    return judged.verdict.needs == Need.DISK


def _queue_retry(queue: RankQueue, failed: Attempt, now: Moment) -> None:
    """The wait counts from the end of the attempt, which may have been under an earlier supervisor."""
    assert failed.ended
    assert failed.judged
    decision = failed.judged.decision
    left = min(decision.wait, failed.ended.at + decision.wait - now.wall)
    queue.schedule.retry(failed.started.rank, now.steady + left, decision.resources)


def _weigh_hosts(stage: StageState, queue: RankQueue, rank: int) -> Iterator[Action]:
    if attempts := stage.ledger.of_run(rank, stage.run):
        yield from (do.Avoid(stage, host, proofs) for host, proofs in queue.hosts.succeeded(attempts))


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


def _decided(stage: StageState, text: str, now: Moment) -> Action:
    return _record(stage, Decided(at=now.wall, text=text))


def _record(stage: StageState, record: Event) -> Action:
    stage.ledger.apply(stage.run, stage.invocation, record)
    return do.Store(stage, record)
