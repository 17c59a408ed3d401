"""Gives a rank its own copy of the executor."""

import importlib
import io
import linecache
import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from rankmedic.workloads import module_state
from rankmedic.workloads.source import MAIN, PipelineSource, import_in_rank, launches_intercepted


@dataclass(frozen=True, slots=True, kw_only=True)
class PackedExecutor:
    executor: bytes = field(repr=False)
    source: PipelineSource
    import_source: bool
    """Import the pipeline's file in each rank first, as the workers of datatrove's own pool do."""
    own_imports: tuple[str, ...] = ()
    """Where the file cannot be imported, the user's modules that it has imported. They may patch what the steps use."""
    late_variables: frozenset[str] = frozenset()
    """The file's variables that its functions use. Their copies come last, for a worker whose import lacks one."""
    calls_exit_handlers: bool = False
    """The workers of datatrove's own pools are ended without calling their exit handlers."""
    reads_unseen: bool = False
    """The user's code imports libraries, which may read a file without Python's knowledge."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """Where a pod has each of the user's files, for tracebacks to quote."""
    module_changes: tuple[tuple[str, module_state.Name, bytes], ...] = field(default=(), repr=False)
    """For a pod: what the script has changed in the user's modules."""
    modules: tuple[str, ...]
    step_classes: tuple[str, ...]
    """What the fork server imports ahead."""


class _Unpickler(pickle.Unpickler):
    variables: dict[str, Any]

    def persistent_load(self, name: object) -> dict[str, Any]:
        return self.variables


@cache
def _variables_of(source: PipelineSource, *, imports: bool) -> dict[str, Any]:
    """Return the variables of the pipeline's file in this worker. As in datatrove's pool, they outlive a rank."""
    sys.path.insert(0, source.search_path)
    sys.argv = [source.path, *source.args]
    if imports:
        return vars(import_in_rank(source))
    return {"__name__": source.module, "__file__": source.path, "__package__": source.package}


def unpack(packed: PackedExecutor) -> Any:
    source = packed.source
    for original, copy in packed.copies.items():
        linecache.cache[original] = 0, None, linecache.getlines(copy), original
    unpickler = _Unpickler(io.BytesIO(packed.executor))
    variables = unpickler.variables = _variables_of(source, imports=packed.import_source)
    before = dict(variables)
    with launches_intercepted(lambda _: None):  # a step's own module may end in `run()` too
        for name in packed.own_imports:
            with suppress(ImportError):  # it was made in memory, as a notebook's modules are
                importlib.import_module(name)
        executor = unpickler.load()
        copies = unpickler.load()
        module_state.apply(packed.module_changes)
        if not packed.late_variables <= before.keys():
            while more := unpickler.load():
                variables.update(more)
            copies = unpickler.load()
    # A variable keeps the value that the import, or an earlier rank, has given it. The copies only fill the gaps.
    variables.update(before)
    # A step that hands a function to a process pool pickles it by name, and that name must lead to the copy.
    if source.module == MAIN or not packed.import_source:
        vars(sys.modules.setdefault(source.module, ModuleType(source.module))).update(copies)
    if source.module == MAIN and os.path.isfile(source.path):  # for the processes that a step spawns
        main = sys.modules[MAIN]
        name = f"{source.package}.{Path(source.path).stem}"
        main.__file__ = source.path
        main.__spec__ = ModuleSpec(name, None) if source.package else None
    return executor


def cached_again(function: Any, parameters: dict[str, Any]) -> Any:
    """Put an empty cache around the copy of a cached function."""
    return lru_cache(**parameters)(function)
