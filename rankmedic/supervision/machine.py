"""The one function that changes a run's state. It reads no clock, no storage and no source of chance."""

from collections.abc import Iterator
from dataclasses import replace

from rankmedic.errors import StorageError
from rankmedic.model.events import Result
from rankmedic.model.ranks import RankSet
from rankmedic.supervision import actions as do
from rankmedic.supervision import deciding, ranks
from rankmedic.supervision import events as on
from rankmedic.supervision.actions import Action
from rankmedic.supervision.state import Moment, OpenLaunch, ParentWait, RunState, StagePhase, StageState
from rankmedic.supervision.stop import Stop
from rankmedic.text.redact import redact
from rankmedic.text.words import count, duration
from rankmedic.workloads.launches import LaunchResult

PARENT_POLL_SECONDS = (5, 60)
"""Between two looks at a parent that other machines are finishing: at first, and at most."""


def handle(run: RunState, event: on.RunEvent, now: Moment) -> list[Action]:
    """Change the state in place, since a copy of a million ranks for each event would cost too much."""
    match event:
        case on.Launched(launch, arriving):
            run.stages += arriving
            run.active += arriving
            run.launches.append(launch)
        case on.Surveyed(stage, ledger, markers):
            stage.ledger, stage.markers = ledger, markers
            stage.completed = _completed(stage)
        case on.OthersSeen(stage) if stage.wait:
            stage.wait.covered_at = now.steady
        case on.Prepared():
            return list(ranks.take_up(run, event, now))
        case on.Exited():
            return list(ranks.note_exit(event, now))
        case on.Classified():
            return list(deciding.judge(run, event, now))
        case on.Audited(stage, findings):
            stage.findings = findings
        case on.Rechecked(stage, alerts) if stage.findings:
            stage.findings = replace(stage.findings, alerts=(*alerts, *stage.findings.alerts))
        case on.Retired(stage, is_reported):
            stage.is_retired, stage.is_reported = True, is_reported
        case on.ScriptEnded(end):
            run.script_end = end
        case on.StopAsked(reason, error):
            # A stop cuts the patience with storage short, so such an error is its effect.
            if not (run.stop and isinstance(error, StorageError)):
                run.error = run.error or error
            run.stop = run.stop or reason
        case on.Tick():
            return list(_next_actions(run, now))
    return []


def _completed(stage: StageState) -> RankSet:
    """Return the ranks whose markers count. With `skip_completed=False`, only those of this launch do."""

    def counts(rank: int) -> bool:
        last = stage.ledger.last(rank)
        return rank not in stage.selected or bool(last and last.run == stage.run and last.result is Result.SUCCEEDED)

    marked = stage.ledger.completed(stage.markers)
    return marked if stage.workload.skips_completed else RankSet(filter(counts, marked))


def _next_actions(run: RunState, now: Moment) -> Iterator[Action]:
    if 0 < run.settings.policy.run_timeout <= now.steady - run.began:
        run.stop = run.stop or Stop.TIME_LIMIT
    for stage in list(run.active):
        yield from _advance(run, stage, now)
    for launch in list(run.launches):
        yield from _answer(run, launch)
    is_script_over = run.is_script_stopped or run.script_end is not None
    # The ranks end first, since one of them may be running in the script's process.
    if run.stop and not is_script_over and all(stage.phase is not StagePhase.RUNNING for stage in run.active):
        run.is_script_stopped = True
        yield do.StopScript()
    run.is_over = (is_script_over or run.is_script_stopped) and not (run.active or run.launches)


def _advance(run: RunState, stage: StageState, now: Moment) -> Iterator[Action]:
    match stage.phase:
        case StagePhase.WAITING if all(parent.phase is StagePhase.DONE for parent in stage.parents):
            if run.stop and not stage.left_open:  # stopped or not, open attempts must be accounted for
                yield _release(run, stage)
            else:
                yield from _start_after_parents(run, stage, now)
        case StagePhase.RUNNING if run.stop:
            assert stage.queue
            stage.phase = StagePhase.STOPPING
            if run.stop.is_deliberate or not stage.queue.outlives_supervisor:
                yield do.Cancel(stage)
        case StagePhase.RUNNING if not ranks.are_over(stage):
            yield from ranks.advance(run, stage, now)
        case StagePhase.STOPPING if stage.queue and stage.queue.unjudged:
            yield ranks.classify(stage)
        case StagePhase.PREPARING | StagePhase.RUNNING | StagePhase.STOPPING:
            stage.phase = StagePhase.CLOSING
            yield do.Close(stage)
        case StagePhase.CLOSING:
            # Other machines may still be at work on a shared stage, which is then audited when a child needs it.
            yield _audit(stage) if stage.is_complete and not stage.is_audit_asked else _release(run, stage)


def _audit(stage: StageState) -> Action:
    stage.is_audit_asked = True
    return do.Audit(stage)


def _release(run: RunState, stage: StageState) -> Action:
    stage.phase = StagePhase.DONE
    run.active.remove(stage)
    return do.Release(stage)


def _start_after_parents(run: RunState, stage: StageState, now: Moment) -> Iterator[Action]:
    parents = (
        [parent for parent in stage.parents if not parent.is_retired] if stage.selected and stage.world_size else []
    )
    for parent in parents:
        if wait := _wait_for_others(run, stage, parent, now):
            if now.steady >= wait.look_at:
                first, longest = PARENT_POLL_SECONDS
                pause = min(first + (now.steady - wait.since) / 10, longest, run.settings.policy.parent_grace)
                wait.look_at = now.steady + pause
                yield do.LookAtParent(stage, parent)
            return
        if not (parent.is_complete or (stage.workload.runs_after_failed_parent and not parent.blocked)):
            missing = count(parent.world_size - len(parent.completed), "rank")
            waited = now.steady - stage.wait.since if stage.wait and stage.wait.parent is parent else 0
            ending = f" in the {duration(waited)} that it waited." if waited >= 1 else "."
            yield _prepare(stage, f"{missing} of its parent {parent.url} did not complete{ending}")
            return
    ancestors = stage.ancestors() if parents else []
    if unaudited := [each for each in ancestors if not each.is_audit_asked]:
        yield from map(_audit, unaudited)
    elif ancestors and stage.ledger.reopenings and stage.to_do and not stage.are_ancestors_rechecked:
        stage.are_ancestors_rechecked = True  # a script's earlier stages were audited before the redo was known
        yield do.RecheckAncestors(stage)
    else:
        yield _prepare(stage, next(filter(None, (_fault_of(each, stage) for each in ancestors)), None))


def _wait_for_others(run: RunState, stage: StageState, parent: StageState, now: Moment) -> ParentWait | None:
    """Return the wait for a parent's ranks on other machines, as long as one of them is at work."""
    if run.stop or parent.is_complete or not parent.has_done_its_share:
        return None
    if stage.wait is None or stage.wait.parent.number < parent.number:
        stage.wait = ParentWait(parent, now.steady, now.steady, now.steady)
    wait, policy = stage.wait, run.settings.policy
    is_over = now.steady - wait.covered_at >= policy.parent_grace or now.steady - wait.since >= policy.parent_timeout
    # It ends only right after a look, which may find the ranks complete or another machine at work.
    return wait if wait.parent is parent and (not is_over or wait.since < wait.look_at <= now.steady) else None


def _fault_of(ancestor: StageState, stage: StageState) -> str | None:
    if ancestor.is_wrong:
        return f"the output of {ancestor.url} is wrong."
    if not ancestor.is_complete and stage.completed and not stage.workload.runs_after_failed_parent:
        return f"{ancestor.url} is incomplete."
    return None


def _prepare(stage: StageState, obstacle: str | None) -> Action:
    stage.phase = StagePhase.PREPARING
    stage.blocked = obstacle and redact(f"Not started, because {obstacle}")
    return do.Prepare(stage)


def _answer(run: RunState, waiting: OpenLaunch) -> Iterator[Action]:
    stages, last = waiting.stages, waiting.stages[-1]
    if run.stop or run.is_script_stopped:
        run.launches.remove(waiting)
        return
    result = LaunchResult.SUBMITTED
    if waiting.launch.blocks:
        if any(stage.phase is not StagePhase.DONE for stage in stages):
            return
        lineage = [stage for stage in (*last.ancestors(), last) if stage.is_complete]
        if unaudited := [stage for stage in lineage if not stage.is_audit_asked]:
            yield from map(_audit, unaudited)
            return
        if any(stage.is_wrong for stage in lineage) or any(stage.to_do for stage in stages):
            result = LaunchResult.FAILED
        elif run.is_scripted and not all(stage.has_done_its_share for stage in stages):
            run.is_script_stopped = True  # --ranks left some out, and the script's next line expects them all
            run.launches.remove(waiting)
            yield do.StopScript()
            return
        else:
            run.last_completed = last if last.is_complete else run.last_completed
            is_repeat = run.has_finished_before and not last.took_part
            result = LaunchResult.WAS_COMPLETE if is_repeat else LaunchResult.COMPLETED
    run.launches.remove(waiting)
    yield do.Reply(waiting, result)
