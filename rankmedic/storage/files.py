"""Single files on any fsspec file system. Ranks use this too, so it needs nothing but fsspec."""

import errno
import os
import re
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.local import LocalFileSystem

from rankmedic.model.layout import DRAFT_PREFIX, EVENTS, RECEIPTS, SUFFIX

PAGE = 1000
"""The most keys that S3 returns for one listing request."""
_RATE_LIMITED_TRIES = 5
_VERSIONS = ("ETag", "md5Hash", "crc32c", "etag", "blob_id", "xet_hash")
"""Where S3, Google, Azure and the Hub give a file's version."""
_UNKNOWN = {"", "None", "0.0"}
_JOURNAL = re.compile(rf"(?:^|/)(?:{EVENTS}/|{RECEIPTS}/|rankmedic/.*{re.escape(SUFFIX)}$|{re.escape(DRAFT_PREFIX)})")


@dataclass(frozen=True, slots=True)
class Tail:
    data: bytes
    size: int
    """Of the whole file."""
    modified: float
    earlier: bytes = b""
    """A line worth keeping from before `data`."""

    @property
    def whole(self) -> bool:
        return len(self.data) >= self.size


def modified(info: Mapping[str, Any]) -> float:
    """The time of an fsspec `info`, which each file system names in its own way, or 0 if it has none."""
    for key in ("LastModified", "mtime", "last_modified", "updated", "created"):
        if value := info.get(key):
            value = datetime.fromisoformat(value) if isinstance(value, str) else value
            return value.timestamp() if isinstance(value, datetime) else float(value)
    return 0.0


def stamp(info: Mapping[str, Any]) -> str:
    """Return `SIZE:VERSION`, which changes when the file does. It is empty if storage said nothing of the file."""
    version = next(filter(None, map(info.get, _VERSIONS)), None) or modified(info)
    version = "" if info.get("islink") else version  # fsspec gives the target's size, but the link's own time
    return f"{info.get('size')}:{str(version).strip(chr(34))}" if info else ""


def size_in(stamp: str) -> int | None:
    size = stamp.partition(":")[0]
    return int(size) if size.isdecimal() else None


def stamps_differ(one: str, other: str) -> bool:
    """Compare what both stamps know: a listing and an open file do not always give the same details."""
    pairs = zip(one.partition(":")[::2], other.partition(":")[::2], strict=True)
    return any(a != b and not {a, b} & _UNKNOWN for a, b in pairs)


def has_version(stamp: str) -> bool:
    return stamp.partition(":")[2] not in _UNKNOWN


def local_stamp(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return stamp({"size": status.st_size, "mtime": status.st_mtime})


def stamp_of(fs: Any, url: str) -> str | None:
    """Return None if the file is not there."""
    if is_local(url):
        return local_stamp(url)
    fs.invalidate_cache(path := fs._strip_protocol(url))
    try:
        return stamp(fs.info(path))
    except FileNotFoundError as error:
        # Or a cycle would keep open files alive, for the collector to close inside the client's event loop.
        traceback.clear_frames(error.__traceback__)
        return None


def is_journal_file(path: str) -> bool:
    """Logging folders may lie inside an input, where a reader would also find our own files."""
    return _JOURNAL.search(path) is not None


def is_local(url: str) -> bool:
    return url.startswith("/")


def is_s3(fs: Any) -> bool:
    return "s3" in fs.protocol and not isinstance(fs, CachingFileSystem)


def url_of(fs: Any, path: str) -> str:
    """Return the one spelling of a path by which it is known: absolute on a disk, and with its protocol elsewhere."""
    path = fs._strip_protocol(path)
    if isinstance(fs, LocalFileSystem):
        return os.path.abspath(str(path))
    if "abfs" in fs.protocol and (account := fs.storage_options.get("account_name")):
        container, slash, rest = path.partition("/")
        path = f"{container}@{account}.dfs.core.windows.net{slash}{rest}"
    return str(fs.unstrip_protocol(path)).rstrip("/")


def store_of(url: str) -> str:
    """Return the part of a URL that chooses its client: the protocol and, on Azure, the account."""
    protocol, separator, path = url.partition("://")
    return f"{protocol}@{path.partition('/')[0].partition('@')[2]}" if separator else ""


def read_whole(fs: Any, path: str) -> bytes:
    """Read a small file with one request. By default s3fs first asks for its size."""
    if isinstance(fs, LocalFileSystem):  # fsspec's wrapping takes longer than the read
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    return bytes(fs.cat_file(path, **{"max_concurrency": 1} if "s3" in fs.protocol else {}))


def write_whole(fs: Any, path: str, data: bytes, *, replace: bool = True) -> None:
    """Write a file so that readers see all of it or none. Without `replace`, a file that is there already stays."""
    if not isinstance(fs, LocalFileSystem):
        try:
            _put(fs, path, data, **{} if replace else {"mode": "create"})
        except OSError as error:
            if replace:
                raise
            # Stores report a lost race in different ways (MinIO as errno 22), so look.
            fs.invalidate_cache(path)
            if not fs.exists(path):
                if error.errno not in (errno.ENOSYS, errno.EINVAL):
                    raise
                _put(fs, path, data)  # the store has no conditional writes, so that look must do
        return
    folder = os.path.dirname(path)
    draft = f"{folder}/.{os.urandom(16).hex()}.tmp"
    try:
        try:
            _write(draft, data)
        except FileNotFoundError:
            os.makedirs(folder, exist_ok=True)
            _write(draft, data)
        if replace:
            os.replace(draft, path)
            return
        with suppress(FileExistsError):
            os.link(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
    os.unlink(draft)


def _write(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def _put(fs: Any, path: str, data: bytes, **options: str) -> None:
    """Cloudflare R2 takes one write a second to a key, and answers a sooner one with 429, which s3fs does not retry."""
    for tries_left in reversed(range(_RATE_LIMITED_TRIES)):
        try:
            fs.pipe_file(path, data, **options)
            return
        except OSError as error:
            answer = getattr(error.__cause__, "response", None)
            status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(answer, dict) else None
            if status != 429 or not tries_left:
                raise
        time.sleep(1)
