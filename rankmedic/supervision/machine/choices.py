"""Finds the stages that `--ranks` and `--redo` mean. A script's stages arrive one launch at a time. Pure."""

from collections.abc import Sequence

from rankmedic.errors import RankmedicError
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.settings import RankChoice
from rankmedic.text.words import some
from rankmedic.workloads.launches import Launch


def named_stage(
    option: str, choice: RankChoice, stages: Sequence[StageState], arriving: Sequence[StageState]
) -> StageState | None:
    found = [stage for stage in arriving if choice.names(stage.number, stage.url)]
    if len(found) > 1:
        raise no_such_stage(option, choice, stages)
    return found[0] if found else None


def no_such_stage(option: str, choice: RankChoice, stages: Sequence[StageState]) -> RankmedicError:
    known = some(f"{stage.number} is {stage.url}" for stage in stages)
    return RankmedicError(f"{option} {choice.text} must name one stage, by its number or its folder: {known}")


class Selection:
    """Applies `--ranks` to stages that are about to be launched. With a stage named, or in a script, no other runs."""

    def __init__(self, choice: RankChoice | None) -> None:
        self._choice = choice
        self._is_used = False

    def apply(self, launch: Launch, stages: Sequence[StageState], arriving: Sequence[StageState]) -> None:
        choice = self._choice
        if choice is None or not arriving:
            return
        if choice.stage is None and launch.ends_at_named_stage:
            if launch.is_named:
                arriving[-1].selected = choice.ranks_of("--ranks", arriving[-1].workload)
            return
        if self._is_used:
            chosen = None
        elif choice.stage:
            chosen = named_stage("--ranks", choice, stages, arriving)
        else:
            chosen = next((stage for stage in arriving if stage.to_do), None)
        if chosen is not None:
            self._is_used = True
        for stage in arriving:
            stage.selected = choice.ranks_of("--ranks", stage.workload) if stage is chosen else frozenset()

    def apply_to_reopened(self, stage: StageState) -> None:
        """`--redo` may have made this the script's first incomplete stage."""
        if self._choice and self._choice.stage is None and not (self._is_used or stage.selected):
            self._is_used = True
            stage.selected = self._choice.ranks_of("--ranks", stage.workload)

    def refuse_if_unused(self, stages: Sequence[StageState]) -> None:
        if self._choice and self._choice.stage and not self._is_used:
            raise no_such_stage("--ranks", self._choice, stages)
