"""Pickles records for this process alone, so that large ones load sooner.

Plain pickle looks up each class by its name and asks each dataclass for its fields, for every record anew.
"""

import io
import pickle
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from itertools import repeat
from typing import Any

_makers: list[Callable[[Any], object]] = []
_lock = threading.Lock()

unpack = pickle.loads


def pack(value: object) -> bytes:
    _Packer(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return _make, (_plan(type(value))[0], value.name)
        if is_dataclass(value) and not isinstance(value, type):
            place, names = _plan(type(value))
            return _make, (place, tuple(map(getattr, repeat(value), names)))
        return NotImplemented


@cache
def _plan(cls: Any) -> tuple[int, tuple[str, ...]]:
    """Return the place of the function that makes a value of this class, and the names of the class's fields."""
    is_enum = issubclass(cls, Enum)
    names = () if is_enum else tuple(each.name for each in fields(cls))
    with _lock:
        _makers.append(cls.__members__.__getitem__ if is_enum else partial(_record, cls, names))
        return len(_makers) - 1, names


def _make(place: int, values: object) -> object:
    return _makers[place](values)


def _record(cls: type, names: tuple[str, ...], values: tuple[object, ...]) -> object:
    record: object = object.__new__(cls)
    deque(map(object.__setattr__, repeat(record), names, values), maxlen=0)
    return record
