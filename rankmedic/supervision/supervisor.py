"""The loop around the state machine: it tells it the news, and carries out its actions."""

import logging
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from rankmedic.audit.check import Findings
from rankmedic.errors import LeaseError, RankmedicError, StorageError, describe
from rankmedic.journal.lease import live_holders
from rankmedic.model.events import Alerted, Closed, Decided
from rankmedic.model.report import Report
from rankmedic.storage.folder import Folder
from rankmedic.supervision.files.success_files import SuccessFiles
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.launching.admission import Admission
from rankmedic.supervision.launching.revising import revise
from rankmedic.supervision.machine import actions as do
from rankmedic.supervision.machine import events as on
from rankmedic.supervision.machine.handle import handle
from rankmedic.supervision.machine.plan import Wishes
from rankmedic.supervision.machine.state import Moment, OpenLaunch, RunState, StagePhase
from rankmedic.supervision.reporting import report as reports
from rankmedic.supervision.reporting.narration import Listener, Narrator
from rankmedic.supervision.running import attempts, auditing
from rankmedic.supervision.running.preparing import prepare
from rankmedic.supervision.running.script_changes import ScriptChanges
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.stop import Stop, StopRequest
from rankmedic.text.redact import redact
from rankmedic.text.words import count
from rankmedic.workloads.launches import Answer, LaunchResult, ScriptEnd
from rankmedic.workloads.loading.process import Launches, Waiting

TICK_SECONDS = 0.25
_RANK_ACTIONS = (do.Submit, do.Classify, do.Withdraw, do.Avoid)

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, launches: Launches, first: Waiting, settings: Settings, stop: StopRequest) -> None:
        """Nothing is read or written yet."""
        self.run = RunState(settings, time.monotonic(), first.launch.is_scripted)
        self.run.wishes = Wishes(settings.redo, settings.options.drop_inputs)
        self.graph = StageGraph(self.run, first.launch)
        self.admission = Admission(self.run, self.graph, self.tell, self._patient)
        self.listeners: list[Listener] = [Narrator(self.run, self.graph)]
        self._launches = launches
        self._first = first
        self._stop = stop
        self._changes = ScriptChanges(self.graph)
        self._success_files = SuccessFiles(self.run)
        self._waiting: dict[OpenLaunch, Waiting] = {}
        self._due: list[do.Action] = []

    @property
    def leaves_jobs(self) -> bool:
        """Say whether a scheduler may still be running ranks."""
        return any(any(stage.ledger.attempts.unended()) for stage in self.graph if stage.queues)

    def open(self) -> None:
        """Admit the first launch. If that is refused, there is no run to report on."""
        self._admit(self._first)
        if self.admission.is_resumed:
            log.info("Resuming run %s, whose supervisor did not finish.", self.admission.run_id)

    def supervise(self) -> None:
        """Return once the stages are audited and the claims are closed. An error stops the run, and is not raised."""
        news = self._launches.news
        while not self.run.is_over:
            news.clear()
            self._take_news()
            self.tell(on.Tick())
            if self._due:
                self._carry_out_due()
            elif not self.run.is_over:
                self._idle()

    def report(self) -> Report:
        """Return the report of a run that is over, of which the journal keeps a copy."""
        if self._lost_lease():
            return reports.report_of(self.run, self.graph)
        return reports.final_report(self.run, self.graph, self.admission.run_id, is_resumed=self.admission.is_resumed)

    def close(self, report: Report | None) -> None:
        """A run that is not closed, as after a signal or an error, is resumed by the next invocation."""
        try:
            if report and (self.run.stop is None or self.run.stop.is_deliberate):
                for stage in self.graph.stages:
                    if stage.state.run in stage.ledger.runs:
                        stage.close_run(Closed(outcome=reports.own_outcome(report)))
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
                self.graph[action.stage].open_journal().append(action.record)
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
        self._take_exits()
        with self._stopping_on_error():
            while not self.run.stop and (message := self._launches.take()):
                self._hear_from_script(message)
        with self._stopping_on_error():
            for listener in self.listeners:
                listener.on_tick()

    def _take_exits(self) -> None:
        for stage in self._running():
            with self._stopping_on_error():
                assert stage.engine
                attempts.take_exits(stage, stage.engine.poll(0), self.graph.lookup)

    def _audit(self, stage: Stage) -> None:
        """While other stages are running, audit in another thread, and go on with their ranks here."""
        if self.admission.log:
            self.admission.log.note_other_nights_output(stage)
        is_beside = bool(self._running())
        snapshot = self.graph.snapshot(is_for_another_thread=is_beside)
        audit = partial(auditing.audit, stage, self.graph, snapshot, self.run.settings)
        self.tell(on.Audited(stage.state, self._audit_while_ranks_run(audit) if is_beside else audit()))

    def _audit_while_ranks_run(self, audit: Callable[[], Findings]) -> Findings:
        # What is due for the running stages goes ahead. The rest waits for the audit, as it would in one thread.
        running = {stage.state for stage in self._running()}
        going_ahead: list[do.Action] = []
        waiting: list[do.Action] = []
        for action in self._due:
            if isinstance(action, _RANK_ACTIONS) and action.stage in running:
                going_ahead.append(action)
            else:
                waiting.append(action)
        self._due = going_ahead
        news = self._launches.news
        try:
            with ThreadPoolExecutor(1, "rankmedic-audit") as pool:
                findings = pool.submit(audit)
                findings.add_done_callback(lambda _: news.set())
                self._carry_out_due()
                while not findings.done():
                    news.clear()
                    self._take_exits()
                    self.tell(on.TickDuringAudit())
                    if self._due:
                        self._carry_out_due()
                    elif not findings.done():
                        self._idle()
                return findings.result()
        finally:
            self._due += waiting

    def _running(self) -> list[Stage]:
        return [self.graph[stage] for stage in self.run.active if stage.phase is StagePhase.RUNNING]

    def _lost_lease(self) -> str | None:
        held = [self.graph.home, *(self.graph[stage] for stage in self.run.active)]
        for stage in held:
            if stage.lease and stage.lease.lost and not stage.is_removed():
                return stage.lease.lost
        return None

    def _hear_from_script(self, message: Waiting | ScriptEnd) -> None:
        if isinstance(message, ScriptEnd):
            self.tell(on.ScriptEnded(message))
        if self.run.is_scripted:
            self._changes.after_code()
        if isinstance(message, Waiting):
            self._admit(message)

    def _admit(self, waiting: Waiting) -> None:
        """Plan a launch, and carry the plan out. If it is refused, none of its stages joins the run."""
        graph = self.graph
        known = len(graph.stages)
        due_before = self._due
        self._due = []
        try:
            stages, arriving = self.admission.add(waiting, self.run.last_completed)
            if known:
                self._changes.share_pins(arriving)
            else:
                graph.home.hold()
                earlier = graph.earlier_plan
                self.run.has_finished_before = bool(earlier and (earlier.script is None or earlier.script.is_finished))
            self.admission.survey(waiting.launch, arriving)
            states = [stage.state for stage in arriving]
            self._carry_out(do.MakePlan(states, is_arrival=True))
            while self._due:
                self._carry_out(self._due.pop(0))
            for stage in arriving:
                if stage.state.to_do and not stage.state.parents:
                    stage.hold()
        except BaseException:
            for stage in graph.remove_after(known):
                stage.release()
            raise
        finally:
            self._due = due_before
        launch = OpenLaunch(waiting.launch, [stage.state for stage in stages])
        self._waiting[launch] = waiting
        self.tell(on.Launched(launch, states))
        with self._stopping_on_error():
            self.admission.announce(waiting.launch, arriving)

    def _idle(self) -> None:
        now = time.monotonic()
        pause = TICK_SECONDS
        for stage in self._running():
            assert stage.state.queue
            pause = min(pause, stage.state.queue.schedule.sleep(now))
            with self._stopping_on_error():
                stage.record()
        self._launches.news.wait(pause)

    def _carry_out_due(self) -> None:
        while self._due:
            with self._stopping_on_error():
                self._carry_out(self._due.pop(0))

    def _carry_out(self, action: do.Action) -> None:
        match action:
            case do.MakePlan(states, is_arrival):
                stages = [self.graph[state] for state in states]
                for stage in stages:
                    if stage.state.is_shared and not is_arrival:
                        stage.refresh()  # another machine may have started it over already
                self.tell(on.Planned(states, self.admission.plan(stages, is_arrival=is_arrival)))
            case do.Claim(states, plan):
                assert self.admission.log
                assert plan.claim
                has_won = self.admission.log.append(plan.claim)
                self.tell(on.Claimed(states, plan) if has_won else on.ClaimLost(states, plan))
            case do.Reply(launch, result):
                self._reply(launch, result)
            case do.StopScript():
                self._launches.end_script()
            case do.CheckScript() if not self._lost_lease():
                self._check_script()
            case do.CloseNight() if not self._lost_lease():
                self._close_night()
            case do.MarkFolders() if not self._lost_lease():
                self._success_files.update(self.graph.lookup)
            case do.StageAction():
                self._carry_out_for(self.graph[action.stage], action)

    def _carry_out_for(self, stage: Stage, action: do.StageAction) -> None:
        run, graph, engine = self.run, self.graph, stage.engine
        match action:
            case do.LookAtParent():
                _look_at(graph[action.parent], stage)
            case do.Revise():
                revise(stage, action.plan, graph.lookup)
            case do.Prepare():
                prepare(run, graph, stage, self.admission.engines.pop(stage), self.admission.log)
            case do.Submit() if engine:
                attempts.submit(run, stage, engine, action.attempts, graph.lookup)
            case do.Classify() if engine:
                for rank in action.ranks:
                    attempts.classify(stage, engine, rank)
                stage.record()
            case do.Withdraw() if engine and stage.state.queue:
                attempts.take_exits(stage, engine.withdraw(), graph.lookup)
                if held_back := stage.state.queue.schedule.queued:
                    failed = count(run.settings.policy.breaker, "rank")
                    cause = stage.state.queue.breaker.cause
                    effect = f"the breaker starts no more ({count(held_back, 'rank')} held back)"
                    self._record_decision(stage, f"{failed} failed with {cause} and none succeeded, so {effect}.")
            case do.Avoid(_, host, ranks) if engine and engine.can_avoid(host):
                engine.exclude(host)
                proof = f"{stage.ledger.numbering.name(ranks)} failed on it and succeeded elsewhere"
                self._record_decision(stage, f"{host} is excluded from here on: {proof}.")
            case do.Cancel() if engine:
                attempts.take_exits(stage, engine.cancel(), graph.lookup)
            case do.Close():
                auditing.close(stage, graph)
            case do.Audit() if not (self._lost_lease() or stage.is_removed()):
                self._audit(stage)
            case do.RecheckAncestors():
                auditing.recheck(graph.ancestors(stage), graph)
            case do.Release() if stage.url != graph.home.url:  # that lease keeps a second supervisor off the run
                stage.release()

    def _check_script(self) -> None:
        self._changes.recheck()
        self.graph.store_plan(self.graph)
        if self.run.script_end == ScriptEnd():
            self.admission.refuse_unused_options()
            if not self._first.launch.ends_at_named_stage and not self.graph.home.is_removed():
                self._changes.report_passed_over()

    def _close_night(self) -> None:
        assert self.admission.log
        is_complete = reports.report_of(self.run, self.graph).ok and all(each.is_complete for each in self.run.current)
        closing = self.admission.log.close(self.graph, is_complete=is_complete)
        self.tell(on.NightClosed(closing))
        self.graph.home.record(*(Alerted(alert=alert) for alert in closing.own_alerts))

    def _record_decision(self, stage: Stage, text: str) -> None:
        decided = Decided(text=text)
        stage.record(decided)
        for listener in self.listeners:
            listener.on_record(stage.state, decided)

    def _reply(self, launch: OpenLaunch, result: LaunchResult) -> None:
        stages = [self.graph[stage] for stage in launch.stages]
        if self.run.is_scripted:
            launched = [] if result is LaunchResult.FAILED else stages
            self._changes.before_code(launched, are_over=launch.launch.blocks)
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
            cause = error if isinstance(error, RankmedicError) else RankmedicError(describe(error))
            self.tell(on.StopAsked(Stop.ERROR, cause))


def _look_at(parent: Stage, child: Stage) -> None:
    holders = live_holders(parent.folder)
    parent.refresh()
    if not parent.state.is_complete:
        missing = parent.state.world_size - len(parent.state.completed)
        log.info("Waiting for other machines to finish %s of %s.", count(missing, "rank"), redact(parent.url))
        for holder in holders:
            if any(rank not in parent.state.completed for rank in range(holder.first, holder.last + 1)):
                child.tell(on.OthersSeen(child.state))
                return
