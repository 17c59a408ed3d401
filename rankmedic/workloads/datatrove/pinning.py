"""Inside a rank: answers each listing of an input from its pin, and notes which of the files the rank reads.

Only the listing is replaced. Whatever the reader then does with it, such as sharding in a way of its own, is unchanged.
"""

import json
import traceback
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from datatrove.pipeline.readers.base import BaseDiskReader, BaseReader

from rankmedic.model.layout import VERSION, pin_name, view_name
from rankmedic.model.locations import Sealed
from rankmedic.model.messages import StepCount, StepStatus
from rankmedic.model.pins import EMPTY_PIN, Pin
from rankmedic.model.receipts import Reading
from rankmedic.runner.inside.files import FileTracker
from rankmedic.runner.inside.listings import OwnListings
from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.shared.meter import Meter
from rankmedic.storage.files import read_whole, write_whole
from rankmedic.text.names import KnownNames
from rankmedic.text.sealing import digest
from rankmedic.workloads.datatrove import listing_hooks
from rankmedic.workloads.datatrove.listing import Listing, name_among
from rankmedic.workloads.datatrove.steps import (
    disk_readers,
    folder_url,
    has_builtin_run,
    index_read_by,
    is_builtin,
    with_held_values,
)
from rankmedic.workloads.datatrove.suspects import Numbering

_MAX_PINNED_CALLS = 2
"""A step that lists a folder more often than this is waiting for files, and must see them arrive."""


@dataclass
class _Use:
    """How this attempt uses one pin."""

    url: str
    step: int
    names: KnownNames = field(default_factory=lambda: KnownNames(()))
    files: dict[str, str] = field(default_factory=dict)
    last_seen: Pin | None = None
    calls: int = 0
    fetched: bool = False
    strided: bool = False


class PinnedInputs:
    def __init__(
        self,
        executor: Any,
        dropped: Set[str],
        tracker: FileTracker,
        meter: Meter,
        numbering: Numbering,
        patches: Patches,
    ) -> None:
        self._logs = executor.logging_dir
        self._pipeline = list(executor.pipeline)
        self._dropped = dropped
        self._tracker = tracker
        self._meter = meter
        self._numbering = numbering
        self._uses: dict[str, _Use] = {}
        self._settled: set[str] = set()
        """The keys of the listings that no code of the user's can have changed during this attempt."""
        self._trees: set[str] = set()
        self.sharding = False
        """A call of `DataFolder.get_shard` is under way."""
        self.has_nothing_new = False
        """The last listing is empty on purpose, where datatrove would raise."""
        tracker.on_read = self._on_read
        self._listings = listings = OwnListings()
        if self._pipeline and not is_builtin(self._pipeline[0]):
            tracker.listings = lambda: None if meter.position()[0] else listings
        listing_hooks.running.append(self)
        patches.callback(listing_hooks.running.pop)
        for cls in {type(reader) for _, reader, _ in disk_readers(self._pipeline)}:
            patches.around(cls, "read_file")(partial(self._read_file, cls))

    def look_before_fetching(self) -> None:
        """List the inputs that a step may yet fetch, to tell what it fetches from what arrived late."""
        for place, reader, may_fetch in disk_readers(self._pipeline):
            listing = Listing.of(reader)
            if not may_fetch:
                self._settled.add(listing.key())
                continue
            use = self._uses.setdefault(listing.key(), _Use(listing.url, place, last_seen=EMPTY_PIN))
            with suppress(FileNotFoundError):
                use.last_seen = listing.now()

    def names(self, listing: Listing) -> list[str] | None:
        """Return the answer to a listing, or None if it is not one of an input."""
        place = self._meter.position()[0]
        step = self._pipeline[place]
        index = index_read_by(step)
        if index is not None and folder_url(index) == listing.url:
            return self._index_files(listing)
        by_reader = isinstance(step, BaseReader) or self.sharding or bool(listing.paths_file)
        if not by_reader and (place or is_builtin(step)):
            self._trees.add(listing.url)
            return None
        listing = replace(listing, by_reader=by_reader)
        key = listing.key()
        use = self._uses.setdefault(key, _Use(listing.url, place))
        use.calls += 1
        pin = self._stored(key)
        if pin is None or pin.growing or key not in self._settled:
            pin = self._choose(key, use, pin, listing.now())
        self.has_nothing_new = pin.only_new and not pin.files
        use.names = KnownNames(pin.files)
        use.step = place
        use.strided = isinstance(step, BaseDiskReader) and has_builtin_run(step)
        return pin.order

    def reader_of(self, paths_file: Any) -> Any:
        """Return the reader at work, if this list of paths is its own."""
        step = self._pipeline[self._meter.position()[0]]
        for held in with_held_values(step):
            if isinstance(held, BaseDiskReader) and held.paths_file == paths_file:
                return held
        return None

    def is_dropped(self, folder: Any, name: str) -> bool:
        if not self._dropped:
            return False
        pinned = self._name_in_pin(folder, name) or name
        return digest(f"{folder_url(folder)}/{pinned}") in self._dropped

    def is_pinned(self, folder: Any, name: str) -> bool:
        return self._name_in_pin(folder, name) is not None

    def _name_in_pin(self, folder: Any, path: str) -> str | None:
        for use in self._uses.values():
            if use.url == folder_url(folder):
                name = name_among(use.names, path)
                if name is not None:
                    return name
        return None

    def readings(self, steps: Sequence[StepCount]) -> tuple[Reading, ...]:
        def is_limited(place: int) -> bool:
            step = self._pipeline[place]
            has_limit = getattr(step, "limit", -1) != -1 or getattr(step, "skip", 0)
            return bool(has_limit) or steps[place].status is not StepStatus.SUCCESS

        return tuple(
            Reading(pin=key, files=use.files, strided=use.strided, limited=is_limited(use.step), fetched=use.fetched)
            for key, use in self._uses.items()
            if use.calls
        )

    def trees_listed(self) -> tuple[str, ...]:
        return tuple(map(digest, self._trees | {use.url for use in self._uses.values()}))

    def own_listings(self) -> dict[Sealed, str]:
        if self._tracker.started_a_process:  # that process may have fetched files
            return {}
        pinned = (use.url for use in self._uses.values() if use.calls)
        return self._listings.digests(without=pinned)

    def release_steps(self) -> None:
        self._pipeline = []

    def _choose(self, key: str, use: _Use, pin: Pin | None, live: Pin) -> Pin:
        """Choose between the stored pin and the live listing, which counts if this attempt may have fetched files."""
        if use.last_seen is not None:
            use.fetched |= live.files != use.last_seen.files or use.calls > _MAX_PINNED_CALLS
        elif key not in self._settled:
            use.fetched |= self._tracker.started_a_process or self._tracker.wrote_under(use.url)
        use.last_seen = live
        if pin is None and live.files:  # an empty list stays unpinned: the cure for "no files" is to supply them
            self._store(key, live, replace=False)
            pin = self._stored(key)  # another rank may have been first
        if pin and use.fetched and not pin.growing and pin.order != live.order:
            pin = replace(pin, growing=True)
            self._store(key, pin, replace=True)
        if pin and pin.growing:
            use.fetched = True
        return live if pin is None or use.fetched else pin

    def _index_files(self, listing: Listing) -> list[str] | None:
        """Return the index files that the supervisor lets the stage see."""
        self._trees.add(listing.url)
        view = self._read_json(view_name(digest(listing.url)))
        below = f"{listing.subdirectory}/" if listing.subdirectory else ""
        return None if view is None else [name for name in view["files"] if name.startswith(below)]

    def _stored(self, key: str) -> Pin | None:
        fields = self._read_json(pin_name(key))
        if fields is None:
            return None
        return Pin(**{name: fields[name] for name in fields.keys() & Pin.__dataclass_fields__.keys()})

    def _read_json(self, name: str) -> Any:
        try:
            return json.loads(read_whole(self._logs.fs, f"{self._logs.path}/{name}"))
        except FileNotFoundError as error:
            traceback.clear_frames(error.__traceback__)  # or a cycle would keep the steps' open files alive
            return None

    def _store(self, key: str, pin: Pin, *, replace: bool) -> None:
        data = json.dumps({"version": VERSION, **asdict(pin)}).encode()
        write_whole(self._logs.fs, f"{self._logs.path}/{pin_name(key)}", data, replace=replace)

    def _on_read(self, url: str, stamp: Callable[[], str | None]) -> None:
        for use in list(self._uses.values()):
            name = name_among(use.names, url.removeprefix(f"{use.url}/"))
            if name is not None and not use.files.get(name):
                use.files[name] = stamp() or ""

    def _read_file(self, cls: Any, original: Any, reader: Any, filepath: str, *args: Any, **kwargs: Any) -> Any:
        if type(reader) is not cls:  # a subclass has called its parent's method
            return original(reader, filepath, *args, **kwargs)
        if self.is_dropped(reader.data_folder, filepath):
            return iter(())
        for use in self._uses.values():
            name = name_among(use.names, filepath)
            if name is not None and use.url == folder_url(reader.data_folder):
                use.files.setdefault(name, "")  # the reader may open it in a way that no hook sees
        return self._numbering.of_file(reader, filepath, original(reader, filepath, *args, **kwargs))
