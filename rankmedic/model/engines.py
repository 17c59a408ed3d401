"""What each engine is told about a stage. A workload fills these in, so that no engine knows an executor."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import PurePath
from typing import Any

from rankmedic.model.arrays import ArrayScript


class RankProcess(Enum):
    SCRIPT = auto()
    """The script's own."""
    FORK = auto()
    """A fork of the script, as it was at the launch."""
    FRESH = auto()
    """A fork of a fresh interpreter, which gets a copy of the steps."""


@dataclass(frozen=True, slots=True)
class LocalConfig:
    workers: int
    process: RankProcess = RankProcess.FRESH


@dataclass(frozen=True, slots=True, kw_only=True)
class SlurmConfig:
    workers: int
    """The most jobs that may be queued or running."""
    array_size: int
    sbatch: Mapping[str, str]
    """Long options without their dashes. It has at least `job-name`, `output` and `error`."""
    logs: str
    """A folder that the nodes share."""
    ranks_per_job: int = 1
    nodes_per_rank: int = 1
    srun: Mapping[str, str] | None = None
    """None runs the rank without `srun`."""
    setup: str | None = None
    """Shell text to run before the rank."""
    keeps_python: bool = False
    """The runner uses the supervisor's Python, whichever one `setup` puts on the path."""
    conda: str | None = None
    venv: str | None = None
    dependency: str | None = None
    """A value for `--dependency`, which holds back the first jobs."""
    seconds_between_arrays: float = 0
    requeue_signals: tuple[int, ...] = ()
    environment: Mapping[str, str] | None = field(default=None, repr=False)
    working_folder: str | None = None
    """Both as they were at the launch, since a script may change them before the jobs are submitted."""
    job_id_reader: bytes | None = field(default=None, repr=False)
    """The executor's `job_id_retriever`, pickled."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RayConfig:
    workers: int
    cpus: float
    gpus: float
    memory_gb: float
    """For each CPU."""
    seconds: float | None = None
    ranks_per_job: int = 1
    nodes_per_rank: int = 1
    remote_options: Mapping[str, Any] = field(default_factory=dict)
    connection: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `ray.init` that reach the cluster which the script is connected to."""
    is_fixed: bool = False
    """The script has started that cluster, so it has no autoscaler to wait for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ArrayConfig:
    """An array script, which Slurm runs as it is."""

    script: ArrayScript
    arguments: tuple[str, ...] = field(repr=False)
    pin: str
    ok_exits: frozenset[int]
    storage_errors: tuple[str, ...]
    logs: str
    """A folder that the nodes share."""
    environment: Mapping[str, str] = field(repr=False)


POD_HOME = "/.rankmedic"
POD_CODE = f"{POD_HOME}/code"
"""In a pod, each of the user's files lies at its own path below this."""
MAIN_CONTAINER = "kubectl.kubernetes.io/default-container"
"""The annotation that names the container which runs the ranks."""
_OF_THE_IMAGE = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr", "/var/run")
_OF_ONE_POD = ("emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI")


@dataclass(frozen=True, slots=True)
class Copy:
    content: bytes = field(repr=False)
    is_program: bool


@dataclass(frozen=True, slots=True)
class PodFiles:
    copies: Mapping[str, Copy] = field(default_factory=dict)
    """By their paths on this machine."""
    linked: tuple[str, ...] = ()
    """The paths that the work names. If a pod has only the original or the copy, the other becomes a link."""
    symlinks: Mapping[str, str] = field(default_factory=dict)
    """The copy that each linked file leads to, since a script may look for its data beside its real path."""
    times: Mapping[str, int] = field(default_factory=dict)
    """When each copied file and its folder were modified, in nanoseconds."""
    home: str = "/"


@dataclass(frozen=True, slots=True, kw_only=True)
class KubernetesConfig:
    namespace: str | None
    template: Mapping[str, Any] = field(repr=False)
    """The `metadata` and the `spec` of a pod, whose first container runs the ranks."""
    workers: int
    cpus: float | None = None
    gpus: int | None = None
    memory_gb: float | None = None
    """For each CPU."""
    minutes: float | None = None
    ranks_per_job: int = 1
    started_in: str = "/"
    needed: tuple[str, ...] = ()
    """The user's own source files and packages."""
    included: tuple[str, ...] = ()
    named: tuple[str, ...] = ()
    """The other files and folders here that the code or the command names."""
    files: PodFiles = field(default_factory=PodFiles, repr=False)

    def is_shared(self, path: str) -> bool:
        """Say whether the template mounts a volume there that outlives the pod."""
        spec = self.template["spec"]
        own = {each.get("name") for each in spec.get("volumes", ()) if any(kind in each for kind in _OF_ONE_POD)}
        mounts = [
            each for each in spec["containers"][0].get("volumeMounts", ()) if _is_under(path, each.get("mountPath"))
        ]
        return bool(mounts) and max(mounts, key=lambda each: len(each["mountPath"])).get("name") not in own

    def is_only_here(self, path: str) -> bool:
        """Say whether a pod would get this from neither its image nor a volume."""
        is_in_project = self.started_in != "/" and _is_under(path, self.started_in)
        is_installed = any(_is_under(path, folder) for folder in (sys.prefix, sys.base_prefix))
        is_of_system = path == "/tmp" or any(_is_under(path, folder) for folder in _OF_THE_IMAGE)
        return not (self.is_shared(path) or is_installed or (is_of_system and not is_in_project))


def _is_under(path: str, folder: str | None) -> bool:
    return folder is not None and PurePath(path).is_relative_to(folder)


EngineConfig = LocalConfig | SlurmConfig | ArrayConfig | RayConfig | KubernetesConfig


@dataclass(frozen=True, slots=True)
class JobRequest:
    """What each job asks a cluster for."""

    cpus: float
    memory_gb: float | None
    """For each CPU."""
    memory_option: Callable[[float], str]
    minutes: float | None = None
    """Only where a shorter limit lets a job start sooner."""
    ranks_in_a_row: int = 1
