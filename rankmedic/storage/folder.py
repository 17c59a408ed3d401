"""A folder whose every failure is a `StorageError`, so that none can pass for a missing file."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from tenacity import Retrying, retry_if_exception, wait_exponential, wait_random

from rankmedic.errors import StorageError, describe
from rankmedic.storage.files import Tail, modified, read_whole, upload_whole, url_of, write_whole
from rankmedic.storage.listing import Entry, s3_code, scan
from rankmedic.storage.threads import CONCURRENT_READS, concurrently
from rankmedic.text.words import duration

if TYPE_CHECKING:
    from rankmedic.storage.s3 import BulkReader


T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    fs: Any
    root: str
    patience: float = 0
    """For how many seconds a failing request is repeated, on top of the client's own retries."""
    give_up: Callable[[], object] = bool
    """Ends that patience early when it returns something true."""
    bulk: BulkReader | None = None

    @classmethod
    def open(cls, url: str, options: Mapping[str, Any] | None = None) -> Folder:
        try:
            return cls.on(*url_to_fs(url, **options or {}))
        except Exception as error:
            raise StorageError(f"cannot open {url}: {describe(error)}") from None

    @classmethod
    def on(cls, fs: Any, path: str) -> Folder:
        """A folder on a client of its own, with the settings of `fs`."""
        root = fs._strip_protocol(path).rstrip("/") or "/"
        if "s3" in fs.protocol:
            from rankmedic.storage.s3 import own_client

            fs = own_client(fs)
        return cls(fs, root)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def url(self) -> str:
        return self.root if self.is_local else url_of(self.fs, self.root)

    @property
    def width(self) -> int:
        """How many reads to make at once."""
        return 4 if self.is_local else CONCURRENT_READS

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}" if name else self.root

    def child(self, name: str) -> Folder:
        return replace(self, root=self.path(name))

    def for_bulk_reads(self, known: str) -> Folder:
        """On S3, read through the lighter client, provided that it gives the same bytes for the file `known`."""
        if self.bulk or "s3" not in self.fs.protocol:
            return self
        from rankmedic.storage.s3 import BulkReader

        return replace(self, bulk=BulkReader.checked(self.fs, self.path(known)))

    def read(self, name: str) -> bytes | None:
        path = self.path(name)
        return self._either(name, lambda bulk: bulk.read(path), partial(read_whole, self.fs, path))

    def read_each(self, names: Iterable[str]) -> Iterator[bytes | None]:
        """Read many files, in order. On a disk, to hand each one to a thread would take longer than to read it."""
        waiting, size = iter(names), 100 if self.is_local else 1
        batches = iter(lambda: list(islice(waiting, size)), [])
        return chain.from_iterable(concurrently(lambda batch: list(map(self.read, batch)), batches, self.width))

    def text(self, name: str) -> str | None:
        data = self.read(name)
        return None if data is None else data.decode(errors="replace")

    def part(self, name: str, start: int, end: int) -> bytes | None:
        return self._call("read", name, lambda: bytes(self.fs.cat_file(self.path(name), start=start, end=end)))

    def tail(self, name: str, size: int) -> Tail | None:
        def general() -> Tail:
            self.fs.invalidate_cache(path)
            info = self.fs.info(path)
            if info["type"] == "directory":
                raise FileNotFoundError(path)
            data = self.fs.cat_file(path, start=max(0, info["size"] - size), end=info["size"]) if info["size"] else b""
            return Tail(data, info["size"], modified(info))

        path = self.path(name)
        return self._either(name, lambda bulk: bulk.tail(path, size), general)

    def info(self, name: str) -> dict[str, Any] | None:
        self.fs.invalidate_cache(self.path(name))
        return self._call("read", name, lambda: self.fs.info(self.path(name)))

    def entries(self, name: str = "") -> list[dict[str, Any]]:
        """The fsspec `info` of what lies directly in a subfolder. A missing one is empty."""
        path = self.path(name)
        self.fs.invalidate_cache(path)
        found = self._call("list", name, lambda: self.fs.ls(path, detail=True)) or []
        return [info for info in found if info["name"].rstrip("/") != path]

    def scan(self, name: str, collect: Callable[[Iterator[Entry]], T], *, recursive: bool = False) -> T:
        """Hand the files of a subfolder to `collect` one by one. After a failure it is called again from the start."""
        path = self.path(name)
        return self.patiently(f"list {self.url}/{name}".rstrip("/"), lambda: collect(scan(self.fs, path, recursive)))

    def files(self, name: str) -> dict[str, float]:
        """Return the files directly in a subfolder, with their times."""
        return self.times(name, dict)

    def times(self, name: str, collect: Callable[[Iterable[tuple[str, float]]], T], splits: Iterable[str] = ()) -> T:
        """Hand each file's name and time to `collect`. `splits` are names at which to divide the listing."""
        if self.bulk:
            with suppress(self.bulk.Failure):
                return collect(self.bulk.files(self.path(name), sorted(splits)).items())
        return self.scan(name, lambda entries: collect((file, modified(info)) for file, info in entries))

    def write(self, name: str, data: bytes, *, replace: bool = True) -> None:
        """Readers see all of the file or none of it. Without `replace`, a file that is there already stays."""
        self.patiently(f"write {self.url}/{name}", lambda: write_whole(self.fs, self.path(name), data, replace=replace))

    def upload(self, name: str, local: str) -> None:
        """As `write`, with the content of a local file that may be too large for memory."""
        self.patiently(f"write {self.url}/{name}", partial(upload_whole, self.fs, self.path(name), local))

    def append(self, name: str, data: bytes, size: int) -> bool:
        """Add to a file on a disk, if it has this size. Otherwise return False, and the caller writes all of it."""
        if self.is_local:
            with suppress(OSError), open(self.path(name), "ab", buffering=0) as file:
                return file.tell() == size and file.write(data) == len(data)
        return False

    def remove(self, name: str) -> None:
        self._call("remove", name, lambda: self.fs.rm_file(self.path(name)))

    def _either(self, name: str, light: Callable[[BulkReader], T], general: Callable[[], T]) -> T | None:
        """Read a file through the lighter client, or else through the general one. None if it is not there."""
        if self.bulk:
            try:
                return light(self.bulk)
            except FileNotFoundError:
                return None
            except self.bulk.Failure:
                pass
        return self._call("read", name, general)

    def _call(self, verb: str, name: str, request: Callable[[], T]) -> T | None:
        """None if the file is not there."""

        def once() -> T | None:
            try:
                return request()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
                if s3_code(error) == "NoSuchBucket":
                    raise
                return None

        return self.patiently(f"{verb} {self.url}/{name}".rstrip("/"), once)

    def patiently(self, task: str, request: Callable[[], T]) -> T:
        """Make any request of storage with this folder's patience. `task` completes the words "cannot ..."."""
        began = time.monotonic()
        try:
            try:
                return request()  # before tenacity is set up, which takes longer than a read from a disk
            except Exception as error:
                if _is_final(error) or not self.patience or self.give_up():
                    raise
                problem = StorageError(f"Cannot {task}: {describe(error)}")
                log.warning("%s. Trying again for up to %s.", problem, duration(self.patience))
            return Retrying(
                retry=retry_if_exception(lambda error: isinstance(error, Exception) and not _is_final(error)),
                stop=lambda _: time.monotonic() - began > self.patience or bool(self.give_up()),
                wait=wait_exponential(0.5, max=5) + wait_random(0, 1),
                reraise=True,
            )(request)
        except Exception as error:
            code = s3_code(error)
            raise StorageError(f"cannot {task}: {describe(error)}{f' ({code})' if code else ''}") from None


def _is_final(error: Exception) -> bool:
    """An answer, as opposed to an outage."""
    if s3_code(error) in ("ExpiredToken", "RequestTimeTooSkewed"):
        return False
    return isinstance(error, PermissionError | FileNotFoundError | FileExistsError | NotADirectoryError | ValueError)
