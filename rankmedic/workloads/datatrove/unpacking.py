"""Gives a rank its own copy of the executor."""

import io
import pickle
import sys
from types import ModuleType
from typing import Any

from rankmedic.model.messages import Job
from rankmedic.workloads.datatrove.source import import_source, launches_withheld


def unpack(job: Job) -> Any:
    sys.path.insert(0, job.source.search_path)
    if job.import_source:
        import_source(job.source)
    unpickler = pickle.Unpickler(io.BytesIO(job.executor))
    with launches_withheld(lambda _: None):  # a step's own module may end in `run()` too
        executor, copies = unpickler.load(), unpickler.load()
    # A step that hands a function to a process pool pickles it by name, and that name must lead to the copy.
    vars(sys.modules.setdefault(job.source.module, ModuleType(job.source.module))).update(copies)
    return executor
