"""Runs a Python script, and suspends it at each `run()` so that the supervisor can run the stage instead.

The script has a greenlet of its own. Unlike a thread, that leaves it on the main thread. Unlike an exception, it can
stop the script without running a `finally` block that would remove the input of an unfinished stage.
"""

import logging
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from greenlet import getcurrent, greenlet

from rankmedic.errors import PipelineError, RankmedicError, StageFailed, describe
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.workloads.base import LaunchResult, Plan, Script, ScriptEnd
from rankmedic.workloads.loading.plans import Planner, is_in_main_block, modules_being_executed
from rankmedic.workloads.source import PipelineFile, PipelineSource, launches_intercepted, swapped

_NOT_FROM_MAIN_THREAD = "the script calls run() from a thread or a child process, where it cannot be supervised"

log = logging.getLogger(__name__)


class PythonScript(Script):
    def __init__(self, source: PipelineSource, name: str) -> None:
        self.source, self.name, self.module = source, name, source.new_module(source.module)
        self.params: Mapping[str, Any] = {}
        self.error: BaseException | None = None
        """What ended the script, if it raised."""
        self._planner, self._launchers = Planner(), dict[str, ModuleType]()
        self._argv, self._path, self._pid = [source.path, *source.args], [source.search_path], os.getpid()
        self._greenlet = greenlet(self._execute)
        self._refusal: RankmedicError | None = None
        self._has_launched = self._is_guarded = False

    def start(self) -> Plan | ScriptEnd | None:
        """Run the script to its first launch."""
        return self._switch()

    def resume(self, result: LaunchResult) -> Plan | ScriptEnd | None:
        return self._switch(result)

    def interrupt(self) -> None:
        if getcurrent() is self._greenlet and os.getpid() == self._pid:
            self._suspend(None)

    def where(self, error: BaseException) -> str:
        """Return the error as one line, with the line of the script that led to it."""
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == self.source.path]
        text = str(error) if isinstance(error, RankmedicError) else describe(error)
        return redact(" ".join(printable(text).split()))[:500] + (f" (line {lines[-1]})" if lines else "")

    def _main(self) -> None:
        self.source.execute_in(self.module)

    def _on_launch(self, executor: Any) -> object:
        if getcurrent() is not self._greenlet or os.getpid() != self._pid:
            self._refusal = PipelineError(_NOT_FROM_MAIN_THREAD)
            raise self._refusal
        self._note_launch()
        return self._launch(executor, is_named=False)

    def _note_launch(self) -> None:
        self._is_guarded = (self._is_guarded or not self._has_launched) and is_in_main_block(self.module)
        self._has_launched = True
        for frame in modules_being_executed():
            module = sys.modules.get(frame.f_globals.get("__name__", ""))
            if module is self.module and not self.source.launch_line:
                self.source = replace(self.source, launch_line=frame.f_lineno)
            elif module and module is not self.module:
                self._launchers[module.__name__] = module

    def _launch(self, work: Any, *, is_named: bool) -> object:
        self._launch_parents(work)
        result = self._suspend(lambda: self._plan(work, is_named=is_named, script=self))
        workload = self._planner.workload(work)
        if result is LaunchResult.FAILED:
            raise StageFailed(f"the stage in {workload.folder.url} is incomplete, or its output is wrong")
        if result is LaunchResult.SUBMITTED:
            self._planner.give_job_ids(work)
        return workload.result() if result is LaunchResult.COMPLETED else None

    def _launch_parents(self, work: Any) -> bool:
        """Wait for the stages without which the plan of this one cannot be made. Returns whether there are any."""
        try:
            parents = self._planner.needed_first(work)
        except RankmedicError as error:
            self._refuse(error)
        for parent in parents:
            if (
                self._suspend(partial(self._plan, parent, is_named=False, script=self, waits=True))
                is LaunchResult.FAILED
            ):
                raise StageFailed("a stage that this one depends on is incomplete, or its output is wrong")
        return bool(parents)

    def _refuse(self, error: RankmedicError) -> None:
        self._refusal = error
        self._suspend(None)

    def _plan(self, work: Any, *, waits: bool = False, **details: Any) -> Plan:
        stages = self._planner.stages(work, self._file)
        blocks = waits or stages[-1].workload.launch_blocks
        return Plan(name=self.name, stages=stages, params=self.params, blocks=blocks, **details)

    @property
    def _file(self) -> PipelineFile:
        can_be_imported = (self._is_guarded or not self._has_launched) and not self._launchers
        return PipelineFile(self.source, self.module, can_be_imported, tuple(self._launchers.values()))

    def _suspend(self, make_plan: Callable[[], Plan] | None) -> Any:
        """The plan is made outside the script, so that no `except` of the script's can swallow a refusal."""
        # This frame refers to its own greenlet, which is therefore never collected, and so never unwound.
        own = self._greenlet
        return own.parent.switch(make_plan)

    def _switch(self, *result: LaunchResult) -> Plan | ScriptEnd | None:
        name, others = self.source.module, [folder for folder in sys.path if folder not in self._path]
        outer, sys.modules[name] = sys.modules.get(name), self.module
        sys.path[:] = [*self._path, *others]
        try:
            with launches_intercepted(self._on_launch), swapped(sys, "argv", self._argv):
                step = self._greenlet.switch(*result)
        finally:
            # The script's folders come first only while it runs: a `prefect.py` there must not hide what we import.
            self._path = [folder for folder in sys.path if folder not in others]
            sys.path[:] = [*others, *self._path]
            if outer:
                sys.modules[name] = outer
        if self._refusal:
            raise self._refusal
        found: Plan | ScriptEnd | None = step() if callable(step) else step
        return found

    def _execute(self) -> ScriptEnd:
        try:
            self._main()
        except StageFailed as error:
            line = self.where(error).removeprefix(str(error))
            ending = f"The script ended at the run() of a stage that failed{line}, and no later code ran."
            return ScriptEnd(ending if line else "The stages after the one that failed were not started.")
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if os.getpid() != self._pid:
                os._exit(1 if _is_failure(error) else 0)
            self.error = error
            if _is_failure(error):
                self._show(error)
                return ScriptEnd(f"The script raised {self.where(error)}.", is_own_error=True)
        if os.getpid() != self._pid:  # a child that the script forked must not become a second supervisor
            os._exit(0)
        return ScriptEnd()

    def _show(self, error: BaseException) -> None:
        if not isinstance(error, SystemExit):
            report = traceback.TracebackException.from_exception(error)
            report.stack[:] = [
                each for each in report.stack if os.path.dirname(each.filename) != os.path.dirname(__file__)
            ]
            log.error("%s", redact(printable("".join(report.format()))).rstrip())


def _is_failure(error: BaseException) -> bool:
    return not isinstance(error, SystemExit) or error.code not in (None, 0)
