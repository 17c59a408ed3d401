"""What a run shows in Prefect as it goes: a progress artifact, and events for automations."""

from contextlib import suppress
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.events import emit_event

from rankmedic.journal.ledger import failures
from rankmedic.model.events import Ended, Event, Judged, Result
from rankmedic.model.report import Report
from rankmedic.supervision.run import Run
from rankmedic.supervision.stage import Stage
from rankmedic.tasks.reporting import artifact_key
from rankmedic.text.redact import redact

MAX_RANK_EVENTS = 1000
"""Of each kind in one flow run, so that a stage which fails everywhere does not flood the server."""


class PrefectEvents:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._emitted = {"failed": 0, "recovered": 0}
        self._artifact: UUID | None = None
        self._shown: int | None = None

    def on_event(self, stage: Stage, event: Event) -> None:
        if isinstance(event, Judged):
            verdict, decision = event.verdict, event.decision
            facts = {"attempt": event.attempt, "line": verdict.line, "decision": decision.reason}
            self._of_rank("failed", stage, event.rank, verdict.phrase, facts, final=not decision.retry)
        elif isinstance(event, Ended) and event.result is Result.SUCCEEDED:
            failed = failures(stage.ledger.of_run(event.rank, self._run.id))
            if failed:
                self._of_rank("recovered", stage, event.rank, failed[-1].verdict.phrase, {"retries": len(failed)})

    def show_progress(self) -> None:
        """It may wait on Prefect, and so is called from another thread than the run's."""
        done = sum(len(stage.completed) for stage in self._run.graph)
        total = sum(stage.world_size for stage in self._run.graph)
        if done == self._shown:
            return
        with suppress(Exception):
            words = f"{done:,} of {total:,} ranks complete"
            if self._artifact is None:
                key = artifact_key(self._run.name, "progress")
                self._artifact = UUID(str(create_progress_artifact(100 * done / total, key, words)))
            else:
                update_progress_artifact(self._artifact, 100 * done / total, words)
            self._shown = done

    def finished(self, report: Report) -> None:
        causes = {group.phrase for stage in report.stages for group in stage.groups}
        payload = {"completed": report.completed, "world_size": report.world_size, "causes": sorted(causes)}
        payload["alerts"] = sorted({alert.kind.value for alert in report.alerts})
        self._emit("run.finished", {"rankmedic.outcome": report.outcome.value}, payload)

    def _of_rank(
        self, what: str, stage: Stage, rank: int, phrase: str, facts: dict[str, object], *, final: bool = True
    ) -> None:
        self._emitted[what] += 1
        if self._emitted[what] <= MAX_RANK_EVENTS:
            labels = {"rankmedic.rank": str(rank), "rankmedic.phrase": phrase, "rankmedic.final": str(final).lower()}
            self._emit(f"rank.{what}", labels, {"logging_dir": redact(stage.folder.url), "rank": rank, **facts})

    def _emit(self, name: str, labels: dict[str, str], payload: dict[str, object]) -> None:
        resource = {
            "prefect.resource.id": f"rankmedic.pipeline.{self._run.name}",
            "prefect.resource.name": self._run.name,
        }
        emit_event(f"rankmedic.{name}", resource | labels, payload=dict(payload))
