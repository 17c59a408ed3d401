"""The stages of a run, with what each builds on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rankmedic.audit.check import Audit
from rankmedic.audit.plans import link
from rankmedic.audit.records import StageRecords
from rankmedic.journal.plan import PlannedStage, StoredPlan, location_from, planned_folders, read_plan
from rankmedic.journal.store import encode, read_ledger
from rankmedic.storage.layout import PLAN, read_markers
from rankmedic.storage.lookup import FileLookup
from rankmedic.supervision.stage import Stage
from rankmedic.text.sealing import digest
from rankmedic.workloads.base import Plan


class Snapshot:
    """All stages at one moment, ready to be audited."""

    def __init__(self, stages: Sequence[Stage], records: Sequence[StageRecords], lookup: FileLookup) -> None:
        self._records, self.lookup = dict(zip(stages, records, strict=False)), lookup
        self.audit = Audit(records, lookup)

    def __getitem__(self, stage: Stage) -> StageRecords:
        return self._records[stage]


class StageGraph:
    def __init__(self, plan: Plan, name: str, ranks: frozenset[int] | None) -> None:
        self.stages: list[Stage] = []
        """Parents come first."""
        for planned in plan.stages:
            parents = [self.stages[place] for place in planned.parents]
            self.stages.append(Stage(planned.workload, parents, name, ranks if planned is plan.stages[-1] else None))
        self._lookup: FileLookup | None = None
        self._plans: dict[Stage, StoredPlan] = {}

    def __iter__(self) -> Iterator[Stage]:
        return iter(self.stages)

    @property
    def target(self) -> Stage:
        """The stage that the user named. Its journal also holds the run's identity and its summary."""
        return self.stages[-1]

    @property
    def lookup(self) -> FileLookup:
        if self._lookup is None or self._lookup.home is not self.target.folder:
            known = {url: fs for stage in self for url, fs in stage.workload.folders.items()}
            self._lookup = FileLookup(self.target.folder, known | {s.folder.url: s.folder.fs for s in self})
        return self._lookup

    def ancestors(self, stage: Stage) -> list[Stage]:
        places = self._plan_for(self.target).ancestors(self.stages.index(stage))
        return [self.stages[place] for place in sorted(places)]

    def store_plan(self) -> None:
        """Write the plan into every folder, so that each tells of the stages that have not started."""
        for stage in reversed(self.stages):
            stage.folder.write(PLAN, encode(self._plan_for(stage)))

    def snapshot(self) -> Snapshot:
        plan = self._plan_for(self.target)
        members = {place: stage.records() for place, stage in enumerate(self)}
        if len(plan.stages) > len(members):
            for place, folder in planned_folders(self.target.folder, plan, self.lookup).items():
                if place not in members:
                    size, ledger = plan.stages[place].world_size, read_ledger(folder)
                    markers = read_markers(folder, size)
                    members[place] = StageRecords(folder, size, ledger, markers, ledger.completed(markers))
        for place in members:
            link(replace(plan, own=place), members)
        return Snapshot(self.stages, list(members.values()), self.lookup)

    def _plan_for(self, origin: Stage) -> StoredPlan:
        """Keep the later stages of a stored plan that begins like this one: the user has only named an earlier one."""
        if origin not in self._plans:
            own = tuple(
                PlannedStage(
                    location_from(origin.folder, stage.folder),
                    stage.world_size,
                    tuple(map(self.stages.index, stage.parents)),
                    tuple(sorted(map(digest, stage.workload.source_folders))),
                )
                for stage in self
            )
            stored = read_plan(origin.folder)
            known = stored.stages if stored else ()
            continues = [each.location for each in known[: len(own)]] == [each.location for each in own]
            self._plans[origin] = StoredPlan(own + known[len(own) :] * continues, self.stages.index(origin))
        return self._plans[origin]
