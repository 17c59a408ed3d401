"""Finds and reads the files to which Slurm sends the output of an array script's tasks."""

import glob
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from rankmedic.engines.slurm.commands import Listed, Slurm
from rankmedic.model.arrays import ArrayScript
from rankmedic.text.clean import clean, from_whole_line
from rankmedic.text.redact import redact

HIDDEN_SECONDS = 65
"""NFS may go on saying that a new file is not there for `acdirmax`, which is 60 s by default."""
LOG_BYTES = 256 << 10
_UNKNOWN = "\0"


class TaskLogs:
    def __init__(self, script: ArrayScript, slurm: Slurm) -> None:
        self._script, self._slurm = script, slurm
        self.awaited: dict[tuple[str, int], float] = {}
        """Since when the log of each ended task has been missing."""
        self._sizes: dict[str, int] = {}
        self._jobs: dict[tuple[str, int], str] = {}

    def note_sizes(self, tasks: Iterable[int]) -> None:
        """What a file held before a task appended to it is not that task's log."""
        if not self._script.appends:
            return
        for task in tasks:
            with suppress(OSError, ValueError):
                path = self._script.file("error", _UNKNOWN, task, _UNKNOWN, _UNKNOWN)
                self._sizes[path] = os.path.getsize(path)

    def read(self, job: Listed) -> str | None:
        """Return the end of the task's standard error, or None while its file may yet appear.

        A standard output with a file of its own may be the task's result, and is left alone.
        """
        key = job.array, job.index
        path = self._path(job)
        try:
            os.listdir(os.path.dirname(path))  # which has NFS ask its server again
        except OSError:
            return f"Slurm could not open the task's log, since there is no folder {os.path.dirname(path)}."
        try:
            with open(path, "rb") as file:
                size = file.seek(0, os.SEEK_END)
                size_before = self._sizes.get(path, 0)
                start = max(size - LOG_BYTES, size_before if size_before <= size else 0)
                file.seek(start)
                text = file.read(LOG_BYTES).decode(errors="replace")
            if start > size_before:
                text = from_whole_line(text)
        except OSError:
            if time.monotonic() - self.awaited.setdefault(key, time.monotonic()) < HIDDEN_SECONDS:
                return None
            text = ""
        self.awaited.pop(key, None)
        return redact(clean(text)).strip()

    def _path(self, job: Listed) -> str:
        key = job.array, job.index
        if key not in self._jobs and re.search(r"%\d*[jJ]", self._script.pattern("error")):
            self._jobs |= self._slurm.job_ids(job.array)
        node = _UNKNOWN if re.search(r"[,\[]", job.node) else job.node  # of several, the first runs the script
        path = self._script.file("error", *key, self._jobs.get(key, "0"), node)
        return min(glob.glob(glob.escape(path).replace(_UNKNOWN, "*")), default=path.replace(_UNKNOWN, ""))
