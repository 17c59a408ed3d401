"""The part of the state machine that decides on a failed attempt, from the policy and from how other ranks fare."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Decision, Judged
from rankmedic.model.kinds import Behavior, ExitType, Need, Reaction
from rankmedic.model.messages import State
from rankmedic.model.policy import Policy
from rankmedic.model.verdict import Verdict
from rankmedic.supervision import actions as do
from rankmedic.supervision import events as on
from rankmedic.supervision import repeats
from rankmedic.supervision.actions import Action
from rankmedic.supervision.failed_inputs import allow
from rankmedic.supervision.outages import may_probe
from rankmedic.supervision.policy import decide
from rankmedic.supervision.ranks import decided, give_up_waiting, queue_retry, record
from rankmedic.supervision.run_skips import allowance
from rankmedic.supervision.skipping import is_a_search, reconsider, since_last_skip
from rankmedic.supervision.state import Moment, RankQueue, RunState, StageState
from rankmedic.text.words import count, duration

_HELD = "Other ranks fail alike, so it waits until a probe passes. This costs it no retry."


def judge(run: RunState, event: on.Classified, now: Moment) -> Iterator[Action]:
    stage, verdict, queue = event.stage, event.verdict, event.stage.queue
    assert queue
    attempts = since_last_skip(stage.ledger.of_run(event.rank, stage.run))
    last, evictions = attempts[-1], sum(map(_was_evicted, attempts))
    attempts = [*(each for each in attempts[:-1] if not _was_evicted(each)), last]
    yield from _watch_for_outage(run, event, attempts, now)
    outage, policy = queue.outages.current, run.settings.policy
    is_in_outage = outage and queue.outages.holds(verdict, attempts, policy)
    if _was_evicted(last):
        decision = _after_eviction(last, evictions, policy)
    elif is_in_outage:
        decision = Decision(True, _HELD, resources=last.started.resources, is_held=True)
    else:
        verdict, decision = _decide(run, event, queue, attempts)
    if outage:
        outage.probes.discard(event.rank)
    if queue.cannot_go_on and decision.retry:
        decision = Decision(False, f"Not retried, because {queue.cannot_go_on}. Run the same command again to resume.")
    judged = Judged(at=now.wall, rank=event.rank, attempt=last.started.attempt, verdict=verdict, decision=decision)
    yield record(stage, judged)
    if outage and is_in_outage and decision.is_held and not may_probe(verdict, attempts, policy):
        outage.parked.append(event.rank)
    elif decision.retry:
        queue_retry(queue, stage.ledger.attempts[event.rank][-1], now)
    yield from _ease_off(stage, queue, judged, last, now)
    was_tripped = queue.breaker.cause
    queue.breaker.failed(judged)
    if queue.breaker.cause and not was_tripped:
        yield do.Withdraw(stage)


def _was_evicted(attempt: Attempt) -> bool:
    return bool(attempt.ended and attempt.ended.state in (State.EVICTED, State.NODE_GONE))


def _after_eviction(last: Attempt, evictions: int, policy: Policy) -> Decision:
    if evictions > policy.max_evictions:
        return Decision(False, f"It has lost its pod {count(evictions, 'time')}, which is over --max-evictions.")
    reason = f"It starts again at no cost to its budget ({evictions} of {policy.max_evictions} times)."
    return Decision(True, reason, resources=last.started.resources, is_held=True)


def _watch_for_outage(
    run: RunState, event: on.Classified, attempts: Sequence[Attempt], now: Moment
) -> Iterator[Action]:
    stage, verdict, queue, policy = event.stage, event.verdict, event.stage.queue, run.settings.policy
    assert queue
    watch, last = queue.outages, attempts[-1]
    if queue.schedule.in_order or event.rank in queue.failed_earlier or not watch.holds(verdict, attempts, policy):
        return
    if watch.current is None and (stage.completed or repeats.was_under_way(last)):
        for witness in watch.witness(verdict, attempts, policy, len(stage.ledger.hosts))[:-1]:
            judged = stage.ledger.attempts[witness.started.rank][-1].judged
            if judged and judged.decision.retry and not is_a_search(judged.decision):
                free = replace(judged.decision, reason=_HELD, is_held=True)
                yield record(stage, replace(judged, at=now.wall, decision=free))
    if (outage := watch.current) is None:
        return
    is_probe = event.rank in outage.probes
    outage.failed(last, verdict, now.wall)
    if is_probe and now.wall - outage.began >= policy.outage_patience:
        give_up_waiting(queue)
        waited = f"{verdict.phrase} has failed every attempt for {duration(now.wall - outage.began)}"
        yield decided(stage, f"{waited}, which is over --outage-patience. Ranks now use up their retries.", now)
    elif is_probe and repeats.was_under_way(last) and repeats.repeated_at(verdict, attempts):
        give_up_waiting(queue)  # the step works, and fails on particular documents


def _decide(
    run: RunState, event: on.Classified, queue: RankQueue, attempts: Sequence[Attempt]
) -> tuple[Verdict, Decision]:
    stage, verdict, settings = event.stage, event.verdict, run.settings
    decision = _by_policy(run, event, queue, attempts)
    decision = reconsider(decision, verdict, attempts, allowance(run, stage), others_passed=bool(stage.completed))
    if _is_ours_to_weigh(run, event) and not is_a_search(decision):
        passed_since = queue.passed_since if stage.completed else None
        verdict, decision = repeats.weigh(verdict, decision, attempts, settings.policy, passed_since=passed_since)
    return verdict, allow(decision, verdict, stage, attempts[-1])


def _is_ours_to_weigh(run: RunState, event: on.Classified) -> bool:
    """A budget or an entry of the user's own is their rule, and what the history has taught weighs more."""
    verdict, settings, policy = event.verdict, run.settings, run.settings.policy
    is_unknown = verdict.reaction is Reaction.RETRY_TO_MAX and verdict.type is ExitType.UNKNOWN_FAILURE
    if not is_unknown or verdict.phrase in settings.spec.own:
        return False
    budget, history = policy.max_unknown_retries, settings.history
    is_learned = history and history.budget_for(verdict, budget, policy.max_retries, event.chance)
    return budget == Policy().max_unknown_retries and not is_learned


def _by_policy(run: RunState, event: on.Classified, queue: RankQueue, attempts: Sequence[Attempt]) -> Decision:
    settings, verdict, last = run.settings, event.verdict, attempts[-1]
    if event.rank in queue.failed_earlier:
        queue.failed_earlier.remove(event.rank)
        if verdict.needs == Need.DISK:
            return Decision(True, "The run was resumed, and the disk may have room now.", 0, last.started.resources)

    def is_charged(attempt: Attempt) -> bool:
        judged = attempt.judged
        return not (judged and judged.decision.is_held) or judged.verdict.signature in queue.outages.dismissed

    charged = [*filter(is_charged, attempts[:-1]), last]
    is_users_rule = verdict.phrase in settings.spec.own
    history = None if is_users_rule else settings.history
    decision = decide(verdict, charged, settings.policy, event.remedies, event.chance, history)
    is_open = not (decision.retry or is_users_rule) and len(failures(charged)) < settings.policy.max_retries
    if is_open and event.can_avoid_host and queue.hosts.may_be_at_fault(verdict, attempts):
        reason = f"One retry on another node, since {last.host} has completed no rank and others have."
        return Decision(True, reason, 0, last.started.resources)
    return decision


def _ease_off(stage: StageState, queue: RankQueue, judged: Judged, last: Attempt, now: Moment) -> Iterator[Action]:
    verdict, decision, schedule = judged.verdict, judged.decision, queue.schedule
    assert last.ended
    is_crowded = verdict.behavior is Behavior.TRANSIENT_CONFLICT or (
        verdict.needs and decision.retry and decision.resources.together
    )
    is_probe = decision.is_held and last.ended.together == 1
    if is_crowded and not is_probe and schedule.ease_off(now.steady, now.wall - last.started.at, last.ended.together):
        text = (
            f"After {verdict.phrase}, run {count(schedule.window, 'rank')} at once in place of "
            f"{schedule.capacity:,}, with staggered starts, until it eases."
        )
        yield decided(stage, text, now)
