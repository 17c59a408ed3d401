"""Finds the pipeline that a user names, and executes it. `main` is where the script's process begins."""

import importlib.util
import os
import re
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from wrapt import register_post_import_hook

from rankmedic.errors import PipelineError, RankmedicError, describe
from rankmedic.model.targets import split_target
from rankmedic.runner.watching.keeper import start_script
from rankmedic.text.secrets import remember_secrets
from rankmedic.workloads.launches import Pipeline, ScriptEnd
from rankmedic.workloads.loading.link import Link, SupervisorLink
from rankmedic.workloads.loading.named import NamedPipeline
from rankmedic.workloads.loading.script import Script
from rankmedic.workloads.source import MAIN, PipelineSource, launches_intercepted


def main() -> None:
    supervisor: Connection[Any, Any] = Connection(int(sys.argv[1]))
    pipeline, address, key = supervisor.recv()
    remember_secrets(pipeline.secrets)
    link = SupervisorLink(address, key, pipeline.pods, start_script(supervisor))
    # Hook before the user's code runs, so that it imports or patches what a rank in this process would use anyway.
    register_post_import_hook(lambda _: _hook("rankmedic.runner.inside.hooks", "install_hooks"), "fsspec")
    register_post_import_hook(lambda _: _hook("rankmedic.workloads.datatrove.listing_hooks", "install"), "datatrove.io")
    if pipeline.pods:
        _hook("rankmedic.workloads.module_state", "watch_imports")
    end = execute(pipeline, link)
    if os.getpid() != link.pid:  # a child that the script forked has run to the script's end
        sys.exit(1 if end.problem else 0)
    link.end(end)


def execute(pipeline: Pipeline, link: Link) -> ScriptEnd:
    """Execute the pipeline in this process, which is given over to it. Each launch goes to `link`."""
    register_post_import_hook(
        lambda _: _hook("rankmedic.workloads.datatrove.launches", "hook_executors"), "datatrove.executor"
    )
    where, variable = split_target(pipeline.target)
    try:
        source = _locate(where, pipeline.args, as_main=variable is None)
        if pipeline.params and not variable:
            raise PipelineError("--param is for FILE.py:NAME. Put a script's own arguments after --")
    except RankmedicError as error:
        link.refuse(error)
    path = Path(source.path)
    name = path.parent.name if path.stem == MAIN else path.stem
    if variable:
        if variable != "executor":
            name += f":{variable}"
        return NamedPipeline(source, name, link, variable, pipeline.params, pipeline.scheduled_date).execute()
    return Script(source, name, link).execute()


def _hook(module: str, function: str) -> None:
    getattr(importlib.import_module(module), function)()


def _locate(where: str, args: tuple[str, ...], *, as_main: bool) -> PipelineSource:
    path = Path(where).expanduser().resolve()
    if where.endswith(".py") or os.sep in where or (as_main and path.is_file()):
        if not path.is_file() or not (as_main or path.suffix == ".py"):
            raise PipelineError(f"there is no Python file {where}")
        module = MAIN if as_main else _module_name_for(path)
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


def _module_name_for(path: Path) -> str:
    """Name the module after its file, unless that is no valid name or would hide another module."""
    name = path.stem
    is_taken = name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path)
    if is_taken or not name.isidentifier() or name in sys.stdlib_module_names:
        return "_pipeline_file"
    return name


def _refuse_launch(_: object) -> None:
    raise PipelineError("its package calls an executor's run() when it is imported")
