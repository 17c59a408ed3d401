"""Checks that each pinned file was read once, and that the input has stayed as it was read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from rankmedic.audit.records import StageRecords
from rankmedic.journal import upgrade
from rankmedic.journal.ledger import Ledger, failures
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Result
from rankmedic.model.layout import SUCCESS
from rankmedic.model.locations import Sealed
from rankmedic.model.pins import LIST_OF_INPUTS, Pin
from rankmedic.model.receipts import Reading
from rankmedic.model.report import DroppedInput
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.names import KnownNames, is_sealed, name_of, shown_name
from rankmedic.text.ranges import name_ranks
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, identity, parent, seal, shown
from rankmedic.text.words import count, some


def stamps_now(pin: Pin, url: str, lookup: FileLookup) -> dict[str, str]:
    """List a pinned input again. For a list of paths, that is the folders which hold them."""
    if pin.opaque:
        return {}
    if pin.search and (folder := lookup.folder(seal(url))):
        return lookup.search(folder, pin.search)
    if url.startswith(("http:", "https:")):  # a web server cannot be listed
        return {}
    contents = lookup.list(map(seal, {f"{url}/{name}".rpartition("/")[0] for name in pin.files}))
    found = {}
    for name in pin.files:
        if file := contents.files.get(digest(f"{url}/{name}")):
            found[name] = file.stamp
    return found | dict.fromkeys(filter(is_sealed, pin.files), "")  # such a file cannot be looked for


def added_to_list(pin: Pin, lookup: FileLookup) -> dict[str, str]:
    """Return the paths that have been added to a reader's list since it was pinned, without stamps."""
    file = lookup.folder(pin.sealed_list) if pin.sealed_list else None
    text = file.text("") if file else None
    lines = {line.strip() for line in (text or "").splitlines()} - {""}
    known = KnownNames(pin.files)
    added = [line for line in lines if not (known.find(line) or known.find(upgrade.former_name_of_path(line)))]
    is_another_nights = len(added) == len(lines)
    return {} if is_another_nights else dict.fromkeys(map(name_of, added), "")


def dropped_warnings(ledger: Ledger) -> Iterator[str]:
    if dropped := ledger.dropped:
        names = (str(each).removeprefix(f"{LIST_OF_INPUTS}/") for each in dropped)
        cure = "a later night with --rewritten take" if ledger.claiming else "--redo all"
        yield f"Left out with --drop-input: {some(names)}. Once a file is replaced, {cure} takes it in again."


def check_own_listings(stage: StageRecords) -> Iterator[Alert]:
    """Find the folders that a step listed without a pin, and in which the ranks saw different files."""
    seen: dict[Sealed, set[str]] = defaultdict(set)
    for receipt in stage.noteworthy.values():
        for folder, names in receipt.own_listings.items():
            seen[folder].add(names)
    if not seen:
        return
    changed = {parent(listing) for listing, versions in seen.items() if len(versions) > 1}
    written = set(map(identity, stage.folders_written))
    folders = [shown(each) for each in sorted(changed) if identity(each) not in written]
    if folders:
        text = (
            f"The first step lists {some(folders, 3)} by itself, and the ranks saw different files there. If it shares "
            "them out by position, some were read twice and others not at all. DataFolder.get_shard would be pinned."
        )
        yield stage.alert(AlertKind.INPUT_UNPINNED, text, redo=True)


WriterOf = Callable[[str], StageRecords | None]
"""Finds the stage that wrote a URL."""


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
        """Check that each pinned file was read, and only by the rank that it belongs to."""
        if self.pin.warning:
            yield self.stage.alert(AlertKind.INPUT_UNPINNED, self.pin.warning)
        if self.pin.growing:
            yield from self._read_twice()
        else:
            yield from self._check_shares()
            yield from self._check_unopened()

    def _check_shares(self) -> Iterator[Alert]:
        share_of = self.pin.shares(self.stage.world_size)
        unread: dict[str, int] = {}
        beyond_limit: dict[str, int] = {}
        extra: dict[str, int] = {}
        for rank, reading in self.readings.items():
            if not reading.strided:
                continue
            share = {name for name in share_of(rank) if not self._is_dropped(name)}
            unopened = dict.fromkeys(share - reading.files.keys(), rank)
            if reading.limited:
                beyond_limit |= unopened
            else:
                unread |= unopened
            extra |= dict.fromkeys(reading.files.keys() - share, rank)
        if unread:
            fault = f"did not read {count(len(unread), 'file')} that the pin of {self.pin.folder} gives to it"
            yield self._share_alert(AlertKind.INPUT_UNREAD, fault, unread)
        if extra:
            fault = f"read {count(len(extra), 'file')} that the pin of {self.pin.folder} does not give to it"
            yield self._share_alert(AlertKind.INPUT_DOUBLED, fault, extra)
        if beyond_limit and self.pin.only_new:
            text = (
                f"The reader stopped before {count(len(beyond_limit), 'file')} that this night has claimed, and that "
                f"no later night takes: {some(sorted(beyond_limit), 5)}. To process all, remove its limit and run "
                "again with --redo all."
            )
            yield self.stage.alert(AlertKind.INPUT_SKIPPED, text, beyond_limit.values())

    def files_of_other_nights(self, lookup: FileLookup) -> Iterator[Alert]:
        """Nobody claims what an earlier stage writes, so a folder that all nights fill is read whole by each."""
        stage = self.stage
        if not (stage.ledger.claiming and stage.setup.has_drafts) or self.pin.only_new or self.pin.opaque:
            return
        writers = [each for each in stage.ancestors if each.writes_below(self.url, lookup)]
        if not writers or any(each.hides_output or each.listed_folders or each.unchecked for each in writers):
            return
        older = {}
        for name in self.pin.files:
            key = digest(f"{self.url}/{name}")
            if key not in self.dropped and not any(key in each.outputs for each in writers):
                older[key] = name
        for writer in writers if older else ():
            for receipt in writer.receipts.values():  # a failed attempt's file may have been kept
                for written in receipt.written:
                    older.pop(written.file.key, None)
        if older:
            text = (
                f"The stage has also read {count(len(older), 'file')} in {self.pin.folder} that this night did not "
                f"write: {some(older.values(), 3)}. What earlier nights wrote there is now in tonight's output too, "
                "and a redo of those nights does not change it. To read only tonight's files, put the date into the "
                "folder's path, and run again with --redo all."
            )
            yield stage.alert(AlertKind.INPUT_REPEATED, text)

    def _share_alert(self, kind: AlertKind, fault: str, rank_by_file: Mapping[str, int]) -> Alert:
        ranks = rank_by_file.values()
        text = f"The completed {name_ranks(ranks)} {fault}: {some(sorted(rank_by_file), 5)}."
        return self.stage.alert(kind, text, ranks, certain=True, redo=True)

    def _check_unopened(self) -> Iterator[Alert]:
        """Where all ranks chose their files by themselves, find the files that none of them opened."""
        pin, readings = self.pin, self.readings.values()
        if len(readings) != self.stage.world_size or any(each.strided or each.limited for each in readings):
            return
        read = {name for reading in readings for name in reading.files}
        if not read:
            return
        unopened = [name for name in pin.files if name not in read and not self._is_dropped(name)]
        if unopened:
            text = f"No rank opened {count(len(unopened), 'file')} of the {len(pin.files):,} in {pin.folder}"
            yield self.stage.alert(AlertKind.INPUT_UNREAD, f"{text}: {some(unopened, 5)}.")

    def changes(self, now: Mapping[str, str], writer_of: WriterOf) -> Iterator[Alert]:
        """Compare what was read with the folder as it is now."""
        if self.is_fetched:
            return
        if not self.pin.only_new:
            yield from self._check_late_files(now, writer_of)
        yield from self._check_changed_files(now, writer_of)

    def _check_late_files(self, now: Mapping[str, str], writer_of: WriterOf) -> Iterator[Alert]:
        late = []
        for name in sorted(now.keys() - self.pin.files.keys()):
            if self._is_dropped(name) or name.rpartition("/")[2] == SUCCESS:
                continue
            writer = writer_of(f"{self.url}/{name}")
            if writer is None or writer in self.stage.ancestors:
                late.append(name)
        if late:
            text = (
                f"{count(len(late), 'file')} arrived in {self.pin.folder} after the stage started, and "
                f"{'is' if len(late) == 1 else 'are'} left out: {some(late)}. {_advice_on_late_files(self.stage)}"
            )
            yield self.stage.alert(AlertKind.INPUT_LATE, text)

    def _check_changed_files(self, now: Mapping[str, str], writer_of: WriterOf) -> Iterator[Alert]:
        stage = self.stage
        changed: dict[str, int] = {}
        is_stale = False
        for name, rank in self.changed(now).items():
            writer = writer_of(f"{self.url}/{name}")
            # A stage may write over its own input, and a later one may too.
            if writer and (writer is stage or stage in writer.ancestors):
                continue
            changed[name] = rank
            if writer:
                is_stale = True
        if changed:
            files = some(f"{self.pin.folder}/{name}" for name in changed)
            text = f"Input changed after {name_ranks(changed.values())} read it, so the output has the old content of: "
            kind = AlertKind.STALE if is_stale else AlertKind.INPUT_CHANGED
            yield stage.alert(kind, f"{text}{files}.", changed.values(), certain=is_stale, redo=True)

    def changed(self, now: Mapping[str, str]) -> dict[str, int]:
        """Return the files that have changed since a completed rank read them, each with that rank."""
        changed = {}
        for rank, name, stamp in self.files_read():
            if not stamps_differ(stamp, now.get(name, stamp)):
                continue
            if not self.stage.was_left_by_a_call(digest(f"{self.url}/{name}"), now[name]):
                changed[name] = rank
        return changed

    def replacements(self) -> Iterator[Alert]:
        """Find the files that changed between the pin and the attempt that completed, unless that was a repair."""
        pin = self.pin
        replaced: dict[str, tuple[int, str]] = {}
        for rank, reading in self.readings.items():
            for name, stamp in reading.files.items():
                if stamps_differ(stamp, pin.files.get(name, stamp)) and not self._is_repair(rank, name, stamp):
                    replaced[name] = rank, stamp
        if not replaced or self.is_fetched:
            return
        ranks, sizes = [], []
        for name, (rank, stamp) in replaced.items():
            ranks.append(rank)
            sizes.append(f"{name} ({_size(pin.files[name])} to {_size(stamp)} bytes)")
        text = f"Input in {pin.folder} changed after it was pinned, and {name_ranks(ranks)} read the new content"
        yield self.stage.alert(AlertKind.INPUT_REPLACED, f"{text}: {some(sizes, 5)}.", ranks)

    def dropped_inputs(self) -> Iterator[DroppedInput]:
        """Yield the files that the user has dropped, each with the rank that it belongs to."""
        by_user = self.dropped - {key for key, drop in self.stage.ledger.drops.items() if drop.is_withdrawn_output}
        if not by_user:
            return
        share_of = self.pin.shares(self.stage.world_size)
        for rank in range(self.stage.world_size):
            for name in share_of(rank):
                if digest(f"{self.url}/{name}") in by_user:
                    yield DroppedInput(redact(str(shown_name(name))), rank)

    def files_read(self) -> Iterator[tuple[int, str, str]]:
        """Yield each file of a completed rank with its stamp when read. Without a receipt, that is the pin's."""
        stage, pin = self.stage, self.pin
        for rank, reading in self.readings.items():
            for name, stamp in reading.files.items():
                yield rank, name, stamp or pin.files.get(name, "")
        share_of = pin.shares(stage.world_size)
        for rank in stage.unchecked:
            for name in share_of(rank):
                if not self._is_dropped(name):
                    yield rank, name, pin.files[name]

    def _is_repair(self, rank: int, name: str, stamp: str) -> bool:
        earlier = self.stage.ledger.attempts[rank][:-1]
        if any(each.result is Result.SUCCEEDED for each in earlier):  # someone asked for the rank to run again
            return True
        if any(judged.verdict.causer == "DATA" for judged in failures(earlier)):
            return True
        if any(not judged.decision.retry for judged in failures(earlier)):  # it was given up, and then run again
            return True
        for ancestor in self.stage.ancestors:
            readings = ancestor.readings.get(self.key, {})
            if any(reading.files.get(name) == stamp for reading in readings.values()):
                return True
        return False

    def _read_twice(self) -> Iterator[Alert]:
        read = Counter(name for reading in self.readings.values() if reading.strided for name in reading.files)
        if twice := sorted(name for name, times in read.items() if times > 1):
            text = f"The files in {self.pin.folder} changed while ranks listed them, and more than one rank read"
            yield self.stage.alert(AlertKind.INPUT_DOUBLED, f"{text} {some(twice, 5)}.", certain=True, redo=True)

    def _is_dropped(self, name: str) -> bool:
        return bool(self.dropped) and digest(f"{self.url}/{name}") in self.dropped


def _advice_on_late_files(stage: StageRecords) -> str:
    if stage.is_command:
        return "Run the same command again to take them in."
    # Machines that share a stage cannot start it over together, so its pin stays.
    is_shared = any(last - first + 1 < stage.world_size for first, last in stage.ledger.latest_runs())
    if is_shared:
        return "To take them in, run all of the input again, with a new logging_dir and an empty output folder."
    return "To take them in, run again with --redo all. For a folder that keeps growing, use --only-new."


def _size(stamp: str) -> str:
    size = stamp.partition(":")[0]
    return f"{int(size):,}" if size.isdecimal() else "?"
