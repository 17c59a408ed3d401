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
from rankmedic.supervision.machine import actions as do
from rankmedic.supervision.machine import events as on
from rankmedic.supervision.machine.actions import Action
from rankmedic.supervision.machine.failed_inputs import failed_in, leave_out_if_allowed
from rankmedic.supervision.machine.ranks import decided, give_up_waiting, queue_retry, record
from rankmedic.supervision.machine.run_skips import allowance
from rankmedic.supervision.machine.state import Moment, RankQueue, RunState, StageState
from rankmedic.supervision.rules import repeats
from rankmedic.supervision.rules.outages import may_probe
from rankmedic.supervision.rules.policy import decide
from rankmedic.supervision.rules.skipping import amend_for_bad_documents, is_a_search, since_last_skip
from rankmedic.text.words import count, duration

_RESUMED = "It has made progress, so it resumes from its checkpoint. This costs it no retry."
_HELD = "Other ranks fail alike, so it waits until a probe passes. This costs it no retry."


def judge(run: RunState, event: on.Classified, now: Moment) -> Iterator[Action]:
    stage, verdict = event.stage, event.verdict
    policy = run.settings.policy
    queue = stage.queue
    assert queue
    *earlier, last = since_last_skip(stage.ledger.of_run(event.rank, stage.run))
    # Free attempts count for nothing, and evictions have a budget of their own.
    earlier = [each for each in earlier if not (each.judged and _is_free(each, each.judged.verdict))]
    evictions = sum(_was_evicted(each) for each in (*earlier, last))
    attempts = [each for each in earlier if not _was_evicted(each)]
    attempts.append(last)

    is_free = _is_free(last, verdict)
    if not is_free:
        yield from _watch_for_outage(run, event, attempts, now)
    outage = queue.outages.current
    is_in_outage = outage is not None and not is_free and queue.outages.may_be_outage(verdict, attempts, policy)
    if is_free:
        queue.failed_earlier.discard(event.rank)
        decision = Decision(True, _RESUMED, resources=last.started.resources, is_held=True)
    elif _was_evicted(last):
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

    if decision.leaves_out:
        queue.inputs_left_out += len(failed_in(last))
    if outage and is_in_outage and decision.is_held and not may_probe(verdict, attempts, policy):
        outage.parked.append(event.rank)
    elif decision.retry:
        queue_retry(queue, stage.ledger.attempts[event.rank][-1], now)
    yield from _run_fewer_if_crowded(stage, queue, judged, last, now)
    was_tripped = queue.breaker.cause
    queue.breaker.failed(judged)
    if queue.breaker.cause and not was_tripped:
        yield do.Withdraw(stage)


def _is_free(attempt: Attempt, verdict: Verdict) -> bool:
    """Say whether an attempt costs no retry: it extended its checkpoint, and then was preempted, timed out or lost."""
    was_taken_away = verdict.causer in ("SCHEDULER", "NODE") and verdict.reaction is not Reaction.NEVER_RETRY
    return attempt.made_progress and (was_taken_away or verdict.needs is Need.TIME or _was_evicted(attempt))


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
    stage, verdict = event.stage, event.verdict
    policy = run.settings.policy
    queue = stage.queue
    assert queue
    watch = queue.outages
    last = attempts[-1]
    if queue.schedule.in_order or event.rank in queue.failed_earlier:
        return
    if not watch.may_be_outage(verdict, attempts, policy):
        return
    if watch.current is None and (stage.completed or repeats.was_under_way(last)):
        witnesses = watch.note_failure(verdict, attempts, policy, len(stage.ledger.hosts))
        # The earlier witnesses were judged before the outage was known, so they get their retries back.
        for witness in witnesses[:-1]:
            judged = stage.ledger.attempts[witness.started.rank][-1].judged
            if judged and judged.decision.retry and not is_a_search(judged.decision):
                free = replace(judged.decision, reason=_HELD, is_held=True)
                yield record(stage, replace(judged, at=now.wall, decision=free))
    outage = watch.current
    if outage is None:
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
    stage, verdict = event.stage, event.verdict
    policy = run.settings.policy
    decision = _by_policy(run, event, queue, attempts)
    may_skip = allowance(run, stage)
    decision = amend_for_bad_documents(decision, verdict, attempts, may_skip, others_passed=bool(stage.completed))
    if _is_unknown_with_default_budget(run, event) and not is_a_search(decision):
        passed_since = queue.passed_since if stage.completed else None
        verdict, decision = repeats.amend_for_repeats(verdict, decision, attempts, policy, passed_since=passed_since)
    return verdict, leave_out_if_allowed(decision, verdict, stage, attempts[-1], queue.inputs_left_out)


def _is_unknown_with_default_budget(run: RunState, event: on.Classified) -> bool:
    """Say whether the rule on repeats applies.

    It yields to a budget or a spec entry of the user's own, and to a budget that the history has taught.
    """
    verdict = event.verdict
    settings = run.settings
    policy = settings.policy
    is_unknown = verdict.reaction is Reaction.RETRY_TO_MAX and verdict.type is ExitType.UNKNOWN_FAILURE
    if not is_unknown or verdict.phrase in settings.spec.own:
        return False
    budget = policy.max_unknown_retries
    history = settings.history
    is_learned = history and history.budget_for(verdict, budget, policy.max_retries, event.chance)
    return budget == Policy().max_unknown_retries and not is_learned


def _by_policy(run: RunState, event: on.Classified, queue: RankQueue, attempts: Sequence[Attempt]) -> Decision:
    settings = run.settings
    verdict = event.verdict
    last = attempts[-1]
    if event.rank in queue.failed_earlier:
        queue.failed_earlier.remove(event.rank)
        if verdict.needs == Need.DISK:
            reason = "The run was resumed, and the disk may have room now."
            return Decision(True, reason, resources=last.started.resources)

    def is_charged(attempt: Attempt) -> bool:
        judged = attempt.judged
        if judged and judged.decision.is_held:
            return judged.verdict.signature in queue.outages.dismissed
        return True

    charged = [*filter(is_charged, attempts[:-1]), last]
    is_users_rule = verdict.phrase in settings.spec.own
    history = None if is_users_rule else settings.history
    decision = decide(verdict, charged, settings.policy, event.remedies, event.chance, history)
    if decision.retry or is_users_rule:
        return decision
    has_retries_left = len(failures(charged)) < settings.policy.max_retries
    if has_retries_left and event.can_avoid_host and queue.hosts.may_be_at_fault(verdict, attempts):
        reason = f"One retry on another node, since {last.host} has completed no rank and others have."
        return Decision(True, reason, resources=last.started.resources)
    return decision


def _run_fewer_if_crowded(
    stage: StageState, queue: RankQueue, judged: Judged, last: Attempt, now: Moment
) -> Iterator[Action]:
    verdict, decision = judged.verdict, judged.decision
    schedule = queue.schedule
    assert last.ended
    needs_more_room = verdict.needs and decision.retry and decision.resources.together
    is_crowded = verdict.behavior is Behavior.TRANSIENT_CONFLICT or needs_more_room
    is_probe = decision.is_held and last.ended.together == 1
    if not is_crowded or is_probe:
        return
    if schedule.halve_window(now.steady, age=now.wall - last.started.at, together=last.ended.together):
        text = (
            f"After {verdict.phrase}, run {count(schedule.window, 'rank')} at once in place of "
            f"{schedule.capacity:,}, with staggered starts, until it eases."
        )
        yield decided(stage, text, now)
