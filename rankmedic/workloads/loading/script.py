"""Runs a Python script, and hands each `run()` in it to the supervisor."""

import os
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

from rankmedic.errors import PipelineError, RankmedicError, StageFailed, describe
from rankmedic.model.report import ENDED_AT_FAILURE
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.workloads.launches import Answer, Launch, LaunchResult, ScriptEnd
from rankmedic.workloads.loading.link import Link
from rankmedic.workloads.loading.plans import Planner, is_in_main_block, modules_being_executed
from rankmedic.workloads.source import PipelineFile, PipelineSource, intercept_launches


class Script:
    ends_at_named_stage = False

    def __init__(self, source: PipelineSource, name: str, link: Link, module: ModuleType | None = None) -> None:
        self.source = source
        self.name = name
        self.link = link
        self.module = module or source.new_module(source.module)
        self.params: Mapping[str, Any] = {}
        self.is_scripted = not self.ends_at_named_stage
        self.has_launched = False
        self._planner = Planner()
        self._launchers: dict[str, ModuleType] = {}
        self._is_guarded = False
        """Every launch so far came from under `if __name__ == "__main__"`."""

    def execute(self) -> ScriptEnd:
        sys.modules[self.source.module] = self.module
        sys.argv[:] = [self.source.path, *self.source.args]
        sys.path.insert(0, self.source.search_path)
        try:
            intercept_launches(self.on_launch)
            self.main()
        except StageFailed:
            return ScriptEnd(ENDED_AT_FAILURE)
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code not in (None, 0):
                return self._raised(error)
        return ScriptEnd()

    def main(self) -> None:
        self.source.execute_in(self.module)

    def on_launch(self, work: Any) -> object:
        self.note_launch()
        return self.launch(work, is_named=False, waits=False)

    def where(self, error: BaseException) -> str:
        """Return the error as one line, with the line of the script that led to it."""
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == self.source.path]
        text = str(error) if isinstance(error, RankmedicError) else describe(error)
        summary = redact(" ".join(printable(text).split()))[:500]
        return f"{summary} (line {lines[-1]})" if lines else summary

    def note_launch(self) -> None:
        self._is_guarded = (self._is_guarded or not self.has_launched) and is_in_main_block(self.module)
        self.has_launched = True
        for frame in modules_being_executed():
            module = sys.modules.get(frame.f_globals.get("__name__", ""))
            if frame.f_globals is vars(self.module):
                self.source = replace(self.source, launch_line=self.source.launch_line or frame.f_lineno)
            elif module and vars(module) is frame.f_globals and module is not self.module:
                self._launchers[module.__name__] = module

    def launch(self, work: Any, *, is_named: bool, waits: bool, instead_of: Any = None) -> object:
        try:
            parents = self._planner.needed_first(work)
        except RankmedicError as error:
            self.link.refuse(error)
        if parents:
            self.is_scripted = True
        for parent in parents:  # without them, the ranks of this stage cannot be counted
            if self._send(parent, is_named=False, waits=True, is_parent=True).result is LaunchResult.FAILED:
                raise StageFailed("a stage that this one depends on is incomplete, or its output is wrong")
        answer = self._send(work, is_named=is_named, waits=waits, instead_of=instead_of)
        if answer.result is LaunchResult.FAILED:
            raise StageFailed(f"the stage in {self._planner.folder_of(work)} is incomplete, or its output is wrong")
        return self._planner.returned_by(work, answer)

    @property
    def file(self) -> PipelineFile:
        can_be_imported = (self._is_guarded or not self.has_launched) and not self._launchers
        return PipelineFile(self.source, self.module, can_be_imported, tuple(self._launchers.values()))

    def _send(
        self, work: Any, *, is_named: bool, waits: bool, is_parent: bool = False, instead_of: Any = None
    ) -> Answer:
        try:
            plan = self._planner.plan(work, self.file, self.link)
        except RankmedicError as error:
            self.link.refuse(error)
        launch = Launch(
            name=self.name,
            stages=plan.stages,
            blocks=waits or plan.blocks,
            is_named=is_named,
            is_scripted=self.is_scripted,
            leads_to_another=is_parent,
            ends_at_named_stage=self.ends_at_named_stage,
            params={name: str(value) for name, value in self.params.items()},
            passed_over=self._planner.passed_over(instead_of) if instead_of not in (None, work) else (),
        )
        return self.link.launch(launch, plan.runners, plan.works)

    def _raised(self, error: BaseException) -> ScriptEnd:
        if not isinstance(error, SystemExit):
            report = traceback.TracebackException.from_exception(error)
            our_folder = os.path.dirname(os.path.dirname(__file__))
            report.stack[:] = [each for each in report.stack if not each.filename.startswith(our_folder)]
            print(redact(printable("".join(report.format()))).rstrip(), file=sys.stderr)
        if not self.has_launched:
            self.link.refuse(PipelineError(f"{self.source.path} raised {self.where(error)} before it ran a stage"))
        return ScriptEnd(f"The script raised {self.where(error)}.", is_own_error=True)
