"""The stages of a run, with what each builds on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rankmedic.audit.check import Audit
from rankmedic.audit.plans import link
from rankmedic.audit.records import StageRecords
from rankmedic.errors import PipelineError
from rankmedic.journal.files import encode, load_if_whole
from rankmedic.journal.plan import PlannedStage, ScriptState, StoredPlan, location_from, planned_folders
from rankmedic.journal.store import read_ledger
from rankmedic.model.layout import PLAN
from rankmedic.model.limits import MAX_STAGES
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import read_markers
from rankmedic.storage.lookup import FileLookup
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, shown
from rankmedic.workloads.base import Plan, ScriptEnd, Workload


class Snapshot:
    """All stages at one moment, ready to be audited."""

    def __init__(self, stages: Sequence[Stage], records: Sequence[StageRecords], lookup: FileLookup) -> None:
        self._records, self.lookup = dict(zip(stages, records, strict=False)), lookup
        self.audit = Audit(records, lookup)

    def __getitem__(self, stage: Stage) -> StageRecords:
        return self._records[stage]


class StageGraph:
    def __init__(self, plan: Plan, name: str) -> None:
        self.stages: list[Stage] = []
        """Parents come first."""
        self._name, self.is_scripted = name, plan.script is not None
        self._by_url: dict[str, Stage] = {}
        self._stored: dict[Stage, StoredPlan | None] = {}
        self._settled: dict[Stage, StageRecords] = {}
        self._foreseen: dict[str, StageRecords] = {}
        self._lookup: FileLookup | None = None
        self.script_end: ScriptEnd | None = None
        self.home = self.add(plan)[-1]
        """The named stage, or the first that a script launches. Its journal holds the run's identity and summary."""
        self._keeps_later_stages = plan.script is None or plan.script.ends_at_named_stage

    def __iter__(self) -> Iterator[Stage]:
        return iter(self.stages)

    def add(self, plan: Plan, after: Stage | None = None) -> list[Stage]:
        """Return the stages of a plan, and take in the new ones. `after` is the last that the script waited for."""
        earlier, found = list(self.stages), list[Stage]()
        for planned in plan.stages:
            workload = planned.workload
            if known := self._by_url.get(workload.folder.url):
                _refuse_other_work(known, workload)
                found.append(known)
                continue
            if len(self.stages) == MAX_STAGES:
                raise PipelineError(f"a run may have at most {MAX_STAGES:,} stages")
            implied = [stage for stage in earlier if stage is after or _feeds(stage, workload)]
            parents = list(dict.fromkeys([*(found[place] for place in planned.parents), *implied]))
            stage = self._by_url[workload.folder.url] = Stage(workload, parents, self._name)
            stage.depends = [found[place] for place in planned.parents]
            self.stages.append(stage)
            found.append(stage)
        self._lookup = None
        return found

    def remove_after(self, count: int) -> list[Stage]:
        removed, self.stages = self.stages[count:], self.stages[:count]
        for stage in removed:
            del self._by_url[stage.folder.url]
        return removed

    def number(self, stage: Stage) -> int:
        return self.stages.index(stage) + 1

    @property
    def lookup(self) -> FileLookup:
        if self._lookup is None or self._lookup.home is not self.home.folder:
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
        return len(self._plan_for(self.home).stages)

    def ancestors(self, stage: Stage) -> list[Stage]:
        found = {stage}
        for each in reversed(self.stages):
            if each in found:
                found.update(each.parents)
        return [each for each in self if each in found and each is not stage]

    def store_plan(self, stages: Iterable[Stage]) -> None:
        """Write the plan into these folders, so that each tells of the stages that have not started."""
        for stage in dict.fromkeys([self.home, *stages]):
            stage.folder.write(PLAN, encode(self._plan_for(stage)))

    def settle(self, stage: Stage, snapshot: Snapshot) -> None:
        """Keep the records of a stage that is over, so that a long script does not read them again and again."""
        if not stage.is_shared:
            self._settled[stage] = snapshot[stage]

    def snapshot(self) -> Snapshot:
        plan = self._plan_for(self.home)
        members = {place: self._settled.get(stage) or stage.records() for place, stage in enumerate(self)}
        if len(plan.stages) > len(members):
            for place, folder in planned_folders(self.home.folder, plan, self.lookup).items():
                if place not in members:
                    members[place] = self._records_in(folder, plan.stages[place].world_size)
        for place in members:
            link(replace(plan, own=place), members)
        return Snapshot(self.stages, list(members.values()), self.lookup)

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
                location_from(origin.folder, stage.folder),
                stage.world_size,
                tuple(places[parent] for parent in stage.parents),
                tuple(sorted(map(digest, stage.workload.source_folders))),
                tuple(places[parent] for parent in stage.depends),
            )
            for stage in self
        )
        stored, end = self._stored_in(origin), self.script_end
        known = stored.stages if stored and (self._keeps_later_stages or end != ScriptEnd()) else ()
        continues = [each.location for each in known[: len(own)]] == [each.location for each in own]
        script = ScriptState(places[self.home], *(True, end.problem, end.is_own_error) if end else ())
        return StoredPlan(own + known[len(own) :] * continues, places[origin], script if self.is_scripted else None)


def _feeds(earlier: Stage, later: Workload) -> bool:
    """Say whether a stage writes into, above or below a folder that a later one reads."""
    outputs = [f"{shown(url)}/" for url in earlier.setup.outputs]
    sources = [f"{redact(url)}/" for url in later.source_folders]
    return any(output.startswith(source) or source.startswith(output) for output in outputs for source in sources)


def _refuse_other_work(known: Stage, workload: Workload) -> None:
    is_same = workload.world_size == known.world_size and workload.skips_completed and workload.setup() == known.setup
    if workload is not known.workload and not is_same:
        raise PipelineError(
            f"two stages share the logging_dir {known.folder.url}, so one's markers would pass for the other's"
        )
