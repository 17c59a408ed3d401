"""Finds the pipeline that a user names, and returns its first plan."""

import importlib.util
import os
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from rankmedic.errors import PipelineError, ScriptError, describe
from rankmedic.model.targets import split_target
from rankmedic.workloads.base import Plan
from rankmedic.workloads.loading.named import GivenPipeline, NamedPipeline
from rankmedic.workloads.loading.plans import is_in_main_block, is_launchable, modules_being_executed
from rankmedic.workloads.loading.script import PythonScript
from rankmedic.workloads.source import MAIN, PipelineFile, PipelineSource, interceptor, launches_intercepted


def load_plan(target: str, params: Mapping[str, Any], scheduled_date: date, args: Sequence[str] = ()) -> Plan:
    """`target` is a script or a module, which runs as `__main__`, or either of them followed by `:NAME`."""
    register_post_import_hook(_hook_executors, "datatrove.executor")  # a pipeline of commands never imports it
    where, variable = split_target(target)
    source = _locate(where, tuple(args), as_main=variable is None)
    name = Path(source.path).parent.name if Path(source.path).stem == MAIN else Path(source.path).stem
    script: PythonScript
    if variable:
        name += "" if variable == "executor" else f":{variable}"
        script = NamedPipeline(source, name, variable, params, scheduled_date)
    elif params:
        raise PipelineError("--param is for FILE.py:NAME. Put a script's own arguments after --")
    else:
        script = PythonScript(source, name)
    first = script.start()
    if isinstance(first, Plan):
        return first
    if first and first.problem and script.error:
        raise ScriptError(f"{where} raised {script.where(script.error)} before it ran a stage")
    raise ScriptError(f"{where} ended without calling an executor's run(). To name an executor, write {where}:NAME")


def plan_of(work: Any, caller: ModuleType) -> Plan:
    """Plan an executor or a command that the code of this module has made."""
    if not is_launchable(work):
        raise PipelineError(f"rankmedic.run takes an executor or a Command, not a {type(work).__name__}")
    if interceptor():
        raise PipelineError("this file calls rankmedic.run itself, so run it with `python`, or call run() instead")
    path = getattr(caller, "__file__", None)
    line = next((frame.f_lineno for frame in modules_being_executed() if frame.f_globals is vars(caller)), None)
    source = PipelineSource(caller.__name__, path or "", os.getcwd(), tuple(sys.argv[1:]), caller.__package__, line)
    file = PipelineFile(source, caller, can_be_imported=bool(path) and is_in_main_block(caller))
    plan = GivenPipeline(work, file, Path(path).stem if path else "pipeline").start()
    assert isinstance(plan, Plan)
    return plan


def _locate(where: str, args: tuple[str, ...], *, as_main: bool) -> PipelineSource:
    path = Path(where).expanduser().resolve()
    if where.endswith(".py") or os.sep in where or (as_main and path.is_file()):
        if not path.is_file() or not (as_main or path.suffix == ".py"):
            raise PipelineError(f"there is no Python file {where}")
        taken = path.stem in sys.modules and getattr(sys.modules[path.stem], "__file__", None) != str(path)
        safe = path.stem.isidentifier() and not taken and path.stem not in sys.stdlib_module_names
        module = MAIN if as_main else path.stem if safe else "_pipeline_file"
        return PipelineSource(module, str(path), str(path.parent), args)
    if not re.fullmatch(r"[\w.-]+", where):
        raise PipelineError(f"name the pipeline as SCRIPT.py, FILE.py:NAME or package.module:NAME, not {where!r}")
    before = list(sys.path)
    sys.path.insert(0, os.getcwd())
    try:
        with launches_intercepted(_refuse_launch):  # finding a module imports its packages
            spec = importlib.util.find_spec(where)
            if as_main and spec and spec.submodule_search_locations is not None:
                spec = importlib.util.find_spec(f"{where}.{MAIN}")
    except Exception as error:
        raise PipelineError(f"cannot import {where}: {describe(error)}") from None
    finally:
        sys.path[:] = before
    if spec is None or not (spec.origin or "").endswith(".py"):
        raise PipelineError(f"there is no module {where}")
    return PipelineSource(MAIN if as_main else where, str(spec.origin), os.getcwd(), args, spec.parent)


def _refuse_launch(_: object) -> None:
    raise PipelineError("its package calls an executor's run() when it is imported")


def _hook_executors(_: ModuleType) -> None:
    from rankmedic.workloads.datatrove.launches import hook_executors

    hook_executors()
