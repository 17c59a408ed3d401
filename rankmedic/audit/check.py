"""The audit of one stage among the others of its run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain

from rankmedic.audit import documents
from rankmedic.audit.commands import check_successes
from rankmedic.audit.inputs import InputCheck, added_to_list, check_own_listings, dropped_warnings, stamps_now
from rankmedic.audit.inventory import Inventory
from rankmedic.audit.kept_state import check_retries, shortfalls
from rankmedic.audit.outputs import Claim, absent_keys, check_outputs, check_sharing, checkable
from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import EarlierFiles, check_appends, check_leftovers, check_unseen
from rankmedic.audit.setups import check_setups
from rankmedic.audit.staleness import rewritten_ancestor
from rankmedic.audit.successors import InputUse, Successors
from rankmedic.errors import StorageError
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Setup
from rankmedic.model.layout import MANIFEST
from rankmedic.model.receipts import Documents, Dropped, Role
from rankmedic.model.report import StageReport
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, shown
from rankmedic.text.words import some

# The first release had no alerts, and documented these among a stage's warnings.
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
            checked=self.checked,
            verified=self.verified,
            unverified_because=self.unverified_because,
            manifest=self.manifest,
        )


def manifest_url(stage: StageRecords) -> str:
    return redact(f"{stage.folder.url}/{MANIFEST}")


class Audit:
    def __init__(self, stages: Sequence[StageRecords], lookup: FileLookup) -> None:
        self._stages, self._lookup = stages, lookup
        self._uses = cache(self._input_use)

    def inventory(self, stage: StageRecords) -> Inventory:
        """List the stage's output folders, and sort out what is in them."""
        earlier = EarlierFiles(stage, self._lookup, shortfalls(stage).keys())
        folders = {folder for folder, roles in stage.checked.folders.items() if roles != {Role.UPLOADED}}
        # A folder is listed with all below it only if the stage wrote below it.
        nested = (
            top for top in stage.setup.outputs if top and any(shown(f).startswith(f"{shown(top)}/") for f in folders)
        )
        contents = self._lookup.list(folders | earlier.folders(), {*nested, *stage.listed_folders})
        dropped = {key for other in (stage, *stage.run_stages) for key in other.ledger.drops}
        disposals = earlier.disposals(contents, self.pinned_keys(stage) | dropped) if earlier.files else {}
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

    def ranks_with_changed_input(self, stage: StageRecords, known: Mapping[str, Mapping[str, str]]) -> set[int]:
        """Leave out the input that the stage itself writes over, and that which `--only-new` has claimed."""
        checks = (check for check in self._inputs(stage) if not check.pin.only_new)
        changed = ((c.url, c.changed(known.get(c.key) or stamps_now(c.pin, c.url, self._lookup))) for c in checks)
        return {
            rank
            for url, ranks in changed
            for name, rank in ranks.items()
            if digest(f"{url}/{name}") not in stage.outputs
        }

    def pinned_keys(self, stage: StageRecords) -> set[str]:
        return {digest(f"{check.url}/{name}") for check in self._inputs(stage) for name in check.pin.files}

    def _check(self, inventory: Inventory, setup: Setup | None) -> Findings:
        stage, contents = inventory.stage, inventory.contents
        total, dropped = documents.total_documents(stage), documents.dropped_by_errors(stage)
        stale, successors = (
            list(self._check_staleness(stage)),
            Successors(stage, self._stages, self._lookup, self._uses),
        )
        files, errors = documents.total_files(stage), sorted(contents.errors.values())[:1]
        alerts = (
            *stale,
            *check_outputs(stage, _files_to_check(inventory), contents, successors),
            *check_sharing(stage),
            *inventory.check_older(),
            *check_leftovers(stage, inventory.disposals),
            *check_unseen(stage),
            *check_appends(stage, contents, self._lookup),
            *check_retries(stage, shortfalls(stage)),
            *documents.check_losses(stage),
            *documents.check_dropped(stage, dropped),
            *documents.check_doubts(stage),
            *documents.check_skips(stage),
            *check_successes(stage, files.read or len(stage.checked)),
            *(() if stale else (*documents.check_positions(stage), *self._check_inputs(stage))),
            *check_own_listings(stage),
            *documents.check_counts(stage, total),
            *check_setups(stage, setup),
            *_check_journal(stage),
            *(stage.alert(AlertKind.NOT_CHECKED, f"Some output was not checked: {error}") for error in errors),
        )
        unseen = inventory.unverified_because() if stage.is_complete else None
        return Findings(
            alerts=alerts,
            warnings=(*dropped_warnings(stage.ledger), *(redact(printable(each)) for each in inventory.warnings)),
            documents=total,
            files=files,
            dropped=dropped,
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
        dropped = {key for other in (stage, *stage.run_stages) for key in other.ledger.drops}
        for key, pin in stage.pins.items():
            if url := self._lookup.real_url(pin.sealed_folder):
                yield InputCheck(stage, key, url, dropped)

    def _input_use(self, stage: StageRecords) -> InputUse:
        checks = list(self._inputs(stage))
        read = {digest(f"{c.url}/{name}") for c in checks for reading in c.readings.values() for name in reading.files}
        fixed = [] if stage.ledger.must_pin_anew else [f"{check.url}/" for check in checks if not check.is_fetched]
        return InputUse(tuple(fixed), self.pinned_keys(stage), read)

    def _check_inputs(self, stage: StageRecords) -> Iterator[Alert]:
        for check in self._inputs(stage):
            yield from check.coverage()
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
        reusing = (each for each in later if any(each.shares_output(other, folder) for other in reader.ancestors))
        holders = (
            each
            for each in (reader, *later, *self._stages)
            if url.startswith(f"{each.folder.url}/") or key in each.outputs
        )
        return next(chain(reusing, holders), None)


def _files_to_check(inventory: Inventory) -> Iterator[Sequence[Claim]]:
    return chain(checkable(inventory.stage), ([claim] for claim in inventory.unclaimed.values()))


def _check_journal(stage: StageRecords) -> Iterator[Alert]:
    if damaged := sorted(stage.ledger.damaged):
        text = f"Part of the journal is damaged ({some(damaged)}), so the output was checked against the rest."
        yield stage.alert(AlertKind.JOURNAL_DAMAGED, f"{text} To be sure of it, run again with --redo all.")
