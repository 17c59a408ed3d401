"""Turns a command's resources into the configuration of an engine."""

import math
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rankmedic.errors import PipelineError
from rankmedic.model.arrays import ArrayScript
from rankmedic.model.engines import ArrayConfig, EngineConfig, LocalConfig, RayConfig, SlurmConfig
from rankmedic.storage.folder import Folder
from rankmedic.text.resources import parse_minutes
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.payload import PackedCommand
from rankmedic.workloads.command.without_slurm import cannot_honour

MAX_JOBS = 1000
"""Slurm's default MaxArraySize allows this many in one array."""
DEFAULT_MEMORY_GB = 2
_OF_SLURM = ("partition", "sbatch_args", "setup")
_OF_CLUSTERS = ("cpus", "gpus", "mem_per_cpu_gb", "time")


def sbatch_options(given: CommandDefinition) -> dict[str, str]:
    """Return what the command's own options say to sbatch."""
    own = {
        "cpus-per-task": given.cpus,
        "gpus-per-node": given.gpus,
        "mem-per-cpu": given.mem_per_cpu_gb and f"{int(given.mem_per_cpu_gb * 1024)}M",
        "time": _minutes(given),
        "partition": given.partition,
        "array": given.array,
    }
    options = {name: str(value) for name, value in own.items() if value}
    return options | {
        name.lstrip("-"): "" if value is True else str(value) for name, value in given.sbatch_args.items()
    }


def config_of(given: CommandDefinition, packed: PackedCommand, logs: Folder) -> EngineConfig:
    script = packed.script
    engine = (given.engine or ("slurm" if script else "local")).lower()
    foreign = {"local": (*_OF_SLURM, *_OF_CLUSTERS), "ray": _OF_SLURM, "slurm": ()}.get(engine)
    if foreign is None:
        raise PipelineError(f"the engine must be local, slurm or ray, not {given.engine!r}")
    is_only_a_range = script and given.sbatch_args.keys() <= {"array"}
    if unused := next((n for n in foreign if getattr(given, n) and not (n == "sbatch_args" and is_only_a_range)), None):
        hint = ". For a time limit there, use --rank-timeout" * (unused == "time")
        raise PipelineError(f"--{unused.replace('_', '-')} means nothing to the {engine} engine{hint}")
    minutes, workers = _minutes(given), given.workers or (script and script.limit)
    if engine == "slurm":
        return _array(given, packed, script, logs) if script else _slurm(given, logs, workers or MAX_JOBS)
    if script and (option := cannot_honour(script)):
        raise PipelineError(
            f"{script.name} has --{option}, which only Slurm can carry out, and not the {engine} engine"
        )
    if engine == "local":
        return LocalConfig(workers or usable_cpus())
    return RayConfig(
        workers=workers or MAX_JOBS,
        cpus=given.cpus or 1,
        gpus=given.gpus or 0,
        memory_gb=given.mem_per_cpu_gb or DEFAULT_MEMORY_GB,
        seconds=minutes and 60 * minutes,
        ranks_per_job=given.ranks_per_job,
    )


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return how many CPUs this process may use, which a container's quota can make fewer than it sees."""
    cpus = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2 and v1
        with suppress(OSError, ValueError):  # no quota is "max" or -1
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
            cpus = min(cpus, math.ceil(quota / period)) if quota > 0 else cpus
    return cpus


def _minutes(given: CommandDefinition) -> int | None:
    if given.time is None:
        return None
    if (minutes := parse_minutes(f"{given.time:g}" if isinstance(given.time, float) else str(given.time))) is None:
        raise PipelineError(f"--time must be minutes, H:M:S or D-H:M:S, not {given.time!r}")
    return minutes


def _shared_folder(logs: Folder) -> str:
    """The nodes must share this folder, as they do the one that the command is submitted from."""
    return logs.path("slurm_logs") if logs.is_local else os.path.abspath(f"slurm_logs/{logs.root.replace('/', '_')}")


def _array(given: CommandDefinition, packed: PackedCommand, script: ArrayScript, logs: Folder) -> ArrayConfig:
    if given.setup or given.ranks_per_job > 1:
        raise PipelineError("Slurm runs an array script as it is: leave out --setup and --ranks-per-job")
    if option := next((name for name in ("wait", "quiet", "test-only") if name in script.options), None):
        raise PipelineError(f"with --{option}, sbatch does not say at once which job it has made. Take it out")
    if given.workers:
        ranges = f"{script.options['array'].partition('%')[0]}%{given.workers}"
        script = replace(script, limit=given.workers, given={**script.given, "array": ranges})
    return ArrayConfig(
        script=script,
        arguments=packed.words,
        pin=str(packed.pin),
        ok_exits=packed.ok_exits,
        logs=_shared_folder(logs),
        environment=dict(os.environ),
    )


def _slurm(given: CommandDefinition, logs: Folder, workers: int) -> SlurmConfig:
    out = f"{_shared_folder(logs).replace('%', '%%')}/%A_%a.out"
    options = {"job-name": logs.root.rpartition("/")[2]} | sbatch_options(given)
    dependency = options.pop("dependency", None)
    return SlurmConfig(
        workers=workers,
        array_size=MAX_JOBS,
        sbatch={"requeue": "", **options, "output": out, "error": out},
        logs=_shared_folder(logs),
        ranks_per_job=given.ranks_per_job,
        setup=given.setup,
        keeps_python=True,
        dependency=dependency,
        environment=dict(os.environ),
        working_folder=os.getcwd(),
    )
