"""Keeps account of the files that an attempt writes in place, and of those that it reads. `runner.hooks` tells it."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from rankmedic.model.layout import DRAFT_PREFIX
from rankmedic.model.receipts import Receipt, Role, Written
from rankmedic.runner.listings import OwnListings
from rankmedic.storage.files import is_local, size_in, stamp_of
from rankmedic.text.sealing import digest, locate

is_untracked: ContextVar[bool] = ContextVar("is_untracked", default=False)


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
        self._save, self._owner_of, self._position = save, owner_of, position
        self._not_output, self._notes_reads = tuple(ignored), notes_reads
        self._ignored: set[str] = set()
        self._temporary: set[str] = set()
        self._written: dict[str, Written] = {}
        self._clients: dict[str, Any] = {}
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

    def writing(self, url: str, fs: Any = None, *, appending: bool = False, is_whole: bool = False) -> None:
        """Note a file that is about to be opened, or with `is_whole` to appear at once. `fs` reaches a remote one."""
        if self.ignores(url):
            return
        self.creating_in(url.rpartition("/")[0])
        owner = self._owner_of(url)
        if not is_whole:
            self._open.add(owner.url or url)
        if (owner.url or url) in self._written:
            return
        with untracked():
            size = size_in(stamp_of(fs, url) or "") or 0 if appending else None
        self._clients[url] = fs
        written = self._written[owner.url or url] = Written(
            file=locate(owner.url or url),
            role=owner.role,
            at=round(time.time(), 3),
            position=self._position(),
            finished=is_whole,
            appended_to=size,
            was_read=url in self._read,
            temporary=_is_within(url, self._temporary),
            pattern=owner.pattern,
        )
        self._save(Receipt(written=(written,)))

    def closed(self, url: str, *, by_exception: bool) -> None:
        self._open.discard(url)
        known = self._written.get(url)
        if known and known.role is Role.OWN and not (known.finished or by_exception):
            self._written[url] = replace(known, finished=True)
            self._save(Receipt(written=(self._written[url],)))

    def renaming(self, source: str, target: str) -> None:
        if os.path.isdir(source):
            names = [os.path.join(top, name).removeprefix(source) for top, _, own in os.walk(source) for name in own]
        else:
            names = [""]
        for name in names:
            self.removing(source + name)
            self.writing(target + name, is_whole=True)

    def removing(self, url: str) -> None:
        """A removal is announced before it is tried, so the end of the attempt looks at what is left."""
        if not self.ignores(url):
            self._removed.add(url)

    def add_to(self, receipt: Receipt, drafts: Mapping[str, Written]) -> Receipt:
        """Add what the attempt leaves behind, once it has closed its files."""
        with untracked():
            in_place = (self._as_it_is_now(url, file) for url, file in list(self._written.items()) if url not in drafts)
            written = (*drafts.values(), *filter(None, in_place))
            others = self._removed - self._written.keys() - drafts.keys()
            removed = [url for url in others if not (is_local(url) and os.path.lexists(url))]
        read = list(self._read)
        return replace(
            receipt,
            written=written,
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
        if (now := stamp_of(self._clients[url], url)) is None:
            return None
        was_read = file.was_read or (file.appended_to is None and url in self._read)
        # A file that is still open may yet grow.
        return replace(file, finished=True, stamp="" if url in self._open else now, was_read=was_read)


def _is_within(url: str, places: Set[str]) -> bool:
    while places and url and url not in places:
        url = url.rpartition("/")[0]
    return url in places
