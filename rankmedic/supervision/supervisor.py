"""The loop around the state machine: it tells it the news, and carries out its actions, all in one thread."""

import logging
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

from rankmedic.errors import LeaseError, RankmedicError, StorageError, describe
from rankmedic.journal.lease import live_holders
from rankmedic.model.events import Closed, Decided
from rankmedic.model.report import Report
from rankmedic.storage.folder import Folder
from rankmedic.supervision import actions as do
from rankmedic.supervision import attempts, auditing, reporting
from rankmedic.supervision import events as on
from rankmedic.supervision.admission import Admission
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.machine import handle
from rankmedic.supervision.narration import Listener, Narrator
from rankmedic.supervision.preparing import prepare
from rankmedic.supervision.script_changes import ScriptChanges
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.state import Moment, OpenLaunch, RunState, StagePhase
from rankmedic.supervision.stop import Stop, StopRequest
from rankmedic.text.ranges import name_ranks
from rankmedic.text.redact import redact
from rankmedic.text.words import count
from rankmedic.workloads.launches import Answer, LaunchResult, ScriptEnd
from rankmedic.workloads.loading.process import Launches, Waiting

TICK_SECONDS = 0.25

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, launches: Launches, first: Waiting, settings: Settings, stop: StopRequest) -> None:
        """Nothing is read or written yet."""
        self.run = RunState(settings, time.monotonic(), first.launch.is_scripted)
        self.graph = StageGraph(self.run, first.launch)
        self.admission = Admission(self.graph, settings, self.tell, self._patient)
        self.listeners: list[Listener] = [Narrator(self.run)]
        self._launches, self._first, self._stop = launches, first, stop
        self._changes = ScriptChanges(self.graph)
        self._waiting: dict[OpenLaunch, Waiting] = {}
        self._due: list[do.Action] = []

    @property
    def leaves_jobs(self) -> bool:
        """Say whether a scheduler may still be running ranks."""
        return any(any(stage.ledger.attempts.unended()) for stage in self.graph if stage.queues)

    def open(self) -> None:
        """Admit the first launch. If that is refused, there is no run to report on."""
        stages, arriving = self.admission.admit(self._first, None)
        earlier = self.graph.earlier_plan
        self.run.has_finished_before = bool(earlier and (earlier.script is None or earlier.script.is_finished))
        self._launch(self._first, stages, arriving)
        if self.admission.is_resumed:
            log.info("Resuming run %s, whose supervisor did not finish.", self.admission.run_id)

    def supervise(self) -> None:
        """Return once the script is over and no stage is under way. An error stops the run, and is not raised."""
        news = self._launches.news
        while not self.run.is_over:
            news.clear()
            self._take_news()
            self.tell(on.Tick())
            if self._due:
                self._carry_out_due()
            elif not self.run.is_over:
                self._idle()

    def conclude(self) -> Report:
        """Audit the stages that have not been audited, and return the report, of which the journal keeps a copy."""
        run, graph = self.run, self.graph
        if self._lost_lease():
            return reporting.report_of(run)
        with self._stopping_on_error():
            if run.is_scripted and run.script_end:
                self._changes.recheck()
                graph.store_plan(graph)
            if run.is_scripted and run.script_end == ScriptEnd():
                self.admission.refuse_unused_options()
        with self._stopping_on_error():
            for stage in (stage for stage in graph if stage.findings is None and not stage.is_removed()):
                auditing.audit(stage, graph, run.settings)
        with self._stopping_on_error():
            if new_files := self.admission.new_files:
                new_files.finish(is_complete=reporting.report_of(run).ok and all(s.is_complete for s in graph))
        return reporting.final_report(run, graph, self.admission.run_id, is_resumed=self.admission.is_resumed)

    def close(self, report: Report | None) -> None:
        """A run that is not closed, as after a signal or an error, is resumed by the next invocation."""
        try:
            if report and (self.run.stop is None or self.run.stop.is_deliberate):
                for stage in (stage for stage in self.graph.stages if stage.run in stage.ledger.runs):
                    stage.close_run(Closed(outcome=report.outcome))
        except StorageError as error:
            log.warning("The next invocation will take this run for unfinished: %s", error)
        finally:
            for stage in self.graph.stages:
                stage.close_engine()
                stage.release()

    def tell(self, event: on.RunEvent) -> None:
        """Records join the journal at once, so that it has them in the ledger's order. Other actions are queued."""
        for action in handle(self.run, event, Moment(time.monotonic(), round(time.time(), 3))):
            if isinstance(action, do.Store):
                cast(Stage, action.stage).open_journal().append(action.record)
                for listener in self.listeners:
                    listener.on_record(action.stage, action.record)
            else:
                self._due.append(action)

    def _patient(self, folder: Folder) -> Folder:
        patience = self.run.settings.policy.storage_patience
        return replace(folder, patience=patience, give_up=lambda: self._stop.reason or self.run.stop)

    def _take_news(self) -> None:
        if self._stop.reason:
            self.tell(on.StopAsked(self._stop.reason))
        with self._stopping_on_error():
            if lost := self._lost_lease():
                raise LeaseError(lost)
        for stage in self._running():
            with self._stopping_on_error():
                assert stage.engine
                attempts.take_exits(stage, stage.engine.poll(0), self.graph.lookup)
        with self._stopping_on_error():
            while not self.run.stop and (message := self._launches.take()):
                self._hear_from_script(message)
        with self._stopping_on_error():
            for listener in self.listeners:
                listener.on_tick()

    def _running(self) -> list[Stage]:
        return [cast(Stage, stage) for stage in self.run.active if stage.phase is StagePhase.RUNNING]

    def _lost_lease(self) -> str | None:
        held = (self.graph.home, *cast(list[Stage], self.run.active))
        return next((s.lease.lost for s in held if s.lease and s.lease.lost and not s.is_removed()), None)

    def _hear_from_script(self, message: Waiting | ScriptEnd) -> None:
        if isinstance(message, ScriptEnd):
            self.tell(on.ScriptEnded(message))
        if self.run.is_scripted:
            self._changes.after_code()
        if isinstance(message, Waiting):
            stages, arriving = self.admission.admit(message, self.run.last_completed)
            self._changes.share_pins(arriving)
            self._launch(message, stages, arriving)

    def _launch(self, waiting: Waiting, stages: Sequence[Stage], arriving: Sequence[Stage]) -> None:
        launch = OpenLaunch(waiting.launch, stages)
        self._waiting[launch] = waiting
        self.tell(on.Launched(launch, arriving))
        with self._stopping_on_error():
            self.admission.announce(waiting.launch, arriving)

    def _idle(self) -> None:
        now, pause = time.monotonic(), TICK_SECONDS
        for stage in self._running():
            assert stage.queue
            pause = min(pause, stage.queue.schedule.sleep(now))
            with self._stopping_on_error():
                stage.record()
        self._launches.news.wait(pause)

    def _carry_out_due(self) -> None:
        while self._due:
            with self._stopping_on_error():
                match self._due.pop(0):
                    case do.Reply(launch, result):
                        self._reply(launch, result)
                    case do.StopScript():
                        self._launches.end_script()
                    case action:
                        self._carry_out(action, cast(Stage, action.stage))

    def _carry_out(self, action: do.StageAction, stage: Stage) -> None:
        run, graph, engine = self.run, self.graph, stage.engine
        match action:
            case do.LookAtParent():
                _look_at(cast(Stage, action.parent), stage)
            case do.Prepare():
                prepare(run, graph, stage, self.admission.engines.pop(stage), self.admission.pinners.pop(stage, None))
            case do.Submit() if engine:
                attempts.submit(run, stage, engine, action.attempts)
            case do.Classify() if engine:
                for rank in action.ranks:
                    attempts.classify(stage, engine, rank)
                stage.record()
            case do.Withdraw() if engine and stage.queue:
                attempts.take_exits(stage, engine.withdraw(), graph.lookup)
                if held_back := stage.queue.schedule.queued:
                    self._decide(
                        stage,
                        f"{count(run.settings.policy.breaker, 'rank')} failed with {stage.queue.breaker.cause} and "
                        f"none succeeded, so the breaker starts no more ({count(held_back, 'rank')} held back).",
                    )
            case do.Avoid(_, host, ranks) if engine and engine.can_avoid(host):
                engine.exclude(host)
                proof = f"{name_ranks(ranks)} failed on it and succeeded elsewhere"
                self._decide(stage, f"{host} is excluded from here on: {proof}.")
            case do.Cancel() if engine:
                attempts.take_exits(stage, engine.cancel(), graph.lookup)
            case do.Close():
                auditing.close(stage, graph)
            case do.Audit() if not self._lost_lease():
                auditing.audit(stage, graph, run.settings)
            case do.RecheckAncestors():
                auditing.recheck(stage.ancestors(), graph)
            case do.Release() if stage.url != graph.home.url:  # that lease keeps a second supervisor off the run
                stage.release()

    def _decide(self, stage: Stage, text: str) -> None:
        stage.record(decided := Decided(text=text))
        for listener in self.listeners:
            listener.on_record(stage, decided)

    def _reply(self, launch: OpenLaunch, result: LaunchResult) -> None:
        stages = cast(Sequence[Stage], launch.stages)
        if self.run.is_scripted:
            self._changes.before_code(() if result is LaunchResult.FAILED else stages, are_over=launch.launch.blocks)
        stats = stages[-1].folder.read("stats.json") if result is LaunchResult.COMPLETED else None
        self._waiting.pop(launch).answer(Answer(result, stats))

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """After any fault, ours too, the ranks are still ended, and whoever is on call still gets the report."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, RankmedicError):
                log.error("%s", redact("".join(traceback.format_exception(error))))
            if self._stop.reason:
                self.tell(on.StopAsked(self._stop.reason))
            self.tell(
                on.StopAsked(
                    Stop.ERROR, error if isinstance(error, RankmedicError) else RankmedicError(describe(error))
                )
            )


def _look_at(parent: Stage, child: Stage) -> None:
    holders = live_holders(parent.folder)
    parent.refresh()
    if not parent.is_complete:
        missing = parent.world_size - len(parent.completed)
        log.info("Waiting for other machines to finish %s of %s.", count(missing, "rank"), redact(parent.url))
        if any(rank not in parent.completed for each in holders for rank in range(each.first, each.last + 1)):
            child.tell(on.OthersSeen(child))
