"""Runs the ranks of one pod, one after another, and keeps a record of them in the logging folder."""

import json
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, TypeVar

from rankmedic.model.layout import pod_file
from rankmedic.model.messages import Exit, Heartbeat, Job, PodRecord, Start, State
from rankmedic.runner.nodes.cipher import decrypt
from rankmedic.runner.nodes.pod_home import furnish
from rankmedic.runner.nodes.sequence import note_signals, updates_of
from rankmedic.runner.shared.machine import memory_kills
from rankmedic.storage.files import read_whole, write_whole

RECORD_SECONDS = 5
ORDER_SECONDS = 60
"""How often the pod looks whether its ranks are still its own."""
_PATIENCE_SECONDS = 300

T = TypeVar("T")


class _Pod:
    def __init__(self, fs: Any, root: str, name: str) -> None:
        self._fs = fs
        self._root = root
        self._name = name
        self._record = PodRecord()
        self._key = bytes.fromhex(os.environ.pop("RANKMEDIC_KEY"))
        del os.environ["RANKMEDIC_STORAGE"]
        self._signals = note_signals([signal.SIGTERM])
        self._kills: int | None = None
        self._stored_at = 0.0
        self._looked_at = time.monotonic()

    def load(self, name: str) -> Any:
        data = self._patiently(lambda: read_whole(self._fs, f"{self._root}/{name}"))
        return pickle.loads(decrypt(self._key, name, data))

    def run(self, job: Job, starts: Sequence[Start]) -> None:
        for update in updates_of(job, map(self._beginning, starts), self._signals, at_once=False):
            if isinstance(update, Heartbeat):
                self._note(update)
                continue
            if not update.succeeded and memory_kills() != self._kills:
                update = replace(update, state=State.OUT_OF_MEMORY)
            ending = "succeeded" if update.succeeded else "failed"
            print(f"rankmedic: rank {update.rank} {ending}")
            self._note_exit(update)
        if self._signals:  # a kubelet forgets why it evicted a pod whose container exits 0
            sys.exit(128 + signal.SIGTERM)

    def _beginning(self, start: Start) -> Start:
        self._kills = memory_kills()
        return replace(start, memory_kills=self._kills)

    def _note(self, heartbeat: Heartbeat) -> None:
        """A pod that cannot reach storage for a while fails no rank."""
        if time.monotonic() - self._stored_at < RECORD_SECONDS - 1:
            return
        self._record, self._stored_at = replace(self._record, heartbeat=heartbeat), time.monotonic()
        with suppress(Exception):
            if self._stored_at - self._looked_at > ORDER_SECONDS:
                self._looked_at = self._stored_at
                self._look_at_order()
            if not self._signals:
                self._store()

    def _note_exit(self, ended: Exit) -> None:
        """No other rank begins before this is stored, so the record always shows which rank was at work."""
        self._record, self._stored_at = PodRecord(exits=(*self._record.exits, ended)), 0
        self._patiently(self._store)

    def _look_at_order(self) -> None:
        try:
            read_whole(self._fs, f"{self._root}/{pod_file(self._name, 'order')}")
        except FileNotFoundError:
            sys.exit("rankmedic: the supervisor has given this pod up")

    def _store(self) -> None:
        content = json.dumps(asdict(self._record)).encode()
        write_whole(self._fs, f"{self._root}/{pod_file(self._name, 'record')}", content)

    def _patiently(self, request: Callable[[], T]) -> T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return request()
            except Exception as error:
                if isinstance(error, FileNotFoundError | PermissionError) or time.monotonic() > deadline:
                    raise
                time.sleep(5)


def main(fs: Any, root: str, work: str, name: str) -> None:
    pod = _Pod(fs, root, name)
    job, files = pod.load(work)
    starts = pod.load(pod_file(name, "order"))
    furnish(files, job.working_folder)
    # The runner stays first, since the image may hold another release of it.
    search_path = (sys.path[0], *job.search_path, *filter(None, sys.path[1:]))
    pod.run(replace(job, search_path=search_path), starts)
