"""Finds the stages that `--ranks` and `--redo` mean. A script's stages arrive one launch at a time."""

from collections.abc import Sequence

from rankmedic.errors import RankmedicError
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.settings import RankChoice
from rankmedic.supervision.stage import Stage
from rankmedic.text.words import some
from rankmedic.workloads.launches import Launch


def named_stage(option: str, choice: RankChoice, graph: StageGraph, arriving: Sequence[Stage]) -> Stage | None:
    found = [stage for stage in arriving if choice.names(stage.number, stage.url)]
    if len(found) > 1:
        raise no_such_stage(option, choice, graph)
    return found[0] if found else None


def no_such_stage(option: str, choice: RankChoice, graph: StageGraph) -> RankmedicError:
    stages = some(f"{stage.number} is {stage.url}" for stage in graph.stages)
    return RankmedicError(f"{option} {choice.text} must name one stage, by its number or its folder: {stages}")


class Selection:
    """Applies `--ranks`. With a stage named, or in a script, no other stage runs anything."""

    def __init__(self, choice: RankChoice | None, graph: StageGraph) -> None:
        self._choice, self._graph = choice, graph
        self._is_used = False

    def apply(self, launch: Launch, arriving: Sequence[Stage]) -> None:
        if (choice := self._choice) is None or not arriving:
            return
        if choice.stage is None and launch.ends_at_named_stage:
            if launch.is_named:
                arriving[-1].select(choice.ranks or frozenset(arriving[-1].workload.ranks))
            return
        chosen = None if self._is_used else self._chosen(choice, arriving)
        self._is_used |= chosen is not None
        for stage in arriving:
            stage.select((choice.ranks or frozenset(stage.workload.ranks)) if stage is chosen else frozenset())

    def apply_to_reopened(self, stage: Stage) -> None:
        """`--redo` may have made this the script's first incomplete stage."""
        if self._choice and self._choice.stage is None and not (self._is_used or stage.selected):
            self._is_used = True
            stage.select(self._choice.ranks or frozenset(stage.workload.ranks))

    def refuse_if_unused(self) -> None:
        if self._choice and self._choice.stage and not self._is_used:
            raise no_such_stage("--ranks", self._choice, self._graph)

    def _chosen(self, choice: RankChoice, arriving: Sequence[Stage]) -> Stage | None:
        if choice.stage:
            return named_stage("--ranks", choice, self._graph, arriving)
        return next((stage for stage in arriving if stage.to_do), None)
