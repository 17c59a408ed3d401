"""Single files on any fsspec file system. Ranks use this too, so it needs nothing but fsspec."""

import errno
import hashlib
import inspect
import os
import re
import shutil
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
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


def known_parts(stamp: str) -> tuple[str | None, str | None]:
    """Return a stamp's size and version, each None where it is not known."""
    size, _, version = stamp.partition(":")
    return None if size in _UNKNOWN else size, None if version in _UNKNOWN else version


def has_version(stamp: str) -> bool:
    return stamp.partition(":")[2] not in _UNKNOWN


def local_stamp(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return stamp({"size": status.st_size, "mtime": status.st_mtime})


def checksum_of(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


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
    if "s3" in fs.protocol and _reads_in_parts(fs.__class__):
        return bytes(fs.cat_file(path, max_concurrency=1))
    return bytes(fs.cat_file(path))


@cache
def _reads_in_parts(client: Any) -> bool:
    """The oldest s3fs that is allowed does not, and refuses the option."""
    return "max_concurrency" in inspect.signature(getattr(client, "_cat_file", client.cat_file)).parameters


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
    if replace and not data:  # it is whole at once, and may lie among output, where a kill must leave nothing else
        _write(path, data)
        return
    draft = _name_beside(path)
    try:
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


def upload_whole(fs: Any, path: str, local: str) -> None:
    if not isinstance(fs, LocalFileSystem):
        fs.put_file(local, path)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.replace(shutil.copyfile(local, _name_beside(path)), path)


def _name_beside(path: str) -> str:
    return f"{os.path.dirname(path)}/.{os.urandom(16).hex()}.tmp"


def _write(path: str, data: bytes) -> None:
    try:
        file = open(path, "wb")  # noqa: SIM115 - it is closed below
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file = open(path, "wb")  # noqa: SIM115
    with file:
        file.write(data)


def _put(fs: Any, path: str, data: bytes, **options: str) -> None:
    """Cloudflare R2 takes one write a second to a key, and answers a sooner one with 429, which s3fs does not retry."""
    if path.endswith(".html") and "s3" in fs.protocol:  # or a browser would download a page in place of showing it
        options["ContentType"] = "text/html; charset=utf-8"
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
