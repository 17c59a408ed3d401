"""The stages of a run, with what each builds on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rankmedic.audit.check import Audit
from rankmedic.audit.outputs import checkable
from rankmedic.audit.plans import link
from rankmedic.audit.records import StageRecords
from rankmedic.journal.files import encode, load_if_whole
from rankmedic.journal.ledger import left_out
from rankmedic.journal.plan import PlannedStage, ScriptState, StoredPlan, location_from, planned_folders
from rankmedic.journal.receipts import ReceiptStore
from rankmedic.journal.store import read_ledger
from rankmedic.model.layout import PLAN
from rankmedic.model.locations import Sealed
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import read_markers
from rankmedic.storage.lookup import FileLookup
from rankmedic.supervision.machine.state import RunState, StagePhase, StageState
from rankmedic.supervision.stage import Stage
from rankmedic.text.sealing import digest, sealed_url
from rankmedic.workloads.base import Input, overlaps
from rankmedic.workloads.launches import Launch, ScriptEnd

_SAMPLED_FOLDERS = 4


class Snapshot:
    """All stages at one moment, ready to be audited."""

    def __init__(self, stages: Sequence[Stage], records: Sequence[StageRecords], lookup: FileLookup) -> None:
        self._records = dict(zip(stages, records, strict=False))
        self.lookup = lookup
        self.audit = Audit(records, lookup)

    def __getitem__(self, stage: Stage) -> StageRecords:
        return self._records[stage]

    def sample(self, stage: Stage) -> list[tuple[Folder, str]]:
        """Return a few output files, by which a removal shows without a listing."""
        files: dict[Sealed, Sealed] = {}
        for claims in checkable(self[stage]):
            if len(files) < _SAMPLED_FOLDERS:
                file = claims[0][1].file
                files.setdefault(file.folder, sealed_url(file))
        return [self.lookup.file(url) for url in map(self.lookup.real_url, files.values()) if url]


class StageGraph:
    """Iterating gives the stages whose logging folders are still theirs, parents first."""

    def __init__(self, run: RunState, first: Launch) -> None:
        self.stages: list[Stage] = []
        self.is_scripted = first.is_scripted
        self.just_audited: dict[Stage, list[str]] = {}
        """The stage of the latest audit, with the output that it found absent."""
        self._run = run
        self._keeps_later_stages = first.ends_at_named_stage
        self._by_state: dict[StageState, Stage] = {}
        self._home: Stage | None = None
        self._stored: dict[Stage, StoredPlan | None] = {}
        self._settled: dict[Stage, StageRecords] = {}
        self._foreseen: dict[str, StageRecords] = {}
        self._lookup: FileLookup | None = None
        self._entries: dict[Stage, PlannedStage] = {}
        """Each stage as the plan has it, with the location that it was last given."""
        self._unstarted: dict[Stage, StageRecords] = {}

    def __iter__(self) -> Iterator[Stage]:
        return (stage for stage in self.stages if not stage.state.is_retired)

    def __getitem__(self, state: StageState) -> Stage:
        return self._by_state[state]

    def ancestors(self, stage: Stage) -> list[Stage]:
        return [self[each] for each in stage.state.ancestors()]

    def dropped_for(self, stage: Stage) -> frozenset[str]:
        return frozenset(left_out(stage.ledger, (each.ledger for each in self)))

    def written_by(self, stage: StageState) -> set[str]:
        """Return the folders that a stage writes, with those of `--output-dir` if it names none itself."""
        folders = set(stage.workload.output_folders)
        if not folders:
            lookup = self.lookup if self._home else FileLookup(self[stage].folder)  # stages are still being added
            declared = map(lookup.real_url, stage.ledger.declared.output_dirs)
            folders.update(self._run.settings.output_dirs or filter(None, declared))
        return folders

    def writers_of(self, reader: StageState, source: Input) -> list[StageState]:
        earlier = (each.state for each in self.stages if each.state.number < reader.number)
        return [each for each in earlier if overlaps(self.written_by(each), [source.url])]

    @property
    def home(self) -> Stage:
        """The last stage of the first launch. Its journal holds the run's identity and summary."""
        assert self._home
        return self._home

    def settle_home(self, stage: Stage) -> None:
        self._home = self._home or stage

    def add(self, stage: Stage) -> None:
        self.stages.append(stage)
        self._by_state[stage.state] = stage
        self._lookup = None

    def remove_after(self, count: int) -> list[Stage]:
        removed = self.stages[count:]
        self.stages = self.stages[:count]
        return removed

    @property
    def lookup(self) -> FileLookup:
        if self._lookup is None:
            data_folders = {url: fs for stage in self for url, fs in stage.workload.folders.items()}
            logging_folders = {stage.folder.url: stage.folder.fs for stage in self}
            self._lookup = FileLookup(self.home.folder, data_folders | logging_folders)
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
            if not (stage.state.is_retired or stage.is_removed()):
                stage.folder.write(PLAN, encode(self._plan_for(stage)))

    def settle(self, stage: Stage, snapshot: Snapshot) -> None:
        """Keep the records of a stage that is over, so that a long script does not read them again and again."""
        if not stage.state.is_shared:
            self._settled[stage] = snapshot[stage]

    def snapshot(self, *, is_for_another_thread: bool = False) -> Snapshot:
        origin = self._origin
        plan = self._plan_for(origin)
        members = {place: self._records_of(stage) for place, stage in enumerate(self)}
        if is_for_another_thread:
            # A running stage goes on changing its ledger and its receipts, so the other thread gets its own.
            for place, stage in enumerate(self):
                if stage.engine:
                    stage.record()
                    members[place] = replace(members[place], ledger=read_ledger(stage.folder), store=ReceiptStore())
        if len(plan.stages) > len(members):
            for place, folder in planned_folders(origin.folder, plan, self.lookup).items():
                if place not in members:
                    members[place] = self.records_in(folder, plan.stages[place].world_size)
        link(plan, members, members)
        return Snapshot(list(self), list(members.values()), self.lookup)

    @property
    def _origin(self) -> Stage:
        """The home stage or, once that has retired, the first stage that has not."""
        return next(iter(self), self.home) if self.home.state.is_retired else self.home

    def records_in(self, folder: Folder, size: int) -> StageRecords:
        if folder.url not in self._foreseen:
            ledger = read_ledger(folder)
            markers = read_markers(folder, size)
            self._foreseen[folder.url] = StageRecords(folder, size, ledger, markers, ledger.completed(markers))
        return self._foreseen[folder.url]

    def _stored_in(self, stage: Stage) -> StoredPlan | None:
        if stage not in self._stored:
            self._stored[stage] = load_if_whole(stage.folder, PLAN, StoredPlan)  # a damaged one is written anew
        return self._stored[stage]

    def _entry(self, stage: Stage, location: Sealed, places: Mapping[StageState, int]) -> PlannedStage:
        known = self._entries.get(stage)
        if not (known and known.location == location and known.world_size == stage.state.world_size):
            known = self._entries[stage] = PlannedStage(
                location=location,
                world_size=stage.state.world_size,
                parents=tuple(places[parent] for parent in stage.state.parents if parent in places),
                sources=tuple(sorted(map(digest, stage.workload.source_folders))),
                depends=tuple(places[parent] for parent in stage.state.depends if parent in places),
            )
        return known

    def _records_of(self, stage: Stage) -> StageRecords:
        """Only the records of a stage that may have changed are made anew."""
        if stage in self._settled:
            return self._settled[stage]
        state = stage.state
        known = self._unstarted.get(stage)
        if state.markers or state.ledger.attempts or state.ledger.pins or state.is_shared:
            return stage.records()
        if not (known and known.ledger is state.ledger and known.world_size == state.world_size):
            known = self._unstarted[stage] = stage.records()
        return known if state.phase is StagePhase.WAITING and not state.is_plan_asked else stage.records()

    def _plan_for(self, origin: Stage) -> StoredPlan:
        """Keep the later stages of a stored plan that begins like this one. This run has only not come to them."""
        places = {stage.state: place for place, stage in enumerate(self)}
        if len(places) != len(self.stages):  # a stage that has retired moves the later ones up
            self._entries.clear()
        own = tuple(self._entry(stage, location_from(origin.folder, stage.folder), places) for stage in self)
        stored = self._stored_in(origin)
        may_have_later_stages = self._keeps_later_stages or self._run.script_end != ScriptEnd()
        later: tuple[PlannedStage, ...] = ()
        if stored and not self.home.state.is_retired and may_have_later_stages:
            beginning = stored.stages[: len(own)]
            if [each.location for each in beginning] == [each.location for each in own]:
                later = stored.stages[len(own) :]
        script = self._script_state(places.get(self.home.state, 0)) if self.is_scripted else None
        return StoredPlan(own + later, places.get(origin.state, 0), script)

    def _script_state(self, home: int) -> ScriptState:
        end = self._run.script_end
        if end is None:
            return ScriptState(home)
        return ScriptState(home, has_ended=True, problem=end.problem, is_own_error=end.is_own_error)
