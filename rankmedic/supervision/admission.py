"""Turns a launch into stages of the run, and refuses bad input before any of them starts."""

import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import replace
from itertools import chain, count

from rankmedic.engines.base import EngineMaker
from rankmedic.errors import PipelineError
from rankmedic.journal.store import read_ledger
from rankmedic.model.limits import MAX_STAGES
from rankmedic.model.ranks import RankSet
from rankmedic.model.report import Outcome
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import make_contact, read_markers
from rankmedic.supervision.choices import Selection
from rankmedic.supervision.events import Retired, RunEvent, Surveyed
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.new_files import NewFiles
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.repairs import Repairs, Revision
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.state import StagePhase, StageState
from rankmedic.text.secrets import remember_secrets
from rankmedic.workloads.base import Workload, overlaps
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.workload import CommandWorkload
from rankmedic.workloads.launches import Launch
from rankmedic.workloads.loading.process import Waiting

_RELAUNCH = "-launch"


class Admission:
    def __init__(
        self,
        graph: StageGraph,
        settings: Settings,
        tell: Callable[[RunEvent], None],
        patient: Callable[[Folder], Folder],
    ) -> None:
        self.run_id = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
        self.is_resumed = False
        self.engines: dict[Stage, EngineMaker] = {}
        self.pinners: dict[Stage, Pinner] = {}
        """Those that have listed a stage's input ahead of its turn."""
        self.new_files: NewFiles | None = None
        self._graph, self._settings, self._tell, self._patient = graph, settings, tell, patient
        self._selection, self._repairs = Selection(settings.ranks, graph), Repairs(settings, graph)
        self._by_key: dict[str, Stage] = {}
        self._by_url: dict[str, Stage] = {}

    def admit(self, waiting: Waiting, after: StageState | None) -> tuple[list[Stage], list[Stage]]:
        """Return a launch's stages, and the new ones among them. If it is refused, none of them joins the run."""
        graph, known = self._graph, len(self._graph.stages)
        try:
            stages = self.add(waiting, after)
            arriving = graph.stages[known:]
            if not known:
                graph.home.hold()
            self._revise(self.survey(waiting.launch, arriving), arriving)
        except BaseException:
            for stage in graph.remove_after(known):
                stage.release()
            raise
        return stages, arriving

    def add(self, waiting: Waiting, after: StageState | None = None) -> list[Stage]:
        """Put the launch's new stages into the graph. `after` is the last stage that the script waited for."""
        graph, found, earlier = self._graph, list[Stage](), list(self._graph)
        for planned in waiting.launch.stages:
            workload = planned.work and self._workload_of(planned.work, waiting.launch)
            if workload and (stage := self._launched_before(workload, found)) is None:
                if len(graph.stages) == MAX_STAGES:
                    raise PipelineError(f"a run may have at most {MAX_STAGES:,} stages")
                remember_secrets(workload.job.secrets)
                depends = [self._by_key[key] for key in planned.parents]
                implied = [
                    each
                    for each in earlier
                    if each is after or overlaps(each.workload.output_folders, workload.source_folders)
                ]
                parents = sorted({*depends, *implied}, key=lambda each: each.number)
                stage = Stage(workload, len(graph.stages) + 1, parents, self._settings, self._tell)
                stage.depends = depends
                self.engines[stage] = self._settings.engine_for(workload.config, waiting)
                graph.add(stage)
            found.append(stage if workload and stage else self._by_key[planned.key])
            self._by_key[planned.key] = self._by_url[found[-1].url] = found[-1]
        graph.settle_home(found[-1])
        return found

    def survey(self, launch: Launch, arriving: Sequence[Stage]) -> Revision:
        """Read the folders, and return what the options would change in them. Nothing is written."""
        for stage in (stage for stage in arriving if stage.lease is None):
            stage.refresh()
        if self._graph.home in arriving:
            self._resume_open_run()
        for stage in arriving:
            stage.run = self._run_in(stage)
            self._tell(Surveyed(stage, stage.ledger, stage.markers))
        self._selection.apply(launch, arriving)
        for stage in (stage for stage in arriving if not stage.workload.skips_completed):
            self._tell(Surveyed(stage, stage.ledger, stage.markers))  # which markers count depends on the selection
        revision = self._repairs.revision_for(arriving)
        if not launch.is_scripted:
            self.refuse_unused_options()
        return revision

    def choose_new_files(self, arriving: Sequence[Stage], *, claim: bool) -> None:
        if new_files := self._new_files(arriving):
            new_files.choose(arriving, self.run_id, claim=claim)
            if not self._graph.is_scripted:
                self.refuse_unused_options()

    def _new_files(self, arriving: Sequence[Stage] = ()) -> NewFiles | None:
        """Once a logging folder has taken only new files, it does so without being told."""
        known = (stage.ledger.claiming.state for stage in arriving if stage.ledger.claiming)
        state = next(filter(None, map(self._graph.lookup.real_url, known)), None) if arriving else None
        if state and self._settings.only_new not in (None, state):
            raise PipelineError(f"this night has claimed its files in {state}, and --only-new now names another folder")
        if self.new_files is None and (url := self._settings.only_new or state):
            self.new_files = NewFiles(make_contact(self._patient(Folder.open(url))), self._graph, self._settings)
        return self.new_files

    def was_completed(self, launch: Launch) -> str | None:
        """Return the launch's logging folder, if the last run there completed the night. Nothing is written."""
        work = launch.stages[-1].work
        assert work
        with chdir(launch.working_folder or os.getcwd()):
            own = (
                Folder.on(work.folder.fs, work.folder.root)
                if isinstance(work, Workload)
                else Folder.open(str(work.logging_dir))
            )
        folder = self._patient(own)
        last = next(reversed(read_ledger(folder).runs.values()), None)
        if not (last and last.closed and last.closed.outcome == Outcome.COMPLETE):
            return None
        return folder.url if len(read_markers(folder, last.opened.world_size)) == last.opened.world_size else None

    def refuse_unused_options(self) -> None:
        if self.new_files and self.new_files.has_chosen and not self.new_files.has_input:
            raise PipelineError("--only-new found no reader of files that come from outside the pipeline")
        self._selection.refuse_if_unused()
        self._repairs.refuse_if_unused()

    def announce(self, launch: Launch, arriving: Sequence[Stage]) -> None:
        """Put the stages into the journal, before any of them starts."""
        graph = self._graph
        for stage in arriving:
            for warning in stage.workload.warnings:
                stage.warn(warning)
            if stage.journal or stage is graph.home:
                stage.record()
        graph.store_plan(arriving)
        for (fs, path), size in launch.passed_over:
            folder = self._patient(Folder.on(fs, path))
            if folder.url not in self._by_url and len(read_markers(folder, size)) < size:
                graph.home.warn(
                    f"The file also runs the stage in {folder.url}, which is incomplete and was not run. "
                    "If this one reads its output, name it in `depends`."
                )

    def _workload_of(self, work: Workload | CommandDefinition, launch: Launch) -> Workload:
        if isinstance(work, Workload):
            return replace(work, folder=make_contact(self._patient(Folder.on(work.folder.fs, work.folder.root))))
        new_files = self._new_files()
        with chdir(launch.working_folder or os.getcwd()):
            return CommandWorkload.of(
                work, self._patient, new_files.not_for_others if new_files else None, self._settings.spec.ok_exits()
            )

    def _launched_before(self, workload: Workload, of_this_launch: Sequence[Stage]) -> Stage | None:
        """Return the stage that has already done this very work. Any other of the same folder makes way."""
        known = self._by_url.get(workload.folder.url)
        if known is None or known.is_retired:
            return None
        is_same = workload.skips_completed and (workload.setup, workload.world_size) == (known.setup, known.world_size)
        is_over = known.phase is StagePhase.DONE and known not in of_this_launch
        markers = read_markers(known.folder, known.world_size) if is_over and workload.skips_completed else {}
        if not is_same and (markers or not is_over):
            raise PipelineError(
                f"two stages share the logging_dir {known.url}, so one's markers would pass for the other's"
            )
        if not is_over or (is_same and known.has_done_its_share and all(rank in markers for rank in workload.ranks)):
            return known
        # A second try at the same work has the last word on it.
        self._tell(Retired(known, is_reported=not is_same or known.is_complete))
        known.release()
        return None

    def _resume_open_run(self) -> None:
        """Take up the run that the last supervisor of these ranks did not close."""
        home = self._graph.home
        last = home.ledger.latest_runs().get((home.workload.ranks[0], home.workload.ranks[-1]))
        logs = (each.ledger.runs.get(last or "") for each in self._graph if not each.is_shared or each is home)
        # With a damaged journal, the end of the run may be what was lost.
        if last and not (any(log and log.closed for log in logs) or home.ledger.damaged or self._settings.drop_inputs):
            self.run_id, self.is_resumed = last.partition(_RELAUNCH)[0], True

    def _run_in(self, stage: Stage) -> str:
        """Give each launch of one folder an id of its own, so that it has its own budgets and its own markers."""
        used = {each.run for each in self._graph.stages if each.url == stage.url and each is not stage}
        if not used and not any(run.startswith(self.run_id + _RELAUNCH) for run in stage.ledger.runs):
            return self.run_id
        ids = (f"{self.run_id}{_RELAUNCH}{number}" for number in count(2))
        return next(each for each in ids if each not in used and each not in stage.ledger.runs)

    def _revise(self, revision: Revision, arriving: Sequence[Stage]) -> None:
        if new_files := self._new_files(arriving):
            dropped = revision.dropped_among(self._graph)
            for stage in arriving:
                new_files.refuse_retaken(stage, RankSet(chain(stage.to_do, revision.ranks_of(stage))), dropped)
        for reopening in revision.reopenings:
            reopening.carry_out()
            self._selection.apply_to_reopened(reopening.stage)
        for stage, drop in revision.drops:
            stage.hold()
            stage.open_journal().record(drop)
        self.choose_new_files(arriving, claim=True)
        for stage in (stage for stage in arriving if stage.to_do and not stage.parents):
            stage.hold()
            self.pinners[stage] = Pinner(stage, self._graph.snapshot())
            self.pinners[stage].choose()  # an input that cannot be listed is bad input too
