"""Holds the drafts of one attempt, and commits them.

The attempt records what it is about to publish, and then looks for its fence. The supervisor writes the fence, and
then reads that record. So either the attempt stops, or the supervisor knows of every file that it may still publish.

An attempt may freeze after that look, and wake up after its replacement has committed. So a draft replaces only the
file that was there when it was opened. If there is another, the attempt first looks for its fence again.
"""

import gc
import os
import shutil
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractFileSystem

from rankmedic.model.messages import Start
from rankmedic.model.receipts import Location, Receipt, Role, Upload, Written
from rankmedic.runner.inside.draft_folders import DraftFolders
from rankmedic.runner.inside.files import untracked
from rankmedic.runner.inside.receipts import ReceiptWriter
from rankmedic.storage.drafts import DiskDraft, Draft, NameTaken
from rankmedic.storage.files import has_version, is_s3, stamp_of, url_of
from rankmedic.storage.s3_drafts import S3Draft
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
        self._draft = draft
        self._intrans = False

    def _open(self, path: str, mode: str, **_: Any) -> Any:
        return self._draft.open(mode)


class Drafts:
    def __init__(self, receipts: ReceiptWriter, stage: str, start: Start, outputs: Collection[str]) -> None:
        self._receipts = receipts
        self._start = start
        self.folders = DraftFolders(receipts, stage, start, outputs)
        self.contested: list[Location] = []
        """The files that something else wrote too, while the attempt had drafts of them."""
        self._pending: dict[str, _Pending] = {}
        self._published: dict[str, tuple[Any, Written]] = {}
        self._given_out: dict[str, _Pending] = {}
        """The writers' drafts on a disk, by their local paths."""
        self._mirrors: dict[str, Any] = {}
        """The folders that hold those drafts, each with its store. Below one, a draft has its final file's path."""
        self._moved_by_writer: set[str] = set()
        self._held = 0
        self._numbers = count()
        self._lock = threading.RLock()

    def open(self, fs: Any, path: str, mode: str, pattern: str, *, is_for_user: bool = True, **options: Any) -> Any:
        """Open a draft as `fs.open` opens a file. `is_for_user` says that the user's code gets the handle."""
        layers = {name: options.pop(name) for name in options.keys() & {"compression", "encoding", "errors", "newline"}}
        with self._lock, untracked():
            url = url_of(fs, path)
            if earlier := self._pending.pop(url, None):
                earlier.draft.discard()
            if is_s3(fs):
                draft: Draft = self._on_s3(fs, path, **options)
            elif is_for_user:
                draft = DiskDraft(fs, path, self._new_local_path(fs, url))
            else:  # only the name matters, which gzip puts into the file
                folder = f"{self.folders.folder_for(url)}/plain-{next(self._numbers)}"
                os.mkdir(folder)
                draft = DiskDraft(fs, path, f"{folder}/{os.path.basename(url)}")
            draft.look()
            file = _Layers(draft).open(path, mode, **layers)
            self._pending[url] = _Pending(draft, pattern, _weakly(file))
            if isinstance(draft, DiskDraft):
                draft.forget_location()  # it was only the layers that asked
                if is_for_user:
                    self._given_out[draft.local] = self._pending[url]
            return file

    def expect(self, local: str, fs: Any, path: str) -> Draft:
        """Return a draft for a local file that is yet to be written."""
        draft = self._on_s3(fs, path) if is_s3(fs) else DiskDraft(fs, path, local)
        draft.look()
        return draft

    def adopt(self, local: str, draft: Draft, pattern: str) -> None:
        """Take the finished local file of an expected draft."""
        self._pending[draft.url] = _Pending(draft, pattern)
        if isinstance(draft, S3Draft):
            with open(local, "rb") as source, draft.open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)

    def moving(self, local: str) -> None:
        """Note that the attempt renames or removes this file. A writer that has asked for its path means to."""
        given = self._given_out.get(local)
        if given and isinstance(given.draft, DiskDraft) and given.draft.was_located:
            self._moved_by_writer.add(local)

    def concerned(self, url: str, *, is_folder: bool = False) -> list[str]:
        """Return the drafts that would be there by now without us: this file, or those below this folder."""
        if is_folder:
            return [own for own, each in list(self._pending.items()) if _is_in(own, url) and each.draft.is_closed]
        pending = self._pending.get(url)
        if pending is None:
            return []
        draft = pending.draft
        is_there = draft.is_closed or (isinstance(draft, DiskDraft) and draft.stays_local)
        return [url] if is_there else []

    def finished(self, folder: str | None = None, *, even_if_located: bool = False) -> list[str]:
        """Return the closed drafts, less those that their writers may still work on under the handle's name."""
        urls = []
        for pending in list(self._pending.values()):
            draft = pending.draft
            if not _is_in(draft.url, folder):
                continue
            may_be_in_use = isinstance(draft, DiskDraft) and draft.was_located and not even_if_located
            if draft.is_closed and not may_be_in_use:
                urls.append(draft.url)
        return urls

    def writer_is_done(self, folder: str) -> None:
        """Take in what the writer of this folder has made of its drafts."""
        with self._lock, untracked():
            self._gather(folder)

    def publish(self, urls: Iterable[str], move_folders: Callable[[], Iterable[str]] | None = None) -> None:
        """Put these drafts into place. If the attempt fails after all, the supervisor takes them back."""
        with self._lock, untracked():
            chosen = {url: self._pending[url] for url in urls if url in self._pending and not self._was_moved(url)}
            if not chosen:
                return
            now = round(time.time(), 3)
            records = {
                url: Written(
                    file=locate(url), role=Role.DRAFT, at=now, stamp=each.draft.expected_stamp(), pattern=each.pattern
                )
                for url, each in chosen.items()
            }
            self._receipts.announce(Receipt(written=tuple(records.values())))
            self._receipts.check_fence()
            moved = tuple(f"{folder}/" for folder in move_folders()) if move_folders else ()
            for url, each in chosen.items():
                self._receipts.check_fence()
                if isinstance(each.draft, DiskDraft):
                    each.draft.has_moved = url.startswith(moved)
                self._published[url] = each.draft.fs, self._put_in_place(each.draft, records[url])
                del self._pending[url]

    def close_all(self) -> None:
        """Close what a writer left open, as the end of its process would."""
        for each in list(self._pending.values()):
            if not each.draft.is_closed and (file := each.file()):
                file.close()
                del file
        if not all(each.draft.is_closed for each in self._pending.values()):
            gc.collect()

    def commit(self, move_folders: Callable[[], Iterable[str]] | None = None) -> dict[str, Written]:
        """Publish all that is left, and return every file since the last commit.

        `move_folders` may put whole folders of drafts into place at once, and returns the URLs of those.
        """
        with untracked():
            self._gather()
            self._given_out.clear()
            # Whoever had a draft published early may have changed or removed it since.
            early = {url: stamp_of(fs, url) for url, (fs, _) in self._published.items() if url not in self._pending}
        self.publish(list(self._pending), move_folders)
        published, self._published = self._published, {}
        committed = {}
        for url, (_, written) in published.items():
            stamp = early.get(url, written.stamp)
            if stamp is not None:
                committed[url] = replace(written, stamp=stamp, finished=True)
        return committed

    def discard(self) -> None:
        with self._lock, untracked():
            while self._pending:
                with suppress(Exception):  # the supervisor tries again, and the attempt's own error must be the last
                    self._pending.popitem()[1].draft.discard()
            self.folders.remove()
            self._held = 0

    def _was_moved(self, url: str) -> bool:
        draft = self._pending[url].draft
        return (
            isinstance(draft, DiskDraft) and draft.local in self._moved_by_writer and not os.path.lexists(draft.local)
        )

    def _new_local_path(self, fs: Any, url: str) -> str:
        """Return a draft's path. It mirrors the final one, since a writer may derive other paths from it."""
        mirror = f"{self.folders.folder_for(url)}/{id(fs):x}"
        self._mirrors[mirror] = fs
        local = f"{mirror}/{fs._strip_protocol(url).lstrip('/')}"
        os.makedirs(os.path.dirname(local), exist_ok=True)
        if local in self._given_out:
            with suppress(FileNotFoundError):
                os.unlink(local)
        return local

    def _gather(self, folder: str | None = None) -> None:
        """Take in what writers have made under their drafts' names, such as an index or a compressed copy."""
        has_others = False
        for mirror, fs in self._mirrors.items():
            for top, _, names in os.walk(mirror):
                for name in names:
                    if self._gather_file(os.path.join(top, name), mirror, fs, folder):
                        has_others = True
        for local, given in self._given_out.items():
            draft = given.draft
            if not (isinstance(draft, DiskDraft) and draft.is_closed and _is_in(draft.url, folder)):
                continue
            is_replaced = (has_others and draft.was_located) or local in self._moved_by_writer
            if is_replaced and self._pending.get(draft.url) is given and not os.path.lexists(local):
                self._withdraw(draft)
            draft.forget_location()

    def _gather_file(self, local: str, mirror: str, fs: Any, folder: str | None) -> bool:
        """Return whether it is a file that the writer has made by itself."""
        path = local.removeprefix(mirror if isinstance(fs, LocalFileSystem) else f"{mirror}/")
        url, is_link = url_of(fs, path), os.path.islink(local)
        if local in self._given_out and (is_link or url in self._pending):
            return False
        if url not in self._pending and _is_in(url, folder):
            if is_link and isinstance(fs, LocalFileSystem):
                target = os.readlink(local).removeprefix(mirror)
                os.unlink(local)
                os.symlink(target, local)
            # It does not look for an older file, which the writer may have meant to add to.
            self._pending[url] = _Pending(DiskDraft(fs, path, local), "")
        return True

    def _withdraw(self, draft: Draft) -> None:
        del self._pending[draft.url]
        if draft.replaces is not None:  # without us, the writer would have emptied that file and then removed it
            self._receipts.check_fence(afresh=True)
            self._receipts.keep_copy(draft.fs, draft.path)
            with suppress(FileNotFoundError):
                draft.fs.rm_file(draft.path)

    def _put_in_place(self, draft: Draft, announced: Written) -> Written:
        while True:
            try:
                stamp = draft.publish()
                break
            except NameTaken:
                if self._yields_to_other_file(draft):
                    return replace(announced, stamp=draft.replaces or "")
        if isinstance(draft, DiskDraft) and draft.local in self._given_out and draft.stays_local:
            os.symlink(draft.path, draft.local)  # the handle's name must still lead to the file
        if isinstance(draft, S3Draft) and has_version(announced.stamp) and stamp != announced.stamp:
            self._receipts.save(Receipt(written=(replace(announced, stamp=stamp),)))
        return replace(announced, stamp=stamp)

    def _yields_to_other_file(self, draft: Draft) -> bool:
        """Deal with a file that has come under a draft's name. Return True if it stays, and the draft is dropped."""
        self._receipts.check_fence(afresh=True)
        was_there = draft.replaces is not None
        draft.look()
        if draft.is_empty:  # the writer went round its handle, and wrote to the final path
            if was_there:  # without us the older file would have been emptied first, so it may have been added to
                self.contested.append(locate(draft.url))
            draft.discard()
            return True
        if self._start.node_rank < 0:  # otherwise every node of the rank runs the same writer
            self.contested.append(locate(draft.url))
            self._receipts.keep_copy(draft.fs, draft.path)
        return False

    def _on_s3(self, fs: Any, path: str, **options: Any) -> S3Draft:
        return S3Draft(fs, path, self._may_hold, partial(self._note_upload, url_of(fs, path)), **options)

    def _may_hold(self, size: int) -> bool:
        fits = self._held + size <= HELD_BYTES
        if fits:
            self._held += size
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


def _is_in(url: str, folder: str | None) -> bool:
    """A `folder` of None stands for any folder."""
    return folder is None or url.startswith(f"{folder}/")
