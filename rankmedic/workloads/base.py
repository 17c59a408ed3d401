"""What the supervisor asks of the work in a stage, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from rankmedic.model.culprits import Suspect
from rankmedic.model.engines import EngineConfig
from rankmedic.model.events import Setup, StepName
from rankmedic.model.messages import Item, Job
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder


@dataclass(frozen=True, slots=True, kw_only=True)
class Input:
    """A set of files that the ranks share out."""

    key: str
    """Names its pin. Two stages that read the same files have the same key."""
    url: str
    step: int
    list_now: Callable[[], Pin]
    is_ready: bool = True
    """False if the files may appear only once the stage runs. The first rank that lists them then pins them."""
    reads_all: bool = True


@dataclass(frozen=True, kw_only=True)
class Workload(ABC):
    """The work of one stage. `Job.entry` names the other half, which runs an attempt and stores its receipt."""

    kind: str
    """What reports call it."""
    folder: Folder
    world_size: int
    ranks: range
    """This machine's share."""
    steps: tuple[StepName, ...] = ()
    skips_completed: bool = True
    runs_after_failed_parent: bool = False
    folders: Mapping[str, Any] = field(default_factory=dict)
    """The fsspec file system, with its credentials, of each folder that the work names, by URL."""
    source_folders: frozenset[str] = frozenset()
    """Those of them that it may read."""
    lists_at_run_time: bool = False
    """It may list inputs that `inputs` does not know of."""
    drops_by_position: bool = False
    """It is right only on the very documents that an earlier stage read, as a deduplication filter is."""
    shards_by_file: bool = False
    """Each input file belongs to one rank, so leaving a document out moves no other to another rank."""
    launch_blocks: bool = True
    """A script that launches it waits until it has ended."""
    refuses_other_folders: bool = False
    """A complete logging folder of other inputs or outputs is an error, and not only a warning."""
    warnings: tuple[str, ...] = ()

    @abstractmethod
    def engine_config(self) -> EngineConfig: ...

    @abstractmethod
    def inputs(self) -> list[Input]: ...

    @abstractmethod
    def setup(self) -> Setup:
        """Describe the folders and arguments, so that a change between two invocations is noticed."""

    def setup_in(self, description: bytes) -> Setup | None:
        """Recover the folders from the description that a launch without a journalled setup left."""
        return None

    @abstractmethod
    def pack(self) -> Job:
        """Pack what each attempt needs. Raises `PipelineError` if that cannot be done."""

    @abstractmethod
    def describe(self) -> bytes:
        """Return the content of `executor.json`."""

    def merge_stats(self, folder: Folder, completed: Set[int]) -> list[str]:
        """Write `stats.json` over the completed ranks, and return any warnings."""
        return []

    def shares(self, pin_of: Callable[[str], Pin | None], dropped: Set[str]) -> Callable[[int], tuple[Item, ...]]:
        """Return a function that gives each rank's inputs, for work whose ranks do not read the pins themselves."""
        return lambda rank: ()

    def commands(self, rank: int, items: Sequence[Item]) -> list[str]:
        """Return what a rank would execute, for a dry run to show."""
        return []

    def replay(self, rank: int, suspect: Suspect) -> int:
        """Run these documents through the steps, here and without output. Returns how many were found and passed."""
        return 0

    def result(self) -> object:
        """Return what a script gets from launching the stage, once that has completed."""
        return None


@dataclass(frozen=True, slots=True)
class PlannedWork:
    workload: Workload
    parents: tuple[int, ...] = ()
    """The places in the plan of the stages that must complete first."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The stages of a run or, if a script launches them, those of one launch."""

    name: str
    stages: tuple[PlannedWork, ...]
    """Parents come first."""
    is_named: bool = True
    """The user named the last stage, on the command line or in a call."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """What the pipeline's factory was called with."""
    passed_over: tuple[Workload, ...] = ()
    """Stages that the pipeline's file would launch, and that the named one does not depend on."""
    script: "Script | None" = None
    """The script that waits at this launch."""
    blocks: bool = True
    """The script waits until the stages have ended."""


class LaunchResult(Enum):
    SUBMITTED = auto()
    COMPLETED = auto()
    WAS_COMPLETE = auto()
    """Nothing was left to do, and the script has run to its end before."""
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class ScriptEnd:
    problem: str | None = None
    """Why the script did not get to its end."""
    is_own_error: bool = False
    """The cause lies in the script's code, and not in a stage."""


class Script(ABC):
    """A program that launches stages, and is suspended at each launch. If it is never resumed, no more of it runs."""

    ends_at_named_stage: bool = False

    @abstractmethod
    def resume(self, result: LaunchResult) -> Plan | ScriptEnd | None:
        """Answer the last launch, and run the script to its next one or to its end. None if it was interrupted."""

    @abstractmethod
    def interrupt(self) -> None:
        """From a signal handler: suspend the script for good, if its own code is what runs."""
