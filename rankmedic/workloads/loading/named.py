"""Runs a pipeline's file as far as it takes to get the executor that `FILE.py:NAME` names."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from greenlet import getcurrent
from pydantic import TypeAdapter, ValidationError

from rankmedic.errors import PipelineError, RankmedicError, StageFailed
from rankmedic.text.words import some
from rankmedic.workloads.base import Plan, ScriptEnd
from rankmedic.workloads.loading.plans import is_launchable, modules_being_executed, workload_of
from rankmedic.workloads.loading.script import PythonScript
from rankmedic.workloads.source import PipelineFile, PipelineSource

DATE_PARAMETER = "scheduled_date"


class NamedPipeline(PythonScript):
    """Any other stage that the file launches on the way is supervised in its turn, as in a script."""

    ends_at_named_stage = True

    def __init__(self, source: PipelineSource, name: str, variable: str, params: Mapping[str, Any], day: date) -> None:
        super().__init__(source, name)
        self._variable, self.params, self._day = variable, params, day
        self._is_a_script = self._is_in_factory = self._is_over = False

    def resume(self, result: Any) -> Plan | ScriptEnd | None:
        return ScriptEnd() if self._is_over else super().resume(result)

    def _main(self) -> None:
        try:
            super()._main()
        except (StageFailed, KeyboardInterrupt):
            raise
        except BaseException as error:
            if self._is_a_script:
                raise
            self._refuse(PipelineError(f"cannot import {self.source.path}: {self.where(error)}"))
        self._launch_named()

    def _on_launch(self, executor: Any) -> object:
        named = vars(self.module).get(self._variable)
        if getcurrent() is self._greenlet and not self._is_in_factory and (named is executor or callable(named)):
            self._note_launch()
            self._launch_named(instead_of=executor)  # what follows expects the output to exist
        self._is_a_script = True
        return super()._on_launch(executor)

    def _launch(self, executor: Any, *, is_named: bool) -> object:
        # In `from other import executor`, the other module launches it before the name is bound here.
        is_named = any(frame.f_globals.get(self._variable) is executor for frame in modules_being_executed())
        return super()._launch(executor, is_named=is_named)

    def _launch_named(self, instead_of: Any = None) -> None:
        """The file is never resumed after this."""
        try:
            executor = self._executor()
        except StageFailed:
            raise
        except RankmedicError as error:
            self._refuse(error)
        self._is_a_script |= self._launch_parents(executor)
        self._is_over = True

        def plan() -> Plan:
            others = (workload_of(instead_of, self._file),) if instead_of not in (None, executor) else ()
            return self._plan(executor, script=self if self._is_a_script else None, passed_over=others)

        self._suspend(plan)

    def _executor(self) -> Any:
        module, where = self.module, f"{self._variable} in {self.source.path}"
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
                self.params = {DATE_PARAMETER: self._day.isoformat(), **self.params}
        arguments, self._is_in_factory = _arguments(named, self.params, where), True
        try:
            made = named(**arguments)
        except StageFailed:
            raise
        except (Exception, SystemExit) as error:
            raise PipelineError(f"{where} failed: {self.where(error)}") from None
        if not is_launchable(made):
            raise PipelineError(f"{where} returned a {type(made).__name__}, not an executor")
        return made


class GivenPipeline(NamedPipeline):
    """An executor or a command that the caller has made already."""

    def __init__(self, work: Any, file: PipelineFile, name: str) -> None:
        super().__init__(file.source, name, "", {}, date.min)
        self._work, self._given_file, self.module = work, file, file.module

    def _main(self) -> None:
        self._launch_named()

    def _executor(self) -> Any:
        return self._work

    @property
    def _file(self) -> PipelineFile:
        return self._given_file


def _arguments(factory: Any, params: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Text becomes what the parameter's annotation, or else its default, says that it is."""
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
            # In a list, since a type that has settings of its own takes no others.
            adapter = TypeAdapter(list[kind], config={"arbitrary_types_allowed": True})  # type: ignore[valid-type]
            (arguments[name],) = adapter.validate_python([params[name]])
        except ValidationError as error:
            raise PipelineError(f"--param {name}: {error.errors()[0]['msg']}") from None
    return arguments
