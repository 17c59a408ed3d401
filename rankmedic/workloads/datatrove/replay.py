"""Gives single documents to the steps up to one that failed, with what those would write sent elsewhere."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from datatrove.io import get_datafolder
from datatrove.pipeline.writers.disk_base import DiskWriter

from rankmedic.runner.shared.meter import Meter
from rankmedic.text.sealing import digest
from rankmedic.workloads.datatrove.listing import Listing
from rankmedic.workloads.datatrove.steps import (
    POSITIONAL,
    WRITTEN_TO,
    disk_readers,
    folder_url,
    folders_in,
    is_a,
    upload_target,
)

Spans = Iterable[Sequence[Any]]
"""Each span is the key of a file, and the first and last position in it."""


def try_singly(pipeline: Sequence[Any], failed: int, spans: Spans, rank: int, world_size: int, meter: Meter) -> int:
    """Return how many documents passed. The first that fails raises."""
    passed = 0
    with _harmless(pipeline[: failed + 1]) as steps:
        for source, document in _documents(pipeline[:failed], spans, meter):
            meter.trail.name(meter.trail.serial)
            meter.tick()
            # The steps before the reader pass on nothing, and the reader gives only this document.
            trial: list[Any] = [_passing] * source
            trial += [lambda *_, one=document: iter([one]), *steps[source + 1 :]]
            data = None
            for step in meter.wrap(trial, lambda: None):
                data = step(data, rank, world_size)
            deque(data or (), maxlen=0)
            passed += 1
    return passed


def _documents(steps: Sequence[Any], spans: Spans, meter: Meter) -> Iterator[tuple[int, Any]]:
    """Yield each document in the spans, with the place of its reader."""
    files = {}
    for place, reader, _ in disk_readers(steps):
        for name in Listing.of(reader).now().files:
            files[digest(f"{folder_url(reader.data_folder)}/{name}")] = place, reader, name
    for key, first, last in spans:
        if key not in files:
            continue
        place, reader, name = files[key]
        file = meter.trail.open_file(name, key)
        for index, document in islice(enumerate(reader.read_file(name)), first, last + 1):
            meter.trail.read(document, file, index)
            yield place, document


@contextmanager
def _harmless(steps: Sequence[Any]) -> Iterator[list[Any]]:
    """Leave out the steps that only write or that go by position, and point the others at a temporary folder."""
    by_position = [applies for _, applies in POSITIONAL.values()]

    def is_left_out(step: Any) -> bool:
        is_writer = isinstance(step, DiskWriter) and (step is not steps[-1] or upload_target(step))
        return bool(is_writer) or is_a(step, *by_position) or not callable(step)

    with tempfile.TemporaryDirectory(prefix="rankmedic-replay-") as folder:
        for holder, name, _ in list(folders_in(steps)):
            if name in WRITTEN_TO:
                setattr(holder, name, get_datafolder(f"{folder}/{name}"))
            if name == "output_folder" and hasattr(holder, "output_mg"):
                holder.output_mg.fs = holder.output_folder
        for step in steps:
            if getattr(step, "exclusion_writer", None):
                step.exclusion_writer = None
        yield [_passing if is_left_out(step) else step for step in steps]


def _passing(data: Any, rank: int, world_size: int) -> Any:
    return data
