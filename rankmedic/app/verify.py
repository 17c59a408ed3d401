"""Diagnoses and audits logging folders for the command line and for Python."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rankmedic.diagnosis.commands import failed_on_doubt
from rankmedic.diagnosis.stages import Diagnosis, open_stages
from rankmedic.errors import NoStageError
from rankmedic.model.report import Report
from rankmedic.text.words import count
from rankmedic.verdicts.spec.load import load_spec

_NO_RECEIPT = "A rank that ran without rankmedic, or under release 0.1, has no receipt."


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


def as_verification(report: Report, *, strict: bool = False) -> Report:
    """Add a warning for the completed ranks that the audit could not check."""
    stages = []
    for stage in report.stages:
        if unchecked := stage.completed - stage.checked:
            why = "Its supervisor audits it at its end." if stage.running or stage.waiting else _NO_RECEIPT
            stage = replace(
                stage, warnings=(*stage.warnings, f"Output not checked: {count(unchecked, 'completed rank')}. {why}")
            )
        stages.append(stage)
    report = replace(report, stages=tuple(stages))
    return failed_on_doubt(report) if strict else report
