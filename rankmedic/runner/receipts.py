"""Stores an attempt's receipt in the logging folder, from inside the attempt."""

import json
import os
import pickle
from dataclasses import asdict
from itertools import count
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from rankmedic.model.messages import Start
from rankmedic.model.receipts import FINAL, FOLDER, OWN_PART, Receipt
from rankmedic.storage.files import write_whole


class PinnedInputVanished(FileNotFoundError):
    pass


class ReceiptWriter:
    """Writes the files `RANK/ATTEMPT.PART.jsonl`, each line of which is a part of the receipt."""

    def __init__(self, fs: Any, logging_dir: str, start: Start) -> None:
        self._fs, self._pid, self._numbers = fs, os.getpid(), count()
        self._stem = f"{logging_dir.rstrip('/')}/{FOLDER}/{start.rank:05d}/{start.attempt}"
        self._node = max(0, start.node_rank)

    def save(self, receipt: Receipt) -> None:
        line = json.dumps({"version": 1, **asdict(receipt)}, separators=(",", ":")).encode() + b"\n"
        is_forked = os.getpid() != self._pid
        # The final receipt cannot know what other nodes and forked children wrote, so their parts have other names.
        writer = f"node{self._node}-{os.getpid()}" if is_forked or self._node else OWN_PART
        fs = pickle.loads(pickle.dumps(self._fs)) if is_forked else self._fs  # a client does not survive a fork
        if receipt.final and writer == OWN_PART:
            write_whole(fs, f"{self._stem}.{FINAL}.jsonl", line)
        elif isinstance(fs, LocalFileSystem):
            os.makedirs(os.path.dirname(self._stem), exist_ok=True)
            with open(f"{self._stem}.{writer}.jsonl", "ab", buffering=0) as file:
                file.write(line)
        else:
            write_whole(fs, f"{self._stem}.{writer}-{next(self._numbers):06d}.jsonl", line)
