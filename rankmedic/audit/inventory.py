"""Says which files in storage are a stage's output, and which others lie among them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rankmedic.audit.leftovers import Disposal, Leftover
from rankmedic.audit.periods import CLOCK_SLACK, Periods, open_period
from rankmedic.audit.records import StageRecords, names_of
from rankmedic.audit.retries import superseded
from rankmedic.journal.manifest import read_manifest
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.layout import SET_ASIDE, SKIPPED, SUCCESS
from rankmedic.model.manifest import Entry
from rankmedic.model.receipts import Role, Written
from rankmedic.storage.files import has_version, is_journal_file, is_local, size_in, stamps_differ
from rankmedic.storage.layout import EXECUTOR
from rankmedic.storage.lookup import Contents, FileLookup, Found
from rankmedic.text.names import sealed_name
from rankmedic.text.patterns import patterns_fitting
from rankmedic.text.sealing import (
    digest,
    enclosing_digests,
    identity,
    locate,
    seal,
    sealed_url,
    shown,
)
from rankmedic.text.words import count, some

_OF_A_LOGGING_FOLDER = (
    *(f"{name}/" for name in ("rankmedic", "logs", "stats", "completions", "slurm_logs", SET_ASIDE, SKIPPED)),
    *(EXECUTOR, "stats.json"),
)


def is_below(url: str, folders: frozenset[str]) -> bool:
    """Say whether the URL lies in or below one of the folders, which are given as digests."""
    return not folders.isdisjoint(enclosing_digests(url))


def files_without_receipt(stage: StageRecords, contents: Contents) -> Iterator[tuple[str, Found]]:
    """Yield the files, with their keys, that no completed rank of the run has a receipt for."""
    stages = stage.run_stages or [stage]
    ours = tuple(f"{each.folder.url}/{name}" for each in stages for name in _OF_A_LOGGING_FOLDER)
    for key in contents.files:
        if key in stage.outputs:
            continue
        found = contents.files[key]
        if found.url.startswith(ours) or found.url.endswith(f"/{SUCCESS}") or is_journal_file(found.url):
            continue
        if not any(key in each.outputs for each in stages):
            yield key, found


def new_in_listed_folders(stage: StageRecords, contents: Contents) -> Iterator[tuple[str, Found]]:
    """Yield the files that have come or changed since the stage began, where only a listing shows its output."""
    folders = frozenset(map(identity, stage.listed_folders))
    baseline = stage.baseline
    if not folders:
        return
    baseline_folders = frozenset(map(identity, baseline.folders))
    for key, found in files_without_receipt(stage, contents):
        if not is_below(found.url, folders):
            continue
        if not is_below(found.url, baseline_folders):  # the folder was named only afterwards
            is_new = baseline.stamps.get(key) != found.stamp and stage.periods.may_hold(found)
        elif baseline.own is not None:
            is_new = key in baseline.own
        else:
            is_new = baseline.stamps.get(key) != found.stamp or baseline.times.get(key, found.written) != found.written
        if is_new:
            yield key, found


def older_in_whole_folders(stage: StageRecords, contents: Contents) -> Iterator[Leftover]:
    """Yield the files that were in a folder before a rank wrote all of it anew, so that they are set aside."""
    owners = stage.checked.whole_folders
    for _, found in files_without_receipt(stage, contents):
        rank = next((owners[each] for each in enclosing_digests(found.url) if each in owners), None)
        if rank is None:
            continue
        attempt = stage.completing_attempt(rank)
        slack = 0 if is_local(found.url) else CLOCK_SLACK
        if attempt and found.written <= attempt.started.at + slack:
            # No receipt names it, so it is filed as a draft of the attempt before.
            written = Written(file=locate(found.url), role=Role.DRAFT, stamp=found.stamp, finished=True)
            yield Leftover(attempt.started.rank, attempt.started.attempt - 1, written, was_complete=True)


@dataclass(frozen=True, slots=True)
class _Unaccounted:
    """The files in a stage's output folders that nobody accounts for."""

    named_like_output: list[Found] = field(default_factory=list)
    """These fit the name pattern of one of the stage's own files."""
    named_otherwise: list[Found] = field(default_factory=list)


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
        stage = self.stage
        only_rank = 0 if stage.world_size == 1 else None
        kept = {each.written.file.key: each for each in self.disposals.get(Disposal.KEEP, ())}
        found: dict[str, tuple[int | None, Written]] = {}
        if self._unclaimed_in_manifest is None:
            for key, file in new_in_listed_folders(stage, self.contents):
                found[key] = only_rank, Written(file=locate(file.url), role=Role.OWN, stamp=file.stamp, finished=True)
            for key, written in self._disturbed_output():
                found[key] = only_rank, written
        for key, left in kept.items():
            there = self.contents.files.get(key)
            if there and stage.is_output(left.written):
                written = Written(file=left.written.file, role=left.written.role, stamp=there.stamp, finished=True)
                rank = only_rank if left.is_unrecorded else left.rank
                found[key] = rank, written
        for entry in self._unclaimed_in_manifest or ():
            written = Written(
                file=self.lookup.locate(entry.url), role=Role.OWN, stamp=f"{entry.size}:{entry.version}", finished=True
            )
            found[identity(entry.url)] = entry.rank, written
        return {key: each for key, each in found.items() if key not in self._disposed or key in kept}

    def _disturbed_output(self) -> Iterator[tuple[str, Written]]:
        """Yield, as they were, the completed ranks' files that something changed or removed between two runs."""
        stage = self.stage
        if not (stage.listed_folders and stage.baseline.disturbances):
            return
        completing, others = [], []
        for rank, attempts in stage.ledger.attempts.items():
            replaced = superseded(stage, rank, including_last=rank not in stage.completed)
            completing += [open_period(each) for each in attempts if each not in replaced]
            others += [open_period(each) for each in replaced]
        of_completing, of_others = Periods(completing), Periods(others)
        for key in stage.baseline.disturbances:
            before = stage.baseline.before_disturbance(key, self.contents.files.get(key))
            if before is None:
                continue
            file = Found(self.lookup.real_url(before.url) or "", 0, before.stamp, before.written)
            if of_completing.may_hold(file) and not of_others.may_hold(file):
                location = self.lookup.locate(before.url)
                yield key, Written(file=location, role=Role.OWN, stamp=before.stamp, finished=True)

    def files(self) -> Iterator[tuple[int | None, Written, Found | None]]:
        """Yield each output file with its rank, and as storage has it now."""
        unclaimed = self.unclaimed
        for claims in self.stage.outputs.values():
            writer, written = claims[0]
            if self.stage.is_output(written):
                yield writer, written, self.contents.files.get(written.file.key)
        for rank, written in unclaimed.values():
            yield rank, written, self.contents.files.get(written.file.key)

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
        if stage.listed_folders and not any(True for _ in self.files()):
            return f"nothing was written to {some(map(shown, stage.listed_folders), 3)}"
        if reason := stage.unseen_because:
            return f"its output cannot be seen, since {reason}. Name the folder that it writes to with --output-dir"
        return None

    def check_older(self) -> Iterator[Alert]:
        if older := sorted(found.url for found in self._unaccounted.named_like_output):
            text = (
                f"{count(len(older), 'file')} in the output {'is' if len(older) == 1 else 'are'} named as this stage's "
                f"are, and no rank of it wrote {'that' if len(older) == 1 else 'them'}: {some(older, 5)}. A run with "
                "more tasks or more parts leaves such files, and whoever reads the whole folder gets their documents "
                "too. Remove them, or give each night a folder of its own."
            )
            yield self.stage.alert(AlertKind.OUTPUT_OLDER, text)

    def check_overwritten(self) -> Iterator[Alert]:
        """Under `--only-new`, a file that was there before is an earlier night's, and no later night makes it again."""
        stage = self.stage
        if not (stage.ledger.claiming and stage.listed_folders):
            return
        overwritten = []
        for key, (_, written) in self.unclaimed.items():
            stamp_before = stage.baseline.stamps.get(key, written.stamp)
            if key not in stage.baseline.disturbances and stamps_differ(stamp_before, written.stamp):
                overwritten.append(written)
        if overwritten:
            text = (
                f"This night has changed {count(len(overwritten), 'file')} that it found in its output folder: "
                f"{names_of(overwritten, 5)}. What an earlier night wrote there may be lost. Put the date into the "
                "output's path, and then run the earlier night again with --redo all."
            )
            yield stage.alert(AlertKind.OUTPUT_SHARED, text)

    def warn_of_later_files(self) -> Iterator[str]:
        """In a folder that was named afterwards, an own file that was touched since passes for another job's."""
        stage = self.stage
        named_late = frozenset(map(identity, set(stage.listed_folders) - set(stage.baseline.folders)))
        if not named_late:
            return
        began = min(stage.ledger.starts, default=0)
        later = []
        for key, found in files_without_receipt(stage, self.contents):
            is_known = key in self.unclaimed or key in self._disposed or key in stage.baseline.stamps
            if not is_known and found.written > began and is_below(found.url, named_late):
                later.append(found.url)
        if later:
            yield (
                f"Not in the manifest: {count(len(later), 'file')} that changed while no rank of this stage ran, "
                f"{some(sorted(later), 5)}. If the stage wrote any of them, move those away and use --redo all."
            )

    def newer_files(self) -> list[str]:
        """Return the files under other names that have come into the output folders since the stage began."""
        began = min(self.stage.ledger.starts, default=0)
        shared = frozenset(map(identity, self.stage.setup.index_outputs))
        files = self._unaccounted.named_otherwise
        return sorted(file.url for file in files if file.written > began and not is_below(file.url, shared))

    @cached_property
    def _unaccounted(self) -> _Unaccounted:
        stage = self.stage
        found = _Unaccounted()
        if not stage.is_complete or stage.unchecked:
            return found
        patterns: set[str] | None = None
        for key, file in files_without_receipt(stage, self.contents):
            if key in self.unclaimed or key in self._disposed or not is_below(file.url, stage.output_folders):
                continue
            if patterns is None:
                patterns = {claims[0][1].pattern for claims in stage.outputs.values()}
            if patterns.isdisjoint(patterns_fitting(file.url)):
                found.named_otherwise.append(file)
            else:
                found.named_like_output.append(file)
        return found

    @cached_property
    def _disposed(self) -> set[str]:
        keys: set[str] = set()
        for disposal, leftovers in self.disposals.items():
            if disposal is not Disposal.IGNORE:
                keys.update(each.written.file.key for each in leftovers)
        return keys

    @cached_property
    def _unclaimed_in_manifest(self) -> list[Entry] | None:
        """What the first audit found without a receipt. Files that have come since then are not this stage's."""
        stage = self.stage
        if not stage.has_current_manifest:
            return None
        if not stage.ledger.published.unclaimed:
            return []
        manifest = read_manifest(stage.folder)
        if manifest is None:
            return None
        return [each for each in manifest.outputs if identity(each.url) not in stage.outputs]


def input_entries(stage: StageRecords, lookup: FileLookup) -> Iterator[Entry]:
    for key, readings in stage.readings.items():
        pin = stage.pins.get(key)
        if pin is None:
            continue
        folder = lookup.real_url(pin.sealed_folder) or pin.folder
        are_lines = pin.opaque and pin.search is None
        for rank, reading in readings.items():
            failed = stage.noteworthy[rank].failed_inputs if rank in stage.noteworthy else ()
            for name, stamp in reading.files.items():
                if name in failed:
                    continue
                size, _, version = (stamp or pin.files.get(name, "")).partition(":")
                url = sealed_name("" if are_lines else str(folder), name)
                yield Entry(url, int(size) if size.isdecimal() else None, version, rank)


def code_digest(stage: StageRecords) -> str:
    return digest(repr(sorted(stage.setup.arguments.items())))
