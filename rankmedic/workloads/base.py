"""What the supervisor knows of the work in a stage, whatever its kind. It is data, and holds no code of the user's."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from rankmedic.model.alerts import Alert
from rankmedic.model.checkpoints import StepLogging
from rankmedic.model.engines import EngineConfig
from rankmedic.model.events import Setup, StepName
from rankmedic.model.messages import Item, Job
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder


@dataclass(frozen=True, slots=True, kw_only=True)
class Input:
    """A set of files that the ranks share out."""

    key: str
    """The key names its pin. Two stages that read the same files have the same key."""
    url: str
    step: int
    list_now: Callable[[], Pin]
    is_ready: bool = True
    """False if the files may appear only once the stage runs. The first rank that lists them then pins them."""
    reads_all: bool = True
    grown: Pin | None = None
    """The stored pin with the files that have come since, for a stage that takes those in."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Index:
    """How a stage takes part in deduplication against other nights."""

    reads: tuple[str, ...] = ()
    """The URLs of the index folders that it deduplicates against."""
    writes: tuple[str, ...] = ()
    """The URLs of the index files that it writes."""
    keeps_own_duplicates: bool = False
    """Once there is an index, the stage drops only the documents that match the index."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Dataset:
    """A dataset on the Hub, at a branch or a tag that may move."""

    key: str
    name: str
    commit_now: Callable[[], str]


@dataclass(frozen=True, kw_only=True)
class Workload:
    kind: str
    """The name of this kind of work in reports."""
    folder: Folder
    world_size: int
    ranks: range
    """The ranks that this machine runs."""
    config: EngineConfig
    job: Job
    """What each attempt needs. `Job.entry` names the module that runs one."""
    setup: Setup
    description: bytes
    """The content of `executor.json`."""
    inputs: tuple[Input, ...] = ()
    datasets: tuple[Dataset, ...] = ()
    shared_files: tuple[str, ...] = ()
    """The URLs of the files and folders that it is known to read in every rank."""
    index: Index = field(default_factory=Index)
    task_ids: tuple[int, ...] = ()
    """Slurm's task id for each rank of an array script. It is empty if the ids equal the ranks."""
    steps: tuple[StepName, ...] = ()
    step_logging: tuple[StepLogging, ...] = ()
    keeps_checkpoints: bool = False
    """Its attempts leave something for the next even without `--checkpoint-every`."""
    skips_completed: bool = True
    runs_after_failed_parent: bool = False
    folders: Mapping[str, Any] = field(default_factory=dict)
    """The fsspec file system, with its credentials, of each folder that the work names, by URL."""
    source_folders: frozenset[str] = frozenset()
    output_folders: frozenset[str] = frozenset()
    """The real URLs of the folders that it may read, and of those that it writes."""
    output_patterns: Mapping[str, str] = field(default_factory=dict)
    """The folder of each output pattern. Two stages with the same pattern may write the same file."""
    names_output_by_input: bool = False
    follows_its_input: bool = False
    """Once it is complete, it runs again for the inputs that are new or have changed."""
    is_merge: bool = False
    """It makes one output of all its inputs, so a new input makes it start over."""
    allowed_failures: int = 0
    """How many inputs may fail for good."""
    lists_at_run_time: bool = False
    """It may list inputs that `inputs` does not know of."""
    drops_by_position: bool = False
    """It is right only on the very documents that an earlier stage read, as a deduplication filter is."""
    shards_by_file: bool = False
    """Each input file belongs to one rank, so leaving a document out moves no other to another rank."""
    refuses_other_folders: bool = False
    """A complete logging folder of other inputs or outputs is an error, and not only a warning."""
    warnings: tuple[str, ...] = ()
    alerts: tuple[Alert, ...] = ()

    def setup_in(self, description: bytes) -> Setup | None:
        """Recover the folders from the description that a launch without a supervisor left."""
        return None

    def merge_stats(self, folder: Folder, completed: Set[int]) -> list[str]:
        """Write `stats.json` over the completed ranks, and return any warnings."""
        return []

    def shares(self, pin_of: Callable[[str], Pin | None], dropped: Set[str]) -> Callable[[int], tuple[Item, ...]]:
        """Return a function that gives each rank's inputs, for work whose ranks do not read the pins themselves."""
        return lambda rank: ()

    def text_of(self, name: str) -> str:
        """Return an input of the pin as a list of inputs would give it."""
        return name

    def items_named(self, names: Iterable[str]) -> list[Item]:
        """Return these inputs of the pin as a rank gets them, less any that have left their list."""
        return []

    def outputs_of(self, rank: int, items: Sequence[Item]) -> list[str]:
        """Return the files and folders that a rank makes of these inputs, where that is known beforehand."""
        return []

    def paths_named(self, rank: int, items: Sequence[Item]) -> list[str]:
        """Return the paths that a rank is told of, for work whose receipts do not say what it reads."""
        return []

    def commands(self, rank: int, items: Sequence[Item]) -> list[str]:
        """Return what a rank would execute, for a dry run to show."""
        return []


def overlaps(folders: Iterable[str], others: Collection[str]) -> bool:
    """Say whether one of the folders is one of the others, or lies above or below it."""
    for folder in folders:
        for other in others:
            if f"{folder}/".startswith(f"{other}/") or f"{other}/".startswith(f"{folder}/"):
                return True
    return False
