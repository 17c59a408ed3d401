"""Turns a launch into stages of the run, and gets their plans."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import chdir
from dataclasses import replace
from itertools import count

from rankmedic.engines.base import EngineMaker
from rankmedic.errors import PipelineError
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.store import new_run_id, read_ledger
from rankmedic.model.events import Alerted
from rankmedic.model.limits import MAX_STAGES
from rankmedic.model.report import Outcome
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import make_contact, read_markers
from rankmedic.supervision.files.checkpoints import may_be_in_a_later_stage
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.launching.fact_finding import FactFinder
from rankmedic.supervision.launching.night_log import NightLog
from rankmedic.supervision.machine.choices import Selection
from rankmedic.supervision.machine.events import Retired, RunEvent, Surveyed
from rankmedic.supervision.machine.plan import Plan
from rankmedic.supervision.machine.state import RunState, StagePhase, StageState
from rankmedic.supervision.planner.checkpoints import refuse_impossible, refuse_unmatched, unmatched_names
from rankmedic.supervision.planner.plans import make_plan, refuse_unused
from rankmedic.supervision.stage import Stage
from rankmedic.text.secrets import remember_secrets
from rankmedic.workloads.base import Workload, overlaps
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.ranks import Surroundings
from rankmedic.workloads.command.workload import CommandWorkload
from rankmedic.workloads.launches import Launch
from rankmedic.workloads.loading.process import Waiting

_RELAUNCH = "-launch"


class Admission:
    def __init__(
        self,
        run: RunState,
        graph: StageGraph,
        tell: Callable[[RunEvent], None],
        patient: Callable[[Folder], Folder],
    ) -> None:
        self.run_id = new_run_id()
        self.is_resumed = False
        self.engines: dict[Stage, EngineMaker] = {}
        self.log: NightLog | None = None
        self.selection = Selection(run.settings.ranks)
        self._run = run
        self._graph = graph
        self._settings = run.settings
        self._tell = tell
        self._patient = patient
        self._by_key: dict[str, Stage] = {}
        self._by_url: dict[str, Stage] = {}

    def add(
        self, waiting: Waiting, after: StageState | None, expected: Sequence[str] | None = None
    ) -> tuple[list[Stage], list[Stage]]:
        """Put the launch's new stages into the graph. Return all its stages, and the new ones among them.

        `after` is the last stage that the script waited for. `expected` is as in `Surroundings`.
        """
        graph = self._graph
        known = len(graph.stages)
        found: list[Stage] = []
        earlier = [stage.state for stage in graph]
        for planned in waiting.launch.stages:
            if planned.work is None:
                stage = self._by_key[planned.key]
            else:
                workload = self._workload_of(planned.work, waiting.launch, expected)
                depends = [self._by_key[key].state for key in planned.parents]
                implied = [
                    each
                    for each in earlier
                    if each is after or overlaps(each.workload.output_folders, workload.source_folders)
                ]
                stage = self._launched_before(workload, found) or self._new_stage(workload, depends, implied, waiting)
            found.append(stage)
            self._by_key[planned.key] = self._by_url[stage.url] = stage
        graph.settle_home(found[-1])
        return found, graph.stages[known:]

    def survey(self, launch: Launch, arriving: Sequence[Stage]) -> None:
        """Read the folders of stages that have just been added. Nothing is written."""
        graph = self._graph
        states = [stage.state for stage in arriving]
        for stage in arriving:
            if stage.lease is None:
                stage.refresh()
        if graph.home in arriving:
            self._resume_open_run()
        for stage in arriving:
            stage.state.run = self._run_in(stage)
            self._tell(Surveyed(stage.state, stage.ledger, stage.state.markers))
        self.selection.apply(launch, [stage.state for stage in graph.stages], states)
        for state in states:
            if not state.workload.skips_completed:  # which markers count then depends on the selection
                self._tell(Surveyed(state, state.ledger, state.markers))
        if not launch.is_scripted:
            self.selection.refuse_if_unused(states)
        self._refuse_bad_declarations(states, may_launch_more=launch.is_scripted)
        if log := self._open_log(stage.ledger for stage in arriving):
            log.identify(graph, self.run_id)

    def plan(self, stages: Sequence[Stage], *, is_arrival: bool) -> Plan:
        """Gather the facts, and ask the planner. Nothing is written."""
        plan = make_plan(FactFinder(self._run, self._graph, self.log, is_arrival=is_arrival).facts(stages))
        for stage, own in zip(stages, plan.stages, strict=True):
            if is_arrival and own.reopenings:
                self.selection.apply_to_reopened(stage.state)
        return plan

    def _refuse_bad_declarations(self, arriving: Sequence[StageState], *, may_launch_more: bool) -> None:
        if not self._settings.options.stateless:
            return
        stages = [stage.state for stage in self._graph.stages]
        for state in arriving:
            refuse_impossible(state, self._settings)
        names = unmatched_names(stages, self._settings)
        if may_launch_more:
            names = [name for name in names if not may_be_in_a_later_stage(name, stages)]
        refuse_unmatched(names, stages)

    def _new_stage(
        self, workload: Workload, depends: Sequence[StageState], implied: Sequence[StageState], waiting: Waiting
    ) -> Stage:
        number = len(self._graph.stages) + 1
        if number > MAX_STAGES:
            raise PipelineError(f"a run may have at most {MAX_STAGES:,} stages")
        remember_secrets(workload.job.secrets)
        parents = sorted({*depends, *implied}, key=lambda each: each.number)
        state = StageState(workload=workload, number=number, selected=workload.ranks, parents=parents, depends=depends)
        stage = Stage(state, self._settings, self._tell)
        self.engines[stage] = self._settings.engine_for(workload.config, waiting)
        self._graph.add(stage)
        return stage

    def _open_log(self, ledgers: Iterable[Ledger] = ()) -> NightLog | None:
        """Once a logging folder has taken only new files, it does so without being told."""
        state = self._state_claimed_in(ledgers)
        if state and self._settings.only_new not in (None, state):
            raise PipelineError(f"this night has claimed its files in {state}, and --only-new now names another folder")
        if self.log is None and (url := self._settings.only_new or state):
            self.log = NightLog(make_contact(self._patient(Folder.open(url))), self._settings)
        return self.log

    def _state_claimed_in(self, ledgers: Iterable[Ledger]) -> str | None:
        """Return the folder of `--only-new` that the first of these ledgers with a claim names."""
        for ledger in ledgers:
            if ledger.claiming and (url := self._graph.lookup.real_url(ledger.claiming.state)):
                return url
        return None

    def was_completed(self, launch: Launch) -> str | None:
        """Return the launch's logging folder, if the last run there completed the night. Nothing is written."""
        work = launch.stages[-1].work
        assert work
        with chdir(launch.working_folder or os.getcwd()):
            if isinstance(work, Workload):
                own = Folder.on(work.folder.fs, work.folder.root)
            else:
                own = Folder.open(str(work.logging_dir))
        folder = self._patient(own)
        last = next(reversed(read_ledger(folder).runs.values()), None)
        if not (last and last.closed and last.closed.outcome == Outcome.COMPLETE):
            return None
        if (log := self._open_log()) and log.has_work_for(folder.url):
            return None
        return folder.url if len(read_markers(folder, last.opened.world_size)) == last.opened.world_size else None

    def refuse_unused_options(self) -> None:
        stages = [stage.state for stage in self._graph.stages]
        self.selection.refuse_if_unused(stages)
        self._refuse_bad_declarations((), may_launch_more=False)
        refuse_unused(self._run.wishes, stages, takes_only_new=self.log is not None)

    def announce(self, launch: Launch, arriving: Sequence[Stage]) -> None:
        """Put the stages into the journal, before any of them starts."""
        graph = self._graph
        for stage in arriving:
            for warning in stage.workload.warnings:
                stage.warn(warning)
            for alert in stage.workload.alerts:
                stage.open_journal().record(Alerted(alert=alert))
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

    def _workload_of(
        self, work: Workload | CommandDefinition, launch: Launch, expected: Sequence[str] | None
    ) -> Workload:
        if isinstance(work, Workload):
            return replace(work, folder=make_contact(self._patient(Folder.on(work.folder.fs, work.folder.root))))
        log = self._open_log()
        written = [url for stage in self._graph for url in self._graph.written_by(stage.state)]
        around = Surroundings(written, log.available if log else None, expected)
        with chdir(launch.working_folder or os.getcwd()):
            return CommandWorkload.of(work, self._patient, around, self._settings.spec)

    def _launched_before(self, workload: Workload, of_this_launch: Sequence[Stage]) -> Stage | None:
        """Return the stage that already has this very work, or None if a new stage is needed.

        In that case, an earlier stage with the same logging folder is retired.
        """
        known = self._by_url.get(workload.folder.url)
        if known is None or known.state.is_retired:
            return None
        is_same = (
            workload.skips_completed and workload.setup == known.setup and workload.world_size == known.state.world_size
        )
        is_over = known.state.phase is StagePhase.DONE and known not in of_this_launch
        markers = read_markers(known.folder, known.state.world_size) if is_over and workload.skips_completed else {}
        if not is_same and (markers or not is_over):
            raise PipelineError(
                f"two stages share the logging_dir {known.url}, so one's markers would pass for the other's"
            )
        if not is_over:
            return known
        if is_same and known.state.has_done_its_share and all(rank in markers for rank in workload.ranks):
            return known
        # If the same work was left incomplete, only the second try at it is reported.
        self._tell(Retired(known.state, is_reported=not is_same or known.state.is_complete))
        known.release()
        return None

    def _resume_open_run(self) -> None:
        """Take up the run that the last supervisor of these ranks did not close."""
        home = self._graph.home
        last = home.ledger.latest_runs().get((home.workload.ranks[0], home.workload.ranks[-1]))
        # With a damaged journal, the end of the run may be what was lost.
        if not last or home.ledger.damaged or self._settings.options.drop_inputs:
            return
        for stage in self._graph:
            log = stage.ledger.runs.get(last)
            if log and log.closed and (stage is home or not stage.state.is_shared):
                return
        self.run_id = last.partition(_RELAUNCH)[0]
        self.is_resumed = True

    def _run_in(self, stage: Stage) -> str:
        """Give each launch of one folder an id of its own, so that it has its own budgets and its own markers."""
        used = {each.state.run for each in self._graph.stages if each.url == stage.url and each is not stage}
        if not used and not any(run.startswith(self.run_id + _RELAUNCH) for run in stage.ledger.runs):
            return self.run_id
        ids = (f"{self.run_id}{_RELAUNCH}{number}" for number in count(2))
        return next(each for each in ids if each not in used and each not in stage.ledger.runs)
