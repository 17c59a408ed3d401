"""Checks that each pinned file was read once, and that the input has stayed as it was read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from rankmedic.audit.records import StageRecords
from rankmedic.journal.ledger import Ledger, failures
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Result
from rankmedic.model.layout import SUCCESS
from rankmedic.model.pins import Pin
from rankmedic.model.receipts import Reading
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.ranges import name_ranks
from rankmedic.text.sealing import digest, seal, shown
from rankmedic.text.words import count, some

_FOR_LATE_FILES = {
    False: "To take them in, run again with --redo all. For a folder that keeps growing, use --only-new.",
    True: "To take them in, run all of the input again, with a new logging_dir and an empty output folder.",
}
"""By whether machines share the stage."""


def stamps_now(pin: Pin, url: str, lookup: FileLookup) -> dict[str, str]:
    """List a pinned input again. For a list of paths, that is the folders which hold them."""
    if pin.opaque:
        return {}
    if pin.search and (folder := lookup.folder(url)):
        return lookup.search(folder, pin.search)
    if url.startswith(("http:", "https:")):  # a web server cannot be listed
        return {}
    contents = lookup.list(map(seal, {f"{url}/{name}".rpartition("/")[0] for name in pin.files}))
    return {name: file.stamp for name in pin.files if (file := contents.files.get(digest(f"{url}/{name}")))}


def added_to_list(pin: Pin, lookup: FileLookup) -> dict[str, str]:
    """Return the paths that have been added to a reader's list since it was pinned, without stamps."""
    file = lookup.folder(pin.sealed_list) if pin.sealed_list else None
    lines = (line.strip() for line in ((file and file.text("")) or "").splitlines())
    pinned = {name.partition("?")[0] for name in pin.files}
    paths = {line.partition("?")[0] for line in lines if line}
    return dict.fromkeys(paths - pinned, "") if paths & pinned else {}  # or else it is another night's list


def dropped_warnings(ledger: Ledger) -> Iterator[str]:
    if dropped := sorted(ledger.dropped):
        cure = "a later night with --rewritten take" if ledger.claiming else "--redo all"
        yield f"Left out with --drop-input: {some(dropped)}. Once a file is replaced, {cure} takes it in again."


def check_own_listings(stage: StageRecords) -> Iterator[Alert]:
    """Find the folders that a step listed without a pin, and in which the ranks saw different files."""
    seen: dict[str, set[str]] = defaultdict(set)
    for receipt in stage.noteworthy.values():
        for folder, names in receipt.own_listings.items():
            seen[folder].add(names)
    changed = {shown(folder).rpartition("/")[0] for folder, versions in seen.items() if len(versions) > 1}
    if changed and (folders := sorted(changed.difference(map(shown, stage.folders_written)))):
        text = (
            f"The first step lists {some(folders, 3)} by itself, and the ranks saw different files there. If it shares "
            "them out by position, some were read twice and others not at all. DataFolder.get_shard would be pinned."
        )
        yield stage.alert(AlertKind.INPUT_UNPINNED, text, redo=True)


@dataclass(frozen=True)
class InputCheck:
    stage: StageRecords
    key: str
    url: str
    """The pinned folder's real URL."""
    dropped: Set[str]

    @cached_property
    def pin(self) -> Pin:
        return self.stage.pins[self.key]

    @cached_property
    def readings(self) -> Mapping[int, Reading]:
        return self.stage.readings.get(self.key, {})

    @cached_property
    def is_fetched(self) -> bool:
        return self.pin.growing or any(reading.fetched for reading in self.readings.values())

    def coverage(self) -> Iterator[Alert]:
        stage, pin, share_of = self.stage, self.pin, self.pin.shares(self.stage.world_size)
        if pin.warning:
            yield stage.alert(AlertKind.INPUT_UNPINNED, pin.warning)
        if pin.growing:
            yield from self._read_twice()
            return
        unread, extra = dict[str, int](), dict[str, int]()
        for rank, reading in self.readings.items():
            if reading.strided:
                share = {name for name in share_of(rank) if not self._is_dropped(name)}
                unread |= dict.fromkeys(() if reading.limited else share - reading.files.keys(), rank)
                extra |= dict.fromkeys(reading.files.keys() - share, rank)
        for kind, files, what in (
            (AlertKind.INPUT_UNREAD, unread, "did not read {files} that the pin of {folder} gives to it"),
            (AlertKind.INPUT_DOUBLED, extra, "read {files} that the pin of {folder} does not give to it"),
        ):
            if files:
                told = what.format(files=count(len(files), "file"), folder=pin.folder)
                text = f"The completed {name_ranks(files.values())} {told}: {some(sorted(files), 5)}."
                yield stage.alert(kind, text, files.values(), certain=True, redo=True)
        every = self.readings.values()
        if len(every) == stage.world_size and not any(each.strided or each.limited for each in every):
            read = {name for reading in every for name in reading.files}
            if read and (left := [name for name in pin.files if name not in read and not self._is_dropped(name)]):
                text = f"No rank opened {count(len(left), 'file')} of the {len(pin.files):,} in {pin.folder}"
                yield stage.alert(AlertKind.INPUT_UNREAD, f"{text}: {some(left, 5)}.")

    def changes(self, now: Mapping[str, str], writer_of: Callable[[str], StageRecords | None]) -> Iterator[Alert]:
        """Compare what was read with the folder as it is now. `writer_of` finds the stage that wrote a URL."""
        stage, pin = self.stage, self.pin
        if self.is_fetched:
            return
        late = [
            name
            for name in (() if pin.only_new else sorted(now.keys() - pin.files.keys()))
            if not self._is_dropped(name)
        ]
        late = [name for name in late if name.rpartition("/")[2] != SUCCESS]
        writers = {name: writer_of(f"{self.url}/{name}") for name in late}
        if late := [name for name, writer in writers.items() if writer is None or writer in stage.ancestors]:
            # Machines that share a stage cannot start it over together, so its pin stays.
            is_shared = any(last - first + 1 < stage.world_size for first, last in stage.ledger.latest_runs())
            cure = "Run the same command again to take them in." if stage.is_command else _FOR_LATE_FILES[is_shared]
            text = (
                f"{count(len(late), 'file')} arrived in {pin.folder} after the stage started, and "
                f"{'is' if len(late) == 1 else 'are'} left out: {some(late)}. {cure}"
            )
            yield stage.alert(AlertKind.INPUT_LATE, text)
        changed = self.changed(now)
        # A stage may write over its own input, and a later one may too.
        writers = {name: writer_of(f"{self.url}/{name}") for name in changed}
        changed = {n: r for n, r in changed.items() if not ((w := writers[n]) and (w is stage or stage in w.ancestors))}
        if changed:
            files = some(f"{pin.folder}/{name}" for name in changed)
            text = f"Input changed after {name_ranks(changed.values())} read it, so the output has the old content of: "
            certain = any(writers[name] for name in changed)
            kind = AlertKind.STALE if certain else AlertKind.INPUT_CHANGED
            yield stage.alert(kind, f"{text}{files}.", changed.values(), certain=certain, redo=True)

    def changed(self, now: Mapping[str, str]) -> dict[str, int]:
        """Return the files that have changed since a completed rank read them, each with that rank."""
        return {name: rank for rank, name, was in self._read() if stamps_differ(was, now.get(name, was))}

    def replacements(self) -> Iterator[Alert]:
        """Find the files that changed between the pin and the attempt that completed, unless that was a repair."""
        replaced = {
            name: (rank, was)
            for rank, reading in self.readings.items()
            for name, was in reading.files.items()
            if stamps_differ(was, self.pin.files.get(name, was)) and not self._is_repair(rank, name, was)
        }
        if replaced and not self.is_fetched:
            ranks = [rank for rank, _ in replaced.values()]
            sizes = (f"{n} ({_size(self.pin.files[n])} to {_size(was)} bytes)" for n, (_, was) in replaced.items())
            text = (
                f"Input in {self.pin.folder} changed after it was pinned, and {name_ranks(ranks)} read the new content"
            )
            yield self.stage.alert(AlertKind.INPUT_REPLACED, f"{text}: {some(sizes, 5)}.", ranks)

    def _read(self) -> Iterator[tuple[int, str, str]]:
        """Yield each file of a completed rank with its stamp when read. Without a receipt, that is the pin's."""
        stage, pin = self.stage, self.pin
        for rank, reading in self.readings.items():
            yield from ((rank, name, was or pin.files.get(name, "")) for name, was in reading.files.items())
        share_of = pin.shares(stage.world_size)
        for rank in stage.unchecked:
            for name in (name for name in share_of(rank) if not self._is_dropped(name)):
                yield rank, name, pin.files[name]

    def _is_repair(self, rank: int, name: str, stamp: str) -> bool:
        earlier = self.stage.ledger.attempts[rank][:-1]
        if any(each.result is Result.SUCCEEDED for each in earlier):  # someone asked for the rank to run again
            return True
        if any(judged.verdict.causer == "DATA" for judged in failures(earlier)):
            return True
        before = (each.readings.get(self.key, {}).values() for each in self.stage.ancestors)
        return any(reading.files.get(name) == stamp for readings in before for reading in readings)

    def _read_twice(self) -> Iterator[Alert]:
        read = Counter(name for reading in self.readings.values() if reading.strided for name in reading.files)
        if twice := sorted(name for name, times in read.items() if times > 1):
            text = f"The files in {self.pin.folder} changed while ranks listed them, and more than one rank read"
            yield self.stage.alert(AlertKind.INPUT_DOUBLED, f"{text} {some(twice, 5)}.", certain=True, redo=True)

    def _is_dropped(self, name: str) -> bool:
        return bool(self.dropped) and digest(f"{self.url}/{name}") in self.dropped


def _size(stamp: str) -> str:
    return f"{int(size):,}" if (size := stamp.partition(":")[0]).isdecimal() else "?"
