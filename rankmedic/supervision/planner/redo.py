"""Finds the ranks that `--redo` means, and the stages that start over without being asked."""

from collections.abc import Sequence

from rankmedic.errors import PipelineError
from rankmedic.model.events import Result
from rankmedic.model.locations import Sealed
from rankmedic.model.ranks import RankSet
from rankmedic.model.report import Outcome
from rankmedic.supervision.machine.choices import named_stage
from rankmedic.supervision.machine.plan import Reopening
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.planner.facts import Facts, StageFacts
from rankmedic.supervision.settings import RankChoice, Settings
from rankmedic.text.sealing import identity, shown
from rankmedic.text.words import some

ALL = "all"


def is_everything(redo: RankChoice) -> bool:
    """Say whether it is `--redo all`, which holds for every stage that is launched."""
    return redo.stage is None and redo.ranks is None


def requested(redo: RankChoice, facts: Facts) -> dict[StageState, Reopening] | None:
    """Resolve one `--redo`. Return None if it means none of these stages."""
    settings = facts.settings
    begun = [each.state for each in facts.stages if _has_begun(redo, each.state, settings)]
    if begun and redo.ranks is not None:
        return {}
    meant = _stages_meant(redo, facts)
    if not meant:
        return None
    reopenings = {}
    for stage in meant:
        ranks = redo.ranks_of("--redo", stage.workload)
        _refuse_part_of_moved_output(redo, stage)
        if stage not in begun:
            is_whole = len(ranks) == stage.world_size
            reopenings[stage] = Reopening(ranks, redo.text, is_whole, settings.requester)
    return reopenings


def owed_redo(stage: StageFacts, facts: Facts) -> Reopening | None:
    """Return the reopening of a stage that a script's `--redo all` did not come to, because it failed or stopped."""
    state, asked_at = stage.state, facts.home.ledger.redo_all_at
    if asked_at is None or not (facts.is_scripted and stage.was_planned and state.completed) or state is facts.home:
        return None
    started_over = [*state.ledger.starts, *(each.at for each in state.ledger.reopenings if each.whole)]
    if max(started_over, default=0) >= asked_at:
        return None
    ranks = RankSet(state.workload.ranks)
    return Reopening(ranks, ALL, is_whole=len(ranks) == state.world_size)


def has_lost_its_markers(stage: StageState) -> bool:
    """Say whether someone has removed the markers of all completed ranks, which is datatrove's way to start over."""
    if stage.completed or stage.took_part or len(stage.selected) < stage.world_size:
        return False
    for rank, attempts in stage.ledger.attempts.items():
        if attempts[-1].result is Result.SUCCEEDED and not stage.ledger.reopened_since(rank, attempts[-1]):
            return True
    return False


def refuse_other_folders(stage: StageFacts) -> None:
    """Refuse to mix the output of completed ranks with that of another input, or in another folder."""
    then, now = stage.former_setup, stage.state.workload.setup
    if then is None:
        return
    if set(map(identity, then.inputs)) != set(map(identity, now.inputs)):
        what, verb, before, after = "input", "read", then.inputs, now.inputs
    elif not set(map(identity, then.outputs)) <= set(map(identity, now.outputs)):
        what, verb, before, after = "output", "wrote to", then.outputs, now.outputs
    else:
        return
    raise PipelineError(
        f"the {what} folder has changed: the completed ranks of {stage.state.url} {verb} {_folders(before)}, and "
        f"the pipeline now has {_folders(after)}. Restore it, use a new logging_dir, or add --redo all."
    )


def _folders(sealed: Sequence[Sealed]) -> str:
    return some(map(shown, sealed), 3) or "no folder"


def _has_begun(redo: RankChoice, stage: StageState, settings: Settings) -> bool:
    """A resumed run, and a retry of a flow run or a task, go on with their redo and do not begin it again."""
    ledger = stage.ledger
    if stage.run in ledger.runs and redo.text in ledger.runs[stage.run].redo_requests:
        return True
    own = [each for each in ledger.reopenings if (each.request, each.requester) == (redo.text, settings.requester)]
    if not (own and settings.requester):
        return False
    closings = [log.closed for log in ledger.runs.values() if log.closed]
    was_completed = any(each.outcome == Outcome.COMPLETE and each.at >= own[-1].at for each in closings)
    return settings.is_retry or not was_completed


def _stages_meant(redo: RankChoice, facts: Facts) -> list[StageState]:
    """A `--redo` of ranks without a stage means the stages in which an alert names them, or else the last stage."""
    arriving = [each.state for each in facts.stages]
    if redo.stage is not None:
        named = named_stage("--redo", redo, facts.run_stages, arriving)
        return [named] if named else []
    if redo.ranks is None or facts.expected_stages == 1:
        return arriving
    wrong = []
    for stage in facts.stages:
        wrong_numbers = map(stage.state.ledger.numbering.number, stage.wrong_ranks)
        if not redo.ranks.isdisjoint(wrong_numbers):
            wrong.append(stage.state)
    if wrong:
        return wrong
    may_be_last = not facts.is_scripted or len(facts.run_stages) == facts.expected_stages
    return arriving[-1:] if may_be_last else []


def _refuse_part_of_moved_output(redo: RankChoice, stage: StageState) -> None:
    if stage.ledger.taken and redo.ranks and len(redo.ranks) < stage.world_size:
        raise PipelineError(
            f"the pipeline has moved or removed output of {stage.url}, so what follows would see only these "
            f"ranks. Run the whole stage again with --redo {stage.number}:all."
        )
