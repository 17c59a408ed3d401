"""The audit of one stage among the others of its run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain

from rankmedic.audit import documents
from rankmedic.audit.commands import check_successes
from rankmedic.audit.inputs import InputCheck, added_to_list, check_own_listings, dropped_warnings, stamps_now
from rankmedic.audit.inventory import Inventory, older_in_whole_folders
from rankmedic.audit.kept_state import check_retries, shortfalls
from rankmedic.audit.leftovers import Disposal, Leftover
from rankmedic.audit.named_files import check_named_files
from rankmedic.audit.outputs import Claim, absent_keys, check_contested, check_outputs, check_sharing, checkable
from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import EarlierFiles, check_appends, check_leftovers, check_open_files
from rankmedic.audit.setups import check_pods, check_setups
from rankmedic.audit.staleness import rewritten_ancestor
from rankmedic.audit.successors import InputUse, Successors
from rankmedic.audit.unseen import check_unseen, warn_of_unseen_writes
from rankmedic.errors import StorageError
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Setup
from rankmedic.model.layout import MANIFEST
from rankmedic.model.receipts import Documents, Dropped, Role
from rankmedic.model.report import DroppedInput, StageReport
from rankmedic.storage.lookup import Contents, FileLookup
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, identity, lies_below
from rankmedic.text.words import some

# A report also lists the text of these alerts among the stage's `warnings`, for callers that read only those.
_ALSO_WARNINGS = (
    AlertKind.INPUT_LATE,
    AlertKind.INPUT_CHANGED,
    AlertKind.INPUT_SKIPPED,
    AlertKind.INPUT_UNPINNED,
    AlertKind.OUTPUT_LEFT_OVER,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    alerts: tuple[Alert, ...] = ()
    warnings: tuple[str, ...] = ()
    documents: Documents = Documents()
    files: Documents = Documents()
    dropped: tuple[Dropped, ...] = ()
    dropped_inputs: tuple[DroppedInput, ...] = ()
    checked: int = 0
    is_complete: bool = False
    unverified_because: str | None = None
    manifest: str | None = None

    @property
    def is_wrong(self) -> bool:
        return any(alert.certain for alert in self.alerts)

    @property
    def verified(self) -> bool:
        is_in_doubt = self.unverified_because or any(alert.puts_output_in_doubt for alert in self.alerts)
        return self.is_complete and not is_in_doubt

    def add_to(self, stage: StageReport) -> StageReport:
        also = (alert.text for alert in self.alerts if alert.kind in _ALSO_WARNINGS)
        return replace(
            stage,
            warnings=tuple(dict.fromkeys((*stage.warnings, *self.warnings, *also))),
            documents=self.documents,
            files=self.files,
            dropped=self.dropped,
            dropped_inputs=self.dropped_inputs,
            checked=self.checked,
            verified=self.verified,
            unverified_because=self.unverified_because,
            manifest=self.manifest,
        )


def manifest_url(stage: StageRecords) -> str:
    return redact(f"{stage.folder.url}/{MANIFEST}")


class Audit:
    def __init__(self, stages: Sequence[StageRecords], lookup: FileLookup) -> None:
        self._stages = stages
        self._lookup = lookup
        self._cached_input_use = cache(self._input_use)

    def inventory(self, stage: StageRecords) -> Inventory:
        """List the stage's output folders, and sort out what is in them."""
        earlier = EarlierFiles(stage, self._lookup, shortfalls(stage).keys())
        folders = {folder for folder, roles in stage.checked.folders.items() if roles != {Role.UPLOADED}}
        # An output folder is listed with all below it only if the stage wrote below it, or wrote a folder as a whole.
        trees = set(stage.listed_folders)
        for top in filter(None, stage.setup.outputs):
            if stage.checked.whole_folders or any(each != top and lies_below(each, top) for each in folders):
                trees.add(top)
        contents = self._lookup.list(folders | earlier.folders(), trees)
        disposals = earlier.disposals(contents, self.pinned_keys(stage) | stage.dropped) if earlier.files else {}
        if stage.checked.whole_folders:
            older = self._older_in_whole_folders(stage, contents, disposals)
            if older:
                disposals = {**disposals, Disposal.MOVE: [*disposals.get(Disposal.MOVE, ()), *older]}
        return Inventory(stage, self._lookup, contents, disposals, tuple(earlier.warnings(contents)))

    def check(self, stage: StageRecords, setup: Setup | None = None) -> Findings:
        return self.examine(stage, setup)[0]

    def examine(
        self, stage: StageRecords, setup: Setup | None = None, inventory: Inventory | None = None
    ) -> tuple[Findings, Inventory | None]:
        """Audit a stage. `setup` is that of the pipeline as it is now, where the caller has it."""
        try:
            inventory = inventory or self.inventory(stage)
            return self._check(inventory, setup), inventory
        except StorageError as error:
            return Findings(alerts=(stage.alert(AlertKind.NOT_CHECKED, f"The output was not checked: {error}"),)), None

    def absent_output(self, stage: StageRecords, inventory: Inventory | None = None) -> list[str]:
        inventory = inventory or self.inventory(stage)
        return absent_keys(stage, _files_to_check(inventory), inventory.contents)

    def pinned_keys(self, stage: StageRecords) -> set[str]:
        return {digest(f"{check.url}/{name}") for check in self._inputs(stage) for name in check.pin.files}

    def _older_in_whole_folders(
        self, stage: StageRecords, contents: Contents, disposals: Mapping[Disposal, list[Leftover]]
    ) -> list[Leftover]:
        spared = self.pinned_keys(stage) | {each.written.file.key for each in disposals.get(Disposal.MOVE, ())}
        return [each for each in older_in_whole_folders(stage, contents) if each.written.file.key not in spared]

    def _check(self, inventory: Inventory, setup: Setup | None) -> Findings:
        stage, contents = inventory.stage, inventory.contents
        total = documents.total_documents(stage)
        dropped = documents.dropped_by_errors(stage)
        stale = list(self._check_staleness(stage))
        successors = Successors(stage, self._stages, self._lookup, self._cached_input_use)
        files = documents.total_files(stage)
        alerts = (
            *stale,
            *check_outputs(stage, _files_to_check(inventory), contents, successors),
            *check_sharing(stage),
            *check_contested(stage),
            *inventory.check_older(),
            *inventory.check_overwritten(),
            *check_leftovers(stage, inventory.disposals),
            *check_unseen(inventory),
            *check_open_files(stage),
            *check_appends(stage, contents, self._lookup),
            *check_retries(stage, shortfalls(stage)),
            *documents.check_losses(stage),
            *documents.check_dropped(stage, dropped),
            *documents.check_doubts(stage),
            *documents.check_skips(stage),
            *check_successes(stage, files.read or len(stage.checked)),
            *(documents.check_positions(stage) if not stale else ()),
            *(self._check_inputs(stage) if not stale else ()),
            *check_own_listings(stage),
            *check_named_files(stage, self._lookup),
            *documents.check_counts(stage, total),
            *check_setups(stage, setup),
            *check_pods(stage),
            *_check_journal(stage),
            *_check_listing_errors(stage, contents),
        )
        unseen = inventory.unverified_because() if stage.is_complete and stage.world_size else None
        notes = (*inventory.warnings, *inventory.warn_of_later_files(), *warn_of_unseen_writes(stage))
        return Findings(
            alerts=alerts,
            warnings=(*dropped_warnings(stage.ledger), *(redact(printable(each)) for each in notes)),
            documents=total,
            files=files,
            dropped=dropped,
            dropped_inputs=tuple(each for check in self._inputs(stage) for each in check.dropped_inputs()),
            checked=len(stage.checked),
            is_complete=stage.is_complete,
            unverified_because=unseen and printable(unseen),
            manifest=manifest_url(stage) if stage.has_current_manifest else None,
        )

    def _check_staleness(self, stage: StageRecords) -> Iterator[Alert]:
        if stage.completed and (ancestor := rewritten_ancestor(stage, self._lookup)):
            text = f"The stage ran before {ancestor.folder.url} wrote its input again, so its output is out of date."
            yield stage.alert(AlertKind.STALE, f"{text} `rankmedic run` runs it again.", certain=True)

    def _inputs(self, stage: StageRecords) -> Iterator[InputCheck]:
        dropped = stage.dropped
        for key, pin in stage.pins.items():
            if url := self._lookup.real_url(pin.sealed_folder):
                yield InputCheck(stage, key, url, dropped)

    def _input_use(self, stage: StageRecords) -> InputUse:
        checks = list(self._inputs(stage))
        read: set[str] = set()
        for check in checks:
            for reading in check.readings.values():
                read.update(digest(f"{check.url}/{name}") for name in reading.files)
        for files in stage.checked.named_files.values():
            read.update(map(identity, files))
        pinned_folders = []
        if not stage.ledger.must_pin_anew:
            pinned_folders = [f"{check.url}/" for check in checks if not check.is_fetched]
        return InputUse(tuple(pinned_folders), self.pinned_keys(stage), read)

    def _check_inputs(self, stage: StageRecords) -> Iterator[Alert]:
        for check in self._inputs(stage):
            yield from check.coverage()
            yield from check.files_of_other_nights(self._lookup)
            yield from check.replacements()
            try:
                now = stamps_now(check.pin, check.url, self._lookup) | added_to_list(check.pin, self._lookup)
            except StorageError as error:
                yield stage.alert(AlertKind.NOT_CHECKED, f"Late or changed input would have gone unnoticed: {error}")
            else:
                yield from check.changes(now, partial(self._writer_of, stage))

    def _writer_of(self, reader: StageRecords, url: str) -> StageRecords | None:
        """Return the stage whose output or logging folder holds this file. A later stage may use a folder again."""
        key, folder = digest(url), url.rpartition("/")[0]
        later = [each for each in self._stages if reader in each.ancestors and each.ledger.configured]
        for stage in later:
            if any(stage.shares_output(ancestor, folder) for ancestor in reader.ancestors):
                return stage
        for stage in (reader, *later, *self._stages):
            if url.startswith(f"{stage.folder.url}/") or key in stage.outputs:
                return stage
        return None


def _files_to_check(inventory: Inventory) -> Iterator[Sequence[Claim]]:
    return chain(checkable(inventory.stage), ([claim] for claim in inventory.unclaimed.values()))


def _check_listing_errors(stage: StageRecords, contents: Contents) -> Iterator[Alert]:
    if contents.errors:
        yield stage.alert(AlertKind.NOT_CHECKED, f"Some output was not checked: {min(contents.errors.values())}")


def _check_journal(stage: StageRecords) -> Iterator[Alert]:
    if damaged := sorted(stage.ledger.damaged):
        text = f"Part of the journal is damaged ({some(damaged)}), so the output was checked against the rest."
        yield stage.alert(AlertKind.JOURNAL_DAMAGED, f"{text} To be sure of it, run again with --redo all.")
