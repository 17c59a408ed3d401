"""The entries of the log in `--only-new STATE`, and the nights that they add up to. Pure.

A night is *open* from a claim until it is finished or released. It gets its *place* when it is first finished, and
keeps that place through any redo. A night sees the index files of the nights whose places are before its own.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from rankmedic.model.locations import NOWHERE, Redacted, Sealed
from rankmedic.text.sealing import digest, identity, shown


class Act(StrEnum):
    CLAIM = "claim"
    REREAD = "reread"
    """Gives the versions that the night read, of files that were replaced after it had claimed them."""
    FINISH = "finish"
    RELEASE = "release"


@dataclass(frozen=True, slots=True)
class ClaimedInput:
    pin: str
    folder: Sealed
    """The names of the files are relative to it."""
    count: int


@dataclass(frozen=True, slots=True)
class Arguments:
    """What tells one night of a pipeline from another. All of it is redacted."""

    pipeline: str
    args: tuple[str, ...] = ()
    params: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class NightFile:
    """One output file of a finished night."""

    url: Sealed
    stamp: str
    rank: int | None
    stage: str
    """The digest of the stage's logging folder."""
    is_in_dataset: bool = False
    is_excluded: bool = False
    """It holds the documents that a filter left out."""


@dataclass(frozen=True)
class Holdings:
    """What the log says of the files of one listing."""

    holders: Mapping[str, str] = field(default_factory=dict)
    """The id of the night that holds each claimed file, by the file's name."""
    rewritten: frozenset[str] = frozenset()
    """The claimed files that have changed since."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    act: Act
    night: str
    """The id of the night's first run."""
    date: str | None = None
    home: Sealed = NOWHERE
    """The logging folder that holds the night's report."""
    stages: tuple[str, ...] = ()
    """The digests of the logging folders that this entry is for."""
    command: str | None = None
    arguments: Arguments | None = None
    inputs: tuple[ClaimedInput, ...] = ()
    outputs: Mapping[str, Sealed] = field(default_factory=dict)
    """The folder of each pattern of output names, by the pattern's digest."""
    index: Mapping[Sealed, str] = field(default_factory=dict)
    """The version of each of the night's index files, by its URL. It is empty for a file that is not there."""
    index_folders: tuple[str, ...] = ()
    """The digests of all folders above those files."""
    rewrites_index: bool = False
    """Ranks that write those files are about to run."""
    dropped: Mapping[str, Redacted] | None = None
    """The URL of each input file that the night leaves out, by its key. None changes nothing."""
    keeps_duplicates: bool = False
    """The night has told its user that duplicates within one night are kept."""
    rewritten_versions: tuple[str, ...] = ()
    """A digest of each set of rewritten files that the night has told its user of."""
    views: Mapping[str, str] | None = None
    """For each index folder that the night read, by its digest: the version of the earlier nights' files there."""
    verified: bool | None = None
    """None if the entry does not list the night's output."""
    other_outputs: tuple[Sealed, ...] = ()
    """The folders of other stages whose documents no later stage reads, and that are not in the dataset."""
    nonce: str = ""


@dataclass
class Night:
    """Each number is the position of an entry in the log."""

    id: str
    latest: Entry
    """Its latest claim."""
    state: Act = Act.CLAIM
    files: int = 0
    pins: list[str] = field(default_factory=list)
    """The inputs of which it has claimed a file."""
    stages: list[str] = field(default_factory=list)
    open_stages: list[str] = field(default_factory=list)
    """The stages that it has named since it was last closed."""
    outputs: dict[str, Sealed] = field(default_factory=dict)
    dropped: dict[str, Redacted] = field(default_factory=dict)
    claims: list[int] = field(default_factory=list)
    place: int | None = None
    closed_at: int = -1
    verified: bool | None = None
    published_at: list[int] = field(default_factory=list)
    """When it was first verified, and each later time that it was verified with input files that it had taken since."""
    has_unpublished_files: bool = False
    index: dict[Sealed, str] = field(default_factory=dict)
    found_index: dict[Sealed, str] = field(default_factory=dict)
    """The index files that were there before it claimed them, and that every night could see until then."""
    index_folders: list[str] = field(default_factory=list)
    index_rewritten_at: int = -1
    rewritten_versions: list[str] = field(default_factory=list)
    views: dict[str, str] | None = None
    other_outputs: tuple[Sealed, ...] = ()

    @property
    def name(self) -> str:
        return f"the night of {self.latest.date} in {shown(self.latest.home)}"

    @property
    def is_open(self) -> bool:
        return self.state is Act.CLAIM

    @property
    def is_rewriting_index(self) -> bool:
        return self.index_rewritten_at > self.closed_at

    @property
    def index_version(self) -> str:
        """A digest of what the night has added to the index. It is empty if that is nothing."""
        added = sorted(
            (identity(url), version) for url, version in self.index.items() if version != self.found_index.get(url, "")
        )
        return digest(repr(added)) if added else ""


@dataclass
class Nights:
    by_id: dict[str, Night] = field(default_factory=dict)
    """The oldest first."""
    length: int = 0
    """How many entries the log has."""
    has_told_of_duplicates: bool = False

    def apply(self, entry: Entry) -> None:
        night = self.by_id.setdefault(entry.night, Night(entry.night, entry))
        if entry.act is Act.CLAIM:
            _apply_claim(night, entry, self.length)
        elif entry.act is not Act.REREAD:
            _apply_closing(night, entry, self.length)
        self.has_told_of_duplicates |= entry.keeps_duplicates
        self.length += 1

    def in_order(self) -> list[Night]:
        """Return the nights that have a place."""
        placed = [night for night in self.by_id.values() if night.place is not None]
        return sorted(placed, key=lambda night: night.place or 0)

    def before(self, night_id: str) -> list[Night]:
        """Return the nights before this one. A night without a place comes after all others."""
        earlier = []
        for night in self.in_order():
            if night.id == night_id:
                break
            earlier.append(night)
        return earlier

    def writers_before(self, night_id: str, folder: str) -> list[Night]:
        """Return the earlier nights that have index files below the folder with this digest."""
        return [night for night in self.before(night_id) if folder in night.index_folders]

    def view(self, night_id: str, folder: str) -> str:
        """Return a version of what the earlier nights have added to the index folder with this digest."""
        version = ""
        for night in self.writers_before(night_id, folder):
            version = _extended(version, night)
        return version

    def index_owners(self) -> dict[str, tuple[Night, str]]:
        """Return the night and the version of each index file, by the file's key."""
        owners = {}
        for night in self.by_id.values():
            if night.state is not Act.RELEASE:
                owners.update({identity(url): (night, version) for url, version in night.index.items()})
        return owners

    def out_of_date(self) -> list[Night]:
        """Return, in order, the nights that would now see another index than the one that they were finished with."""
        found: list[Night] = []
        versions: dict[str, str] = {}
        read = {folder for night in self.by_id.values() for folder in night.views or ()}
        has_any_changed = False
        for night in self.in_order():
            if night.views is None:  # its entries do not say which index it read
                has_changed = has_any_changed
            else:
                has_changed = any(versions.get(folder, "") != seen for folder, seen in night.views.items())
            if has_changed and night.state is not Act.RELEASE:
                found.append(night)
            has_any_changed |= bool(night.index_version)
            for folder in read.intersection(night.index_folders):
                versions[folder] = _extended(versions.get(folder, ""), night)
        return found

    def behind(self) -> list[Night]:
        """Return, in order, the nights that `--catch-up` runs: those out of date, or halfway through a new index."""
        out_of_date = {night.id for night in self.out_of_date()}
        return [night for night in self.in_order() if night.id in out_of_date or night.is_rewriting_index]


def _extended(version: str, night: Night) -> str:
    added = night.index_version
    return digest(f"{version} {added}") if added else version


def _apply_claim(night: Night, entry: Entry, position: int) -> None:
    night.state = Act.CLAIM
    night.latest = replace(entry, index={}, index_folders=(), outputs={}, dropped=None)
    night.claims.append(position)
    taken = [each for each in entry.inputs if each.count]
    night.files += sum(each.count for each in taken)
    night.has_unpublished_files |= bool(taken)
    night.pins = _union(night.pins, [each.pin for each in taken])
    night.stages = _union(night.stages, entry.stages)
    night.open_stages = _union(night.open_stages, entry.stages)
    night.rewritten_versions = _union(night.rewritten_versions, entry.rewritten_versions)
    night.outputs.update(entry.outputs)
    if entry.dropped is not None:
        night.dropped = dict(entry.dropped)
    night.index_folders = _union(night.index_folders, entry.index_folders)
    if entry.rewrites_index:
        night.index_rewritten_at = position
    for url, found in entry.index.items():
        if url in night.index:
            continue
        night.index[url] = found
        if found:
            night.found_index[url] = found
    if night.found_index and night.place is None:  # later nights have seen its index all along
        night.place = night.claims[0]


def _apply_closing(night: Night, entry: Entry, position: int) -> None:
    night.state, night.closed_at, night.open_stages = entry.act, position, []
    night.verified, night.other_outputs = entry.verified, entry.other_outputs
    night.files -= sum(each.count for each in entry.inputs)  # which only a release has
    night.index = {url: entry.index.get(url, "") for url in night.index}
    night.views = None if entry.views is None else dict(entry.views)
    is_finished = entry.act is Act.FINISH
    if is_finished and night.place is None and night.files:
        night.place = position
    is_published = entry.verified or (is_finished and entry.verified is None)
    if is_published and night.has_unpublished_files:
        night.published_at.append(position)
        night.has_unpublished_files = False


def _union(known: list[str], more: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*known, *more]))
