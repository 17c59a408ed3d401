"""Supervises sharded datatrove pipelines: retries the ranks that can recover and explains the rest."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from rankmedic.errors import RankmedicError

if TYPE_CHECKING:
    from rankmedic.model.report import Report

__all__ = ["RankmedicError", "diagnose"]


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
    # Imported late: the probe imports this package on machines that have none of our dependencies.
    from rankmedic.diagnosis.stages import Diagnosis, open_stages
    from rankmedic.verdicts.spec.load import load_spec

    loaded = load_spec(spec)
    return Diagnosis(*open_stages(str(url), storage_options), loaded, slurm_logs).read()[0]
