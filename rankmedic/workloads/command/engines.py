"""Turns a command's resources into the configuration of an engine."""

import os

from rankmedic.errors import PipelineError
from rankmedic.model.engines import EngineConfig, LocalConfig, RayConfig, SlurmConfig
from rankmedic.storage.folder import Folder
from rankmedic.text.resources import parse_minutes
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.sbatch import Array

MAX_JOBS = 1000
"""Slurm's default MaxArraySize allows this many in one array."""
DEFAULT_MEMORY_GB = 2
_OF_SLURM = ("partition", "sbatch_args", "setup")
_OF_CLUSTERS = ("cpus", "gpus", "mem_per_cpu_gb", "time")


def config_of(given: CommandDefinition, array: Array | None, logs: Folder) -> EngineConfig:
    engine = (given.engine or ("slurm" if array else "local")).lower()
    foreign = {"local": (*_OF_SLURM, *_OF_CLUSTERS), "ray": _OF_SLURM, "slurm": ()}.get(engine)
    if foreign is None:
        raise PipelineError(f"the engine must be local, slurm or ray, not {given.engine!r}")
    if unused := next((name for name in foreign if getattr(given, name)), None):
        hint = ". For a time limit there, use --rank-timeout" * (unused == "time")
        raise PipelineError(f"--{unused.replace('_', '-')} means nothing to the {engine} engine{hint}")
    minutes = (
        None
        if given.time is None
        else parse_minutes(f"{given.time:g}" if isinstance(given.time, float) else str(given.time))
    )
    if given.time is not None and minutes is None:
        raise PipelineError(f"--time must be minutes, H:M:S or D-H:M:S, not {given.time!r}")
    workers = given.workers or (array and array.limit)
    if engine == "local":
        return LocalConfig(workers or len(os.sched_getaffinity(0)))
    if engine == "slurm":
        return _slurm(given, array, logs, workers or MAX_JOBS, minutes)
    return RayConfig(
        workers=workers or MAX_JOBS,
        cpus=given.cpus or 1,
        gpus=given.gpus or 0,
        memory_gb=given.mem_per_cpu_gb or DEFAULT_MEMORY_GB,
        seconds=minutes and 60 * minutes,
        ranks_per_job=given.ranks_per_job,
    )


def _slurm(
    given: CommandDefinition, array: Array | None, logs: Folder, workers: int, minutes: int | None
) -> SlurmConfig:
    # The nodes must share this folder, as they do the one that the command is submitted from.
    folder = logs.path("slurm_logs") if logs.is_local else os.path.abspath(f"slurm_logs/{logs.root.replace('/', '_')}")
    out = f"{folder.replace('%', '%%')}/%A_%a.out"
    own = {
        "cpus-per-task": given.cpus,
        "gpus-per-node": given.gpus,
        "mem-per-cpu": given.mem_per_cpu_gb and f"{int(given.mem_per_cpu_gb * 1024)}M",
        "time": minutes,
        "partition": given.partition,
    }
    options = dict(array.options) if array else {"job-name": logs.root.rpartition("/")[2]}
    options |= {name: str(value) for name, value in own.items() if value}
    options |= {name.lstrip("-"): "" if value is True else str(value) for name, value in given.sbatch_args.items()}
    if given.mem_per_cpu_gb:
        options.pop("mem", None)
    dependency = options.pop("dependency", None)
    return SlurmConfig(
        workers=workers,
        array_size=MAX_JOBS,
        sbatch={"requeue": "", **options, "output": out, "error": out},
        logs=folder,
        ranks_per_job=given.ranks_per_job,
        setup=given.setup,
        keeps_python=True,
        dependency=dependency,
        environment=dict(os.environ),
        working_folder=array.working_folder if array else os.getcwd(),
    )
