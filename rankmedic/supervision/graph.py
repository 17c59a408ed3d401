"""The stages of a run, with what each builds on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from rankmedic.audit.check import Audit
from rankmedic.audit.outputs import checkable
from rankmedic.audit.plans import link
from rankmedic.audit.records import StageRecords
from rankmedic.journal.files import encode, load_if_whole
from rankmedic.journal.plan import PlannedStage, ScriptState, StoredPlan, location_from, planned_folders
from rankmedic.journal.store import read_ledger
from rankmedic.model.layout import PLAN
from rankmedic.model.limits import MAX_STAGES
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import read_markers
from rankmedic.storage.lookup import FileLookup
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.state import RunState
from rankmedic.text.sealing import digest
from rankmedic.workloads.launches import Launch, ScriptEnd

_SAMPLED_FOLDERS = 4


class Snapshot:
    """All stages at one moment, ready to be audited."""

    def __init__(self, stages: Sequence[Stage], records: Sequence[StageRecords], lookup: FileLookup) -> None:
        self._records, self.lookup = dict(zip(stages, records, strict=False)), lookup
        self.audit = Audit(records, lookup)

    def __getitem__(self, stage: Stage) -> StageRecords:
        return self._records[stage]

    def sample(self, stage: Stage) -> list[tuple[Folder, str]]:
        """Return a few output files, by which a removal shows without a listing."""
        names: dict[str, str] = {}
        for claims in checkable(self[stage]):
            if len(names) < _SAMPLED_FOLDERS:
                names.setdefault(claims[0][1].file.folder, claims[0][1].file.name)
        return [(folder, name) for sealed, name in names.items() if (folder := self.lookup.folder(sealed))]


class StageGraph:
    """Iterating gives the stages whose logging folders are still theirs, parents first."""

    def __init__(self, run: RunState, first: Launch) -> None:
        self.stages: list[Stage] = []
        self.is_scripted = first.is_scripted
        self.just_audited: dict[Stage, list[str]] = {}
        """The stage of the latest audit, with the output that it found absent."""
        self._run, self._keeps_later_stages = run, first.ends_at_named_stage
        self._home: Stage | None = None
        self._stored: dict[Stage, StoredPlan | None] = {}
        self._settled: dict[Stage, StageRecords] = {}
        self._foreseen: dict[str, StageRecords] = {}
        self._lookup: FileLookup | None = None
        self._location = lru_cache(MAX_STAGES)(lambda origin, stage: location_from(origin.folder, stage.folder))

    def __iter__(self) -> Iterator[Stage]:
        return (stage for stage in self.stages if not stage.is_retired)

    @property
    def home(self) -> Stage:
        """The last stage of the first launch. Its journal holds the run's identity and summary."""
        assert self._home
        return self._home

    def settle_home(self, stage: Stage) -> None:
        self._home = self._home or stage

    def add(self, stage: Stage) -> None:
        self.stages.append(stage)
        self._lookup = None

    def remove_after(self, count: int) -> list[Stage]:
        removed, self.stages = self.stages[count:], self.stages[:count]
        return removed

    @property
    def lookup(self) -> FileLookup:
        if self._lookup is None:
            known = {url: fs for stage in self for url, fs in stage.workload.folders.items()}
            self._lookup = FileLookup(self.home.folder, known | {s.folder.url: s.folder.fs for s in self})
        return self._lookup

    @property
    def earlier_plan(self) -> StoredPlan | None:
        """The plan that the last invocation left."""
        return self._stored_in(self.home)

    @property
    def expected_stages(self) -> int:
        """How many stages the run has, with those that a script has yet to launch if it does as it did before."""
        return len(self._plan_for(self._origin).stages)

    def store_plan(self, stages: Iterable[Stage]) -> None:
        """Write the plan into these folders, so that each tells of the stages that have not started."""
        for stage in dict.fromkeys([self.home, *stages]):
            if not (stage.is_retired or stage.is_removed()):
                stage.folder.write(PLAN, encode(self._plan_for(stage)))

    def settle(self, stage: Stage, snapshot: Snapshot) -> None:
        """Keep the records of a stage that is over, so that a long script does not read them again and again."""
        if not stage.is_shared:
            self._settled[stage] = snapshot[stage]

    def snapshot(self) -> Snapshot:
        origin = self._origin
        plan = self._plan_for(origin)
        members = {place: self._settled.get(stage) or stage.records() for place, stage in enumerate(self)}
        if len(plan.stages) > len(members):
            for place, folder in planned_folders(origin.folder, plan, self.lookup).items():
                if place not in members:
                    members[place] = self._records_in(folder, plan.stages[place].world_size)
        for place in members:
            link(replace(plan, own=place), members)
        return Snapshot(list(self), list(members.values()), self.lookup)

    @property
    def _origin(self) -> Stage:
        return next(iter(self), self.home) if self.home.is_retired else self.home

    def _records_in(self, folder: Folder, size: int) -> StageRecords:
        if folder.url not in self._foreseen:
            ledger, markers = read_ledger(folder), read_markers(folder, size)
            self._foreseen[folder.url] = StageRecords(folder, size, ledger, markers, ledger.completed(markers))
        return self._foreseen[folder.url]

    def _stored_in(self, stage: Stage) -> StoredPlan | None:
        if stage not in self._stored:
            self._stored[stage] = load_if_whole(stage.folder, PLAN, StoredPlan)  # we write it anew
        return self._stored[stage]

    def _plan_for(self, origin: Stage) -> StoredPlan:
        """Keep the later stages of a stored plan that begins like this one. This run has only not come to them."""
        places = {stage: place for place, stage in enumerate(self)}
        own = tuple(
            PlannedStage(
                self._location(origin, stage),
                stage.world_size,
                tuple(places[parent] for parent in stage.parents if parent in places),
                tuple(sorted(map(digest, stage.workload.source_folders))),
                tuple(places[parent] for parent in stage.depends if parent in places),
            )
            for stage in self
        )
        stored, end = self._stored_in(origin), self._run.script_end
        known = (
            stored.stages
            if stored and not self.home.is_retired and (self._keeps_later_stages or end != ScriptEnd())
            else ()
        )
        continues = [each.location for each in known[: len(own)]] == [each.location for each in own]
        script = ScriptState(places.get(self.home, 0), *(True, end.problem, end.is_own_error) if end else ())
        return StoredPlan(
            own + known[len(own) :] * continues, places.get(origin, 0), script if self.is_scripted else None
        )
