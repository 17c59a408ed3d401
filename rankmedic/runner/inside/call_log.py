"""The log of a rank's stateless calls. A retry starts from its first document, and looks each call up here.

An entry is found by the digest of the call's input, so none can be used for another. The numbers of the calls only say
which part of the log to hold in memory.
"""

import gzip
import json
import os
import sys
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from rankmedic.errors import describe
from rankmedic.model.checkpoints import Replayed, Segment
from rankmedic.runner.inside.checkpoint_files import CheckpointFiles
from rankmedic.runner.inside.files import untracked

FORMAT = 1
SEGMENT_BYTES = 4 << 20
SLACK = 1000
"""The number of calls by which an entry may have moved, as when earlier documents are now skipped."""


@dataclass(frozen=True, slots=True)
class _Waiting:
    """A segment that is yet to be stored, and its place in the temporary file."""

    segment: Segment
    offset: int
    size: int


class CallLog:
    def __init__(self, files: CheckpointFiles, attempt: int, interval: float, fingerprints: Mapping[int, str]) -> None:
        self._files = files
        self._attempt = attempt
        self._interval = interval
        stored = list(filter(None, map(Segment.named, files.names()))) if attempt > 1 else []
        self.steps = {step: StepLog(self, step, fingerprint, stored) for step, fingerprint in fingerprints.items()}
        self._has_files = bool(stored)
        self._spool: IO[bytes] | None = None
        self._waiting: deque[_Waiting] = deque()
        self._due = time.monotonic() + interval
        self.is_busy = False
        """It is in the middle of a change, so a signal handler must not store it."""
        self.when_idle: Callable[[], None] | None = None
        """What such a handler leaves to be called after that."""

    def store_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.store()

    def store(self) -> None:
        """Storage that fails costs no rank. What could not be stored waits for the next time."""
        with self.changing(), untracked():
            try:
                for step in self.steps.values():
                    step.close_segment()
                while self._waiting and self._spool:
                    waiting = self._waiting[0]
                    self._has_files = True
                    self._files.write(
                        waiting.segment.name, os.pread(self._spool.fileno(), waiting.size, waiting.offset)
                    )
                    self._waiting.popleft()
                self.close()
            except Exception as error:
                print(f"rankmedic: the checkpoint was not stored: {describe(error)}", file=sys.stderr)
            self._due = time.monotonic() + self._interval

    def remove(self) -> None:
        if self._has_files:
            self._files.remove()

    def close(self) -> None:
        if self._spool:
            self._spool.close()
        self._spool = None
        self._waiting.clear()

    def replayed(self) -> list[Replayed]:
        return [
            Replayed(step, log.replayed, round(log.seconds_saved, 3))
            for step, log in self.steps.items()
            if log.replayed
        ]

    @contextmanager
    def changing(self) -> Iterator[None]:
        was_busy, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = was_busy
            if self.when_idle and not was_busy:
                waiting, self.when_idle = self.when_idle, None
                waiting()

    def keep(self, step: int, fingerprint: str, calls: range, lines: list[str]) -> None:
        """Put a full segment into a file without a name, so that memory does not grow until the next checkpoint."""
        data = gzip.compress("\n".join([json.dumps({"version": FORMAT}), *lines]).encode(), compresslevel=1)
        first, last = calls[0], calls[-1]
        nonce = os.urandom(4).hex()
        with untracked(), suppress(OSError):  # a full disk costs only these entries
            self._spool = self._spool or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - `close` closes it
            offset = self._spool.seek(0, os.SEEK_END)
            if self._spool.write(data) == len(data):
                segment = Segment(
                    step=step, fingerprint=fingerprint, first=first, last=last, attempt=self._attempt, nonce=nonce
                )
                self._waiting.append(_Waiting(segment, offset, len(data)))

    def entries_of(self, segment: Segment) -> dict[str, str]:
        """Return a segment's entries. A segment that is gone, damaged or of another format has none."""
        try:
            with untracked():
                head, *lines = gzip.decompress(self._files.read(segment.name) or b"").decode().split("\n")
            if json.loads(head) == {"version": FORMAT}:
                return dict(line.split(" ", 1) for line in lines)
        except (OSError, EOFError, ValueError, zlib.error):
            pass
        print(
            f"rankmedic: {segment.name} of the checkpoint cannot be read, so its calls are made again", file=sys.stderr
        )
        return {}


class StepLog:
    def __init__(self, log: CallLog, step: int, fingerprint: str, stored: list[Segment]) -> None:
        self._log = log
        self._step = step
        self._fingerprint = fingerprint
        own = [each for each in stored if each.fingerprint == fingerprint]
        if not own and any(each.step == step for each in stored):
            print(f"rankmedic: step {step + 1} has changed, so its checkpoint is not used", file=sys.stderr)
        self._ahead = deque(sorted(own, key=lambda each: each.first))
        self._at_hand: dict[Segment, dict[str, str]] = {}
        self._calls = 0
        self._lines: list[str] = []
        self._first = self._last = self._bytes = 0
        self.replayed = 0
        self.seconds_saved = 0.0

    def find(self, key: str) -> Any:
        """Count a call, and return what was logged for the same input, or None."""
        self._calls += 1
        self._log.store_if_due()
        passed = [segment for segment in self._at_hand if segment.last < self._calls - SLACK]
        for segment in passed:
            del self._at_hand[segment]
        line = next((entries[key] for entries in self._at_hand.values() if key in entries), None)
        while line is None and self._ahead and self._ahead[0].first <= self._calls + SLACK:
            segment = self._ahead.popleft()
            self._at_hand[segment] = self._log.entries_of(segment)
            line = self._at_hand[segment].get(key)
        if line is None:
            return None
        seconds, entry = json.loads(line)
        self.replayed += 1
        self.seconds_saved += seconds
        return entry

    def add(self, key: str, entry: object, seconds: float) -> None:
        """Log the call that `find` has just not found."""
        line = f"{key} {json.dumps([round(seconds, 6), entry], separators=(',', ':'))}"
        with self._log.changing():
            if not self._lines:
                self._first = self._calls
            self._last = self._calls
            self._lines.append(line)
            self._bytes += len(line)
            if self._bytes >= SEGMENT_BYTES:
                self.close_segment()
        self._log.store_if_due()

    def close_segment(self) -> None:
        if self._lines:
            self._log.keep(self._step, self._fingerprint, range(self._first, self._last + 1), self._lines)
        self._lines, self._bytes = [], 0
