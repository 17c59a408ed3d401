"""Gives a rank its own copy of the executor."""

import io
import os
import pickle
import sys
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from rankmedic.workloads.source import MAIN, PipelineSource, import_in_rank, launches_intercepted


@dataclass(frozen=True, slots=True, kw_only=True)
class PackedExecutor:
    executor: bytes = field(repr=False)
    source: PipelineSource
    import_source: bool
    """Import the pipeline's file in each rank first, as the workers of datatrove's own pool do."""
    read_by_script: frozenset[str] | None = None
    """The variables that the script itself reads. None if plain datatrove would not share them with the steps."""
    calls_exit_handlers: bool = False
    """The workers of datatrove's own pools are ended without them."""
    reads_unseen: bool = False
    """The user's code imports libraries, which may read a file without Python's knowledge."""
    modules: tuple[str, ...]
    step_classes: tuple[str, ...]
    """What the fork server imports ahead."""


def unpack(packed: PackedExecutor) -> tuple[Any, list[FunctionType]]:
    """Return the executor, and the functions of the pipeline's file that came with it."""
    source = packed.source
    sys.path.insert(0, source.search_path)
    sys.argv = [source.path, *source.args]
    if packed.import_source:
        import_in_rank(source)
    unpickler = pickle.Unpickler(io.BytesIO(packed.executor))
    with launches_intercepted(lambda _: None):  # a step's own module may end in `run()` too
        executor, patches, copies, functions = (unpickler.load() for _ in range(4))
    for owner, name, replacement in patches:
        setattr(owner, name, replacement)
    # A step that hands a function to a process pool pickles it by name, and that name must lead to the copy.
    vars(sys.modules.setdefault(source.module, ModuleType(source.module))).update(copies)
    if source.module == MAIN and os.path.isfile(source.path):  # for the processes that a step spawns
        main, name = sys.modules[MAIN], f"{source.package}.{Path(source.path).stem}"
        main.__file__, main.__spec__ = source.path, ModuleSpec(name, None) if source.package else None
    return executor, functions


def cached_again(function: Any, parameters: dict[str, Any]) -> Any:
    """Put an empty cache around the copy of a cached function."""
    return lru_cache(**parameters)(function)
