"""Keeps two supervisors off the same ranks.

A supervisor writes its own lease, then looks for others. Of two that start together at least one sees the other, so
no conditional write is needed. Ages are taken between times that the storage gave, where it gives any.
"""

import logging
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from rankmedic.errors import DamagedFileError, LeaseError, StorageError
from rankmedic.journal.files import encode, load, remove, stems
from rankmedic.model.layout import LEASES, SUFFIX
from rankmedic.storage.folder import Folder

RENEW_SECONDS = 10.0
LAPSE_SECONDS = 100.0
"""Longer than the storage outage of a minute that a run lives through."""
HUB_SLOWDOWN = 30
"""In a repository of the Hugging Face Hub each write is a commit, and an hour allows only so many."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Holder:
    host: str
    pid: int
    first: int
    last: int
    process_table: str
    """Two holders with the same value can see each other's processes."""
    process_start: float
    settled: bool = False
    """False while it is still looking for others."""
    released: bool = False
    """Stands in for the removal of the file, where the credentials may not delete."""
    renewed: float = 0
    """By the holder's clock, for a store whose listings have no times, as the Hub's."""

    @classmethod
    def this_process(cls, ranks: range) -> "Holder":
        table = socket.gethostname()
        with suppress(OSError):  # containers can share a host name
            table += (
                f" {os.readlink('/proc/self/ns/pid')} {Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"
            )
        return cls(socket.gethostname(), os.getpid(), ranks[0], ranks[-1], table, _start_of(psutil.Process()))

    def is_running(self) -> bool | None:
        """None if it is out of this process's sight."""
        if self.process_table != Holder.this_process(range(1)).process_table:
            return None
        try:
            process = psutil.Process(self.pid)
            return process.status() != psutil.STATUS_ZOMBIE and abs(_start_of(process) - self.process_start) < 2
        except psutil.NoSuchProcess:
            return False
        except psutil.Error:
            return None

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


def _start_of(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()  # since boot, so that setting the clock does not move it


def _file(name: str) -> str:
    return f"{LEASES}/{name}{SUFFIX}"


def _pace(folder: Folder) -> float:
    """Return the factor by which the times of a lease are stretched in this folder."""
    return HUB_SLOWDOWN if folder.url.startswith("hf://") and not folder.url.startswith("hf://buckets/") else 1


def read_leases(folder: Folder, damaged: set[str] | None = None) -> dict[str, tuple[Holder, float]]:
    """Return each lease's holder and time. A damaged one holds nothing, since a live holder would write it again."""
    leases = {}
    for name, at in stems(folder, LEASES).items():
        try:
            holder = load(folder, _file(name), Holder)
        except DamagedFileError:
            holder = None
            if damaged is not None:
                damaged.add(_file(name))
        if holder and not holder.released:
            leases[name] = holder, at or holder.renewed
    return leases


def live_holders(folder: Folder) -> list[Holder]:
    """For readers, who write nothing and so must go by their own clock."""
    return [
        holder
        for holder, at in read_leases(folder).values()
        if (running := holder.is_running()) or (running is None and time.time() - at < LAPSE_SECONDS * _pace(folder))
    ]


class Lease:
    def __init__(self, folder: Folder, ranks: range, on_renew: Callable[[], object] = bool) -> None:
        self.lost: str | None = None
        """Why these ranks are no longer ours."""
        self.damaged: set[str] = set()
        """The files of other leases that could not be read."""
        self._folder, self._pace, self._on_renew = folder, _pace(folder), on_renew
        self._holder = Holder.this_process(ranks)
        self._name = secrets.token_hex(8)
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="rankmedic-lease", daemon=True)

    def acquire(self) -> None:
        try:
            self._outlast_rivals()
            self._holder = replace(self._holder, settled=True)
            self._write()
        except BaseException:
            self.release()
            raise
        self._folder = replace(self._folder, patience=0)  # a renewal that fails is made up for by the next
        for name in self.damaged:
            with suppress(StorageError):
                remove(self._folder, name)
        self._renewer.start()

    def release(self) -> None:
        self._released.set()
        self._folder = replace(self._folder, patience=0)
        if self._renewer.is_alive():
            self._renewer.join(RENEW_SECONDS)
        with suppress(StorageError):  # it lapses by itself
            self._end(self._name, self._holder)

    def _end(self, name: str, holder: Holder) -> None:
        try:
            remove(self._folder, _file(name))
        except StorageError:
            self._folder.write(_file(name), encode(replace(holder, released=True)))

    def _write(self) -> None:
        self._folder.write(_file(self._name), encode(replace(self._holder, renewed=time.time())))

    def _outlast_rivals(self) -> None:
        first_seen: dict[str, float] = {}
        while True:
            self._write()
            leases = read_leases(self._folder, self.damaged)
            now, waiting = leases.pop(self._name, (None, time.time()))[1], False
            for name, (rival, renewed) in leases.items():
                if rival.first > self._holder.last or rival.last < self._holder.first:
                    continue
                running = rival.is_running()
                if running is False or (running is None and now - renewed > LAPSE_SECONDS * self._pace):
                    log.info("Taking over from a supervisor that died (%s).", rival)
                    self._end(name, rival)
                    continue
                if name not in first_seen and running is None:
                    log.info("Waiting to see whether the supervisor that holds the lease (%s) is alive.", rival)
                alive = running or renewed > first_seen.setdefault(name, renewed)
                # Of two that are both still looking, the one with the smaller name goes on.
                if alive and (rival.settled or name < self._name):
                    raise LeaseError(
                        f"another supervisor, {rival}, holds ranks {rival.first}-{rival.last} of {self._folder.url}"
                    )
                waiting = True
            if not waiting:
                return
            time.sleep(min(1.0, RENEW_SECONDS) * self._pace * random.uniform(0.5, 1))

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS * self._pace):
            with suppress(StorageError):
                if self._was_taken_over():
                    self.lost = f"the lease on {self._folder.url} was removed or taken over"
                    return
                self._touch()
                self._on_renew()

    def _touch(self) -> None:
        """On a disk, make no file, since the script may be removing the folder at this moment."""
        if self._folder.is_local:
            with suppress(OSError):
                os.utime(self._folder.path(_file(self._name)))
        else:
            self._write()

    def _was_taken_over(self) -> bool:
        try:
            stored = load(self._folder, _file(self._name), Holder)
        except DamagedFileError:
            self._write()
            return False
        return stored is None or stored.released
