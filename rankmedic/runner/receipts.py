"""Stores an attempt's receipt in the logging folder, from inside the attempt."""

import json
import os
import pickle
import time
import traceback
from itertools import count
from typing import Any

from rankmedic.model.layout import FENCE, FINAL, PART, VERSION, receipt_name
from rankmedic.model.messages import Start
from rankmedic.model.receipts import Receipt
from rankmedic.runner.machine import memory_kills
from rankmedic.storage.files import is_local, read_whole, url_of, write_whole

FENCE_SECONDS = 1.0
"""For how long a look at the fence holds, so that a commit of many files does not double its requests."""


class PinnedInputVanished(FileNotFoundError):
    pass


class Superseded(Exception):
    """The supervisor has given this attempt up."""


class ReceiptWriter:
    """Each line of the files that it writes is a part of the receipt."""

    def __init__(self, fs: Any, logging_dir: str, start: Start) -> None:
        self._fs, self._start, self._pid, self._numbers = fs, start, os.getpid(), count()
        self._path, self.logging_dir = fs._strip_protocol(logging_dir).rstrip("/"), url_of(fs, logging_dir)
        self._unfenced_until = 0.0

    def save(self, receipt: Receipt) -> None:
        fields = {"version": VERSION, **_fields_that_are_set(receipt)}
        line = json.dumps(fields, separators=(",", ":"), default=_fields_that_are_set).encode() + b"\n"
        node, is_forked = max(0, self._start.node_rank), os.getpid() != self._pid
        # The final receipt cannot know what other nodes and forked children wrote, so their parts have other names.
        part = f"node{node}-{os.getpid()}" if is_forked or node else PART
        if receipt.final and part == PART:
            write_whole(self._fs, self._name(FINAL), line)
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

    def check_fence(self) -> None:
        if self._start.memory_kills is not None and memory_kills() != self._start.memory_kills:
            raise MemoryError("the kernel killed a process of this attempt for lack of memory, so it commits nothing")
        if (now := time.time()) < self._unfenced_until:
            return
        try:
            # The tag names the run, since attempts are counted anew if a journal is lost.
            if read_whole(self._client, self._name(FENCE)) == self._start.tag.encode():
                raise Superseded("this attempt was given up for lost, so it commits nothing")
        except FileNotFoundError as error:
            traceback.clear_frames(error.__traceback__)  # or a cycle would keep the steps' open files alive
        self._unfenced_until = now + FENCE_SECONDS

    @property
    def _client(self) -> Any:
        """A client does not survive a fork."""
        return self._fs if os.getpid() == self._pid else pickle.loads(pickle.dumps(self._fs))

    def _name(self, part: str) -> str:
        return f"{self._path}/{receipt_name(self._start.rank, self._start.attempt, part)}"


def _fields_that_are_set(record: Any) -> dict[str, Any]:
    values = ((name, getattr(record, name)) for name in record.__dataclass_fields__)
    return {name: value for name, value in values if value not in ((), None, {})}
