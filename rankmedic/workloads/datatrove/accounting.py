"""Inside a rank: counts the documents that the steps read and write, and says who is writing each file."""

import sys
import traceback
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from datatrove.pipeline.readers.base import BaseReader
from datatrove.pipeline.writers.disk_base import DiskWriter
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from loguru import logger

from rankmedic.model import receipts
from rankmedic.model.messages import StepCount, StepStatus
from rankmedic.model.receipts import Documents, Receipt, Role
from rankmedic.runner.files import Owner
from rankmedic.runner.hooks import around
from rankmedic.text.redact import redact
from rankmedic.text.words import count
from rankmedic.verdicts.logs.records import SKIPPED_INPUT
from rankmedic.workloads.datatrove.steps import POSITIONAL, folder_url, is_a, is_builtin, upload_target, writers_in

_TOKENIZERS = ("DocumentTokenizer", "MegatronDocumentTokenizer")
_KEEP_THEIR_OWN_FILES = {"logging", "loguru", "importlib", "huggingface_hub", "datasets", "nltk", "tldextract"}
_PASSED_THROUGH = ("rankmedic.runner.", "rankmedic.workloads.", "aiofiles.", "anyio.")


class Accounts:
    def __init__(self, pipeline: Sequence[Any], world_size: int) -> None:
        self._pipeline, self._world_size = list(pipeline), world_size
        held = [(writer, excludes) for step in pipeline for writer, excludes in writers_in(step)]
        resuming = [step for step in pipeline if is_a(step, "InferenceRunner") and step.request_cache.enabled]
        self._checkpointed = {id(step.output_writer) for step in resuming}
        self._uncounted = {id(writer) for writer, excludes in held if excludes} | self._checkpointed
        self._stats = {id(writer): writer.stats for writer, _ in held if id(writer) not in self._uncounted}
        """Of the writers whose documents are the stage's output."""
        self._sequences: list[receipts.Sequence] = []
        self._skipped: dict[str, None] = {}
        for step in pipeline:
            for family, classes in POSITIONAL.items():
                if is_a(step, *classes):
                    self._tap(step, receipts.Sequence(family=family, applies=is_a(step, classes[1])))

    def listen_to_log(self) -> None:
        """Note the corrupt input that readers only warn of. datatrove removes all earlier sinks as a rank begins."""

        def sink(message: str) -> None:
            if match := SKIPPED_INPUT.search(message):
                self._skipped[match[1] or match[2]] = None

        logger.add(sink, level="WARNING", format="| {level} | - - {message}", backtrace=False, diagnose=False)

    def owner_of_call(self, url: str) -> Owner | None:
        """Read the call stack to say who is opening this file. None is a library's private file."""
        through_fsspec, builtin = False, None
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            module = frame.f_globals.get("__name__") or ""
            package = module.partition(".")[0]
            if module.startswith(_PASSED_THROUGH):
                continue
            names = (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars)
            holder = frame.f_locals.get("self") if "self" in names else None
            is_storage = package in ("fsspec", "s3fs") or isinstance(holder, AbstractFileSystem | AbstractBufferedFile)
            if is_storage or module == "datatrove.io":
                through_fsspec = True
            elif package in _KEEP_THEIR_OWN_FILES or module.startswith("datatrove.pipeline.inference."):
                return None
            elif isinstance(holder, DiskWriter) and through_fsspec:
                return self._writer_as_owner(holder, url)
            elif package == "datatrove":
                builtin = holder
                break
            elif package not in sys.stdlib_module_names:
                return Owner(Role.CUSTOM if through_fsspec else Role.PLAIN)
        else:
            return None
        if not through_fsspec:
            return None
        if getattr(builtin, "remove_input", False):  # a retry cannot write again what it has no input for
            return Owner(Role.CHECKPOINT)
        return Owner(Role.CUSTOM if getattr(builtin, "skip_existing_sigs", False) else Role.DERIVED)

    def add_to(self, receipt: Receipt, steps: Sequence[StepCount]) -> Receipt:
        """Complete the receipt, and let go of the steps so that their destructors close what they left open."""
        received = (0, *(step.yielded for step in steps))[: len(steps)]
        receipt = replace(
            receipt,
            documents=Documents(self._read(steps, received), self._written(received)),
            received=received,
            sequences=tuple(self._sequences),
            skipped=tuple(map(redact, self._skipped)),
            losses=tuple(self._losses(steps)),
        )
        self._pipeline = []
        return receipt

    def _writer_as_owner(self, writer: Any, url: str) -> Owner:
        if id(writer) not in self._uncounted:
            self._stats.setdefault(id(writer), writer.stats)
        if target := upload_target(writer):
            return Owner(Role.UPLOADED, target + url.removeprefix(folder_url(writer.output_folder)))
        return Owner(Role.CHECKPOINT if id(writer) in self._checkpointed else Role.DOCUMENTS)

    def _read(self, steps: Sequence[StepCount], received: Sequence[int]) -> int | None:
        readers = [place for place, step in enumerate(self._pipeline) if isinstance(step, BaseReader)]
        if readers:  # a reader passes on all that it receives
            return sum(max(0, steps[place].yielded - received[place]) for place in readers)
        return next((step.yielded for step in steps if step.yielded), None)

    def _written(self, received: Sequence[int]) -> int | None:
        counts = [int(stats["total"].total) for stats in self._stats.values()]
        for step, given in zip(self._pipeline, received, strict=True):
            if is_a(step, *_TOKENIZERS):
                counts.append(given)
            elif is_a(step, "InferenceRunner") and id(step.output_writer) in self._checkpointed:
                counts.append(given - sum(_total(step, name) for name in ("failed_documents", "skipped_bad_requests")))
            elif isinstance(step, DiskWriter) and not is_builtin(step) and not _total(step, "total"):
                counts.append(given)  # a subclass that keeps no stats
        return sum(counts) if counts else None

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

    def _tap(self, step: Any, empty: receipts.Sequence) -> None:
        def summed(documents: Iterable[Any]) -> Iterator[Any]:
            number = ids = texts = 0
            for document in documents:
                number += 1
                ids = zlib.crc32(repr(document.id).encode(), ids)
                texts = zlib.crc32(f"{len(document.text)}{document.text[:200]!a}".encode(), texts)
                yield document
            self._sequences.append(replace(empty, count=number, ids=ids, texts=texts))

        identity = id(step)

        @around(type(step), "run")
        def run(original: Any, called: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
            return original(called, summed(data) if data and id(called) == identity else data, *args, **kwargs)


def _total(step: Any, name: str) -> int:
    return int(step.stats[name].total)
