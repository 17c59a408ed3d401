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
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.fields import fixed_folder
from rankmedic.workloads.command.payload import PackedCommand
from rankmedic.workloads.command.without_slurm import cannot_honour
from rankmedic.workloads.pods import RESOURCES, for_stage, minutes_of, pod_config

MAX_JOBS = 1000
"""Slurm's default MaxArraySize allows this many in one array."""
DEFAULT_MEMORY_GB = 2
_OF_SLURM = ("partition", "sbatch_args", "setup")
_OF_CLUSTERS = ("cpus", "gpus", "mem_per_cpu_gb", "time")
_OF_PODS = ("image", "namespace", "pod_template")
_FOREIGN_TO = {
    "local": (*_OF_SLURM, *_OF_CLUSTERS, *_OF_PODS),
    "slurm": _OF_PODS,
    "ray": (*_OF_SLURM, *_OF_PODS),
    "kubernetes": _OF_SLURM,
}


def sbatch_options(given: CommandDefinition) -> dict[str, str]:
    """Return what the command's own options say to sbatch."""
    own = {
        "cpus-per-task": int(given.cpus) if given.cpus else None,
        "gpus-per-node": given.gpus,
        "mem-per-cpu": f"{int(given.mem_per_cpu_gb * 1024)}M" if given.mem_per_cpu_gb else None,
        "time": minutes_of(given.time),
        "partition": given.partition,
        "array": given.array,
    }
    options = {name: str(value) for name, value in own.items() if value}
    for name, value in given.sbatch_args.items():
        options[name.lstrip("-")] = "" if value is True else str(value)
    return options


def config_of(given: CommandDefinition, packed: PackedCommand, logs: Folder) -> EngineConfig:
    script = packed.script
    default_engine = "slurm" if script else "local"
    engine = (given.engine or default_engine).lower()
    if engine not in _FOREIGN_TO:
        raise PipelineError(f"the engine must be local, slurm, ray or kubernetes, not {given.engine!r}")
    _refuse_foreign_options(given, engine, script)
    if engine == "slurm" and given.cpus and given.cpus != int(given.cpus):
        raise PipelineError(f"Slurm gives whole CPUs, and not --cpus {given.cpus:g}")
    minutes = minutes_of(given.time)
    workers = given.workers or (script.limit if script else None)
    if engine == "slurm":
        return _array(given, packed, script, logs) if script else _slurm(given, logs, workers or MAX_JOBS)
    if script and (option := cannot_honour(script)):
        raise PipelineError(
            f"{script.name} has --{option}, which only Slurm can carry out, and not the {engine} engine"
        )
    if given.is_for_pods:
        resources = {name: getattr(given, name) for name in RESOURCES}
        config = pod_config(given.image, given.namespace, given.pod_template, resources)
        written = [logs.url, *map(fixed_folder, packed.outputs.values())]
        return for_stage(config, workers or MAX_JOBS, written)
    if engine == "local":
        return LocalConfig(workers or usable_cpus())
    return RayConfig(
        workers=workers or MAX_JOBS,
        cpus=given.cpus or 1,
        gpus=given.gpus or 0,
        memory_gb=given.mem_per_cpu_gb or DEFAULT_MEMORY_GB,
        seconds=None if minutes is None else 60 * minutes,
        ranks_per_job=given.ranks_per_job,
    )


def _refuse_foreign_options(given: CommandDefinition, engine: str, script: ArrayScript | None) -> None:
    is_only_a_range = script and given.sbatch_args.keys() <= {"array"}
    for option in _FOREIGN_TO[engine]:
        if not getattr(given, option) or (option == "sbatch_args" and is_only_a_range):
            continue
        hint = ". For a time limit there, use --rank-timeout" if option == "time" else ""
        raise PipelineError(f"--{option.replace('_', '-')} means nothing to the {engine} engine{hint}")


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return how many CPUs this process may use, which a container's quota can make fewer than it sees."""
    cpus = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2 and v1
        with suppress(OSError, ValueError):  # no quota is "max" or -1
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
            if quota > 0:
                cpus = min(cpus, math.ceil(quota / period))
    return cpus


def _shared_folder(logs: Folder) -> str:
    """The nodes must share this folder, as they do the one that the command is submitted from."""
    return logs.path("slurm_logs") if logs.is_local else os.path.abspath(f"slurm_logs/{logs.root.replace('/', '_')}")


def _array(given: CommandDefinition, packed: PackedCommand, script: ArrayScript, logs: Folder) -> ArrayConfig:
    if given.setup or given.ranks_per_job > 1:
        raise PipelineError("Slurm runs an array script as it is: leave out --setup and --ranks-per-job")
    for option in ("wait", "quiet", "test-only"):
        if option in script.options:
            raise PipelineError(f"with --{option}, sbatch does not say at once which job it has made. Take it out")
    if given.workers:
        ranges = f"{script.options['array'].partition('%')[0]}%{given.workers}"
        script = replace(script, limit=given.workers, given={**script.given, "array": ranges})
    return ArrayConfig(
        script=script,
        arguments=packed.words,
        pin=str(packed.pin),
        ok_exits=packed.ok_exits,
        storage_errors=packed.storage_errors,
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
