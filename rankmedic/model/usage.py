"""What attempts are given, and what they use."""

from dataclasses import astuple, dataclass
from enum import StrEnum


class EngineKind(StrEnum):
    LOCAL = "local"
    SLURM = "slurm"
    ARRAY = "array"
    RAY = "ray"
    KUBERNETES = "kubernetes"


@dataclass(frozen=True, slots=True)
class Allocation:
    """What each attempt of a stage is given. A local rank counts as one core."""

    engine: EngineKind
    cpus: float = 1
    gpus: float = 0


@dataclass(frozen=True, slots=True)
class Usage:
    core_seconds: float = 0
    gpu_seconds: float = 0
    queue_seconds: float = 0
    """From the submission of each attempt to its start on a cluster."""
    lost_seconds: float = 0
    """The time of attempts that did not succeed, less what checkpoints saved of it."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.core_seconds + other.core_seconds,
            self.gpu_seconds + other.gpu_seconds,
            self.queue_seconds + other.queue_seconds,
            self.lost_seconds + other.lost_seconds,
        )

    def __neg__(self) -> "Usage":
        return Usage(-self.core_seconds, -self.gpu_seconds, -self.queue_seconds, -self.lost_seconds)

    def rounded(self) -> "Usage":
        return Usage(*(max(0.0, round(seconds, 2)) for seconds in astuple(self)))
