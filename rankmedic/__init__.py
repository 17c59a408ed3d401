"""Supervises sharded pipelines and commands: retries the ranks that can recover and explains the rest."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from rankmedic.errors import NoStageError, NotVerified, RankmedicError

if TYPE_CHECKING:
    from rankmedic.app.notices import RanksIncomplete
    from rankmedic.command import Command
    from rankmedic.model.manifest import OutputFile
    from rankmedic.model.report import Report

__all__ = ["Command", "NotVerified", "RankmedicError", "RanksIncomplete", "diagnose", "manifest", "run", "verify"]

# Imported late: the runner imports this package on machines that have none of our dependencies.
_LATE = {"Command": "rankmedic.command", "RanksIncomplete": "rankmedic.app.notices"}


def __getattr__(name: str) -> object:
    if name not in _LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LATE[name]), name)


def run(work: Any, /, *, check: bool = True, **options: Any) -> Report:
    """Supervise an executor or a `Command`, and those that it depends on, and return the report.

    The options are those of `rankmedic run`, as in `max_retries=2`, `ranks="0-3"`, `redo="all"` or `prefect=False`.
    A night that failed raises `RanksIncomplete`, which has the `report`. With `check=False` that report is returned.
    Raises `RankmedicError` when the job cannot be done.
    """
    from rankmedic import library

    return library.run(work, library.module_of(sys._getframe(1)), options, check=check)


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


def manifest(
    url: str | PathLike[str], *, storage_options: Mapping[str, Any] | None = None, with_excluded: bool = False
) -> list[OutputFile]:
    """Audit the stage of this logging folder, and return its output files, each with `url`, `size` and `rank`.

    Given the `STATE` of `only_new`, return those of all verified nights in their order, each also with its `night`.
    The files of filters' exclusion writers are left out, unless `with_excluded` is set.
    Raises `NotVerified` if the stage is not verified, or if a night that was in the dataset is out of date or being
    redone. Raises `RankmedicError` if the folder cannot be read.
    """
    from rankmedic.app.manifests import read_manifest

    found = read_manifest(str(url), storage_options, with_excluded=with_excluded)
    for text in found.notes:
        logging.getLogger(__name__).warning("%s", text)
    if found.gaps:
        raise NotVerified(" ".join(found.gaps))
    return found.files
