"""Inside a rank: says which document a step failed on, leaves out those to skip, and looks for more like them."""

import json
import re
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

from datatrove.data import Document
from datatrove.pipeline.writers.disk_base import DiskWriter

from rankmedic.model.layout import SKIPPED
from rankmedic.model.messages import Start
from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.shared.trail import Holding
from rankmedic.storage.files import write_whole
from rankmedic.text.sealing import digest
from rankmedic.workloads.datatrove.steps import folder_url, has_builtin_run, is_a

_CONTAINERS = (list, tuple, deque)


def holding_of(step: Any) -> Holding:
    size = getattr(step, "batch_size", None)
    if is_a(step, "InferenceRunner"):
        return Holding.UNTIL_DONE
    if isinstance(size, int) and size > 1:
        is_large = isinstance(step, DiskWriter) or is_a(step, "PipelineStepWithTokenizer")
        return Holding.LARGE_BATCH if is_large else Holding.BATCH
    return Holding.ONE if hasattr(step, "run") and has_builtin_run(step) else Holding.UNKNOWN


def count_as_progress(pipeline: Iterable[Any], meter: Meter, patches: Patches) -> None:
    """The inference runner takes its documents far ahead, so its progress shows only in its stats."""
    for cls in {type(step) for step in pipeline if is_a(step, "InferenceRunner")}:

        @patches.around(cls, "stat_update")
        def stat_update(original: Any, step: Any, *labels: str, **kwargs: Any) -> Any:
            if "failed_requests" not in labels:
                meter.tick()
            return original(step, *labels, **kwargs)


class Numbering:
    """Numbers the documents of each input file, and leaves out those that the supervisor names."""

    def __init__(self, meter: Meter, start: Start, store_in: Any = None) -> None:
        self._trail = meter.trail
        self._rank = start.rank
        self._store_in = store_in
        self._skips = {(key, index) for key, index in start.skips}
        self.left_out = 0

    def of_file(self, reader: Any, name: str, documents: Iterable[Any]) -> Iterator[Any]:
        key = digest(f"{folder_url(reader.data_folder)}/{name}")
        read = self._trail.read
        file = self._trail.open_file(name, key)
        skips = {index for other, index in self._skips if other == key}
        for index, document in enumerate(documents):
            if index in skips:
                self._leave_out(document, key, index)
                continue
            read(document, file, index)
            yield document

    def _leave_out(self, document: Any, key: str, index: int) -> None:
        self.left_out += 1
        if folder := self._store_in:
            line = json.dumps(asdict(document), default=repr) + "\n"
            write_whole(folder.fs, f"{folder.path}/{SKIPPED}/{self._rank:05d}-{key[:8]}-{index}.jsonl", line.encode())


class Watched:
    """A step whose exceptions are looked into. It may also go on after one, to find the other documents that fail.

    Such an attempt passes nothing on after the first, and fails in the end, so the step's state then does not matter.
    """

    def __init__(self, step: Any, place: int, meter: Meter, max_further_suspects: int) -> None:
        self._step = step
        self._place = place
        self._meter = meter
        self._max_further_suspects = max_further_suspects
        meter.trail.holding[place] = holding_of(step)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)

    def __repr__(self) -> str:
        return repr(self._step)

    def __call__(self, data: Any, rank: int, world_size: int) -> Any:
        def again() -> Any:
            return self._step(data, rank, world_size)

        try:
            result = again()
        except Exception as error:
            self._look_into(error, again)
            raise
        return self._pull(result, again) if isinstance(result, Iterator) else result

    def _pull(self, documents: Iterator[Any], again: Callable[[], Any]) -> Iterator[Any]:
        try:
            yield from documents
        except Exception as error:
            self._look_into(error, again)
            raise

    def _look_into(self, first: Exception, again: Callable[[], Any]) -> None:
        """Note the document that the step failed on, and go on for as long as others fail in the same way."""
        meter = self._meter
        error = first
        seen: set[object] = set()
        while not meter.has_earlier_step_failed(self._place) and _kind(error) == _kind(first):
            document = _document_in(error)
            meter.trail.name(meter.trail.serial_of(document) if document else 0)
            suspect = meter.suspect(place=self._place)
            if suspect is None or (seen and (suspect.position is None or suspect.position in seen)):
                return
            meter.note(suspect)
            seen.add(suspect.position)
            if suspect.position is None or len(seen) > self._max_further_suspects:
                return
            try:
                deque(again() or (), maxlen=0)
                return
            except Exception as later:
                error = later


def _kind(error: BaseException) -> object:
    """One line may raise one class both for a bad document and in an outage, but not with the same status or cause."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    statuses = re.findall(r"(?<![\w/.-])[45]\d\d\b", str(error)[:1000])
    return type(error), frame.f_code, line, getattr(error, "errno", None), statuses, type(error.__cause__)


def _document_in(error: BaseException) -> Document | None:
    """Return the document of the innermost frame that has any, unless that frame has several."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        if frame.f_globals.get("__name__", "").startswith("rankmedic."):
            continue
        values = list(frame.f_locals.values())
        documents = {id(value): value for value in values if isinstance(value, Document)}
        firsts = [value[0] for value in values if type(value) in _CONTAINERS and len(value) > 1]
        if documents or any(isinstance(first, Document) for first in firsts):
            has_batch = any(isinstance(first, Document | str) for first in firsts)
            return documents.popitem()[1] if len(documents) == 1 and not has_batch else None
    return None
