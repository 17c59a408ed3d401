"""The one function that changes a run's state. It reads no clock, no storage and no source of chance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rankmedic.errors import StorageError
from rankmedic.model.events import Result
from rankmedic.model.ranks import RankSet
from rankmedic.supervision.machine import actions as do
from rankmedic.supervision.machine import deciding, ranks
from rankmedic.supervision.machine import events as on
from rankmedic.supervision.machine.actions import Action
from rankmedic.supervision.machine.plan import Plan
from rankmedic.supervision.machine.state import (
    Moment,
    OpenLaunch,
    ParentWait,
    RunPhase,
    RunState,
    StagePhase,
    StageState,
)
from rankmedic.supervision.stop import Stop
from rankmedic.text.redact import redact
from rankmedic.text.words import count, duration
from rankmedic.workloads.launches import LaunchResult

PARENT_POLL_SECONDS = (5, 60)
"""The first and the longest pause between two looks at a parent that other machines are finishing."""


def handle(run: RunState, event: on.RunEvent, now: Moment) -> list[Action]:
    """Change the state in place, since a copy of a million ranks for each event would cost too much."""
    match event:
        case on.Launched(launch, arriving):
            run.stages += arriving
            run.active += arriving
            run.launches.append(launch)
        case on.Planned(stages, plan) if plan.claim:
            return [do.Claim(stages, plan)]
        case on.Planned(stages, plan) | on.Claimed(stages, plan):
            return _accept(run, stages, plan)
        case on.ClaimLost(stages, plan):
            return [do.MakePlan(stages, plan.is_arrival)]
        case on.Revised(stage, stage_plan) if stage_plan.is_final:
            stage.plan = stage_plan
        case on.NightClosed(closing):
            run.closing = closing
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
            return [do.MarkFolders()]
        case on.Rechecked(stage, alerts) if stage.findings:
            stage.findings = replace(stage.findings, alerts=(*alerts, *stage.findings.alerts))
        case on.Retired(stage, is_reported):
            stage.is_retired = True
            stage.is_reported = is_reported
        case on.ScriptEnded(end):
            run.script_end = end
        case on.StopAsked(reason, error):
            # A stop cuts the patience with storage short, so such an error is its effect.
            if not (run.stop and isinstance(error, StorageError)):
                run.error = run.error or error
            run.stop = run.stop or reason
        case on.TickDuringAudit() if not run.stop:
            return list(_advance_running_stages(run, now))
        case on.Tick():
            return list(_next_actions(run, now))
    return []


def _accept(run: RunState, stages: Sequence[StageState], plan: Plan) -> list[Action]:
    run.night = plan.night
    if plan.is_arrival:
        run.wishes = plan.wishes
    revisions: list[Action] = []
    for stage, own in zip(stages, plan.stages, strict=True):
        stage.claimed = own.claimed
        stage.has_nothing_new = own.has_nothing_new
        revisions.append(do.Revise(stage, own))
    return revisions


def _completed(stage: StageState) -> RankSet:
    """Return the ranks whose markers count. With `skip_completed=False`, only those of this launch do."""

    def counts(rank: int) -> bool:
        last = stage.ledger.last(rank)
        return rank not in stage.selected or bool(last and last.run == stage.run and last.result is Result.SUCCEEDED)

    marked = stage.ledger.completed(stage.markers)
    return marked if stage.workload.skips_completed else RankSet(filter(counts, marked))


def _advance_running_stages(run: RunState, now: Moment) -> Iterator[Action]:
    for stage in run.active:
        if stage.phase is StagePhase.RUNNING:
            yield from ranks.advance(run, stage, now)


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
    if (is_script_over or run.is_script_stopped) and not (run.active or run.launches):
        yield from _conclude(run)


def _conclude(run: RunState) -> Iterator[Action]:
    """Go on to the next phase that has anything to do."""
    if run.phase is RunPhase.WORKING:
        run.phase = RunPhase.AUDITING
        checks: list[Action] = [do.CheckScript()] if run.is_scripted and run.script_end else []
        checks += [_audit(stage) for stage in run.current if stage.findings is None]
        if checks:
            yield from checks
            return
    if run.phase is RunPhase.AUDITING and run.night:
        run.phase = RunPhase.CLOSING
        yield do.CloseNight()
    elif run.phase in (RunPhase.AUDITING, RunPhase.CLOSING):
        run.phase = RunPhase.MARKING
        yield do.MarkFolders()
    else:
        run.phase = RunPhase.OVER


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
            if stage.is_complete and not stage.is_audit_asked:
                yield _audit(stage)
            else:
                yield _release(run, stage)


def _audit(stage: StageState) -> Action:
    stage.is_audit_asked = True
    return do.Audit(stage)


def _release(run: RunState, stage: StageState) -> Action:
    stage.phase = StagePhase.DONE
    run.active.remove(stage)
    return do.Release(stage)


def _start_after_parents(run: RunState, stage: StageState, now: Moment) -> Iterator[Action]:
    has_ranks = bool(stage.selected and stage.world_size)
    parents = [parent for parent in stage.parents if not parent.is_retired] if has_ranks else []
    for parent in parents:
        if wait := _wait_for_others(run, stage, parent, now):
            if now.steady >= wait.look_at:
                wait.look_at = now.steady + _pause_between_looks(run, wait, now)
                yield do.LookAtParent(stage, parent)
            return
        may_be_incomplete = stage.workload.runs_after_failed_parent and not parent.blocked
        if not (parent.is_complete or may_be_incomplete):
            yield _prepare(stage, _describe_incomplete_parent(stage, parent, now))
            return
    ancestors = stage.ancestors() if parents else []
    if unaudited := [each for each in ancestors if not each.is_audit_asked]:
        yield from map(_audit, unaudited)
    elif fault := _first_fault(ancestors, stage):
        yield _prepare(stage, fault)
    elif stage.plan is None and not stage.is_plan_asked:
        stage.is_plan_asked = True
        yield do.MakePlan([stage], is_arrival=False)
    elif stage.plan is None:
        yield _prepare(stage, "the run stopped before the stage had a plan.")
    elif ancestors and stage.ledger.reopenings and stage.to_do and not stage.are_ancestors_rechecked:
        stage.are_ancestors_rechecked = True  # reopened ranks need files that the earlier audits could do without
        yield do.RecheckAncestors(stage)
    else:
        yield do.MarkFolders()
        yield _prepare(stage, stage.plan.obstacle)


def _pause_between_looks(run: RunState, wait: ParentWait, now: Moment) -> float:
    """The pause grows with the time already waited."""
    first, longest = PARENT_POLL_SECONDS
    return min(first + (now.steady - wait.since) / 10, longest, run.settings.policy.parent_grace)


def _describe_incomplete_parent(stage: StageState, parent: StageState, now: Moment) -> str:
    missing = count(parent.world_size - len(parent.completed), "rank")
    waited = now.steady - stage.wait.since if stage.wait and stage.wait.parent is parent else 0
    ending = f" in the {duration(waited)} that it waited." if waited >= 1 else "."
    return f"{missing} of its parent {parent.url} did not complete{ending}"


def _wait_for_others(run: RunState, stage: StageState, parent: StageState, now: Moment) -> ParentWait | None:
    """Return the wait for a parent's ranks on other machines, as long as one of them is at work."""
    if run.stop or parent.is_complete or not parent.has_done_its_share:
        return None
    if stage.wait is None or stage.wait.parent.number < parent.number:
        stage.wait = ParentWait(parent, since=now.steady, covered_at=now.steady, look_at=now.steady)
    wait = stage.wait
    if wait.parent is not parent:
        return None
    policy = run.settings.policy
    is_over = now.steady - wait.covered_at >= policy.parent_grace or now.steady - wait.since >= policy.parent_timeout
    # The wait ends only right after a look, which may find the ranks complete or another machine at work.
    is_look_due = wait.since < wait.look_at <= now.steady
    return wait if not is_over or is_look_due else None


def _first_fault(ancestors: Sequence[StageState], stage: StageState) -> str | None:
    """Return why the stage cannot build on these ancestors, or None if it can."""
    for ancestor in ancestors:
        if ancestor.is_wrong:
            return f"the output of {ancestor.url} is wrong."
        if ancestor.plan and ancestor.plan.obstacle:
            return ancestor.plan.obstacle
        if not ancestor.is_complete and stage.completed and not stage.workload.runs_after_failed_parent:
            return f"{ancestor.url} is incomplete."
    return None


def _prepare(stage: StageState, obstacle: str | None) -> Action:
    stage.phase = StagePhase.PREPARING
    stage.blocked = redact(f"Not started, because {obstacle}") if obstacle else None
    return do.Prepare(stage)


def _answer(run: RunState, waiting: OpenLaunch) -> Iterator[Action]:
    """Answer the script's call of `run()`, once the stages that it waits for are done and audited."""
    stages = waiting.stages
    last = stages[-1]
    if run.stop or run.is_script_stopped:
        run.launches.remove(waiting)
        return
    if not waiting.launch.blocks:
        run.launches.remove(waiting)
        yield do.Reply(waiting, LaunchResult.SUBMITTED)
        return
    if any(stage.phase is not StagePhase.DONE for stage in stages):
        return
    lineage = [stage for stage in (*last.ancestors(), last) if stage.is_complete]
    if unaudited := [stage for stage in lineage if not stage.is_audit_asked]:
        yield from map(_audit, unaudited)
        return

    run.launches.remove(waiting)
    has_wrong_output = any(stage.is_wrong for stage in lineage)
    if has_wrong_output or any(stage.to_do or stage.is_held_back for stage in stages):
        yield do.Reply(waiting, LaunchResult.FAILED)
    elif run.is_scripted and not all(stage.has_done_its_share for stage in stages):
        run.is_script_stopped = True  # --ranks left some out, and the script's next line expects them all
        yield do.StopScript()
    else:
        if last.is_complete:
            run.last_completed = last
        is_repeat = run.has_finished_before and not last.took_part
        yield do.Reply(waiting, LaunchResult.WAS_COMPLETE if is_repeat else LaunchResult.COMPLETED)
