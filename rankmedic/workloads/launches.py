"""What a script and its supervisor say to each other. Each launch has a connection of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from rankmedic.model.engines import KubernetesConfig
from rankmedic.model.messages import Job

if TYPE_CHECKING:
    from rankmedic.workloads.base import Workload
    from rankmedic.workloads.command.definition import CommandDefinition


@dataclass(frozen=True, slots=True)
class PlannedWork:
    key: str
    """The key names this launch of the work, for later stages to depend on."""
    work: "Workload | CommandDefinition | None"
    """It is None for a stage that was launched before."""
    parents: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One call of `run()`, with the stages that it depends on."""

    name: str
    stages: tuple[PlannedWork, ...]
    """Parents come first."""
    blocks: bool = True
    """The script waits until the stages have ended."""
    is_named: bool = True
    """The user named the last stage, on the command line or in a call."""
    is_scripted: bool = False
    """The run has several launches, or code of the user's between them."""
    leads_to_another: bool = False
    """Its stages are the parents of a command, whose launch follows with none of the user's code in between."""
    ends_at_named_stage: bool = True
    params: Mapping[str, Any] = field(default_factory=dict)
    """What the pipeline's factory was called with, as text."""
    passed_over: tuple[tuple[Any, int], ...] = ()
    """The folder and the size of each stage that the file would launch, and that the named one does not depend on."""
    working_folder: str | None = None


class LaunchResult(Enum):
    SUBMITTED = auto()
    COMPLETED = auto()
    WAS_COMPLETE = auto()
    """Nothing was left to do, and the script has run to its end before."""
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Answer:
    result: LaunchResult
    stats: bytes | None = None


@dataclass(frozen=True, slots=True)
class ForkRequest:
    """Asks the script for a fork server that is a copy of itself. The server's connection follows."""

    key: str
    job: Job


@dataclass(frozen=True, slots=True)
class ScriptEnd:
    problem: str | None = None
    """Why the script did not get to its end."""
    is_own_error: bool = False
    """The cause lies in the script's code, and not in a stage."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """The script's process has found that the pipeline cannot be supervised."""

    message: str


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """What the script's process is to execute."""

    target: str
    """A script or a module, which runs as `__main__`, or either of them followed by `:NAME`."""
    args: tuple[str, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    scheduled_date: str = ""
    pods: KubernetesConfig | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)
