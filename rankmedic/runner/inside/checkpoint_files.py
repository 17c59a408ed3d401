"""A rank's folder of checkpoints in the logging folder, as its attempts reach it."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rankmedic.model.layout import checkpoint_folder
from rankmedic.runner.inside.files import untracked
from rankmedic.storage.files import is_local, read_whole, upload_whole, url_of, write_whole


class CheckpointFiles:
    """A checkpoint only saves time, so storage that cannot be read counts as empty."""

    def __init__(self, fs: Any, logging_dir: str, rank: int, check_fence: Callable[[], None]) -> None:
        self._fs = fs
        self._check_fence = check_fence
        self.path = f"{fs._strip_protocol(logging_dir).rstrip('/')}/{checkpoint_folder(rank)}"
        self.is_local = is_local(url_of(fs, self.path))

    def names(self) -> list[str]:
        with untracked(), suppress(Exception):
            self._fs.invalidate_cache(self.path)
            return [path.rpartition("/")[2] for path in self._fs.ls(self.path, detail=False)]
        return []

    def read(self, name: str) -> bytes | None:
        with suppress(Exception):
            return read_whole(self._fs, f"{self.path}/{name}")
        return None

    def download(self, name: str, local: str) -> None:
        self._fs.get_file(f"{self.path}/{name}", local)

    def write(self, name: str, data: bytes) -> None:
        self._check_fence()  # or an attempt that was given up could leave files after the commit
        write_whole(self._fs, f"{self.path}/{name}", data)

    def upload(self, name: str, local: str) -> None:
        self._check_fence()
        upload_whole(self._fs, f"{self.path}/{name}", local)

    def remove(self, name: str = "") -> None:
        """Remove one file, or by default the whole folder. The supervisor removes what this leaves."""
        path = f"{self.path}/{name}".rstrip("/")
        with untracked(), suppress(Exception):
            if self.is_local and not name:
                shutil.rmtree(path)
            else:
                self._fs.invalidate_cache(path)
                self._fs.rm(path, recursive=True)
