"""Stores an attempt's receipt in the logging folder, from inside the attempt."""

import json
import os
import pickle
import shutil
import time
import traceback
from contextlib import suppress
from itertools import count
from typing import Any

from rankmedic.model.layout import FENCE, FINAL, PART, VERSION, receipt_name, set_aside_name
from rankmedic.model.messages import Start
from rankmedic.model.receipts import Receipt
from rankmedic.runner.shared.machine import memory_kills
from rankmedic.storage.files import is_local, read_whole, url_of, write_whole

FENCE_SECONDS = 1.0
"""For how long a look at the fence holds, so that a commit of many files does not double its requests."""
_CARRIED_BYTES = 32 << 10


class PinnedInputVanished(FileNotFoundError):
    pass


class Superseded(Exception):
    """The supervisor has given this attempt up."""


class ReceiptWriter:
    """Each line of the files that it writes is a part of the receipt."""

    def __init__(self, fs: Any, logging_dir: str, start: Start) -> None:
        self._fs = fs
        self._start = start
        self._pid = os.getpid()
        self._numbers = count()
        self._path = fs._strip_protocol(logging_dir).rstrip("/")
        self.logging_dir = url_of(fs, logging_dir)
        self._unfenced_until = 0.0
        self.copy: str | None = None
        """A copy of the final receipt, if it is small and no other node has a part in it."""

    def save(self, receipt: Receipt) -> None:
        fields = {"version": VERSION, **_fields_that_are_set(receipt)}
        line = json.dumps(fields, separators=(",", ":"), default=_fields_that_are_set).encode() + b"\n"
        node, is_forked = max(0, self._start.node_rank), os.getpid() != self._pid
        # The final receipt cannot know what other nodes and forked children wrote, so their parts have other names.
        part = f"node{node}-{os.getpid()}" if is_forked or node else PART
        if receipt.final and part == PART:
            write_whole(self._fs, self._name(FINAL), line)
            self.copy = line.decode() if len(line) <= _CARRIED_BYTES and self._start.node_rank < 0 else None
        elif is_local(self.logging_dir):
            os.makedirs(os.path.dirname(self._name(part)), exist_ok=True)
            with open(self._name(part), "ab", buffering=0) as file:
                file.write(line)
        else:
            write_whole(self._client, self._name(f"{part}-{next(self._numbers):06d}"), line)

    def announce(self, receipt: Receipt) -> None:
        """Record files that are about to be published. Only a look at the fence after this allows that."""
        self.save(receipt)
        self._unfenced_until = 0

    def check_fence(self, *, afresh: bool = False) -> None:
        if self._start.memory_kills is not None and memory_kills() != self._start.memory_kills:
            raise MemoryError("the kernel killed a process of this attempt for lack of memory, so it commits nothing")
        now = time.time()
        if now < self._unfenced_until and not afresh:
            return
        try:
            # The tag names the run, since attempts are counted anew if a journal is lost.
            if read_whole(self._client, self._name(FENCE)) == self._start.tag.encode():
                raise Superseded("this attempt was given up for lost, so it commits nothing")
        except FileNotFoundError as error:
            traceback.clear_frames(error.__traceback__)  # or a cycle would keep the steps' open files alive
        self._unfenced_until = now + FENCE_SECONDS

    def keep_copy(self, fs: Any, path: str) -> None:
        """Copy a file that the attempt is about to replace into the logging folder."""
        copy = f"{self._path}/{set_aside_name(self._start.rank, self._start.attempt, path)}"
        if is_local(self.logging_dir):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
        with suppress(FileNotFoundError), fs.open(path, "rb") as source, self._client.open(copy, "wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)

    @property
    def _client(self) -> Any:
        """The storage client. A fork gets a copy, since a client does not survive a fork."""
        return self._fs if os.getpid() == self._pid else pickle.loads(pickle.dumps(self._fs))

    def _name(self, part: str) -> str:
        return f"{self._path}/{receipt_name(self._start.rank, self._start.attempt, part)}"


def _fields_that_are_set(record: Any) -> dict[str, Any]:
    values = ((name, getattr(record, name)) for name in record.__dataclass_fields__)
    return {name: value for name, value in values if value not in ((), None, {})}
