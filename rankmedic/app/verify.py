"""Diagnoses and audits logging folders for the command line and for Python."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rankmedic.diagnosis.commands import failed_on_doubt
from rankmedic.diagnosis.stages import Diagnosis, open_stages
from rankmedic.errors import NoStageError, NotVerified, RankmedicError
from rankmedic.model.manifest import OutputFile
from rankmedic.model.receipts import Role, Written
from rankmedic.model.report import Outcome, Report
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.lookup import Found
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import shown
from rankmedic.text.words import count, some
from rankmedic.verdicts.spec.load import load_spec

_NO_RECEIPT = "A rank that ran without rankmedic has no receipt."


def diagnosis_of(
    url: str,
    spec: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    slurm_logs: str | None = None,
    *,
    in_detail: bool = False,
) -> Diagnosis:
    loaded = load_spec(spec)
    return Diagnosis(*open_stages(url, storage_options), loaded, slurm_logs, in_detail, storage_options)


def array_or_raise(error: NoStageError, url: str, spec: Any, storage_options: Mapping[str, Any] | None) -> Report:
    """A folder that holds no stage may hold the `.out` files of an array."""
    from rankmedic.app.arrays import array_report

    if (report := array_report(url, spec, storage_options)) is None:
        raise error
    return report


def verification(diagnosis: Diagnosis, report: Report, *, strict: bool = False) -> Report:
    """Add what the audit could not check, and the files that nobody accounts for. `report` is the diagnosis's own."""
    stages = []
    for stage in report.stages:
        warnings = list(stage.warnings)
        if unchecked := stage.completed - stage.checked:
            why = "Its supervisor audits it at its end." if stage.running or stage.waiting else _NO_RECEIPT
            warnings.append(f"Output not checked: {count(unchecked, 'completed rank')}. {why}")
        if (inventory := diagnosis.inventories.get(stage.logging_dir)) and (newer := inventory.newer_files()):
            text = (
                f"Not in the manifest: {count(len(newer), 'file')} that came after the stage began, {some(newer, 5)}."
            )
            warnings.append(redact(printable(text)))
        stages.append(replace(stage, warnings=tuple(warnings)))
    report = replace(report, stages=tuple(stages))
    if strict and report.ok and report.unverified and not report.alerts:
        return replace(report, outcome=Outcome.INCOMPLETE, command=None)
    return failed_on_doubt(report) if strict else report


def output_files(
    url: str, storage_options: Mapping[str, Any] | None = None, *, with_excluded: bool = False
) -> list[OutputFile]:
    """Audit one stage, and return its output files. Raises `NotVerified` unless all of them are there and right."""
    diagnosis = diagnosis_of(url, None, storage_options)
    if len(diagnosis.folders) > 1:
        names = some((folder.url for folder in diagnosis.folders), 5)
        raise RankmedicError(f"{url} holds several logging folders. Name the one whose output you want: {names}")
    report, where = diagnosis.read()[0], redact(diagnosis.folders[0].url)
    stage = next(stage for stage in report.stages if stage.logging_dir == where)
    if stage.completed < stage.world_size:
        raise NotVerified(f"{where} is incomplete: {stage.completed:,} of {count(stage.world_size, 'rank')} complete")
    if not stage.world_size:
        return []
    if not stage.verified:
        doubts = (each.text for each in report.alerts if each.logging_dir == where and each.puts_output_in_doubt)
        raise NotVerified(f"{where} is not verified: {next(doubts, stage.unverified_because or _NO_RECEIPT)}")
    inventory = diagnosis.inventories[where]
    files = [each for each in inventory.files() if with_excluded or not inventory.stage.is_excluded(each[1])]
    if gone := [shown(w.file) for _, w, found in files if not (w.by_child or (found and _fits(w, found)))]:
        raise NotVerified(f"the pipeline itself has moved or changed output of {where}: {some(gone, 5)}")
    return sorted((OutputFile(found.url, found.size, rank) for rank, _, found in files if found), key=lambda f: f.url)


def _fits(written: Written, found: Found) -> bool:
    return written.role is Role.OWN or written.appended_to is not None or not stamps_differ(written.stamp, found.stamp)
