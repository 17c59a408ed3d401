"""Takes to a pod what the script has changed in the user's own modules, as by `settings.load("prod.json")`.

A pod imports those modules afresh. Only changed values travel, since the others may describe the machine.
"""

import hashlib
import importlib
import io
import pickle
import sys
from collections.abc import Collection, Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

import cloudpickle

from rankmedic.runner.inside.patches import around
from rankmedic.workloads.code import NOT_OWN, is_own_file

MAX_VALUE_BYTES = 16 << 20

Name = tuple[str | None, str]
"""The class that holds a value, if the module itself does not, and the value's name."""

_as_imported: dict[str, dict[Name, bytes]] = {}


class _LimitedBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_VALUE_BYTES:
            raise OverflowError
        return super().write(data)


def watch_imports() -> None:
    """Note the values of each of the user's modules as its import ends."""

    @around(SourceFileLoader, "exec_module")
    def exec_module(original: Any, loader: SourceFileLoader, module: ModuleType) -> None:
        original(loader, module)
        if is_own_file(loader.path) and module.__name__.partition(".")[0] not in NOT_OWN:
            _as_imported[module.__name__] = {name: _checksum(value) for name, value in _pickled_values(module)}


def changes(except_in: Collection[str]) -> tuple[tuple[str, Name, bytes], ...]:
    """Return each module, name and pickled value that is not as the import left it."""
    found = []
    for module_name, checksums in list(_as_imported.items()):
        if module_name in except_in or module_name not in sys.modules:
            continue
        for name, value in _pickled_values(sys.modules[module_name]):
            if checksums.get(name) != _checksum(value):
                found.append((module_name, name, value))
    return tuple(found)


@cache  # once in a worker, whose modules keep their state from rank to rank
def apply(changed: tuple[tuple[str, Name, bytes], ...]) -> None:
    for module_name, (class_name, name), value in changed:
        module = importlib.import_module(module_name)
        setattr(getattr(module, class_name) if class_name else module, name, pickle.loads(value))


def _pickled_values(module: ModuleType) -> Iterator[tuple[Name, bytes]]:
    for name, value in _values(module):
        buffer = _LimitedBuffer()
        try:
            cloudpickle.dump(value, buffer)
        except Exception:  # a client or a model, which a pod has to make for itself
            continue
        yield name, buffer.getvalue()


def _values(module: ModuleType) -> Iterator[tuple[Name, Any]]:
    for name, value in list(vars(module).items()):
        is_logger = type(value).__module__.startswith("loguru")  # a copy would write to no rank's log
        if name.startswith("__") or isinstance(value, ModuleType) or is_logger:
            continue
        yield (None, name), value
        if isinstance(value, type) and value.__module__ == module.__name__:
            for attribute, held in list(vars(value).items()):
                if not (attribute.startswith("_") or hasattr(held, "__get__") or isinstance(held, value)):
                    yield (name, attribute), held


def _checksum(value: bytes) -> bytes:
    return hashlib.sha256(value).digest()
