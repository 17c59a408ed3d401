"""Digests the plain settings of a pipeline's steps, so that a change between two invocations is noticed."""

import os
import re
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date
from enum import Enum
from functools import partial
from itertools import chain, count, islice
from logging import Logger
from operator import mul
from pathlib import PurePath
from string import Template
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from zlib import crc32

from datatrove.io import DataFolder
from datatrove.pipeline.base import PipelineStep

from rankmedic.text.sealing import digest
from rankmedic.text.secrets import secrets_in
from rankmedic.workloads.code import is_own_file
from rankmedic.workloads.datatrove.steps import folder_url, is_builtin, upload_target

_MAX_DEPTH = 5
_MAX_SORTED = 10_000
_MAX_OBJECTS = 5000
_MAX_PARTS = 200
"""The search for secrets takes the nearest objects first, and leaves the bulk of a model or a word list alone."""
# They do not change which documents come out. A file name often holds the time on purpose.
_IGNORED = {"stats", "output_filename", "file_progress", "doc_progress", "local_working_dir", "batch_size"}
_PLAIN = (str, bytes, int, float, type(None), Enum, PurePath, date, re.Pattern, range)


def settings_of(pipeline: Sequence[Any]) -> dict[str, str]:
    """Return a digest of each setting, by the name that an alert gives it."""
    found = {"the list of steps": " ".join(map(_name, pipeline))}
    for number, step in enumerate(pipeline, 1):
        settings = _flattened(step, "", 0) if callable(step) else [("length", repr(len(step)))]
        found |= {f"`{name}` of step {number} ({_name(step)})": text for name, text in settings}
    return {name: digest(text)[:10] for name, text in found.items()}


def secrets_of(pipeline: Sequence[Any]) -> tuple[str, ...]:
    """Return the secrets among the steps' settings, and in the clients and collections that those hold."""
    found: list[str] = []
    seen: set[int] = set()
    unvisited: deque[tuple[str, object]] = deque(("", step) for step in pipeline)
    while unvisited and len(seen) < _MAX_OBJECTS:
        name, value = unvisited.popleft()
        if isinstance(value, str | bytes):
            found += secrets_in({name: os.fsdecode(value)})
        elif not isinstance(value, (*_PLAIN, type, ModuleType, Logger)) and id(value) not in seen:
            seen.add(id(value))
            unvisited += islice(_parts(name, value), _MAX_PARTS)
    return tuple(dict.fromkeys(found))


def _parts(name: str, holder: Any) -> Iterable[tuple[str, object]]:
    if isinstance(holder, dict):
        return ((key if isinstance(key, str) else name, each) for key, each in holder.items())
    if isinstance(holder, list | tuple | set | frozenset):
        return ((name.removesuffix("s") if name.endswith("keys") else name, each) for each in holder)
    if isinstance(holder, MethodType):
        return [("", holder.__self__), ("", holder.__func__)]
    if isinstance(holder, FunctionType | partial):
        return _fields(holder).items()
    return list(getattr(holder, "__dict__", {}).items())


def _name(step: Any) -> str:
    return str(getattr(getattr(step, "func", step), "__name__", type(step).__name__))


def _flattened(holder: object, prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth >= _MAX_DEPTH:
        return
    for name, value in _fields(holder).items():
        text = _text(value, 0)
        if text is not None:
            yield prefix + name, text
        else:
            yield from _flattened(value, f"{prefix}{name}.", depth + 1)


def _fields(holder: Any) -> dict[str, object]:
    if isinstance(holder, MethodType):
        return _fields(holder.__func__)
    if isinstance(holder, partial):
        return {"arguments": holder.args, **holder.keywords, "function": holder.func}
    if isinstance(holder, FunctionType):
        return _variables(holder) if is_own_file(holder.__code__.co_filename) else {"name": holder.__qualname__}
    if isinstance(holder, list | tuple) and len(holder) < _MAX_SORTED:
        return {str(place): each for place, each in enumerate(holder)}
    is_record = isinstance(holder, PipelineStep | Namespace | SimpleNamespace) or is_dataclass(holder)
    if isinstance(holder, type) or not (is_record or callable(holder)):
        return {}
    # datatrove's own steps keep their state in private attributes, and a user's step may keep a setting there.
    hidden = "_" if is_builtin(holder) else "__"
    fields = {}
    for name, value in getattr(holder, "__dict__", {}).items():
        if name not in _IGNORED and not name.startswith(hidden):
            fields[name] = value
    target = upload_target(holder) if fields else None
    if target:
        fields["output_folder"] = target
    return fields


def _variables(function: FunctionType) -> dict[str, object]:
    """Return a function's defaults, the variables that it closes over, and the data of its module that it names."""
    code = function.__code__
    values: dict[str, object] = dict(function.__kwdefaults__ or {})
    parameters = code.co_varnames[: code.co_argcount]
    values |= zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            values[name] = cell.cell_contents
    named = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    for name, value in named.items():
        if callable(value):
            continue
        values[name] = value
        if isinstance(value, Namespace):
            # Of a script's parsed arguments, only those count that the function names.
            used = {argument: given for argument, given in vars(value).items() if argument in code.co_names}
            if used:
                values[name] = Namespace(**used)
    return values


def _text(value: Any, depth: int) -> str | None:
    """Return text that is the same in every process for an equal value, or None if the value is not plain."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, DataFolder):
        return folder_url(value)
    if isinstance(value, Template):
        return value.template
    if depth >= _MAX_DEPTH or not isinstance(value, Mapping | list | tuple | Set):
        return None
    inner = partial(_text, depth=depth + 1)
    if len(value) > _MAX_SORTED:
        return _checksum(value, inner)
    if isinstance(value, Mapping):
        items: list[Any] = [(inner(key) or "", inner(each) or "") for key, each in value.items()]
    else:
        items = list(map(inner, value))
        if None in items:
            return None
    return repr(items if isinstance(value, list | tuple) else sorted(items))


def _checksum(many: Any, text_of: Callable[[Any], str | None]) -> str:
    """Digest a collection as large as a blocklist, without a copy of it."""
    if isinstance(many, Mapping):
        return str(sum(crc32(ascii((text_of(key), text_of(each))).encode()) for key, each in many.items()))
    try:
        # A set's items lie all over the memory, and are fetched much sooner into a short list than one by one.
        items = iter(many)
        fetched = chain.from_iterable(iter(lambda: list(islice(items, 1000)), []))
        return _combined(map(str.encode, fetched), is_ordered=isinstance(many, list | tuple))
    except (TypeError, UnicodeError):  # they are not all plain text, which is by far the quickest
        return _combined((ascii(text_of(each)).encode() for each in many), is_ordered=isinstance(many, list | tuple))


def _combined(items: Iterable[bytes], *, is_ordered: bool) -> str:
    checksums = map(crc32, items)
    return str(sum(map(mul, checksums, count(1))) if is_ordered else sum(checksums))
