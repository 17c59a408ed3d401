"""Diagnoses a folder of Slurm's `.out` files, with what Slurm still knows of their jobs."""

from collections.abc import Mapping
from typing import Any

from rankmedic.diagnosis.arrays import Records, TaskRecord, array_files, diagnose_arrays
from rankmedic.engines.slurm.commands import UNSTARTED, Slurm, run_command
from rankmedic.model.report import Report
from rankmedic.storage.folder import Folder
from rankmedic.verdicts.spec.load import load_spec


def array_report(url: str, spec: Any = None, storage_options: Mapping[str, Any] | None = None) -> Report | None:
    """Return None if the folder holds no file of an array."""
    folder = Folder.open(url, storage_options)
    return diagnose_arrays(folder, load_spec(spec), _ask_slurm) if array_files(folder) else None


def _ask_slurm(arrays: set[str]) -> Records:
    slurm = Slurm(run_command)
    queue = slurm.queue()
    listed = queue if isinstance(queue, list) else []
    queued = {(job.array, job.index): job for job in listed if job.array in arrays and job.index != UNSTARTED}
    names, jobs = slurm.job_names(arrays), queued | slurm.accounts(arrays, latest=True)
    return {key: TaskRecord(job.state, job.exit_code, names.get(job.array, "")) for key, job in jobs.items()}
