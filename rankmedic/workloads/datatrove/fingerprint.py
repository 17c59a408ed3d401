"""Digests the arguments of a pipeline's steps, so that a change between two invocations is noticed.

The code of a step's class is left out: changing it is how a bug gets fixed.
"""

import dis
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import is_dataclass
from datetime import date
from enum import Enum
from functools import partial
from pathlib import PurePath
from string import Template
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any
from zlib import crc32

from datatrove.io import DataFolder
from datatrove.pipeline.base import PipelineStep

from rankmedic.text.sealing import digest
from rankmedic.workloads.datatrove.steps import folder_url, upload_target

_MAX_DEPTH = 5
_MAX_ITEMS = 10_000
# They do not change which documents come out. A file name often holds the time on purpose.
_IGNORED = {"stats", "output_filename", "file_progress", "doc_progress", "local_working_dir", "batch_size"}
_PLAIN = (str, bytes, int, float, type(None), Enum, PurePath, date, re.Pattern, range)


def fingerprints(pipeline: Sequence[Any]) -> dict[str, str]:
    return {name: digest(value)[:10] for name, value in _arguments(pipeline)}


def _arguments(pipeline: Sequence[Any]) -> Iterator[tuple[str, str]]:
    yield "the list of steps", " ".join(map(_name, pipeline))
    for number, step in enumerate(pipeline, 1):
        if isinstance(step, FunctionType):
            values = _settings_of(step)
        elif isinstance(step, partial):
            values = {"arguments": step.args, **step.keywords}
        else:
            values = _fields(step) if callable(step) else {"length": len(step)}
        for name, value in values.items():
            yield f"`{name}` of step {number} ({_name(step)})", _text(value, 0)


def _name(step: Any) -> str:
    return str(getattr(getattr(step, "func", step), "__name__", type(step).__name__))


def _fields(holder: object) -> dict[str, object]:
    fields = {k: v for k, v in getattr(holder, "__dict__", {}).items() if k not in _IGNORED and not k.startswith("_")}
    return fields | {"output_folder": target} if fields and (target := upload_target(holder)) else fields


def variables_of(function: FunctionType) -> dict[str, object]:
    """Return a function's defaults, the variables that it closes over, and the data of its module that it uses."""
    code, values = function.__code__, dict[str, object](function.__kwdefaults__ or {})
    values |= zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if repr(cell).endswith("empty>"):
            continue
        values[name] = cell.cell_contents
    loads = (each for inner in _codes_in(code) for each in dis.get_instructions(inner) if each.opname == "LOAD_GLOBAL")
    used = {each.argval: function.__globals__.get(each.argval) for each in loads}
    return values | {name: value for name, value in used.items() if _is_data(value)}


def _is_record(value: object) -> bool:
    return isinstance(value, Namespace | SimpleNamespace) or (is_dataclass(value) and not isinstance(value, type))


def _is_data(value: object) -> bool:
    return _is_record(value) or (value is not None and isinstance(value, (*_PLAIN, Mapping, list, tuple, Set)))


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from _codes_in(each) if isinstance(each, CodeType) else ()


def _settings_of(function: FunctionType) -> dict[str, object]:
    """Of a script's shared settings, such as its parsed arguments, take only those that the function names."""
    words = (word for code in _codes_in(function.__code__) for word in (*code.co_names, *code.co_consts))
    names = {word for word in words if isinstance(word, str)}

    def part_used(value: object) -> object:
        fields = getattr(value, "__dict__", value) if _is_record(value) else value
        return (
            ({name: fields[name] for name in names if name in fields} or fields) if isinstance(fields, dict) else value
        )

    return {name: part_used(value) for name, value in variables_of(function).items()}


def _text(value: Any, depth: int) -> str:
    """Return text that is the same in every process for an equal value. What has no such text counts by its type."""
    inner = partial(_text, depth=depth + 1)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, DataFolder):
        return folder_url(value)
    if isinstance(value, Template):
        return value.template
    if depth >= _MAX_DEPTH:
        return type(value).__name__
    if isinstance(value, Mapping | list | tuple | Set) and len(value) > _MAX_ITEMS:  # a blocklist, say
        return f"{len(value)} {sum(crc32(each.encode(errors='replace')) for each in value if isinstance(each, str))}"
    if isinstance(value, Mapping):
        return repr(sorted((inner(key), inner(each)) for key, each in value.items()))
    if isinstance(value, list | tuple | Set):
        return repr((sorted if isinstance(value, Set) else list)(map(inner, value)))
    if isinstance(value, MethodType):
        return _text(value.__func__, depth)
    if isinstance(value, partial):
        return inner((value.func, value.args, value.keywords))
    if isinstance(value, FunctionType):
        is_installed = "-packages" in value.__code__.co_filename
        return value.__qualname__ if is_installed else inner(value.__code__) + inner(_settings_of(value))
    if isinstance(value, CodeType):
        return f"{value.co_code.hex()}{value.co_names}{inner(value.co_consts)}"
    if isinstance(value, PipelineStep) or is_dataclass(value):
        return type(value).__name__ + inner(_fields(value))
    return type(value).__name__
