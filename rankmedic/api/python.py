"""`rankmedic.run`."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from datetime import date
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from rankmedic.api.supervise import supervised
from rankmedic.app.request import Request
from rankmedic.errors import RankmedicError
from rankmedic.model.policy import Policy
from rankmedic.model.report import Report
from rankmedic.text.words import some
from rankmedic.workloads.loading.load import plan_of

_OPTIONS = {field.name for field in fields(Request)} - {"pipeline", "params", "args", "typed"}


def run(work: Any, caller: ModuleType, options: Mapping[str, Any]) -> Report:
    given = {name: value for name, value in options.items() if value is not None}
    prefect = given.pop("prefect", False if given.pop("no_prefect", False) else None)
    plan = partial(plan_of, work, caller)
    with _narrated(), supervised(_request(given, caller), prefect=prefect, plan=plan) as finished:
        assert finished.reported
    return finished.reported


def module_of(frame: FrameType) -> ModuleType:
    return sys.modules.get(frame.f_globals.get("__name__", ""), sys.modules["__main__"])


def _request(options: dict[str, Any], caller: ModuleType) -> Request:
    options = {"output_dirs" if name == "output_dir" else name: value for name, value in options.items()}
    policy = dict(options.pop("policy", {})) | {n: options.pop(n) for n in Policy.model_fields.keys() & options.keys()}
    if unknown := sorted(options.keys() - _OPTIONS):
        known = some(sorted({"prefect", *_OPTIONS}), 20)
        raise RankmedicError(f"rankmedic.run has no option {unknown[0]}. It has {known}, and the policy's fields")
    for name in options.keys() & {"spec", "history"}:
        options[name] = str(options[name])
    if "ranks" in options:
        options["ranks"] = _ranks_as_text(options["ranks"])
    if "redo" in options:
        redo = options["redo"]
        is_several = isinstance(redo, list | tuple) and all(isinstance(each, str) for each in redo)
        options["redo"] = tuple(redo) if is_several else (_ranks_as_text(redo),)
    for name in options.keys() & {"drop_inputs", "output_dirs"}:
        given = options[name]
        options[name] = tuple(map(str, given if isinstance(given, list | tuple | set) else [given]))
    if isinstance(day := options.get("scheduled_date"), str):
        options["scheduled_date"] = date.fromisoformat(day)
    return Request(pipeline=getattr(caller, "__file__", None) or "pipeline", policy=policy, **options)


def _ranks_as_text(ranks: Any) -> str:
    return str(ranks) if isinstance(ranks, str | int) else ",".join(map(str, ranks))


@contextmanager
def _narrated() -> Iterator[None]:
    """Show the run's progress, unless the program has set up logging of its own."""
    logger, handler = logging.getLogger("rankmedic"), logging.StreamHandler(sys.stderr)
    if logger.hasHandlers():
        yield
        return
    level = logger.level
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
