"""All that the planner is told. `supervision.launching.fact_finding` reads it from storage."""

from collections.abc import Container, Mapping, Sequence, Set
from dataclasses import dataclass, field

from rankmedic.journal.nights import Holdings, Night, NightFile, Nights
from rankmedic.model.events import InputDropped, Setup
from rankmedic.model.locations import Sealed
from rankmedic.model.pins import IndexView, Pin
from rankmedic.supervision.machine.plan import Wishes
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.settings import Settings
from rankmedic.text.sealing import digest
from rankmedic.workloads.base import Input


@dataclass(frozen=True, kw_only=True)
class PinFacts:
    """A pin, and what has become of its files."""

    key: str
    url: str
    pin: Pin
    is_stored: bool = True
    """A pin that is not stored is what the log of `--only-new` says that the night took, or a current listing."""
    is_built: bool = False
    """An earlier stage of the run writes the files, or may do so."""
    stamps: Mapping[str, str] | None = None
    """The stamps of the files that are there now. None if they were not looked at, or cannot be."""
    changed: Mapping[str, int] = field(default_factory=dict)
    """The files that have changed since a completed rank read them, each with that rank."""
    readers: Mapping[str, Set[int]] = field(default_factory=dict)
    """The completed ranks that read each file. It is filled in only if the run leaves some file out."""
    former_output: Set[str] = frozenset()
    """The files that are gone because an earlier stage's own code no longer writes them."""
    withdrawn: Set[str] = frozenset()
    """The files that are gone because the earlier stage no longer writes them."""
    holdings: Holdings = field(default_factory=Holdings)
    built_on: Set[str] = frozenset()
    """For the pin of a later stage, the logging folders of the stages whose output that stage builds on."""

    def key_of(self, name: str) -> str:
        return digest(f"{self.url}/{name}")


@dataclass(frozen=True, kw_only=True)
class InputFacts:
    source: Input
    writers: Sequence[StageState] = ()
    """The earlier stages that write into its folder."""
    listing: Pin | None = None
    """The files as they are now, if they were listed."""
    fresh: Pin | None = None
    """What a stage that starts over would pin: an earlier stage's pin, or else that listing."""
    recovered: Pin | None = None
    """What the ranks read that completed before anything was pinned."""
    holdings: Holdings = field(default_factory=Holdings)
    """Which nights hold the files of the listing."""
    former_urls: Mapping[str, str] = field(default_factory=dict)
    """The unclaimed files of the listing that a night has taken under another URL, each with that URL."""


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """An earlier stage whose output has changed since this stage was built on it."""

    url: str
    is_source: bool
    """This stage reads its output, or may do so."""
    folders: Sequence[str]
    folders_read: Sequence[str]
    """Those of its folders that this stage is known to read."""
    change_times: Mapping[str, float] | None
    """When each of its files last changed, by URL. None if its files are not known."""


@dataclass(frozen=True, kw_only=True)
class IndexFacts:
    url: str
    stored: IndexView | None
    files: Mapping[str, float]
    """The time of each file that is in the folder now."""


@dataclass(frozen=True, kw_only=True)
class StageFacts:
    state: StageState
    is_due: bool
    """All stages before it are done, so its input is all there."""
    inputs: Sequence[InputFacts] = ()
    pins: Mapping[str, PinFacts] = field(default_factory=dict)
    carried_drops: Sequence[InputDropped] = ()
    """The drops that came with a stored pin, and that the journal has yet to record."""
    former_setup: Setup | None = None
    wrong_ranks: Set[int] = frozenset()
    """The ranks that a certain alert names. It is filled in only for a `--redo` that names no stage."""
    was_planned: bool = False
    """The script's last execution had this stage."""
    rewrites: Sequence[Rewrite] = ()
    ancestor_versions: Mapping[str, str] = field(default_factory=dict)
    """The current version of each earlier stage's output. It is filled in only if there are rewrites."""
    changed_files: Mapping[int, Sequence[str]] = field(default_factory=dict)
    gone_files: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """What has become of the files that the lines or rows of a command's completed ranks named."""
    indexes: Sequence[IndexFacts] = ()
    index_found: Mapping[Sealed, str] = field(default_factory=dict)
    """The version of each index file that it writes, that is there already, and that its night has not claimed."""
    existing_output: Container[str] = frozenset()
    """Where other nights name their output as it does: the digests of the files and filled folders there."""
    logged_output: Sequence[NightFile] = ()
    """What the log of `--only-new` says that it wrote, if its logging folder knows nothing of that."""

    @property
    def has_run(self) -> bool:
        return bool(self.state.ledger.attempts or self.state.markers)


@dataclass(frozen=True, kw_only=True)
class LogFacts:
    """The log of `--only-new`."""

    url: str
    nights: Nights
    night_id: str

    @property
    def night(self) -> Night | None:
        return self.nights.by_id.get(self.night_id)


@dataclass(frozen=True, kw_only=True)
class Facts:
    settings: Settings
    wishes: Wishes
    stages: Sequence[StageFacts]
    """The stages to plan, parents first."""
    is_arrival: bool
    """The stages have just been launched, so this is their first plan."""
    run_stages: Sequence[StageState]
    """All stages that have been launched, including those to plan."""
    home: StageState
    is_scripted: bool
    expected_stages: int
    later_pins: Sequence[PinFacts] = ()
    """If completed ranks may be reopened, the pins of outside input that the run's other stages had."""
    log: LogFacts | None = None
