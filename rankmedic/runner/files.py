"""Keeps account of the files that an attempt opens. `runner.hooks` tells it of each."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from rankmedic.model.receipts import Receipt, Role, Written
from rankmedic.runner.listings import OwnListings
from rankmedic.runner.meter import Meter
from rankmedic.storage.files import stamp
from rankmedic.text.sealing import digest, locate

_USERS = (Role.CUSTOM, Role.PLAIN)


@dataclass(frozen=True, slots=True)
class Owner:
    role: Role
    url: str | None = None
    """Where the file ends up, if the one being written is only a local copy."""
    is_temporary: bool = False


def local_stamp(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return stamp({"size": status.st_size, "mtime": status.st_mtime})


def is_local(url: str) -> bool:
    return url.startswith("/")


class FileTracker:
    """Each file is on record before it can exist in storage, so that no kill leaves output that nobody knows of."""

    def __init__(
        self,
        save: Callable[[Receipt], None],
        owner_of_call: Callable[[str], Owner | None],
        meter: Meter,
        ignored: Iterable[str],
        watched: Iterable[str],
    ) -> None:
        """`owner_of_call` reads the call stack. `ignored` are the beginnings of URLs that are not output."""
        self._save, self.owner_of_call, self._meter = save, owner_of_call, meter
        self._ignored, self.watched = tuple(ignored), frozenset(watched)
        self._written: dict[str, Written] = {}
        self._unsaved: dict[str, None] = {}
        self._maybe_open: dict[str, Callable[[], bool] | None] = {}
        """The user's files that were not yet seen closed. A remote one comes with a function that tells."""
        self._removed: set[str] = set()
        self._renamed: set[str] = set()
        self._read_back: set[str] = set()
        self._probed: set[str] = set()
        self._folders_read: set[str] = set()
        self._folders_written: set[str] = set()
        self.started_a_program = False
        self.listings: OwnListings | None = None
        """Set if the first step is the user's own."""
        self.on_read: Callable[[str, Callable[[], str | None]], None] = lambda url, stamp: None

    def ignores(self, url: str) -> bool:
        return url.startswith(self._ignored) or "/__pycache__/" in url

    def knows(self, url: str) -> bool:
        return url in self._written

    def wrote_under(self, folder: str) -> bool:
        return any(f"{other}/".startswith(f"{folder}/") for other in list(self._folders_written))

    def reading(self, url: str, current_stamp: Callable[[], str | None]) -> None:
        if not self.ignores(url):
            self._folders_read.add(url.rpartition("/")[0])
            self.probing(url)
            if listings := self.listings_of_step(url):
                listings.reading(url)
            if self.knows(url):
                self._read_back.add(url)
        self.on_read(url, current_stamp)

    def listings_of_step(self, url: str) -> OwnListings | None:
        """Return where to note a look at this file or folder, if the first step is the one that looks."""
        return self.listings if self.listings and not (self._meter.position()[0] or self.ignores(f"{url}/")) else None

    def probing(self, url: str) -> None:
        if self.watched and (key := digest(url)) in self.watched:
            self._probed.add(key)

    def writing(
        self,
        url: str,
        owner: Owner | None,
        before: Callable[[], str | None],
        *,
        appending: bool = False,
        is_closed: Callable[[], bool] | None = None,
    ) -> None:
        """Note a file that is about to be opened. For a remote one, `save` must follow before it is committed."""
        self._folders_written.add(url.rpartition("/")[0])
        if owner is None:
            return
        step, position = self._meter.position()
        known = self._written.get(url := owner.url or url)
        if owner.role in _USERS and not (known and appending):
            self._note_closed_files()
            self._maybe_open[url] = is_closed
            self._meter.at_next_document[:] = [self._note_streams]
        if known is None:
            self._written[url] = Written(
                file=locate(url),
                role=owner.role,
                at=round(time.time(), 3),
                step=step,
                position=position,
                before=None if owner.url else before(),
                appended=appending,
                temporary=owner.is_temporary,
                without_documents=owner.role is Role.PLAIN and self._meter.is_without_documents(step),
            )
            self._unsaved[url] = None
        elif position > known.position and not known.streamed:
            self._update(url, streamed=True)
        if is_local(url) or owner.url or owner.role in _USERS:
            self.save()

    def committed(self, url: str, size: int | None) -> None:
        if url in self._written:
            self._written[url] = replace(self._written[url], size=size)

    def renaming(self, source: str, target: str, owner: Owner | None) -> None:
        if os.path.isdir(source):
            names = [os.path.join(top, name).removeprefix(source) for top, _, own in os.walk(source) for name in own]
        else:
            names = [""]
        for old, new in ((source + name, target + name) for name in names):
            if known := self._written.get(old):
                self._folders_written.add(os.path.dirname(new))
                before = self._written[new].before if new in self._written else local_stamp(new)
                moved = replace(known, file=locate(new), before=before, finished=True, temporary=False)
                if old in self._renamed:  # the name of a draft is used again, for later documents
                    moved = replace(moved, position=self._meter.position()[1], streamed=False)
                self._written[new] = moved
                self._renamed.add(old)
                self._unsaved[new] = None
            else:
                self.removing(old)
                self.writing(new, owner, lambda new=new: local_stamp(new))  # type: ignore[misc]
        self.save()

    def removing(self, url: str) -> None:
        # A local removal is announced before it is tried, so the end of the attempt looks at what is left.
        if url not in self._written:
            self._removed.add(url)
        elif not is_local(url):
            del self._written[url]

    def save(self) -> None:
        urls = list(self._unsaved)
        if files := tuple(filter(None, map(self._written.get, urls))):
            self._save(Receipt(written=files))
        for url in urls:
            self._unsaved.pop(url, None)

    def add_to(self, receipt: Receipt) -> Receipt:
        """Add what the attempt leaves behind, once it has closed its files."""
        written = []
        for url, file in list(self._written.items()):
            if not is_local(url):
                written.append(replace(file, finished=True))
            elif os.path.isfile(url):
                is_output = file.without_documents and url not in self._read_back  # as opposed to a scratch file
                written.append(replace(file, finished=True, size=os.path.getsize(url), without_documents=is_output))
        return replace(
            receipt,
            written=tuple(written),
            removed=tuple(digest(url) for url in self._removed if not (is_local(url) and os.path.lexists(url))),
            probed=tuple(self._probed),
            folders_read=tuple(map(digest, list(self._folders_read))),
        )

    def _update(self, url: str, **changes: bool) -> None:
        if known := self._written.get(url):
            self._written[url] = replace(known, **changes)  # type: ignore[arg-type]
            self._unsaved[url] = None

    def _note_closed_files(self) -> None:
        """Mark closed files as finished. One that an exception closed gets no such mark, as the attempt ends there."""
        held = _open_inodes() if self._maybe_open else set()
        for url, is_closed in list(self._maybe_open.items()):
            if is_closed() if is_closed else _inode(url) not in held:
                self._maybe_open.pop(url, None)
                if (known := self._written.get(url)) and not known.finished:
                    self._update(url, finished=True)

    def _note_streams(self) -> None:
        self._note_closed_files()
        for url in list(self._maybe_open):
            if (known := self._written.get(url)) and not known.streamed:
                self._update(url, streamed=True)
        self.save()


def _inode(file: str | int) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None


def _open_inodes() -> set[tuple[int, int] | None]:
    return {_inode(int(descriptor)) for descriptor in os.listdir("/dev/fd")} - {None}
