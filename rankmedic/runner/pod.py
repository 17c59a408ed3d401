"""Runs the ranks of one pod, one after another, and keeps a record of them in the logging folder."""

import json
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from rankmedic.model.layout import pod_file
from rankmedic.model.messages import Exit, Heartbeat, PodRecord, Start, State
from rankmedic.runner.cipher import decrypt
from rankmedic.runner.client import ServerClient
from rankmedic.runner.machine import memory_kills
from rankmedic.storage.files import read_whole, write_whole

RECORD_SECONDS = 5
ORDER_SECONDS = 60
"""How often the pod looks whether its ranks are still its own."""
_PATIENCE_SECONDS = 300

T = TypeVar("T")


class _Pod:
    def __init__(self, fs: Any, root: str, name: str) -> None:
        self._fs, self._root, self._name, self._record = fs, root, name, PodRecord()
        self._key = bytes.fromhex(os.environ.pop("RANKMEDIC_KEY"))
        del os.environ["RANKMEDIC_STORAGE"]
        self.must_end = False
        self._stored_at, self._looked_at = 0.0, time.monotonic()

    def load(self, name: str) -> Any:
        return pickle.loads(decrypt(self._key, self._patiently(lambda: read_whole(self._fs, f"{self._root}/{name}"))))

    def run(self, server: ServerClient, start: Start) -> None:
        kills = memory_kills()
        server.start(replace(start, memory_kills=kills))
        while not (exits := server.stop() if self.must_end else server.exits(0.2)):
            for heartbeat in server.heartbeats():
                self._note(heartbeat)
        ended = exits[0]
        if not ended.succeeded and memory_kills() != kills:
            ended = replace(ended, state=State.OUT_OF_MEMORY)
        print(f"rankmedic: rank {ended.rank} {'succeeded' if ended.succeeded else 'failed'}\n{ended.log}".rstrip())
        self._note_exit(ended)

    def _note(self, heartbeat: Heartbeat) -> None:
        """A pod that cannot reach storage for a while fails no rank."""
        if heartbeat is self._record.heartbeat or time.monotonic() - self._stored_at < RECORD_SECONDS - 1:
            return
        self._record, self._stored_at = replace(self._record, heartbeat=heartbeat), time.monotonic()
        with suppress(Exception):
            if self._stored_at - self._looked_at > ORDER_SECONDS:
                self._looked_at = self._stored_at
                self._look_at_order()
            if not self.must_end:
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


def _put_in_place(files: Mapping[str, tuple[bytes, bool]]) -> None:
    for name, (content, is_program) in files.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if is_program else 0o644)


def main(fs: Any, root: str, work: str, name: str) -> None:
    pod = _Pod(fs, root, name)
    signal.signal(signal.SIGTERM, lambda *_: setattr(pod, "must_end", True))
    (job, files), starts = pod.load(work), pod.load(pod_file(name, "order"))
    _put_in_place(files)
    # The runner stays first, since the image may hold another release of it.
    search_path = (sys.path[0], *job.search_path, *filter(None, sys.path[1:]))
    server = ServerClient(replace(job, search_path=search_path))
    try:
        for start in starts:
            if server.alive and not pod.must_end:
                pod.run(server, start)
    finally:
        server.close()
