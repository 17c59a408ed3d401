"""Digests all that one step's results depend on, and nothing of the steps around it."""

import copy
import dis
import hashlib
import io
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from importlib.util import find_spec
from inspect import getsourcefile
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from datatrove.io import DataFolder
from datatrove.pipeline.writers.disk_base import DiskWriter
from datatrove.utils.stats import Stats
from loguru import logger

from rankmedic.text.sealing import digest
from rankmedic.workloads.code import is_own_file, module_versions, version_on_disk
from rankmedic.workloads.datatrove.settings import settings_of
from rankmedic.workloads.datatrove.stateless import STOCK, is_stock
from rankmedic.workloads.datatrove.steps import folder_url, is_a
from rankmedic.workloads.datatrove.variables import is_own_function, names_in
from rankmedic.workloads.shared_files import versions_of

_FILES_OF_STOCK = ("model_url", "tokenizer_name_or_path", "index_folder")
_NO_SETTINGS = (Stats, DiskWriter, logging.Logger, type(logger), io.IOBase, type(os.environ))
_SCALARS = (str, bytes, int, float, complex, type(None), os.PathLike)
_MAX_DEPTH = 40


def fingerprint_of(step: Any) -> str:
    """Call this before the step has run, since its caches would count too."""
    if is_stock(step):
        bare = copy.copy(step)
        bare.exclusion_writer = None
        own = repr(settings_of([bare]))
        libraries: set[str] = set()
    else:
        walk = _Walk()
        own = walk.digest_of(step, 0)
        libraries = walk.libraries
    for name, used in STOCK.items():
        if is_a(step, name):
            libraries.update(used)
    bases = (cls for cls in type(step).__mro__ if cls.__module__.startswith("datatrove."))
    sources = [version_on_disk(getsourcefile(cls) or "") for cls in bases]
    files = versions_of(_files_of(step))
    return digest(repr((own, sources, _versions_of(libraries), sorted(files.values()), sys.version_info[:2])))


def _files_of(step: Any) -> Iterator[str]:
    for name in _FILES_OF_STOCK:
        value = getattr(step, name, None)
        if isinstance(value, DataFolder):
            yield folder_url(value)
        elif isinstance(value, str) and (os.path.exists(value) or value.startswith("s3://")):
            yield value if "://" in value else os.path.abspath(value)


class _Walk:
    """Goes through a step of the user's: its attributes, its code, and all that this code names."""

    def __init__(self) -> None:
        self.libraries: set[str] = set()
        self._known: dict[int, tuple[object, str]] = {}

    def digest_of(self, value: Any, depth: int) -> str:
        if isinstance(value, re.Pattern):  # whose own text is cut short
            return ascii((value.pattern, value.flags))
        if isinstance(value, str) and value.isidentifier() and value in os.environ:  # the step may read that variable
            return ascii((value, os.environ[value]))
        if isinstance(value, _SCALARS):
            return ascii(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, ""  # for a cycle
            parts = self._parts(value, depth + 1) if depth < _MAX_DEPTH and not isinstance(value, _NO_SETTINGS) else ()
            hasher = hashlib.sha256(type(value).__qualname__.encode())
            for part in parts:
                hasher.update(f"{part}\0".encode(errors="surrogatepass"))
            self._known[id(value)] = value, hasher.hexdigest()[:20]
        return self._known[id(value)][1]

    def _parts(self, value: Any, depth: int) -> Iterator[str]:
        inner = partial(self.digest_of, depth=depth)
        if isinstance(value, Mapping):  # in its own order, which matters to rules that are applied one after another
            yield from (f"{inner(key)}:{inner(each)}" for key, each in list(value.items()))
        elif isinstance(value, Set):
            yield from sorted(map(inner, value))
        elif isinstance(value, list | tuple):
            yield from map(inner, value)
        elif isinstance(value, CodeType):  # without its line numbers, which an edit elsewhere in the file changes
            yield from (value.co_code.hex(), inner(value.co_names), inner(value.co_consts))
        elif isinstance(value, MethodType):
            yield from (inner(value.__self__), inner(value.__func__))
        elif isinstance(value, partial):
            yield from (inner(value.func), inner(value.args), inner(value.keywords))
        elif isinstance(value, property | staticmethod | classmethod):
            yield inner(value.fget if isinstance(value, property) else value.__func__)
        elif is_own_function(value):
            yield from self._of_function(value, depth)
        elif isinstance(value, type):
            yield from self._of_class(value, depth)
        elif isinstance(value, FunctionType | ModuleType):
            yield self._of_library(value)
            yield inner(getattr(value, "__wrapped__", None)) if isinstance(value, FunctionType) else ""
        else:
            yield from (inner(type(value)), inner(_attributes_of(value)), _content_of(value))

    def _of_function(self, function: FunctionType, depth: int) -> Iterator[str]:
        inner = partial(self.digest_of, depth=depth)
        yield from map(inner, (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                yield inner(cell.cell_contents)
        names = sorted(set(names_in(function.__code__)))
        for name in names:
            if name in function.__globals__ and not name.startswith("__"):
                yield from map(inner, _reached(function.__globals__[name], names))
        for module in _imported_by(function.__code__):
            versions, libraries = module_versions(module, function.__globals__.get("__package__"))
            self.libraries |= libraries
            yield repr(versions)

    def _of_class(self, cls: type, depth: int) -> Iterator[str]:
        for each in cls.__mro__:
            members = {name: value for name, value in vars(each).items() if callable(value) or name[:1] != "_"}
            is_own = is_own_file(getattr(sys.modules.get(each.__module__), "__file__", None))
            if any(map(is_own_function, members.values())) or (is_own and not each.__module__.startswith("datatrove.")):
                members |= {name: value for name, value in vars(each).items() if not name.startswith(("__", "_abc_"))}
                yield self.digest_of(members, depth)
            else:
                yield self._of_library(each)

    def _of_library(self, value: Any) -> str:
        module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
        self.libraries.add(module.partition(".")[0])
        return f"{module}.{getattr(value, '__qualname__', '')}"


def _reached(value: Any, names: list[str], depth: int = 3) -> Iterator[Any]:
    """Yield the value and, if it is one of the user's own modules, those of its members that the code names."""
    yield value
    if not (isinstance(value, ModuleType) and depth) or value.__name__.startswith("datatrove"):
        return
    if is_own_file(vars(value).get("__file__") or next(iter(vars(value).get("__path__", ())), None)):
        for name in names:
            if name in vars(value):
                yield from _reached(vars(value)[name], names, depth - 1)


def _imported_by(code: CodeType) -> Iterator[str]:
    """Yield what the code imports when it runs, with the dots of a relative import."""
    steps = list(dis.get_instructions(code))
    module = ""
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level = steps[place - 2].argval
            dots = "." * level if isinstance(level, int) else ""
            module = dots + step.argval
            yield module
        elif step.opname == "IMPORT_FROM":
            separator = "" if module.endswith(".") else "."
            yield f"{module}{separator}{step.argval}"
    imports_by_name = not {"import_module", "__import__"}.isdisjoint(code.co_names)
    for constant in code.co_consts:
        if imports_by_name and isinstance(constant, str) and all(map(str.isidentifier, constant.split("."))):
            yield constant
        if isinstance(constant, CodeType):
            yield from _imported_by(constant)


def _attributes_of(value: object) -> dict[str, object]:
    slots: dict[str, object] = {}
    for cls in type(value).__mro__:
        for name in vars(cls).get("__slots__", ()):
            if not name.startswith("__"):
                slots[name] = getattr(value, name, None)
    return slots | dict(getattr(value, "__dict__", {}))


def _content_of(value: Any) -> str:
    """Return what an object that is written in C shows of itself: the bytes of an array, or else its text."""
    with suppress(Exception):
        array = value.__array__() if hasattr(type(value), "__array__") else value
        return hashlib.sha256(memoryview(array).tobytes()).hexdigest()
    with suppress(Exception):
        return re.sub(r"0x[0-9a-f]+", "", repr(value)) if not hasattr(value, "__dict__") else ""
    return ""


def _versions_of(modules: Iterable[str]) -> list[tuple[str, str]]:
    """Return the versions of the packages that have these modules, and of all that those require."""
    found = {"datatrove": metadata.version("datatrove")} if _distribution("datatrove") else {}
    unvisited = []
    for module in set(modules) - sys.stdlib_module_names - {"datatrove", "rankmedic", "__main__", "__mp_main__"}:
        unvisited += [module] if _distribution(module) else _packages_with(module)
    while unvisited:
        name = unvisited.pop().lower()
        if name in found:
            continue
        if package := _distribution(name):
            found[name], required = package
            unvisited += required
    return sorted(found.items())


@cache
def _distribution(name: str) -> tuple[str, list[str]] | None:
    """Return a package's version, and the names of those that it requires."""
    try:
        package = metadata.distribution(name)
    except (metadata.PackageNotFoundError, ValueError):
        return None
    required = (re.split(r"[^\w.-]", each, maxsplit=1)[0] for each in package.requires or () if "extra ==" not in each)
    return package.version, list(required)


def _packages_with(module: str) -> list[str]:
    """To ask every package for its modules takes a second, so that is done only for a module which is installed."""
    with suppress(ImportError, ValueError):
        spec = find_spec(module)
        if spec and not is_own_file(spec.origin):
            return _packages_by_module().get(module, [])
    return []


@cache
def _packages_by_module() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()
