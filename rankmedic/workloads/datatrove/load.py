"""Loads `FILE.py:NAME` into the stages to run, and refuses what cannot be supervised."""

import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from types import ModuleType
from typing import Any

from datatrove.executor.base import PipelineExecutor
from pydantic import TypeAdapter, ValidationError

from rankmedic.errors import PipelineError, RankmedicError, describe
from rankmedic.text.words import some
from rankmedic.workloads.base import Plan, PlannedWork
from rankmedic.workloads.datatrove.source import PipelineSource, import_source, launches_withheld
from rankmedic.workloads.datatrove.workload import DatatroveWorkload, PipelineFile

DATE_PARAMETER = "scheduled_date"


def load_plan(target: str, params: Mapping[str, Any], scheduled_date: date) -> Plan:
    before = set(sys.path)
    try:
        return _load(_locate(target), params, scheduled_date)
    finally:
        # The file's folder came first while it loaded. A `prefect.py` in it must not hide what we import next.
        sys.path.sort(key=lambda folder: folder not in before)


def _load(source: PipelineSource, params: Mapping[str, Any], scheduled_date: date) -> Plan:
    try:
        module, launched = import_source(source)
    except (Exception, SystemExit) as error:
        raise PipelineError(f"cannot import {source.path}: {_explain(error, source)}") from None
    file = PipelineFile(source, module, is_script=bool(launched))
    with suppress(TypeError, ValueError):  # it is no function, which `_executor` says
        if DATE_PARAMETER in inspect.signature(vars(module).get(source.name)).parameters:  # type: ignore[arg-type]
            params = {DATE_PARAMETER: scheduled_date.isoformat(), **params}
    executor = _executor(module, source, params, launched.append)
    chain: list[Any] = []
    while executor is not None:
        if not isinstance(executor, PipelineExecutor):
            raise PipelineError(f"`depends` must be an executor, not a {type(executor).__name__}")
        if any(executor is other for other in chain):
            raise PipelineError("the executors' `depends` form a loop")
        chain.insert(0, executor)
        executor = getattr(executor, "depends", None)
    stages = tuple(
        PlannedWork(DatatroveWorkload.of(each, file), (place - 1,) if place else ()) for place, each in enumerate(chain)
    )
    urls = [stage.workload.folder.url for stage in stages]
    if shared := next((url for url in urls if urls.count(url) > 1), None):
        raise PipelineError(f"two stages share the logging_dir {shared}, so one's markers would pass for the other's")
    passed_over = tuple(
        DatatroveWorkload.of(other, file) for other in launched if not any(other is each for each in chain)
    )
    name = Path(source.path).stem + ("" if source.name == "executor" else f":{source.name}")
    return Plan(name, stages, params, passed_over)


def _locate(target: str) -> PipelineSource:
    where, colon, name = target.rpartition(":")
    if not colon or not where or not name.isidentifier():
        raise PipelineError(f"name the pipeline as FILE.py:NAME or package.module:NAME, not {target!r}")
    if where.endswith(".py") or os.sep in where:
        path = Path(where).expanduser().resolve()
        if not path.is_file() or path.suffix != ".py":
            raise PipelineError(f"there is no Python file {where}")
        taken = path.stem in sys.modules and getattr(sys.modules[path.stem], "__file__", None) != str(path)
        safe = path.stem.isidentifier() and not taken and path.stem not in sys.stdlib_module_names
        return PipelineSource(path.stem if safe else "_pipeline_file", str(path), name, str(path.parent))
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with launches_withheld(lambda _: None):  # finding a module imports its packages
            spec = importlib.util.find_spec(where)
    except Exception as error:
        raise PipelineError(f"cannot import {where}: {describe(error)}") from None
    if spec is None or not (spec.origin or "").endswith(".py"):
        raise PipelineError(f"there is no module {where}")
    return PipelineSource(where, str(spec.origin), name, os.getcwd())


def _executor(
    module: ModuleType, source: PipelineSource, params: Mapping[str, Any], on_launch: Callable[[Any], None]
) -> Any:
    where = f"{source.name} in {source.path}"
    if not hasattr(module, source.name):
        others = [name for name, value in vars(module).items() if isinstance(value, PipelineExecutor)]
        hint = f"its executors are {some(others)}" if others else 'define it outside `if __name__ == "__main__"`'
        raise PipelineError(f"there is no {where}: {hint}")
    named = getattr(module, source.name)
    if isinstance(named, PipelineExecutor):
        if params:
            raise PipelineError(f"{where} is an executor, not a function, so it takes no --param")
        return named
    if not callable(named):
        raise PipelineError(f"{where} is a {type(named).__name__}, not an executor or a function that returns one")
    arguments = _arguments(named, params, where)
    try:
        with launches_withheld(on_launch):
            made = named(**arguments)
    except (Exception, SystemExit) as error:
        raise PipelineError(f"{where} failed: {_explain(error, source)}") from None
    if not isinstance(made, PipelineExecutor):
        raise PipelineError(f"{where} returned a {type(made).__name__}, not an executor")
    return made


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


def _explain(error: BaseException, source: PipelineSource) -> str:
    if isinstance(error, RankmedicError):
        return str(error)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source.path]
    return describe(error) + (f" (line {lines[-1]})" if lines else "")
