"""Turns an executor or a command, with those that it depends on, into the stages of a launch."""

import ast
import linecache
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from itertools import count, pairwise
from types import FrameType, ModuleType
from typing import Any

from rankmedic.errors import PipelineError
from rankmedic.model.limits import MAX_STAGES
from rankmedic.runner.inside.orders import RankRunner
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.launches import Answer, LaunchResult, PlannedWork
from rankmedic.workloads.loading.link import Link
from rankmedic.workloads.source import PipelineFile

_JOB_ID = re.compile(r"rankmedic-stage-\d+-\d+")


def is_launchable(value: object) -> bool:
    """Say whether it is a command or an executor. There can be no executor unless datatrove is imported."""
    executors = sys.modules.get("datatrove.executor.base")
    return isinstance(value, CommandDefinition) or bool(executors and isinstance(value, executors.PipelineExecutor))


@dataclass
class Plan:
    stages: tuple[PlannedWork, ...] = ()
    runners: dict[str, RankRunner] = field(default_factory=dict)
    """The runner of each stage whose ranks run in this process or in forks of it, by key."""
    works: dict[str, Any] = field(default_factory=dict)
    """The executors and commands themselves."""
    blocks: bool = True


class Planner:
    def __init__(self) -> None:
        self._launched: dict[int, tuple[Any, str]] = {}
        """Each executor or command, with the key of its latest launch."""
        self._numbers = count(1)

    def needed_first(self, work: Any) -> list[Any]:
        """Return the parents that must complete before a command's inputs, and so its ranks, can be counted."""
        needed = []
        for parent, child in pairwise(self._chain(work)):
            if not (isinstance(child, CommandDefinition) and child.counts_its_inputs):
                continue
            if id(parent) not in self._launched or hasattr(parent, "job_id"):
                needed.append(parent)
        return needed

    def plan(self, work: Any, file: PipelineFile, link: Link) -> Plan:
        plan = Plan()
        parents: list[str] = []
        for each in self._chain(work):
            if each is not work and id(each) in self._launched:
                key = self._latest_key(each)
                plan.stages += (PlannedWork(key, None),)
                parents = [key]
                continue
            # A retried stage has no one Slurm job, so its `job_id` is this key, which `depends_job_id` may hold.
            key = f"rankmedic-stage-{os.getpid()}-{next(self._numbers)}"
            job_ids = str(getattr(each, "depends_job_id", None) or "")
            parents += _JOB_ID.findall(job_ids)
            if isinstance(each, CommandDefinition):
                given: dict[str, Any] = {own.name: getattr(each, own.name) for own in fields(CommandDefinition)}
                given["depends"] = None
                described: Any = CommandDefinition(**given)
                plan.blocks = True
            else:
                from rankmedic.workloads.datatrove.planning import plan_executor

                described, runner = plan_executor(
                    each, key, file, _real_job_ids(job_ids), can_run_ranks=link.can_run_ranks, pods=link.pods
                )
                if runner:
                    plan.runners[key] = runner
                plan.blocks = not hasattr(each, "job_id")
            plan.stages += (PlannedWork(key, described, tuple(parents)),)
            plan.works[key] = each
            self._launched[id(each)] = each, key
            parents = [key]
        # A fork or this process can run a local parent's ranks only while the launch waits.
        if plan.runners:
            plan.blocks = True
        return plan

    def returned_by(self, work: Any, answer: Answer) -> object:
        """Leave the executors as their own `run()` would, and return what it would."""
        each = work
        while hasattr(each, "job_id") and id(each) in self._launched:
            each.job_id = self._latest_key(each)
            each = each.depends
        if isinstance(work, CommandDefinition) or answer.result is not LaunchResult.COMPLETED:
            return None
        from rankmedic.workloads.datatrove.planning import result_of

        return result_of(work, answer.stats)

    def folder_of(self, work: Any) -> str:
        folder = work.logging_dir
        return str(folder.resolve_paths("") if hasattr(folder, "resolve_paths") else folder).rstrip("/")

    def passed_over(self, work: Any) -> tuple[tuple[Any, int], ...]:
        if isinstance(work, CommandDefinition):
            return ()
        folder = work.logging_dir.fs, work.logging_dir.path
        return ((folder, work.world_size),)

    def _latest_key(self, work: Any) -> str:
        return self._launched[id(work)][1]

    def _chain(self, work: Any) -> list[Any]:
        """Return the work with those that it depends on, back to the first that was launched before."""
        chain: dict[int, Any] = {}
        while work is not None:
            if not is_launchable(work):
                raise PipelineError(f"`depends` must be an executor or a command, not a {type(work).__name__}")
            if id(work) in chain:
                raise PipelineError("the executors' `depends` form a loop")
            if len(chain) == MAX_STAGES:
                raise PipelineError(f"a run may have at most {MAX_STAGES:,} stages")
            is_known = bool(chain) and id(work) in self._launched
            chain[id(work)] = work
            work = None if is_known else getattr(work, "depends", None)
        return list(reversed(chain.values()))


def _real_job_ids(job_ids: str) -> str | None:
    """Return a `depends_job_id` without the keys of our own stages, or None if nothing is left."""
    if not _JOB_ID.search(job_ids):
        return job_ids or None
    slurm_ids = re.findall(r"\d[\d_]*", _JOB_ID.sub("", job_ids))
    return ":".join(slurm_ids) or None


def modules_being_executed() -> Iterator[FrameType]:
    """Yield the frame of each module whose top level has led to this call, also by way of another thread."""
    frames = sys._current_frames()
    for thread in {threading.get_ident(), threading.main_thread().ident or 0}:
        frame: FrameType | None = frames.get(thread)
        while frame:
            if frame.f_code.co_name == "<module>":
                yield frame
            frame = frame.f_back


def is_in_main_block(module: ModuleType) -> bool:
    """Say whether this call comes from under the module's `if __name__ == "__main__"`."""
    for frame in modules_being_executed():
        if frame.f_globals is not vars(module):
            continue
        with suppress(SyntaxError, ValueError):
            for node in ast.parse("".join(linecache.getlines(frame.f_code.co_filename))).body:
                if node.lineno <= frame.f_lineno <= (node.end_lineno or 0):
                    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
    return False
