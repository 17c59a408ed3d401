"""The files in the logging folder through which a supervisor and its pods talk. `nodes.pod` is the other side."""

import hashlib
import json
import pickle
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from rankmedic.engines.bundle import runner_bundle
from rankmedic.errors import StorageError
from rankmedic.journal.files import adapter
from rankmedic.model.engines import PodFiles
from rankmedic.model.layout import PODS, pod_file
from rankmedic.model.messages import Job, PodRecord, Start
from rankmedic.runner.nodes.cipher import encrypt
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently

_OF_THE_CLIENT = ("use_listings_cache", "skip_instance_cache")


class Exchange:
    def __init__(self, folder: Folder, name: str, job: Job, files: PodFiles) -> None:
        """The steps and the inputs may hold credentials, so they are stored under a key that only the Secret has."""
        self._folder, self._key = folder, secrets.token_bytes(32)
        folder.write(runner := pod_file(name, "runner"), runner_bundle())
        self._write(work := pod_file(name, "work"), (job, files))
        python = "{}.{}".format(*job.python) if job.forks else "3.11+"
        self.arguments = folder.url, runner, hashlib.sha256(runner_bundle()).hexdigest(), python, work

    @property
    def variables(self) -> dict[str, str]:
        options = {k: v for k, v in self._folder.fs.storage_options.items() if k not in _OF_THE_CLIENT}
        return {"RANKMEDIC_KEY": self._key.hex(), "RANKMEDIC_STORAGE": json.dumps(options, default=lambda _: None)}

    def order(self, pod: str, starts: Sequence[Start]) -> None:
        self._write(pod_file(pod, "order"), list(starts))

    def records(self, pods: Iterable[str], *, patiently: bool = True) -> list[PodRecord]:
        folder = self._folder if patiently else replace(self._folder, patience=0)

        def read(pod: str) -> PodRecord:
            with suppress(ValueError):
                return adapter(PodRecord).validate_json(folder.read(pod_file(pod, "record")) or b"")
            return PodRecord()

        return list(concurrently(read, pods, width=8))

    def forget(self, pods: Iterable[str]) -> None:
        """A pod that finds its order gone begins no rank, and ends the one that it runs."""
        self._remove(pod_file(pod, kind) for pod in pods for kind in ("order", "record"))

    def clear(self, mark: str) -> None:
        """Remove what this and earlier supervisors of the same ranks have left, which has `mark` in its name."""
        with suppress(StorageError):
            self._remove(f"{PODS}/{name}" for name in self._folder.files(PODS) if mark in name)

    def _write(self, name: str, content: object) -> None:
        self._folder.write(name, encrypt(self._key, name, pickle.dumps(content)))

    def _remove(self, names: Iterable[str]) -> None:
        list(concurrently(self._folder.remove, names, width=8))
