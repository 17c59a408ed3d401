"""What a workload offers to the runner, on the machine where its attempts execute."""

import importlib
from collections.abc import Callable
from typing import Protocol, cast

from rankmedic.model.messages import Job, Start
from rankmedic.runner.meter import Meter


class Entry(Protocol):
    """The module that `Job.entry` names. If the job does not fork, it has `run(job, start, programs)` instead."""

    def preload(self, job: Job) -> None:
        """Do once, before any fork, what all attempts would repeat. It may start no thread and open no connection."""

    def run(self, job: Job, start: Start, meter: Meter, succeeded: Callable[[], None]) -> None:
        """Run one attempt in a process of its own. Store its receipt, then its marker, then call `succeeded`."""


def entry_of(job: Job) -> Entry:
    return cast(Entry, importlib.import_module(job.entry))
