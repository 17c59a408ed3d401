"""Turns an executor, with those that it depends on, into planned stages."""

import ast
import copy
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from datatrove.executor.base import PipelineExecutor

from rankmedic.errors import PipelineError
from rankmedic.workloads.base import PlannedWork, Workload
from rankmedic.workloads.datatrove.packing import PipelineFile
from rankmedic.workloads.datatrove.workload import DatatroveWorkload

_JOB_ID = re.compile(r"rankmedic-stage-(\d+)")


class Planner:
    """Remembers the executors that it has planned, since a script may change or reuse one after its launch."""

    def __init__(self) -> None:
        self._planned: dict[int, tuple[Any, Workload]] = {}
        self._submitted: list[Workload] = []

    def stages(self, executor: Any, file: PipelineFile) -> tuple[PlannedWork, ...]:
        """Return the stages of one launch, parents first."""
        self._planned.pop(id(executor), None)
        stages: list[PlannedWork] = []
        parents: list[int] = []
        for each in self._chain(executor):
            if id(each) not in self._planned:
                frozen = copy.copy(each)
                frozen.pipeline = copy.copy(each.pipeline)
                for workload in self._take_job_ids(frozen):
                    parents.append(len(stages))
                    stages.append(PlannedWork(workload))
                self._planned[id(each)] = each, DatatroveWorkload.of(frozen, file)
            stages.append(PlannedWork(self._planned[id(each)][1], tuple(parents)))
            parents = [len(stages) - 1]
        urls = [workload.folder.url for workload in {id(e.workload): e.workload for e in stages}.values()]
        if shared := next((url for url in urls if urls.count(url) > 1), None):
            raise PipelineError(
                f"two stages share the logging_dir {shared}, so one's markers would pass for the other's"
            )
        return tuple(stages)

    def give_job_ids(self, executor: Any) -> None:
        """A retried stage has no one Slurm job. Its `job_id` is a name that a later `depends_job_id` may hold."""
        for each in self._chain(executor):
            self._submitted.append(self._planned[id(each)][1])
            each.job_id = f"rankmedic-stage-{len(self._submitted)}"

    def _take_job_ids(self, executor: Any) -> list[Workload]:
        given = str(getattr(executor, "depends_job_id", None) or "")
        if numbers := _JOB_ID.findall(given):
            executor.depends_job_id = ":".join(re.findall(r"\d[\d_]*", _JOB_ID.sub("", given))) or None
        return [self._submitted[int(number) - 1] for number in numbers]

    def _chain(self, executor: Any) -> list[Any]:
        chain: list[Any] = []
        while executor is not None:
            if not isinstance(executor, PipelineExecutor):
                raise PipelineError(f"`depends` must be an executor, not a {type(executor).__name__}")
            if any(executor is other for other in chain):
                raise PipelineError("the executors' `depends` form a loop")
            chain.insert(0, executor)
            executor = None if id(executor) in self._planned else getattr(executor, "depends", None)
        return chain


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
