"""What the planner decides, and the state machine carries out."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from rankmedic.journal.nights import Entry, NightFile
from rankmedic.model.alerts import Alert
from rankmedic.model.events import Event
from rankmedic.model.pins import IndexView, Pin
from rankmedic.supervision.settings import RankChoice


@dataclass(frozen=True, slots=True)
class Wishes:
    """The options that still wait for the stage which they mean. A script's stages arrive one launch at a time."""

    redos: tuple[RankChoice, ...] = ()
    drops: tuple[str, ...] = ()
    has_found_new_input: bool = False
    """`--only-new` has met a reader of files that come from outside the pipeline."""


@dataclass(frozen=True, slots=True)
class Reopening:
    ranks: Set[int]
    request: str | None
    """The `--redo` that asks for it, or why the ranks are out of date. None if someone has removed all markers."""
    is_whole: bool = False
    """The stage starts over, and pins its input anew."""
    requester: str | None = None


@dataclass(frozen=True, kw_only=True)
class StagePlan:
    reopenings: Sequence[Reopening] = ()
    records: Sequence[Event] = ()
    """The records that go into the journal after the reopenings."""
    claimed: Mapping[str, Pin] = field(default_factory=dict)
    has_nothing_new: bool = False
    is_final: bool = True
    """If False, the stage is planned again once its parents are done, and the fields below are empty."""
    withdrawals: Sequence[NightFile] = ()
    """The output that the stage wrote before its logging folder was deleted."""
    pins: Mapping[str, Pin] = field(default_factory=dict)
    revised_pins: Set[str] = frozenset()
    """The keys of the pins that replace a stored one."""
    views: Mapping[str, IndexView] = field(default_factory=dict)
    """The view of each index folder, by its URL."""
    log_length: int = 0
    obstacle: str | None = None
    """Why the stage cannot run now."""


@dataclass(frozen=True, slots=True)
class NewEntry:
    """An addition to the log of `--only-new`."""

    entry: Entry
    files: Sequence[Mapping[str, str]] = ()
    """The stamps of the files of each of the entry's inputs."""
    outputs: Sequence[NightFile] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    stages: Sequence[StagePlan]
    is_arrival: bool
    """The stages have just been launched, as opposed to one whose turn has come."""
    wishes: Wishes = Wishes()
    """The wishes that are left for later launches."""
    night: str | None = None
    claim: NewEntry | None = None


@dataclass(frozen=True, kw_only=True)
class Closing:
    """How a night under `--only-new` ends."""

    must_repeat: bool = False
    """The night's view of the index has changed meanwhile, so the pipeline is executed again."""
    own_alerts: tuple[Alert, ...] = ()
    other_alerts: tuple[Alert, ...] = ()
    """Alerts about other nights that are out of date. They fail the command, although this night is complete."""
