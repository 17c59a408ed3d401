"""Follows a script from launch to launch. The stages that it does not wait for are supervised side by side."""

import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context

from rankmedic.errors import RankmedicError, StorageError, describe
from rankmedic.supervision.between import BetweenStages
from rankmedic.supervision.run import Run
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.stop import Stop
from rankmedic.workloads.base import LaunchResult, Plan, Script, ScriptEnd

WATCH_SECONDS = 1


class ScriptFollower:
    def __init__(self, run: Run, script: Script, supervise: Callable[[Stage], None]) -> None:
        self._run, self._script, self._supervise = run, script, supervise
        self._between = BetweenStages(run)
        self._ended: dict[Stage, threading.Event] = {}
        self._last_completed: Stage | None = None
        earlier = run.graph.earlier_plan
        self._has_finished_before = bool(earlier and (earlier.script is None or earlier.script.is_finished))

    def follow(self) -> None:
        """Return once the script has ended or is held at a launch, and no stage is under way."""
        run = self._run
        try:
            run.graph.script_end = self._launch_all()
        except RankmedicError as error:
            run.fail(error)
        except BaseException as error:
            run.stop.ask(Stop.INTERRUPT if isinstance(error, KeyboardInterrupt) else Stop.ERROR)
            raise
        finally:
            self._wait_for(list(self._ended))
        if run.graph.script_end:
            self._between.audit_again()
            run.graph.store_plan(run.graph)
        if run.graph.script_end == ScriptEnd():
            run.refuse_unused_options()

    def _launch_all(self) -> ScriptEnd | None:
        plan, stages = self._run.plan, list(self._run.graph)
        while result := self._launch(plan, stages):
            self._between.before_code(stages if result is not LaunchResult.FAILED else (), are_over=plan.blocks)
            step = self._resume(result)
            if not self._run.stop.reason:
                self._between.after_code()
            if not isinstance(step, Plan):
                return step
            if self._run.stop.reason:
                return None
            plan, stages = step, self._run.admit(step, self._last_completed)
            self._between.share_pins([stage for stage in stages if stage not in self._ended])
        return None

    def _launch(self, plan: Plan, stages: Sequence[Stage]) -> LaunchResult | None:
        """Return what to tell the script, or None if it must not go on."""
        run, arriving = self._run, [stage for stage in dict.fromkeys(stages) if stage not in self._ended]
        for stage in arriving:
            self._ended[stage] = threading.Event()
            if plan.blocks:
                self._see_through(stage)
            else:
                threading.Thread(target=copy_context().run, args=(self._in_thread, stage), daemon=True).start()
        if not plan.blocks:
            return None if run.stop.reason else LaunchResult.SUBMITTED
        self._wait_for(stages)
        if run.stop.reason:
            return None
        last = stages[-1]
        # Other machines may still be at work on a shared stage, which is then audited when a child needs it.
        is_wrong = any(run.audit(s).is_wrong for s in (*run.graph.ancestors(last), last) if s.is_complete)
        if is_wrong or any(stage.to_do for stage in stages):
            return LaunchResult.FAILED
        if any(rank not in stage.completed for stage in stages for rank in stage.workload.ranks):
            return None  # --ranks left some out
        self._last_completed = last if last.is_complete else self._last_completed
        return LaunchResult.WAS_COMPLETE if self._has_finished_before and not last.took_part else LaunchResult.COMPLETED

    def _see_through(self, stage: Stage) -> None:
        try:
            self._wait_for(stage.parents)
            self._supervise(stage)
        finally:
            self._ended[stage].set()

    def _in_thread(self, stage: Stage) -> None:
        with self._run.turns.taken():
            try:
                self._see_through(stage)
            except Exception as error:
                self._run.fail(error if isinstance(error, RankmedicError) else RankmedicError(describe(error)))

    def _wait_for(self, stages: Sequence[Stage]) -> None:
        with self._run.turns.given_up():
            for stage in stages:
                self._ended[stage].wait()

    def _resume(self, result: LaunchResult) -> Plan | ScriptEnd | None:
        is_back = threading.Event()
        can_interrupt = threading.current_thread() is threading.main_thread()
        watcher = threading.Thread(target=copy_context().run, args=(self._watch, is_back, can_interrupt), daemon=True)
        watcher.start()
        with self._run.turns.given_up():
            try:
                return self._script.resume(result)
            finally:
                is_back.set()
                watcher.join()

    def _watch(self, is_back: threading.Event, can_interrupt: bool) -> None:
        """Keep to the run's time limit and notices, and act on a cancellation, while the script's own code runs."""
        while not is_back.wait(WATCH_SECONDS):
            with self._run.turns.taken(), suppress(StorageError):
                self._run.keep_going(self._run.home)
            if self._run.stop.reason and can_interrupt and not is_back.is_set():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
