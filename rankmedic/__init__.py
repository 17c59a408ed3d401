"""Supervises sharded pipelines and commands: retries the ranks that can recover and explains the rest."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from rankmedic.errors import NoStageError, NotVerified, RankmedicError

if TYPE_CHECKING:
    from rankmedic.api.command import Command
    from rankmedic.model.manifest import OutputFile
    from rankmedic.model.report import Report

__all__ = ["Command", "NotVerified", "RankmedicError", "diagnose", "manifest", "run", "verify"]


def __getattr__(name: str) -> object:
    if name != "Command":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rankmedic.api.command import Command

    return Command


def run(work: Any, /, **options: Any) -> Report:
    """Supervise an executor or a `Command`, and those that it depends on, and return the report.

    The options are those of `rankmedic run`, as in `max_retries=2`, `ranks="0-3"`, `redo="all"` or `prefect=False`.
    A night that failed is a report that is not `ok`. Raises `RankmedicError` when the job cannot be done.
    """
    # Imported late: the runner imports this package on machines that have none of our dependencies.
    from rankmedic.api import python

    return python.run(work, python.module_of(sys._getframe(1)), options)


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
    from rankmedic.app.verify import array_or_raise, diagnosis_of

    try:
        return diagnosis_of(str(url), spec, storage_options, slurm_logs).read()[0]
    except NoStageError as error:
        return array_or_raise(error, str(url), spec, storage_options)


def verify(
    url: str | PathLike[str], *, storage_options: Mapping[str, Any] | None = None, strict: bool = False
) -> Report:
    """Hold the receipts of a logging folder against its input and its output. Writes nothing.

    The report is not `ok` if a rank is incomplete or an alert is certain. With `strict`, any alert counts, and so
    does a stage that is not verified. Raises `RankmedicError` when the folder cannot be read.
    """
    from rankmedic.app.verify import diagnosis_of, verification

    diagnosis = diagnosis_of(str(url), None, storage_options)
    return verification(diagnosis, diagnosis.read()[0], strict=strict)


def manifest(url: str | PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> list[OutputFile]:
    """Audit the stage of this logging folder, and return its output files, each with `url`, `size` and `rank`.

    Raises `NotVerified` unless the stage is complete and verified, and `RankmedicError` if it cannot be read.
    """
    from rankmedic.app.verify import output_files

    return output_files(str(url), storage_options)
