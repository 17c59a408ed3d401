"""Gives a command a private path to write to, and moves what it wrote into place."""

import errno
import glob
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from fsspec.core import url_to_fs

from rankmedic.runner.files import is_local
from rankmedic.storage.files import stamp

DRAFTS = "rankmedic/drafts"


@cache
def _client(protocol: str) -> Any:
    return url_to_fs(f"{protocol}://" if protocol else "/", **{"use_listings_cache": False} if protocol else {})[0]


def file_system(url: str) -> Any:
    return _client("" if is_local(url) else url.partition("://")[0])


def stamp_of(url: str) -> str | None:
    try:
        return stamp(file_system(url).info(url))
    except FileNotFoundError:
        return None


@contextmanager
def private_folder(logging_dir: str, mark: str, *, beside_logs: bool, is_retry: bool) -> Iterator[str]:
    """Yield a new folder, and remove it afterwards. It is never in the output, where a kill would leave it."""
    above = f"{logging_dir}/{DRAFTS}" if beside_logs and is_local(logging_dir) else tempfile.gettempdir()
    os.makedirs(above, exist_ok=True)
    for left in glob.glob(f"{glob.escape(above)}/rankmedic-{mark}-*") if is_retry else ():
        shutil.rmtree(left, ignore_errors=True)
    folder = tempfile.mkdtemp(prefix=f"rankmedic-{mark}-", dir=above)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def draft_in(private: str, url: str) -> str:
    """Return the path for `{output}`, in a folder that holds nothing but what the command writes."""
    os.mkdir(folder := f"{private}/out")
    return f"{folder}/{url.rpartition('/')[2]}"


def files_beside(draft: str, url: str, elsewhere: str) -> dict[str, str]:
    """Return what the command wrote next to `{output}`, by its final URL.

    An index or a checksum is named after the output, and goes with it. Any other name may be the same in every rank, so
    that file goes `elsewhere`.
    """
    folder, own = os.path.split(draft)
    stem, found = own.partition(".")[0] or own, dict[str, str]()
    for name in sorted(set(os.listdir(folder)) - {own}):
        target = url.rpartition("/")[0] if name.startswith((f"{stem}.", f"{stem}_", f"{stem}-")) else elsewhere
        found |= files_in(f"{folder}/{name}", f"{target}/{name}")
    return found


def files_in(draft: str, url: str) -> dict[str, str]:
    """Return each file that the command wrote, by its final URL."""
    if not os.path.isdir(draft):
        return {url: draft} if os.path.isfile(draft) else {}
    paths = (os.path.join(top, name) for top, _, names in os.walk(draft) for name in names)
    return {url + path.removeprefix(draft): path for path in paths if os.path.isfile(path)}  # not a broken link


def publish(draft: str, url: str, files: dict[str, str], beside: dict[str, str]) -> None:
    """Each file appears whole or not at all. So does a folder, if it is new and on the same disk."""
    _put(beside)  # first, so that whoever finds the output finds these too
    if is_local(url) and os.path.isdir(draft):
        os.makedirs(os.path.dirname(url), exist_ok=True)
        with suppress(OSError):
            os.rename(draft, url)
            return
    _put(files)


def _put(files: dict[str, str]) -> None:
    for final, path in files.items():
        if is_local(final):
            _move(path, final)
        else:
            file_system(final).put_file(path, final)


def _move(path: str, final: str) -> None:
    os.makedirs(os.path.dirname(final), exist_ok=True)
    try:
        os.replace(path, final)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        beside = os.path.join(os.path.dirname(final), f".{uuid.uuid4().hex}.tmp")
        try:
            shutil.copy(path, beside)
            os.replace(beside, final)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(beside)
