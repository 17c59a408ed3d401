"""Runs a pipeline's file as far as it takes to get the executor that `FILE.py:NAME` names."""

import atexit
import gc
import inspect
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from rankmedic.errors import PipelineError, RankmedicError, StageFailed
from rankmedic.text.words import some
from rankmedic.workloads.launches import ScriptEnd
from rankmedic.workloads.loading.link import Link
from rankmedic.workloads.loading.plans import is_in_main_block, is_launchable, modules_being_executed
from rankmedic.workloads.loading.script import Script
from rankmedic.workloads.source import PipelineFile, PipelineSource

DATE_PARAMETER = "scheduled_date"


class NamedPipeline(Script):
    """Any other stage that the file launches on the way is supervised in its turn, as in a script."""

    ends_at_named_stage = True

    def __init__(
        self, source: PipelineSource, name: str, link: Link, variable: str, params: Mapping[str, Any], day: str
    ) -> None:
        super().__init__(source, name, link)
        self._variable = variable
        self.params = params
        self._day = day
        self._is_in_factory = False

    def main(self) -> None:
        try:
            super().main()
        except (StageFailed, KeyboardInterrupt):
            raise
        except BaseException as error:
            if self.is_scripted:
                raise
            self.link.refuse(PipelineError(f"cannot import {self.source.path}: {self.where(error)}"))
        self._launch_named()
        self.has_launched = True

    def on_launch(self, work: Any) -> object:
        named = vars(self.module).get(self._variable)
        self.note_launch()
        if not self._is_in_factory and (named is work or callable(named)):
            self._launch_named(instead_of=work)
            self._leave()
        self.is_scripted = True
        # In `from other import executor`, the other module launches it before the name is bound here.
        is_named = any(frame.f_globals.get(self._variable) is work for frame in modules_being_executed())
        return self.launch(work, is_named=is_named, waits=False)

    def _launch_named(self, instead_of: Any = None) -> None:
        try:
            work = self._executor()
        except StageFailed:
            raise
        except RankmedicError as error:
            self.link.refuse(error)
        with suppress(StageFailed):  # the report says so, and the file is over either way
            self.launch(work, is_named=True, waits=True, instead_of=instead_of)

    def _leave(self) -> NoReturn:
        """Leave in the middle of the file, whose later code expects to be a script. Its open files are closed."""
        self.link.end(ScriptEnd())
        atexit._run_exitfuncs()
        vars(self.module).clear()
        gc.collect()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(0)

    def _executor(self) -> Any:
        module = self.module
        where = f"{self._variable} in {self.source.path}"
        if not hasattr(module, self._variable):
            others = [name for name, value in vars(module).items() if is_launchable(value)]
            hint = f"its executors are {some(others)}" if others else "to run the file as a script, leave out the name"
            raise PipelineError(f"there is no {where}: {hint}")
        named = getattr(module, self._variable)
        if is_launchable(named):
            if self.params:
                raise PipelineError(f"{where} is an executor, not a function, so it takes no --param")
            return named
        if not callable(named):
            raise PipelineError(f"{where} is a {type(named).__name__}, not an executor or a function that returns one")
        with suppress(TypeError, ValueError):  # `_arguments` says what is wrong with it
            if DATE_PARAMETER in inspect.signature(named).parameters:
                self.params = {DATE_PARAMETER: self._day, **self.params}
        arguments = _arguments(named, self.params, where)
        self._is_in_factory = True
        try:
            made = named(**arguments)
        except StageFailed:
            raise
        except (Exception, SystemExit) as error:
            raise PipelineError(f"{where} failed: {self.where(error)}") from None
        if not is_launchable(made):
            raise PipelineError(f"{where} returned a {type(made).__name__}, not an executor")
        return made


class GivenPipeline(Script):
    """An executor or a command that the code of this module has made, in a process that is not ours."""

    ends_at_named_stage = True

    def __init__(self, caller: ModuleType, link: Link) -> None:
        path = getattr(caller, "__file__", None) or ""
        line = next((frame.f_lineno for frame in modules_being_executed() if frame.f_globals is vars(caller)), None)
        source = PipelineSource(
            module=caller.__name__,
            path=path,
            search_path=os.getcwd(),
            args=tuple(sys.argv[1:]),
            package=caller.__package__,
            launch_line=line,
        )
        super().__init__(source, Path(path).stem or "pipeline", link, caller)
        self._can_be_imported = os.path.isfile(path) and (line is None or is_in_main_block(caller))

    @property
    def file(self) -> PipelineFile:
        return PipelineFile(self.source, self.module, self._can_be_imported)

    def supervise(self, work: Any) -> None:
        with suppress(StageFailed):
            self.launch(work, is_named=True, waits=True)
        self.link.end(ScriptEnd())


def _arguments(factory: Any, params: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Convert each `--param` to the type of the parameter's annotation, or else to that of its default."""
    from pydantic import TypeAdapter, ValidationError

    try:
        signature = inspect.signature(factory, eval_str=True)
    except NameError:
        signature = inspect.signature(factory)
    except ValueError:
        raise PipelineError(f"{where} is not an executor or a function that returns one") from None
    try:
        signature.bind(**params)
    except TypeError as error:
        raise PipelineError(f"{where} cannot be called with these --param values: {error}") from None
    arguments = dict(params)
    for name in params.keys() & signature.parameters.keys():
        parameter = signature.parameters[name]
        kind = parameter.annotation
        if kind is parameter.empty or isinstance(kind, str):
            kind = type(parameter.default) if isinstance(parameter.default, int | float) else Any
        try:
            # The type is wrapped in a list, since pydantic refuses a `config` for a type that has its own.
            adapter = TypeAdapter(list[kind], config={"arbitrary_types_allowed": True})  # type: ignore[valid-type]
            (arguments[name],) = adapter.validate_python([params[name]])
        except ValidationError as error:
            raise PipelineError(f"--param {name}: {error.errors()[0]['msg']}") from None
    return arguments
