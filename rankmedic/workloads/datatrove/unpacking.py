"""Gives a rank its own copy of the executor."""

import io
import pickle
import sys
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from rankmedic.workloads.datatrove.source import PipelineSource, import_source, launches_withheld


@dataclass(frozen=True, slots=True, kw_only=True)
class PackedExecutor:
    executor: bytes = field(repr=False)
    source: PipelineSource
    import_source: bool
    """Import the pipeline's file in each rank first, as the workers of datatrove's own pool do."""
    modules: tuple[str, ...]
    step_classes: tuple[str, ...]
    """What the fork server imports ahead."""


def unpack(packed: PackedExecutor) -> Any:
    sys.path.insert(0, packed.source.search_path)
    if packed.import_source:
        import_source(packed.source)
    unpickler = pickle.Unpickler(io.BytesIO(packed.executor))
    with launches_withheld(lambda _: None):  # a step's own module may end in `run()` too
        executor, copies = unpickler.load(), unpickler.load()
    # A step that hands a function to a process pool pickles it by name, and that name must lead to the copy.
    vars(sys.modules.setdefault(packed.source.module, ModuleType(packed.source.module))).update(copies)
    return executor
