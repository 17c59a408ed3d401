"""`{checkpoint}`: a folder that outlives a call's failed attempts.

On a disk it lies in the logging folder. For any other store it is a temporary folder, of which archives are stored.
"""

import json
import os
import re
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from rankmedic.errors import describe
from rankmedic.model.layout import CHECKPOINT_VERSIONS, SUFFIX, VERSION, draft_prefix
from rankmedic.model.messages import Job, Start
from rankmedic.runner.inside.checkpoint_files import CheckpointFiles
from rankmedic.runner.watching.programs import Programs
from rankmedic.storage.files import local_stamp

DEFAULT_SECONDS = 300
_LOOK_SECONDS = 1


class CheckpointFolder:
    def __init__(
        self,
        files: CheckpointFiles,
        key: str,
        job: Job,
        start: Start,
        programs: Programs,
        inputs_now: Callable[[], Mapping[str, str]],
    ) -> None:
        """`key` names the call, and `inputs_now` gives the version of each file that it depends on."""
        self._files = files
        self._key = key
        self._start = start
        self._programs = programs
        self._inputs_now = inputs_now
        self._interval = job.checkpoint_every or DEFAULT_SECONDS
        self._looked_at = time.monotonic()
        self._archives: list[str] = []
        self._archived_stamps: list[tuple[str, str | None]] = []
        self._inputs: dict[str, str] = {}
        self.code: dict[str, str] = {}
        """The versions of the code that has written to the folder."""
        self._temporary = ""
        """The temporary folder that holds the checkpoint, or an empty string if the logs are on a disk."""
        if not files.is_local:
            self._temporary = tempfile.mkdtemp(prefix=draft_prefix(job.stage, start.rank, start.attempt))
        self.path = f"{self._temporary or files.path}/{key}"

    def open(self, code: Mapping[str, str]) -> None:
        """Take up what earlier attempts left, unless they made it of other input."""
        now = dict(self._inputs_now())
        before = self._earlier_versions()
        if self._temporary and self._start.attempt > 1:
            self._archives = sorted(filter(self._order_of, self._files.names()), key=self._order_of)
        if before is not None and any(now.get(name, was) != was for name, was in before["inputs"].items()):
            self._tell("the input or the command has changed, so it starts without its checkpoint")
            before = None
        if before is None:
            self._clear()
            before = {"inputs": now, "code": {}}
        os.makedirs(self.path, exist_ok=True)
        self._restore()
        earlier_code = before["code"] if os.listdir(self.path) else {}
        self._inputs = before["inputs"]
        for name, version in code.items():
            earlier_versions = earlier_code.get(name, version).split("+")
            self.code[name] = "+".join(dict.fromkeys([*earlier_versions, version]))
        self._store_versions()

    def meanwhile(self) -> None:
        now = time.monotonic()
        if now - self._looked_at >= (self._interval if self._temporary else _LOOK_SECONDS):
            self.keep()
            self._looked_at = time.monotonic()

    def keep(self) -> None:
        """Store the folder as it is now. A failure of storage does not fail the rank."""
        try:
            self._forget_what_the_command_changes()
            if self._temporary:
                self._store_archive()
        except Exception as error:
            self._tell(f"the checkpoint was not stored: {describe(error)}")

    def remove(self) -> None:
        self._clear()
        self._files.remove(self._key + CHECKPOINT_VERSIONS)

    def close(self) -> None:
        if self._temporary:
            shutil.rmtree(self._temporary, ignore_errors=True)

    def _clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        while self._archives:
            self._files.remove(self._archives.pop())

    def _earlier_versions(self) -> dict[str, dict[str, str]] | None:
        data = self._files.read(self._key + CHECKPOINT_VERSIONS) if self._start.attempt > 1 else None
        with suppress(ValueError, LookupError, TypeError):
            fields = json.loads(data or b"")
            if fields["version"] == VERSION:
                return {"inputs": dict(fields["inputs"]), "code": dict(fields["code"])}
        return None

    def _store_versions(self) -> None:
        fields = {"version": VERSION, "inputs": self._inputs, "code": self.code}
        self._files.write(self._key + CHECKPOINT_VERSIONS, json.dumps(fields).encode())

    def _forget_what_the_command_changes(self) -> None:
        """Otherwise a log file that it names would make its checkpoint look out of date every time."""
        now = self._inputs_now()
        same = {name: version for name, version in self._inputs.items() if now.get(name, version) == version}
        if same != self._inputs:
            self._inputs = same
            self._store_versions()

    def _order_of(self, name: str) -> tuple[int, ...]:
        """Return an archive's attempt and number, or nothing for any other file.

        The attempt comes first, so that a later attempt's archive wins over whatever a lost attempt stores after it.
        """
        found = re.fullmatch(rf"{self._key}\.(\d+)\.(\d+)\.tar{re.escape(SUFFIX)}", name)
        return tuple(map(int, found.groups())) if found else ()

    def _restore(self) -> None:
        local = f"{self._temporary}/archive"
        for name in reversed(self._archives):
            try:
                self._files.download(name, local)
                with tarfile.open(local, "r:gz") as archive:
                    archive.extractall(self.path, filter="tar")
                    while archive.fileobj.read(1 << 20):  # gzip's checksum is at the very end
                        pass
                break
            except Exception as error:
                self._tell(f"{name} of the checkpoint cannot be read: {describe(error)}")
                shutil.rmtree(self.path)
                os.mkdir(self.path)
        self._archived_stamps = self._stamps()

    def _store_archive(self) -> None:
        if self._stamps() == self._archived_stamps:
            return
        local = f"{self._temporary}/archive"
        with self._programs.paused():
            stamps = self._stamps()
            with tarfile.open(local, "w:gz", compresslevel=1) as archive:
                archive.add(self.path, ".")
        number = self._order_of(self._archives[-1])[1] + 1 if self._archives else 0
        name = f"{self._key}.{self._start.attempt}.{number}.tar{SUFFIX}"
        self._files.upload(name, local)
        older = self._archives
        self._archives = [name]
        self._archived_stamps = stamps
        for each in older:
            self._files.remove(each)

    def _stamps(self) -> list[tuple[str, str | None]]:
        paths = (f"{folder}/{name}" for folder, _, names in os.walk(self.path) for name in names)
        return sorted((path, local_stamp(path)) for path in paths)

    def _tell(self, text: str) -> None:
        self._programs.recorder.on_output(f"rankmedic: {text}\n".encode(errors="replace"))
