"""Supervises sharded datatrove pipelines: retries the ranks that can recover and explains the rest."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from rankmedic.errors import RankmedicError

if TYPE_CHECKING:
    from rankmedic.model.report import Report

__all__ = ["RankmedicError", "diagnose", "run", "verify"]


def run(work: Any, /, **options: Any) -> Report:
    """Supervise an executor and those that it depends on, as `rankmedic run` does, and return the report.

    The options are the command's, as in `max_retries=2`, `ranks="0-3"`, `redo="all"` or `prefect=False`. A night
    that failed is a report that is not `ok`. Raises `RankmedicError` when the job cannot be done.
    """
    # Imported late: the runner imports this package on machines that have none of our dependencies.
    from rankmedic.api import python

    caller = sys.modules.get(sys._getframe(1).f_globals.get("__name__", ""), sys.modules["__main__"])
    return python.run(work, caller, options)


def diagnose(
    url: str | PathLike[str],
    *,
    spec: str | PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    slurm_logs: str | None = None,
) -> Report:
    """Say which ranks of a logging folder are incomplete, and why. Writes nothing.

    `url` is a logging folder, a parent of several, or a glob: a local path or any fsspec URL.
    `slurm_logs` is the folder of Slurm's `.out` files, where `executor.json` does not lead to it.
    Raises `RankmedicError` when it cannot be read.
    """
    from rankmedic.app.verify import diagnosis_of

    return diagnosis_of(str(url), spec, storage_options, slurm_logs).read()[0]


def verify(
    url: str | PathLike[str], *, storage_options: Mapping[str, Any] | None = None, strict: bool = False
) -> Report:
    """Hold the receipts of a logging folder against its input and its output. Writes nothing.

    The report is not `ok` if a rank is incomplete or an alert is certain. With `strict`, any alert counts.
    Raises `RankmedicError` when the folder cannot be read.
    """
    from rankmedic.app.verify import as_verification, diagnosis_of

    return as_verification(diagnosis_of(str(url), None, storage_options).read()[0], strict=strict)
