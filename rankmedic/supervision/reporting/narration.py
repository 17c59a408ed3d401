"""Tells the log what happens, as it happens."""

import logging
import time
from collections import defaultdict

from rankmedic.diagnosis.state import input_names
from rankmedic.journal.ledger import failures, has_recovered
from rankmedic.model.events import Decided, Ended, Event, Judged, Result
from rankmedic.outputs.table import plain_table
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.machine.state import RunState, StagePhase, StageState
from rankmedic.supervision.reporting.report import view_of
from rankmedic.text.redact import redact
from rankmedic.text.words import count, some

QUIET_SECONDS = 60

log = logging.getLogger(__name__)
rank_log = logging.getLogger(f"{__name__}.ranks")
"""The logger for lines about single ranks, of which a large stage has many."""


class Listener:
    """Follows a run, and changes nothing in it."""

    def on_record(self, stage: StageState, record: Event) -> None:
        """The state machine has added this to a stage's ledger."""

    def on_tick(self) -> None:
        """Is called several times a second."""


class Narrator(Listener):
    """Logs one line for each failure, recovery and decision; a tally at each tenth of the stage, and each minute."""

    def __init__(self, run: RunState, graph: StageGraph) -> None:
        self._run, self._graph = run, graph
        self._tallied_at: dict[StageState, float] = defaultdict(time.monotonic)
        self._tabled_at: dict[StageState, float] = defaultdict(time.monotonic)

    def on_record(self, stage: StageState, record: Event) -> None:
        if isinstance(record, Judged):
            verdict, decision = record.verdict, record.decision
            inputs = some(input_names(stage.ledger.attempts[record.rank][-1]), 3)
            who = f"Rank {stage.ledger.numbering.number(record.rank)}"
            if inputs:
                who += f" ({inputs})"
            text = f"{who}: {verdict.phrase} ({verdict.line:.160}). {decision.reason}"
            rank_log.log(logging.WARNING if decision.retry else logging.ERROR, "%s", self._with_stage(stage, text))
        elif isinstance(record, Decided):
            log.warning("%s", self._with_stage(stage, record.text))
        elif isinstance(record, Ended) and record.result is Result.SUCCEEDED:
            attempts = stage.ledger.of_run(record.rank, stage.run)
            if has_recovered(attempts):
                retries = count(len(failures(attempts)), "retry", "retries")
                number = stage.ledger.numbering.number(record.rank)
                rank_log.info("%s", self._with_stage(stage, f"Rank {number} recovered after {retries}."))
            if len(stage.completed) % max(1, stage.world_size // 10) == 0:
                self._tally(stage)

    def on_tick(self) -> None:
        for stage in self._running():
            if time.monotonic() - self._tallied_at[stage] >= QUIET_SECONDS:
                self._tally(stage)
            if 0 < self._run.settings.policy.table_interval <= time.monotonic() - self._tabled_at[stage]:
                self._tabled_at[stage] = time.monotonic()
                steps = view_of(self._graph[stage], live=True).report.steps
                log.info("%s", self._with_stage(stage, f"Steps so far:\n{plain_table(steps)}"))

    def _running(self) -> list[StageState]:
        return [stage for stage in self._run.active if stage.phase is StagePhase.RUNNING]

    def _tally(self, stage: StageState) -> None:
        self._tallied_at[stage] = time.monotonic()
        running = f", {stage.queue.running:,} under way" if stage.queue and stage.queue.running else ""
        text = f"{len(stage.completed):,} of {count(stage.world_size, 'rank')} complete{running}."
        log.info("%s", self._with_stage(stage, text))

    def _with_stage(self, stage: StageState, text: str) -> str:
        """Name the stage before the text, if several are running."""
        return f"{redact(stage.url)}: {text}" if len(self._running()) > 1 else text
