"""Says which files in storage are a stage's output, and which others lie among them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from rankmedic.audit.leftovers import Disposal, Leftover
from rankmedic.audit.records import StageRecords
from rankmedic.journal.manifest import read_manifest
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.layout import SET_ASIDE, SKIPPED, SUCCESS
from rankmedic.model.manifest import Entry, Manifest
from rankmedic.model.receipts import Role, Written
from rankmedic.storage.files import has_version, is_journal_file, size_in
from rankmedic.storage.layout import EXECUTOR
from rankmedic.storage.lookup import Contents, FileLookup, Found
from rankmedic.text.patterns import patterns_fitting
from rankmedic.text.sealing import digest, enclosing_digests, identity, locate, seal, sealed_url, shown
from rankmedic.text.words import count, some

CLOCK_SLACK = 2
"""Seconds by which a store's times may lag behind ours, since some give whole seconds."""
_OF_A_LOGGING_FOLDER = (
    *(f"{name}/" for name in ("rankmedic", "logs", "stats", "completions", "slurm_logs", SET_ASIDE, SKIPPED)),
    *(EXECUTOR, "stats.json"),
)


def is_below(url: str, folders: frozenset[str]) -> bool:
    """`folders` are digests."""
    return not folders.isdisjoint(enclosing_digests(url))


def strangers(stage: StageRecords, contents: Contents) -> Iterator[tuple[str, Found]]:
    """Yield the files, with their keys, that no completed rank of the run has a receipt for."""
    stages = stage.run_stages or [stage]
    ours = tuple(f"{each.folder.url}/{name}" for each in stages for name in _OF_A_LOGGING_FOLDER)
    for key in contents.files:
        if key in stage.outputs or (found := contents.files[key]).url.startswith(ours):
            continue
        is_ours = found.url.endswith(f"/{SUCCESS}") or is_journal_file(found.url)
        if not (is_ours or any(key in each.outputs for each in stages)):
            yield key, found


def new_in_listed_folders(stage: StageRecords, contents: Contents) -> Iterator[tuple[str, Found]]:
    """Yield the files that have come or changed since the stage began, where only a listing shows its output."""
    folders, baseline = frozenset(map(identity, stage.listed_folders)), stage.baseline
    known, began = frozenset(map(identity, baseline.folders)), min(stage.ledger.starts, default=0)
    for key, found in strangers(stage, contents) if folders else ():
        if is_below(found.url, known):
            is_new = baseline.stamps.get(key) != found.stamp
        else:  # the folder was named only afterwards
            is_new = found.written >= began - CLOCK_SLACK
        if is_new and is_below(found.url, folders):
            yield key, found


@dataclass(frozen=True)
class Inventory:
    stage: StageRecords
    lookup: FileLookup
    contents: Contents
    disposals: Mapping[Disposal, list[Leftover]]
    warnings: tuple[str, ...]

    @cached_property
    def unclaimed(self) -> dict[str, tuple[int | None, Written]]:
        """The output that no final receipt names: files that were kept from earlier attempts, or found by listing."""
        stage, only_rank = self.stage, 0 if self.stage.world_size == 1 else None
        kept = {each.written.file.key: each for each in self.disposals.get(Disposal.KEEP, ())}
        found: dict[str, tuple[int | None, Written]] = {}
        for key, file in new_in_listed_folders(stage, self.contents) if self._stored is None else ():
            found[key] = only_rank, Written(file=locate(file.url), role=Role.OWN, stamp=file.stamp, finished=True)
        for key, left in kept.items():
            if (there := self.contents.files.get(key)) and stage.is_output(left.written):
                written = Written(file=left.written.file, role=left.written.role, stamp=there.stamp, finished=True)
                found[key] = only_rank if left.is_unrecorded else left.rank, written
        for entry in self._stored or ():
            url = self.lookup.real_url(entry.url) or shown(entry.url)
            written = Written(file=locate(url), role=Role.OWN, stamp=f"{entry.size}:{entry.version}", finished=True)
            found[identity(entry.url)] = entry.rank, written
        return {key: each for key, each in found.items() if key not in self._disposed or key in kept}

    def files(self) -> Iterator[tuple[int | None, Written, Found | None]]:
        """Yield each output file with its rank, and as storage has it now."""
        claimed = (claims[0] for claims in self.stage.outputs.values() if self.stage.is_output(claims[0][1]))
        for group in (claimed, self.unclaimed.values()):
            yield from ((rank, written, self.contents.files.get(written.file.key)) for rank, written in group)

    def output_entries(self) -> Iterator[Entry]:
        for rank, written, found in self.files():
            if found or not written.by_child:
                stamp = written.stamp if has_version(written.stamp) or not found else found.stamp
                url = seal(found.url) if found else sealed_url(written.file)
                yield Entry(url, size_in(stamp), stamp.partition(":")[2], rank)

    def unverified_because(self) -> str | None:
        """Say what part of the output was not seen."""
        stage = self.stage
        if stage.unchecked:
            return f"{count(len(stage.unchecked), 'rank')} ran without rankmedic's receipts"
        if unseen := stage.checked.unseen:
            is_uploaded = unseen.role is Role.UPLOADED
            return f"{shown(unseen.file)} {'cannot be listed' if is_uploaded else 'was still open when its rank ended'}"
        has_files, setup = any(True for _ in self.files()), stage.setup
        if stage.listed_folders:
            return None if has_files else f"nothing was written to {some(map(shown, stage.listed_folders), 3)}"
        is_hidden = not stage.main_outputs and (stage.hides_output or (setup.own_steps and not has_files))
        return "its output cannot be seen. Name the folder that it writes to with --output-dir" if is_hidden else None

    def check_older(self) -> Iterator[Alert]:
        if older := sorted(found.url for found in self._others[True]):
            text = (
                f"{count(len(older), 'file')} in the output {'is' if len(older) == 1 else 'are'} named as this stage's "
                f"are, and no rank of it wrote {'that' if len(older) == 1 else 'them'}: {some(older, 5)}. A run with "
                "more tasks or more parts leaves such files, and whoever reads the whole folder gets their documents "
                "too. Remove them, or give each night a folder of its own."
            )
            yield self.stage.alert(AlertKind.OUTPUT_OLDER, text)

    def newer_files(self) -> list[str]:
        """Return the files under other names that have come into the output folders since the stage began."""
        began = min(self.stage.ledger.starts, default=0)
        return sorted(found.url for found in self._others[False] if found.written > began)

    @cached_property
    def _others(self) -> dict[bool, list[Found]]:
        """The files that nobody accounts for, by whether they fit the name pattern of one of the stage's own."""
        stage, found = self.stage, dict[bool, list[Found]]({True: [], False: []})
        patterns: set[str] | None = None
        for key, file in strangers(stage, self.contents) if stage.is_complete and not stage.unchecked else ():
            if key not in self.unclaimed and key not in self._disposed and is_below(file.url, stage.output_folders):
                if patterns is None:
                    patterns = {claims[0][1].pattern for claims in stage.outputs.values()}
                found[not patterns.isdisjoint(patterns_fitting(file.url))].append(file)
        return found

    @cached_property
    def _disposed(self) -> set[str]:
        files = (each for kind, own in self.disposals.items() if kind is not Disposal.IGNORE for each in own)
        return {each.written.file.key for each in files}

    @cached_property
    def _stored(self) -> list[Entry] | None:
        """What the first audit found without a receipt. Files that have come since then are not this stage's."""
        stage = self.stage
        if not stage.has_current_manifest:
            return None
        manifest = read_manifest(stage.folder) if stage.ledger.published.unclaimed else Manifest(False, "", "")
        return [each for each in manifest.outputs if identity(each.url) not in stage.outputs] if manifest else None


def input_entries(stage: StageRecords, lookup: FileLookup) -> Iterator[Entry]:
    for key, readings in stage.readings.items():
        if pin := stage.pins.get(key):
            folder = lookup.real_url(pin.sealed_folder) or pin.folder
            for rank, reading in readings.items():
                failed = stage.noteworthy[rank].failed_inputs if rank in stage.noteworthy else ()
                for name, stamp in (each for each in reading.files.items() if each[0] not in failed):
                    size, _, version = (stamp or pin.files.get(name, "")).partition(":")
                    url = name if pin.opaque and pin.search is None else seal(f"{folder}/{name}".rstrip("/"))
                    yield Entry(url, int(size) if size.isdecimal() else None, version, rank)


def code_digest(stage: StageRecords) -> str:
    return digest(repr(sorted(stage.setup.arguments.items())))
