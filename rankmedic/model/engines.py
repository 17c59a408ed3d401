"""What each engine is told about a stage. A workload fills these in, so that no engine knows an executor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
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
    logs: str
    """A folder that the nodes share."""
    environment: Mapping[str, str] = field(repr=False)


POD_HOME = "/.rankmedic"
POD_CODE = f"{POD_HOME}/code"
"""In a pod, each of the user's files lies at its own path below this."""


@dataclass(frozen=True, slots=True, kw_only=True)
class KubernetesConfig:
    namespace: str | None
    template: Mapping[str, Any] = field(repr=False)
    """A pod, whose first container runs the ranks."""
    workers: int
    cpus: float | None = None
    gpus: int | None = None
    memory_gb: float | None = None
    """For each CPU."""
    minutes: float | None = None
    ranks_per_job: int = 1
    files: Mapping[str, tuple[bytes, bool]] = field(default_factory=dict, repr=False)
    """The content of each of the user's files and whether it is a program, by its path in the pod."""

    @property
    def image(self) -> str:
        return str(self.template["spec"]["containers"][0]["image"])


EngineConfig = LocalConfig | SlurmConfig | ArrayConfig | RayConfig | KubernetesConfig
