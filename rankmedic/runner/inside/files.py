"""Keeps account of the files that an attempt writes in place, and of those that it reads. `hooks` tells it."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from rankmedic.model.layout import DRAFT_PREFIX
from rankmedic.model.receipts import Receipt, Role, Written
from rankmedic.runner.inside.listings import OwnListings
from rankmedic.runner.shared import processes
from rankmedic.storage.files import checksum_of, is_local, size_in, stamp_of
from rankmedic.text.sealing import digest, locate

is_untracked: ContextVar[bool] = ContextVar("is_untracked", default=False)
_left_open: set[str] = set()
"""The local files of the user's own that were still open when an attempt in this process ended."""


@contextmanager
def untracked() -> Iterator[None]:
    """Hide our own use of files from the hooks."""
    token = is_untracked.set(True)
    try:
        yield
    finally:
        is_untracked.reset(token)


@dataclass(frozen=True, slots=True)
class Owner:
    role: Role
    pattern: str = ""
    url: str | None = None
    """Where the file ends up, if the one being written is only a local copy."""
    is_earlier_step: bool = False


class FileTracker:
    """Each file is on record before it can exist in storage, so that no kill leaves output that nobody knows of."""

    def __init__(
        self,
        save: Callable[[Receipt], None],
        owner_of: Callable[[str], Owner],
        position: Callable[[], int],
        ignored: Iterable[str],
        *,
        notes_reads: bool,
    ) -> None:
        """`ignored` are the beginnings of URLs that are not output. `notes_reads` is for a retry."""
        self._save = save
        self._owner_of = owner_of
        self._position = position
        self._not_output = tuple(ignored)
        self._notes_reads = notes_reads
        self._ignored: set[str] = set()
        self._temporary: set[str] = set()
        self._written: dict[str, Written] = {}
        self._clients: dict[str, Any] = {}
        self._before: dict[str, tuple[str, int]] = {}
        """The checksum and the time of each local file that one of datatrove's steps writes over."""
        self._open: set[str] = set()
        self._removed: set[str] = set()
        self._read: set[str] = set()
        self._looked_at: set[str] = set()
        self._folders_written: set[str] = set()
        self.started_a_process = self.started_a_program = False
        self.listings: Callable[[], OwnListings | None] = lambda: None
        """Returns where to note what is listed and read, while a first step of the user's own is at work."""
        self.on_read: Callable[[str, Callable[[], str | None]], None] = lambda url, stamp: None

    @property
    def has_own_files(self) -> bool:
        return any(each.role is Role.OWN for each in list(self._written.values()))

    def ignores(self, url: str) -> bool:
        is_ours = "/__pycache__/" in url or DRAFT_PREFIX in url
        return is_ours or url.startswith(self._not_output) or _is_within(url, self._ignored)

    def making_temporary(self, url: str, *, is_out_of_the_way: bool) -> None:
        """Note a file or a folder that `tempfile` makes."""
        if is_out_of_the_way:
            self._ignored.add(url)
        else:
            self._temporary.add(url)

    def wrote_under(self, folder: str) -> bool:
        return any(f"{other}/".startswith(f"{folder}/") for other in list(self._folders_written))

    def reading(self, url: str, current_stamp: Callable[[], str | None]) -> None:
        if not self.ignores(url):
            self._read.add(url)
            if listings := self.listings():
                listings.reading(url)
        self.on_read(url, current_stamp)

    def looking_at(self, url: str) -> None:
        if self._notes_reads and not self.ignores(f"{url}/"):
            self._looked_at.add(url)

    def starting_a_process(self, *, is_program: bool) -> None:
        """A fork keeps the hooks. What another program writes is not seen."""
        self.started_a_process = True
        if is_program and not self.started_a_program:
            self.started_a_program = True
            self._save(Receipt(started_a_program=True))

    def creating_in(self, folder: str) -> None:
        self._folders_written.add(folder)

    def writing(
        self, url: str, fs: Any = None, *, appending: bool = False, is_whole: bool = False, role: Role | None = None
    ) -> None:
        """Note a file that is about to be opened, or with `is_whole` to appear at once. `fs` reaches a remote one."""
        if self.ignores(url):
            return
        self.creating_in(url.rpartition("/")[0])
        owner = Owner(role) if role else self._owner_of(url)
        final_url = owner.url or url
        if not is_whole:
            self._open.add(final_url)
        if final_url in self._written:
            return
        size = None
        with untracked():
            if appending:
                size = size_in(stamp_of(fs, url) or "") or 0
            if owner.role is Role.STEP and is_local(url) and os.path.isfile(url):
                self._before[url] = checksum_of(url), os.stat(url).st_mtime_ns
        self._clients[url] = fs
        written = self._written[final_url] = Written(
            file=locate(final_url),
            role=owner.role,
            at=round(time.time(), 3),
            position=self._position(),
            finished=is_whole,
            appended_to=size,
            was_read=url in self._read,
            temporary=_is_within(url, self._temporary),
            by_earlier_step=owner.is_earlier_step,
            pattern=owner.pattern,
        )
        self._save(Receipt(written=(written,)))

    def take_over_open_files(self) -> None:
        """A module may keep a file open from one rank to the next, and no hook sees a write to it."""
        if _left_open:
            held = processes.open_files()
            _left_open.difference_update([url for url in _left_open if os.path.realpath(url) not in held])
        for url in sorted(_left_open):
            self.writing(url, appending=True, role=Role.OWN)

    def closed(self, url: str, *, by_exception: bool) -> None:
        self._open.discard(url)
        known = self._written.get(url)
        if known and known.role is Role.OWN and not (known.finished or by_exception):
            self._written[url] = replace(known, finished=True)
            self._save(Receipt(written=(self._written[url],)))

    def renaming(self, source: str, target: str) -> None:
        old_paths = _files_under(source) if os.path.isdir(source) else [source]
        for old_path in old_paths:
            self.removing(old_path)
            self.writing(target + old_path.removeprefix(source), is_whole=True)

    def removing(self, url: str) -> None:
        """A removal is announced before it is tried, so the end of the attempt looks at what is left."""
        if not self.ignores(url):
            self._removed.add(url)

    def add_to(self, receipt: Receipt, drafts: Mapping[str, Written]) -> Receipt:
        """Add what the attempt leaves behind, once it has closed its files."""
        written = list(drafts.values())
        with untracked():
            for url, file in list(self._written.items()):
                if url not in drafts and (current := self._as_it_is_now(url, file)):
                    written.append(current)
            others = self._removed - self._written.keys() - drafts.keys()
            removed = [url for url in others if not (is_local(url) and os.path.lexists(url))]
        for url in self._open:
            if url in self._written and self._written[url].role is Role.OWN and is_local(url):
                _left_open.add(url)
        read = list(self._read)
        return replace(
            receipt,
            written=tuple(written),
            started_a_program=self.started_a_program,
            removed=tuple(map(digest, removed)),
            read=tuple(map(digest, read)) if self._notes_reads else (),
            looked_at=tuple(map(digest, list(self._looked_at))),
            folders_read=tuple({digest(url.rpartition("/")[0]) for url in read}),
        )

    def _as_it_is_now(self, url: str, file: Written) -> Written | None:
        if file.role is Role.UPLOADED:
            return replace(file, finished=True)
        if url in self._open and file.role is Role.OWN and not is_local(url):
            return replace(file, finished=False)
        if url in self._before and url not in self._open:
            _keep_time_if_same(url, *self._before[url])
        if (now := stamp_of(self._clients[url], url)) is None:
            return None
        was_read = file.was_read or (file.appended_to is None and url in self._read)
        # A file that is still open may yet grow.
        return replace(file, finished=True, stamp="" if url in self._open else now, was_read=was_read)


def _files_under(folder: str) -> list[str]:
    paths = []
    for top, _, names in os.walk(folder):
        paths += [os.path.join(top, name) for name in names]
    return paths


def _keep_time_if_same(path: str, checksum: str, modified_ns: int) -> None:
    """A disk knows a file's version only by its time, and later stages need not run again for the same bytes."""
    with suppress(OSError):
        if checksum_of(path) == checksum:
            os.utime(path, ns=(time.time_ns(), modified_ns))


def _is_within(url: str, places: Set[str]) -> bool:
    """Say whether the URL, or a folder above it, is one of these places."""
    while places and url and url not in places:
        url = url.rpartition("/")[0]
    return url in places
