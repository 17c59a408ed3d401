"""Turns a command's resources into the configuration of an engine."""

import math
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rankmedic.errors import PipelineError
from rankmedic.model.arrays import ArrayScript
from rankmedic.model.engines import ArrayConfig, EngineConfig, LocalConfig, RayConfig, SlurmConfig
from rankmedic.storage.folder import Folder
from rankmedic.workloads.code import scripts_in
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.fields import fixed_folder
from rankmedic.workloads.command.payload import PackedCommand
from rankmedic.workloads.command.without_slurm import cannot_honour
from rankmedic.workloads.pods import RESOURCES, for_stage, in_pod, minutes_of, pod_config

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
        "cpus-per-task": given.cpus,
        "gpus-per-node": given.gpus,
        "mem-per-cpu": given.mem_per_cpu_gb and f"{int(given.mem_per_cpu_gb * 1024)}M",
        "time": minutes_of(given.time),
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
    foreign = _FOREIGN_TO.get(engine)
    if foreign is None:
        raise PipelineError(f"the engine must be local, slurm, ray or kubernetes, not {given.engine!r}")
    is_only_a_range = script and given.sbatch_args.keys() <= {"array"}
    if unused := next((n for n in foreign if getattr(given, n) and not (n == "sbatch_args" and is_only_a_range)), None):
        hint = ". For a time limit there, use --rank-timeout" * (unused == "time")
        raise PipelineError(f"--{unused.replace('_', '-')} means nothing to the {engine} engine{hint}")
    minutes, workers = minutes_of(given.time), given.workers or (script and script.limit)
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
        return for_stage(config, workers or MAX_JOBS, _own_scripts(packed) if packed.words else (), written)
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


def as_in_pod(packed: PackedCommand) -> PackedCommand:
    """The scripts that it names lie elsewhere there. Its working folder does too, if it holds one of them."""
    own = _own_scripts(packed) if packed.words else set()
    words = tuple(in_pod(word) if word in own else word for word in packed.words)
    return replace(packed, words=words, working_folder=in_pod(packed.working_folder))


def _own_scripts(packed: PackedCommand) -> set[str]:
    """A program that is found on the path belongs to the image."""
    is_on_path = "/" not in packed.words[0]
    return set(scripts_in(packed.words).paths) - {shutil.which(packed.words[0]) if is_on_path else None}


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
