"""The audit of one stage among the others of its run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain

from rankmedic.audit.documents import (
    check_counts,
    check_doubts,
    check_losses,
    check_positions,
    check_skips,
    total_documents,
    total_files,
)
from rankmedic.audit.inputs import InputCheck, added_to_list, check_own_listings, dropped_warnings, stamps_now
from rankmedic.audit.leftovers import Fate, Leftover
from rankmedic.audit.outputs import absent_keys, check_outputs, check_sharing, checkable
from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import Remains, check_appends, check_remains
from rankmedic.audit.setups import check_setups
from rankmedic.audit.staleness import rewritten_ancestor
from rankmedic.audit.successors import InputUse, Successors
from rankmedic.errors import StorageError
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Setup
from rankmedic.model.receipts import Documents
from rankmedic.model.report import StageReport
from rankmedic.storage.lookup import FileLookup, Listed
from rankmedic.text.sealing import digest
from rankmedic.text.words import some

# Programs that were written before there were alerts look for these among a stage's warnings.
_ALSO_WARNINGS = (
    AlertKind.INPUT_LATE,
    AlertKind.INPUT_CHANGED,
    AlertKind.INPUT_SKIPPED,
    AlertKind.INPUT_UNPINNED,
    AlertKind.OUTPUT_LEFT_OVER,
)


@dataclass(frozen=True, slots=True)
class Findings:
    alerts: tuple[Alert, ...] = ()
    warnings: tuple[str, ...] = ()
    documents: Documents = Documents()
    checked: int = 0
    files: Documents = Documents()

    @property
    def is_wrong(self) -> bool:
        return any(alert.certain for alert in self.alerts)

    def add_to(self, stage: StageReport) -> StageReport:
        also = (alert.text for alert in self.alerts if alert.kind in _ALSO_WARNINGS)
        warnings = tuple(dict.fromkeys((*stage.warnings, *self.warnings, *also)))
        return replace(stage, warnings=warnings, documents=self.documents, files=self.files, checked=self.checked)


class Audit:
    def __init__(self, stages: Sequence[StageRecords], lookup: FileLookup) -> None:
        self._stages, self._lookup = stages, lookup
        self._uses = cache(self._input_use)

    def check(self, stage: StageRecords, setup: Setup | None = None) -> Findings:
        """Audit a stage. `setup` is that of the pipeline as it is now, where the caller has it."""
        try:
            return self._check(stage, setup)
        except StorageError as error:
            return Findings((stage.alert(AlertKind.NOT_CHECKED, f"The output was not checked: {error}"),))

    def leftovers_to_move(self, stage: StageRecords) -> list[tuple[Leftover, Listed]]:
        remains = replace(Remains.of(stage), of_incomplete=[])
        listed = self._lookup.list(remains.folders())
        return [(each, listed[each.written.file.folder]) for each in self._fates(stage, remains, listed)[Fate.MOVE]]

    def absent_output(self, stage: StageRecords) -> list[str]:
        return absent_keys(stage, self._lookup.list({claims[0][1].file.folder for claims in checkable(stage)}))

    def pinned_keys(self, stage: StageRecords) -> set[str]:
        return {digest(f"{check.url}/{name}") for check in self._inputs(stage) for name in check.pin.files}

    def _check(self, stage: StageRecords, setup: Setup | None) -> Findings:
        remains, total = Remains.of(stage), total_documents(stage)
        listed = self._lookup.list({claims[0][1].file.folder for claims in checkable(stage)} | remains.folders())
        errors = sorted({folder.error for folder in listed.values() if folder.error})
        stale = list(self._check_staleness(stage))
        alerts = (
            *stale,
            *check_outputs(stage, listed, Successors(stage, self._stages, self._lookup, self._uses)),
            *check_sharing(stage),
            *check_remains(stage, self._fates(stage, remains, listed)),
            *check_appends(stage),
            *check_losses(stage),
            *check_doubts(stage),
            *check_skips(stage),
            *(() if stale else (*check_positions(stage), *self._check_inputs(stage))),
            *check_own_listings(stage),
            *check_counts(stage, total),
            *check_setups(stage, setup),
            *_check_journal(stage),
            *(stage.alert(AlertKind.NOT_CHECKED, f"Some output was not checked: {error}") for error in errors[:1]),
        )
        warnings = (*dropped_warnings(stage.ledger), *remains.warnings(listed))
        return Findings(alerts, warnings, total, len(stage.checked), total_files(stage))

    def _fates(self, stage: StageRecords, remains: Remains, listed: dict[str, Listed]) -> dict[Fate, list[Leftover]]:
        return remains.fates(stage, listed, self.pinned_keys(stage) if remains.of_completed else set())

    def _check_staleness(self, stage: StageRecords) -> Iterator[Alert]:
        if stage.completed and (ancestor := rewritten_ancestor(stage, self._lookup)):
            text = f"The stage ran before {ancestor.folder.url} wrote its input again, so its output is out of date."
            yield stage.alert(AlertKind.STALE, f"{text} `rankmedic run` runs it again.", certain=True)

    def _inputs(self, stage: StageRecords) -> Iterator[InputCheck]:
        dropped = {key for other in (stage, *stage.run_stages) for key in other.ledger.drops}
        for key, pin in stage.pins.items():
            if url := self._lookup.real_url(pin.sealed_folder or pin.folder):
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


def _check_journal(stage: StageRecords) -> Iterator[Alert]:
    if damaged := sorted(stage.ledger.damaged):
        text = f"Part of the journal is damaged ({some(damaged)}), so the output was checked against the rest."
        yield stage.alert(AlertKind.JOURNAL_DAMAGED, f"{text} To be sure of it, run again with --redo all.")
