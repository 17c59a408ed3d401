"""The folder, beside Slurm's `.out` files, through which one supervisor and its jobs talk.

| File | Holds |
|---|---|
| `runner.zip`, `job.pickle` | the code and the steps |
| `B.sh`, `B.json`, `B.id` | the script, the attempts and Slurm's id of array B, none of which is ever rewritten |
| `B.I.exits` | the array's id, then the exit of each attempt of job I. Whoever creates it first owns those attempts |
| `B.I.nodeN.exits` | the same of node N of a job that spans nodes |
| `B.I.beats`, `ended/B.I` | what the job is doing, and that it is worth asking Slurm about |

That first creation is why neither a requeue nor a doubled submission can run an attempt twice.
"""

import json
import os
import pickle
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from rankmedic.engines.bundle import runner_bundle
from rankmedic.errors import StorageError
from rankmedic.journal.files import adapter, encode, load
from rankmedic.model.messages import Exit, Heartbeat, Job, Start
from rankmedic.storage.folder import Folder


@dataclass(frozen=True, slots=True)
class Manifest:
    jobs: tuple[tuple[Start, ...], ...]
    output: str


@dataclass(frozen=True, slots=True)
class Record:
    """What a job that began has written."""

    array: str | None
    """Slurm's id of the array. It is None for a job that was withdrawn, and empty until its line is whole."""
    exits: tuple[Exit, ...]


@dataclass(frozen=True, slots=True)
class Spool:
    path: Path

    def create(self, job: Job) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True)  # the steps may hold credentials
            (self.path / "ended").mkdir()
            (self.path / "runner.zip").write_bytes(runner_bundle())
            (self.path / "job.pickle").write_bytes(pickle.dumps(job))
        except OSError as error:
            raise StorageError(f"cannot write {self.path}: {error.strerror}") from None

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def script(self, batch: int) -> str:
        """Slurm lists a job with this path, by which it is known even if `sbatch` never gave its id."""
        return str(self.path / f"{batch}.sh")

    def add(self, batch: int, manifest: Manifest, script: str) -> None:
        self._folder.write(f"{batch}.sh", script.encode())
        self._folder.write(f"{batch}.json", encode(manifest))

    def forget(self, batch: int) -> None:
        self._folder.remove(f"{batch}.json")

    def note_id(self, batch: int, array: str) -> None:
        self._folder.write(f"{batch}.id", array.encode())

    def batches(self) -> Iterator[tuple[int, Manifest, str | None]]:
        names = (name for name in self._folder.files("") if re.fullmatch(r"\d+\.json", name))
        for batch in sorted(int(name.partition(".")[0]) for name in names):
            if manifest := load(self._folder, f"{batch}.json", Manifest):
                yield batch, manifest, self._folder.text(f"{batch}.id")

    def withdraw(self, batch: int, index: int) -> bool:
        """True if the job had not begun, and now never will."""
        try:
            with (self.path / f"{batch}.{index}.exits").open("x") as file:
                file.write("null\n")
        except OSError:
            return self.record(batch, index) == Record(None, ())
        return True

    def exits_of_other_nodes(self, batch: int, index: int) -> list[Exit]:
        exits = []
        for node in count(1):
            record = self.record(batch, index, node)
            if record is None:
                break
            exits += [replace(ended, node_rank=node) for ended in record.exits]
        return exits

    def record(self, batch: int, index: int, node: int = 0) -> Record | None:
        name = f"{batch}.{index}" + (f".node{node}" if node else "")
        try:
            first, *lines = (self.path / f"{name}.exits").read_bytes().split(b"\n")
        except OSError:
            return None
        exits = []
        for line in lines:
            with suppress(ValueError):  # the last may be cut short
                exits.append(adapter(Exit).validate_json(line))
        return Record(json.loads(first) if lines else "", tuple(exits))

    def heartbeats(self, batch: int, index: int) -> list[Heartbeat]:
        try:
            return adapter(list[Heartbeat]).validate_json((self.path / f"{batch}.{index}.beats").read_bytes())
        except (OSError, ValueError):
            return []

    def take_ended(self) -> bool:
        """Whether some job has ended since the last call."""
        names = []
        with suppress(OSError):
            names = os.listdir(self.path / "ended")
            for name in names:
                os.unlink(self.path / "ended" / name)
        return bool(names)

    @property
    def _folder(self) -> Folder:
        return Folder.open(str(self.path))
