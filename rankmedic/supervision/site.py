"""One stage's folder, for as long as a supervisor holds it: its lease, journal, pinned inputs and engine."""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from datatrove.executor import LocalPipelineExecutor

from rankmedic.analysis.explain.journal import insights
from rankmedic.analysis.history.outcomes import FOLDER as OUTCOMES
from rankmedic.analysis.history.outcomes import outcomes_of
from rankmedic.app.engines import engine_for
from rankmedic.diagnosis.build import RankStatus, build_stage, status_in_journal
from rankmedic.diagnosis.view import StageView
from rankmedic.engines.base import Engine
from rankmedic.errors import PipelineError, StorageError
from rankmedic.journal.lease import Lease
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.store import Heartbeats, Journal, encode, heartbeats_name, read_ledger
from rankmedic.model.events import Event, Found, Opened, Pinned, Result, Warned
from rankmedic.model.report import RankState
from rankmedic.storage.layout import EXECUTOR, check_reachable, read_launch, read_markers
from rankmedic.supervision.inputs import Inputs
from rankmedic.supervision.loop import StageLoop
from rankmedic.supervision.outputs import existence_check, merge_stats, stray_outputs
from rankmedic.supervision.settings import Settings
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.workloads.datatrove.load import Plan, Stage
from rankmedic.workloads.datatrove.packing import as_json, pack, step_names


class Site:
    def __init__(self, plan: Plan, stage: Stage, settings: Settings) -> None:
        """Refuses a stage that cannot run. Writes nothing."""
        self.stage, self.folder, self._settings = stage, stage.folder, settings
        self._name = settings.name or plan.name
        self._make_engine = engine_for(stage.executor)
        self._job = pack(plan, stage, settings.policy)
        self._description = as_json(stage)
        check_reachable(self.folder)
        launch = read_launch(self.folder)
        if launch and launch.world_size != stage.world_size:
            raise PipelineError(
                f"{self.folder.url} belongs to a run with world_size {launch.world_size}, and the executor has "
                f"tasks={stage.world_size}. Files would change rank: restore `tasks`, or use a new logging_dir."
            )
        self.selected = stage.ranks if settings.ranks is None or stage is not plan.stages[-1] else settings.ranks
        if outside := [rank for rank in self.selected if rank not in stage.ranks]:
            raise PipelineError(f"--ranks names {min(outside)}, but the ranks are {stage.ranks[0]}-{stage.ranks[-1]}")
        self.ledger, self.markers = Ledger(), dict[int, float]()
        self.completed: set[int] = set()
        self.lease: Lease | None = None
        self.journal: Journal | None = None
        self.loop: StageLoop | None = None
        self.blocked: str | None = None
        """Why the stage was not started."""
        self.flow_run: str | None = None
        self._engine: Engine | None = None
        self._inputs: Inputs | None = None
        self._wrote_beats = False

    def hold(self) -> None:
        if self.lease is None:
            lease = Lease(self.folder, self.stage.ranks)
            lease.acquire()
            self.lease = lease

    def read(self, run: str | None = None) -> None:
        """Catch up with the folder."""
        if self.journal is None:
            self.ledger = read_ledger(self.folder)
        self.markers = read_markers(self.folder, self.stage.world_size)
        marked = self.ledger.completed(self.markers)
        if not self.stage.executor.skip_completed:
            done = {
                rank
                for rank in marked
                if (last := self.ledger.last(rank)) and last.run == run and last.result is Result.SUCCEEDED
            }
            marked = done | {rank for rank in marked if rank not in self.selected}
        self.completed.clear()
        self.completed.update(marked)

    def be_patient(self, give_up: Callable[[], object]) -> None:
        """From here on an outage is waited out. Before, a failure is bad input, and must be named in seconds."""
        self.folder = replace(self.folder, patience=self._settings.policy.storage_patience, give_up=give_up)
        if self.journal:
            self.journal.folder = self.folder

    def open_journal(self, run: str) -> Journal:
        if self.journal is None:
            self.journal = Journal(self.folder, self.ledger, run)
            stage = self.stage
            self.journal.record(
                Opened(
                    pipeline=self._name,
                    host=socket.gethostname(),
                    engine=type(stage.executor).__name__,
                    world_size=stage.world_size,
                    first=stage.ranks[0],
                    last=stage.ranks[-1],
                    steps=step_names(stage),
                    queues=not isinstance(stage.executor, LocalPipelineExecutor),
                    flow_run=self.flow_run,
                )
            )
        return self.journal

    @property
    def left_open(self) -> set[int]:
        """The ranks whose last attempt has not ended, as a dead supervisor leaves them."""
        return {rank for rank, own in self.ledger.attempts.items() if own[-1].ended is None and rank in self.selected}

    @property
    def to_do(self) -> list[int]:
        left_open = self.left_open
        return sorted(rank for rank in self.selected if rank not in self.completed or rank in left_open)

    def took_part(self, run: str) -> bool:
        return any(attempts[-1].run == run for attempts in self.ledger.attempts.values())

    def pin(self, *, store: bool = True) -> Inputs:
        if self._inputs is None:
            inputs = Inputs(replace(self.stage, folder=self.folder), self.ledger)
            inputs.pin(self.markers, store=store)
            self._inputs = inputs
        return self._inputs

    def launch(self, run: str, on_event: Callable[[Event], None], keep_going: Callable[[], bool]) -> StageLoop:
        journal, inputs = self.open_journal(run), self.pin()
        journal.record(Pinned(files=inputs.files))
        for repair in inputs.repairs(self.completed, {}):
            journal.record(repair)
        self.folder.write(EXECUTOR, self._description)
        self._engine = self._make_engine(self._job, journal, self._settings)
        assert self.lease
        self.lease.on_renew = self._write_beats
        self.loop = StageLoop(
            journal,
            self._engine,
            inputs,
            self._settings,
            dict(self.markers),
            self.completed,
            on_event=on_event,
            keep_going=keep_going,
        )
        self.loop.launch(self.to_do)
        return self.loop

    def finish(self, run: str) -> None:
        """Merge the stats, and look over the input and the output once more."""
        journal = self.open_journal(run)
        warnings, took_part = [], self.took_part(run)
        self.read(run)
        merged: set[int] = set()
        # Another machine may finish meanwhile, and the last writer must have seen all ranks.
        while self.completed != merged and (took_part or self.folder.info("stats.json") is None):
            merged = set(self.completed)
            warnings = merge_stats(self.folder, merged)
            if len(self.stage.ranks) < self.stage.world_size:
                self.read(run)
        if self._inputs:
            try:
                if self.loop:
                    self._inputs.look_again()
            except StorageError as error:
                warnings.append(f"Late or changed input would have gone unnoticed: {error}")
            began = {rank: a[-1].started.at for rank, a in self.ledger.attempts.items() if a[-1].run == run}
            for repair in self._inputs.repairs(self.completed, began):
                journal.record(repair)
            warnings += self._inputs.warnings()
        warnings += stray_outputs(self.ledger, self.stage.ranks, self.completed, existence_check(self.stage))
        for text in warnings:
            self.warn(text)
        if took_part:
            self.folder.write(f"{OUTCOMES}/{run}.json", encode(outcomes_of(self.ledger, run, self.completed)))
            for text in insights(self.ledger, self._inputs.pins if self._inputs else [], self.stage.world_size, {run}):
                journal.record(Found(text=text))
        journal.flush()

    def warn(self, text: str) -> None:
        assert self.journal
        self.journal.record(Warned(text=redact(printable(text))))

    def end_engine(self) -> None:
        if self._engine:
            self._engine.close()
            self._engine = None

    def release(self) -> None:
        self.end_engine()
        if self.lease:
            self.lease.release()
            self.lease = None
        if self._wrote_beats and self.journal and not (self.loop and self.loop.running):
            with suppress(StorageError):
                self.stage.folder.remove(heartbeats_name(self.journal.invocation))

    def view(self, run: str, *, live: bool = False) -> StageView:
        heartbeats = (
            {heartbeat.rank: heartbeat for heartbeat in self._engine.heartbeats()} if self._engine and live else {}
        )
        queues = bool(self.ledger.spools) and not isinstance(self.stage.executor, LocalPipelineExecutor)

        def status(rank: int) -> RankStatus:
            if rank not in self.stage.ranks:
                return RankState.ELSEWHERE
            if rank not in self.selected:
                return RankState.NOT_SELECTED
            if not (attempts := self.ledger.of_run(rank, run)):
                return RankState.WAITING if live and not (self.loop and self.loop.halted) else RankState.NEVER_STARTED
            if attempts[-1].ended is None and live and rank not in heartbeats:
                return RankState.WAITING
            if attempts[-1].ended is None and queues and not live:
                return RankState.LEFT_WITH_SCHEDULER
            return status_in_journal(attempts, live=live)

        size = self.stage.world_size
        incomplete = ((rank, status(rank)) for rank in range(size) if rank not in self.completed)
        stage = build_stage(redact(self.folder.url), size, self.completed, incomplete, self.ledger, {run}, heartbeats)
        if self.blocked:
            stage = replace(stage, decisions=tuple(dict.fromkeys((*stage.decisions, self.blocked))))
        return StageView(stage, self.ledger, {run}, self.markers, heartbeats)

    def _write_beats(self) -> None:
        engine, journal = self._engine, self.journal
        if engine and journal and (heartbeats := engine.heartbeats()):
            self._wrote_beats = True
            self.stage.folder.write(heartbeats_name(journal.invocation), encode(Heartbeats(tuple(heartbeats))))
