"""Inside a rank: counts the documents that the steps read, write, drop and lose."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from datatrove.pipeline.readers.base import BaseReader
from datatrove.pipeline.writers.disk_base import DiskWriter
from loguru import logger

from rankmedic.model import receipts
from rankmedic.model.messages import StepCount, StepStatus
from rankmedic.model.receipts import Documents, Receipt
from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.shared.meter import Meter
from rankmedic.text.redact import redact
from rankmedic.text.words import count
from rankmedic.verdicts.logs.records import SKIPPED_INPUT
from rankmedic.workloads.datatrove.steps import (
    POSITIONAL,
    exclusion_writer_ids,
    is_a,
    is_builtin,
    keeps_checkpoints,
    writers_in,
)

_TOKENIZERS = ("DocumentTokenizer", "MegatronDocumentTokenizer")
_ERROR_STAT = re.compile(
    r"(?:^|[_ ])(?:time_?outs?|timed_out|errors?|exceptions?|failed|broken_process|skipped_bad_requests)$"
)
"""The names under which steps count the documents that they could not process, such as an extractor's `timeout`."""


class Accounts:
    def __init__(self, pipeline: Sequence[Any], world_size: int, meter: Meter, patches: Patches) -> None:
        self._pipeline = list(pipeline)
        self._world_size = world_size
        self._meter = meter
        self._patches = patches
        self._checkpointed = {id(step.output_writer) for step in pipeline if keeps_checkpoints(step)}
        self._uncounted = exclusion_writer_ids(pipeline) | self._checkpointed
        self._stats: dict[int, tuple[int, Any]] = {}
        """The step's place and the stats of each writer whose documents are the stage's output."""
        for place, step in enumerate(pipeline):
            for writer, _ in writers_in(step):
                if id(writer) not in self._uncounted:
                    self._stats[id(writer.stats)] = place, writer.stats
        self._sequences: list[receipts.Sequence] = []
        self._skipped: dict[str, None] = {}
        self._unreadable: Counter[int] = Counter()
        for step in pipeline:
            for family, (records, applies) in POSITIONAL.items():
                if is_a(step, records, applies):
                    self._checksum_input_of(step, receipts.Sequence(family=family, applies=is_a(step, applies)))

    def listen_to_log(self) -> None:
        """Note the corrupt input that readers only warn of. datatrove removes all earlier sinks as a rank begins."""

        def sink(message: str) -> None:
            if match := SKIPPED_INPUT.search(message):
                self._skipped[match[1] or match[2]] = None
                if match[1]:  # one line was skipped. The other kind of warning is about the rest of a file
                    self._unreadable[self._meter.position()[0]] += 1

        logger.add(sink, level="WARNING", format="| {level} | - - {message}", backtrace=False, diagnose=False)

    def count_writer(self, writer: Any) -> None:
        """Take in a writer that a step has made for itself."""
        if id(writer) not in self._uncounted and hasattr(writer, "stats"):
            self._stats.setdefault(id(writer.stats), (self._meter.position()[0], writer.stats))

    def add_to(self, receipt: Receipt, steps: Sequence[StepCount]) -> Receipt:
        """Complete the receipt, and let go of the steps so that their destructors close what they left open."""
        received = (0, *(step.yielded for step in steps))[: len(steps)]
        receipt = replace(
            receipt,
            documents=Documents(self._read(steps, received), self._written(received)),
            dropped=self._dropped(steps, received),
            sequences=tuple(self._sequences),
            skipped=tuple(map(redact, self._skipped)),
            losses=tuple(self._losses(steps)),
        )
        self._pipeline = []
        return receipt

    def _dropped(self, steps: Sequence[StepCount], received: Sequence[int]) -> dict[int, dict[str, int]]:
        found: dict[int, dict[str, int]] = defaultdict(dict)
        for place, step in enumerate(self._pipeline):
            # An error that a step counted and survived has cost no document.
            missing = received[place] - steps[place].yielded
            names = () if isinstance(step, DiskWriter) else getattr(getattr(step, "stats", None), "stats", ())
            for name in list(names):
                if not (isinstance(name, str) and _ERROR_STAT.search(name)):
                    continue
                number = min(missing, _total(step, name))
                if number > 0:
                    found[place][redact(name)] = number
                    missing -= number
            if self._unreadable[place]:
                found[place]["unreadable lines"] = self._unreadable[place]
        return dict(found)

    def _read(self, steps: Sequence[StepCount], received: Sequence[int]) -> int | None:
        readers = [place for place, step in enumerate(self._pipeline) if isinstance(step, BaseReader)]
        if readers:  # a reader passes on all that it receives
            return sum(max(0, steps[place].yielded - received[place]) for place in readers)
        return next((step.yielded for step in steps if step.yielded), None)

    def _written(self, received: Sequence[int]) -> int | None:
        """Count each document once. Writers that together took more than their step was given have written the same."""
        counts: dict[int, list[int]] = defaultdict(list)
        for place, stats in self._stats.values():
            counts[max(0, min(place, len(received) - 1))].append(int(stats["total"].total))
        for place, (step, given) in enumerate(zip(self._pipeline, received, strict=True)):
            if is_a(step, *_TOKENIZERS):
                counts[place].append(given)
            elif is_a(step, "InferenceRunner") and id(step.output_writer) in self._checkpointed:
                failed = _total(step, "failed_documents") + _total(step, "skipped_bad_requests")
                counts[place].append(given - failed)
            elif isinstance(step, DiskWriter) and not is_builtin(step) and not _total(step, "total"):
                counts[place].append(given)  # a subclass that keeps no stats
        if not counts:
            return None
        from_here_on = 0
        for place in sorted(counts, reverse=True):
            every = [*counts[place], from_here_on]
            from_here_on = min(sum(every), max(received[place], *every))
        return from_here_on

    def _losses(self, steps: Sequence[StepCount]) -> Iterator[str]:
        for number, (step, counted) in enumerate(zip(self._pipeline, steps, strict=True), 1):
            name = f"Step {number} ({type(step).__name__})"
            if counted.status is StepStatus.ERROR:
                yield f"{name} raised an error that a later step caught, so the rest of its documents never arrived."
            if is_a(step, "InferenceRunner") and (failed := _total(step, "failed_documents")):
                yield f'{name} logged "Failed to save document" for {count(failed, "document")} and went on.'
            for writer, _ in writers_in(step):
                if is_a(writer, "HuggingFaceBucketWriter") and writer.overwrite and self._world_size > 1:
                    yield f"{name} has overwrite=True, so each rank deletes what the other ranks uploaded before it."

    def _checksum_input_of(self, step: Any, empty: receipts.Sequence) -> None:
        """Record the number and the checksums of the documents that the step is given, in their order."""

        def summed(documents: Iterable[Any]) -> Iterator[Any]:
            number = ids = texts = 0
            for document in documents:
                number += 1
                ids = zlib.crc32(repr(document.id).encode(), ids)
                texts = zlib.crc32(f"{len(document.text)}{document.text[:200]!a}".encode(), texts)
                yield document
            self._sequences.append(replace(empty, count=number, ids=ids, texts=texts))

        identity = id(step)

        @self._patches.around(type(step), "run")
        def run(original: Any, called: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
            if data and id(called) == identity:
                data = summed(data)
            return original(called, data, *args, **kwargs)


def _total(step: Any, name: str) -> int:
    return int(step.stats[name].total)
