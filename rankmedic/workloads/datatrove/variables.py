"""Digests the module-level values that a pipeline's own code uses. Each process that imports it may draw its own."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from inspect import unwrap
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from rankmedic.text.sealing import digest
from rankmedic.workloads.code import NOT_OWN, is_own_file
from rankmedic.workloads.datatrove.steps import with_held_values

MAX_VARIABLES = 200
_MAX_OBJECTS = 5000
_MAX_ITEMS = 1000
_SCALARS = (str, bytes, int, float, date, UUID)


def variables_of(pipeline: Sequence[Any]) -> dict[str, str]:
    """Follow the names in the steps' code through the user's own functions, classes and modules."""
    unvisited: list[Any] = []
    for step in pipeline:
        unvisited += with_held_values(step)
    found: dict[str, str] = {}
    seen: dict[int, Any] = {}
    while unvisited and len(seen) < _MAX_OBJECTS:
        holder = _code_of(unvisited.pop())
        if id(holder) in seen:
            continue
        seen[id(holder)] = holder
        for name, value in _named_by(holder):
            if _is_plain(value):
                found[f"`{name}`"] = digest(found.get(f"`{name}`", "") + ascii(value))[:10]
            else:
                unvisited.append(value)
    return dict(sorted(found.items())[:MAX_VARIABLES])


def _code_of(value: Any) -> Any:
    if isinstance(value, MethodType | staticmethod | classmethod):
        return value.__func__
    if isinstance(value, partial):
        return value.func
    if isinstance(value, FunctionType | type):
        return value
    return unwrap(value) if "__wrapped__" in getattr(value, "__dict__", ()) else type(value)


def _named_by(holder: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, type):
        for cls in filter(_is_own_class, holder.__mro__):
            for name, value in vars(cls).items():
                if callable(value) or not name.startswith("__"):
                    yield f"{cls.__name__}.{name}", value
    elif is_own_function(holder):
        names = sorted(set(names_in(holder.__code__)))
        yield f"{holder.__name__}()", holder.__defaults__
        for name in names:
            if name not in holder.__globals__ or name.startswith("__"):
                continue
            value = holder.__globals__[name]
            if not isinstance(value, ModuleType):
                yield name, value
            elif is_own_file(vars(value).get("__file__")):
                yield from ((f"{name}.{each}", vars(value)[each]) for each in names if each in vars(value))


def _is_own_class(cls: type) -> bool:
    return any(map(is_own_function, vars(cls).values()))


def is_own_function(value: Any) -> bool:
    if not isinstance(value, FunctionType) or not is_own_file(value.__code__.co_filename):
        return False
    return str(value.__globals__.get("__name__")).partition(".")[0] not in NOT_OWN


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict) and len(value) <= _MAX_ITEMS:
        value = list(value.values())
    if isinstance(value, list | tuple):
        return 0 < len(value) <= _MAX_ITEMS and all(isinstance(each, _SCALARS) for each in value)
    return isinstance(value, _SCALARS)
