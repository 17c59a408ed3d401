"""Turns an executor or a command, with those that it depends on, into planned stages."""

import ast
import copy
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from types import FrameType, ModuleType
from typing import Any

from rankmedic.errors import PipelineError
from rankmedic.workloads.base import PlannedWork, Workload
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.workload import CommandWorkload
from rankmedic.workloads.source import PipelineFile

_JOB_ID = re.compile(r"rankmedic-stage-(\d+)")


def is_launchable(value: object) -> bool:
    """Say whether it is a command or an executor. There can be no executor unless datatrove is imported."""
    executors = sys.modules.get("datatrove.executor.base")
    return isinstance(value, CommandDefinition) or bool(executors and isinstance(value, executors.PipelineExecutor))


def workload_of(work: Any, file: PipelineFile) -> Workload:
    if isinstance(work, CommandDefinition):
        return CommandWorkload.of(work)
    from rankmedic.workloads.datatrove.workload import DatatroveWorkload

    return DatatroveWorkload.of(work, file)


class Planner:
    """Remembers what it has planned, since a script may change or reuse an executor after its launch."""

    def __init__(self) -> None:
        self._planned: dict[int, tuple[Any, Workload]] = {}
        self._submitted: list[Workload] = []

    def needed_first(self, work: Any) -> list[Any]:
        """Return the parents that must complete before a command's inputs, and so its ranks, can be counted."""
        pairs = pairwise(self._chain(work))
        return [parent for parent, child in pairs if isinstance(child, CommandDefinition) and child.counts_its_inputs]

    def stages(self, work: Any, file: PipelineFile) -> tuple[PlannedWork, ...]:
        """Return the stages of one launch, parents first."""
        self._planned.pop(id(work), None)
        stages: list[PlannedWork] = []
        parents: list[int] = []
        for each in self._chain(work):
            if id(each) not in self._planned:
                frozen = each if isinstance(each, CommandDefinition) else _frozen(each)
                for workload in self._take_job_ids(frozen):
                    parents.append(len(stages))
                    stages.append(PlannedWork(workload))
                self._planned[id(each)] = each, workload_of(frozen, file)
            stages.append(PlannedWork(self._planned[id(each)][1], tuple(parents)))
            parents = [len(stages) - 1]
        urls = [workload.folder.url for workload in {id(e.workload): e.workload for e in stages}.values()]
        if shared := next((url for url in urls if urls.count(url) > 1), None):
            raise PipelineError(
                f"two stages share the logging_dir {shared}, so one's markers would pass for the other's"
            )
        return tuple(stages)

    def workload(self, work: Any) -> Workload:
        return self._planned[id(work)][1]

    def give_job_ids(self, executor: Any) -> None:
        """A retried stage has no one Slurm job. Its `job_id` is a name that a later `depends_job_id` may hold."""
        while hasattr(executor, "job_id") and not _JOB_ID.fullmatch(str(executor.job_id)):
            self._submitted.append(self.workload(executor))
            executor.job_id, executor = f"rankmedic-stage-{len(self._submitted)}", executor.depends

    def _take_job_ids(self, executor: Any) -> list[Workload]:
        given = str(getattr(executor, "depends_job_id", None) or "")
        if numbers := _JOB_ID.findall(given):
            executor.depends_job_id = ":".join(re.findall(r"\d[\d_]*", _JOB_ID.sub("", given))) or None
        return [self._submitted[int(number) - 1] for number in numbers]

    def _chain(self, work: Any) -> list[Any]:
        """Return the work with those that it depends on, back to the first that is planned already."""
        chain: list[Any] = []
        while work is not None:
            if not is_launchable(work):
                raise PipelineError(f"`depends` must be an executor or a command, not a {type(work).__name__}")
            if any(work is other for other in chain):
                raise PipelineError("the executors' `depends` form a loop")
            chain.insert(0, work)
            work = None if id(work) in self._planned else getattr(work, "depends", None)
        return chain


def _frozen(executor: Any) -> Any:
    frozen = copy.copy(executor)
    frozen.pipeline = copy.copy(executor.pipeline)
    if isinstance(getattr(executor, "depends", None), CommandDefinition):
        frozen.depends = None  # executor.json has no form for it
    return frozen


def modules_being_executed() -> Iterator[FrameType]:
    """Yield the frame of each module whose top level has led to this call."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            yield frame
        frame = frame.f_back


def is_in_main_block(module: ModuleType) -> bool:
    """Say whether this call comes from under the module's `if __name__ == "__main__"`."""
    for frame in (frame for frame in modules_being_executed() if frame.f_globals is vars(module)):
        with suppress(SyntaxError, ValueError):
            for node in ast.parse("".join(linecache.getlines(frame.f_code.co_filename))).body:
                if node.lineno <= frame.f_lineno <= (node.end_lineno or 0):
                    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
    return False
