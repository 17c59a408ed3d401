"""Holds the drafts of one attempt, and commits them.

The attempt records what it is about to publish, and then looks for its fence. The supervisor writes the fence, and
then reads that record. So either the attempt stops, or the supervisor knows of every file that it may still publish.
"""

import gc
import glob
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractFileSystem

from rankmedic.model.layout import DRAFTS, draft_prefix
from rankmedic.model.messages import Start
from rankmedic.model.receipts import Receipt, Role, Upload, Written
from rankmedic.runner.files import untracked
from rankmedic.runner.receipts import ReceiptWriter
from rankmedic.storage.drafts import DiskDraft, Draft, S3Draft
from rankmedic.storage.files import is_local, is_s3, stamp_of, url_of
from rankmedic.text.sealing import locate, seal

HELD_BYTES = 64 << 20
"""How much of its closed files an attempt keeps in memory. The others wait on S3, at two more requests each."""


@dataclass(frozen=True, slots=True)
class _Pending:
    draft: Draft
    pattern: str
    file: Callable[[], Any] = lambda: None
    """A weak reference to what the writer was given, which may compress or encode."""


class _Layers(AbstractFileSystem):  # type: ignore[misc]
    """Has fsspec put its text and compression layers on a draft, as it would on any file."""

    cachable = False

    def __init__(self, draft: Draft) -> None:
        self._draft, self._intrans = draft, False

    def _open(self, path: str, mode: str, **_: Any) -> Any:
        return self._draft.open(mode)


class Drafts:
    def __init__(self, receipts: ReceiptWriter, stage: str, start: Start) -> None:
        self._receipts, self._prefix = receipts, draft_prefix(stage, start.rank, start.attempt)
        self._last_prefix = draft_prefix(stage, start.rank, start.attempt - 1) if start.attempt > 1 else None
        self._pending: dict[str, _Pending] = {}
        self._published: dict[str, tuple[Any, Written]] = {}
        self._folders: dict[int | None, str] = {}
        """The private folders, by the device of the output that they serve."""
        self._held = self._count = 0
        self._lock = threading.RLock()

    def open(self, fs: Any, path: str, mode: str, pattern: str, **options: Any) -> Any:
        """Open a draft as `fs.open` opens a file."""
        layers = {name: options.pop(name) for name in options.keys() & {"compression", "encoding", "errors", "newline"}}
        with self._lock, untracked():
            if earlier := self._pending.pop(url := url_of(fs, path), None):
                earlier.draft.discard()
            self._count += 1
            if is_s3(fs):
                draft: Draft = self._on_s3(fs, path, **options)
            else:
                draft = DiskDraft(fs, path, f"{self.folder_for(url)}/{self._count}")
            file = _Layers(draft).open(path, mode, **layers)
            self._pending[url] = _Pending(draft, pattern, _weakly(file))
            return file

    def adopt(self, local: str, fs: Any, path: str, pattern: str) -> None:
        """Take a finished local file as the draft of `path`."""
        draft = self._on_s3(fs, path) if is_s3(fs) else DiskDraft(fs, path, local)
        self._pending[draft.url] = _Pending(draft, pattern)
        if isinstance(draft, S3Draft):
            with open(local, "rb") as source, draft.open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)

    def folder_for(self, url: str) -> str:
        """Return a private folder outside the output, if possible on its disk, so that publishing is a rename."""
        device = _device(url) if is_local(url) else None
        if device not in self._folders:
            known = [f"{self._receipts.logging_dir}/{DRAFTS}"] * is_local(self._receipts.logging_dir) if device else []
            known.append(tempfile.gettempdir())
            folder = os.path.dirname(url)
            others = [os.path.dirname(folder), folder] if device else []
            usable = (each for each in (*known, *others) if _is_usable(each, device))
            for each in known if self._last_prefix else ():  # the supervisor cannot reach another node's own disk
                for left in glob.glob(f"{glob.escape(each)}/{self._last_prefix}*"):
                    shutil.rmtree(left, ignore_errors=True)
            os.makedirs(above := next(usable, tempfile.gettempdir()), exist_ok=True)
            self._folders[device] = tempfile.mkdtemp(prefix=self._prefix, dir=above)
            if above not in known:
                self._receipts.save(Receipt(draft_folders=(seal(self._folders[device]),)))
        return self._folders[device]

    def concerned(self, url: str | None, *, is_folder: bool = False) -> list[str]:
        """Return the drafts that would be there by now without us: this file, those below this folder, or all."""
        if url is not None and not is_folder:
            each = self._pending.get(url)
            is_there = each and (each.draft.is_closed or (isinstance(each.draft, DiskDraft) and each.draft.is_renamed))
            return [url] if is_there else []
        prefix = f"{url}/" if url else ""
        return [own for own, each in list(self._pending.items()) if own.startswith(prefix) and each.draft.is_closed]

    def publish(self, urls: Iterable[str], shortcut: Callable[[], object] = bool) -> None:
        """Put these drafts into place. If the attempt fails after all, the supervisor takes them back."""
        with self._lock, untracked():
            chosen = {url: self._pending[url] for url in urls if url in self._pending}
            if not chosen:
                return
            now = round(time.time(), 3)
            records = {
                url: Written(file=locate(url), role=Role.DRAFT, at=now, stamp=each.draft.stamp, pattern=each.pattern)
                for url, each in chosen.items()
            }
            self._receipts.announce(Receipt(written=tuple(records.values())))
            self._receipts.check_fence()
            shortcut()
            for url, each in chosen.items():
                self._receipts.check_fence()
                self._published[url] = each.draft.fs, replace(records[url], stamp=each.draft.publish())
                del self._pending[url]

    def close_all(self) -> None:
        """Close what a writer left open, as the end of its process would."""
        for each in list(self._pending.values()):
            if not each.draft.is_closed and (file := each.file()):
                file.close()
                del file
        if not all(each.draft.is_closed for each in self._pending.values()):
            gc.collect()

    def commit(self, shortcut: Callable[[], object] = bool) -> dict[str, Written]:
        """Publish all that is left, and return every file since the last commit. `shortcut` may move many at once."""
        with untracked():
            # Whoever had a draft published early may have changed or removed it since.
            early = {url: stamp_of(fs, url) for url, (fs, _) in self._published.items() if url not in self._pending}
        self.publish(list(self._pending), shortcut)
        published, self._published = self._published, {}
        stamps = ((url, written, early.get(url, written.stamp)) for url, (_, written) in published.items())
        return {url: replace(each, stamp=stamp, finished=True) for url, each, stamp in stamps if stamp is not None}

    def discard(self) -> None:
        with self._lock, untracked():
            while self._pending:
                with suppress(Exception):  # the supervisor tries again, and the attempt's own error must be the last
                    self._pending.popitem()[1].draft.discard()
            while self._folders:
                shutil.rmtree(self._folders.popitem()[1], ignore_errors=True)
            self._held = 0

    def _on_s3(self, fs: Any, path: str, **options: Any) -> S3Draft:
        return S3Draft(fs, path, self._may_hold, partial(self._note_upload, url_of(fs, path)), **options)

    def _may_hold(self, size: int) -> bool:
        fits = self._held + size <= HELD_BYTES
        self._held += size * fits
        return fits

    def _note_upload(self, url: str, upload: str) -> None:
        self._receipts.save(Receipt(uploads=(Upload(seal(url), upload),)))


def can_be_drafted(fs: Any, path: str, mode: str) -> bool:
    """An append builds on the file that is there, and a device or a pipe cannot be replaced."""
    return "w" in mode and not (isinstance(fs, LocalFileSystem) and os.path.exists(path) and not os.path.isfile(path))


def _weakly(file: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(file)
    except TypeError:  # zstandard's writer, which closes the file under it by itself
        return lambda: None


def _existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def _device(path: str) -> int:
    return os.stat(_existing(path)).st_dev or -1


def _is_usable(folder: str, device: int | None) -> bool:
    return device in (None, _device(folder)) and os.access(_existing(folder), os.W_OK)
