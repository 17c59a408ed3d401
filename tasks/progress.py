"""What a run shows in Prefect as it goes: its log, its rounds of retries, a progress bar, and events."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from prefect import get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.events import emit_event

from rankmedic.app.notices import Begun, Diagnosed, Failure, Logged, Notice, Progressed, Recovered
from rankmedic.model.report import Report
from rankmedic.tasks.artifacts import artifact_key
from rankmedic.tasks.pacing import interval, pace
from rankmedic.text.ranges import format_ranks

# Prefect Cloud's rate limits are those of the whole account, so a stage that fails everywhere must not use them up.
MAX_RANK_EVENTS = 200
MAX_RANK_LINES = 200
PROMPT_ROUNDS = 20
"""After so many, failures are gathered into rounds that lie ever further apart."""
MAX_ROUND_GAP = 600


@task(name="diagnose", task_run_name="diagnose ranks {ranks:.40}", cache_policy=NO_CACHE, persist_result=False)
def show_verdicts(ranks: str, verdicts: dict[str, str]) -> None:
    """Show the supervisor's verdicts on one round of failed ranks."""
    get_run_logger().info("%s", "; ".join(f"{verdict}: {own}" for verdict, own in verdicts.items()))


@task(name="resubmit", task_run_name="resubmit ranks {ranks:.40}", cache_policy=NO_CACHE, persist_result=False)
def show_retries(ranks: str, logging_dir: str) -> None:
    """Show which ranks of one round the supervisor has queued for a retry."""
    get_run_logger().info("Ranks %s of %s are queued for a retry.", ranks, logging_dir)


class Progress:
    def __init__(self) -> None:
        self._name, self._logger = "", get_run_logger()
        self._counts: Counter[str] = Counter()
        self._failures: list[Failure] = []
        self._round_at = self._shown_at = 0.0
        self._began = time.monotonic()
        self._artifact: UUID | None = None
        self._latest: Progressed | None = None
        self._shown: Progressed | None = None

    def on_notice(self, notice: Notice) -> None:
        match notice:
            case Logged():
                self._log(notice)
            case Begun():
                self._name = notice.name
            case Progressed():
                self._latest = notice
            case Diagnosed(failures):
                self._failures += failures
                for each in failures:
                    facts = {"attempt": each.attempt, "line": each.line, "decision": each.decision}
                    self._emit_of_rank("failed", each, facts, final=not each.is_retried)
            case Recovered():
                self._emit_of_rank("recovered", notice, {"retries": notice.retries}, final=True)
        if time.monotonic() - self._round_at >= min(MAX_ROUND_GAP, 5 * (self._counts["rounds"] - PROMPT_ROUNDS)):
            self.show_round()

    def show_round(self) -> None:
        by_stage: dict[str, list[Failure]] = defaultdict(list)
        for failure in self._failures:
            by_stage[failure.logging_dir].append(failure)
        self._failures = []
        for url, failures in by_stage.items():
            self._counts["rounds"] += 1
            self._round_at = time.monotonic()
            phrases = dict.fromkeys(each.phrase for each in failures)
            with suppress(Exception):  # Prefect being down stops no rank
                show_verdicts(_ranks(failures), {p: _ranks([f for f in failures if f.phrase == p]) for p in phrases})
                if retried := [each for each in failures if each.is_retried]:
                    show_retries(_ranks(retried), url)

    def show_bar(self, *, is_last: bool = False) -> None:
        now = time.monotonic()
        if (latest := self._latest) is None or latest == self._shown:
            return
        if is_last:
            pace.wait()
        elif now - self._shown_at < interval(now - self._began) or not pace.has_spare():
            return
        self._shown_at = now
        with suppress(Exception):
            share, words = (
                100 * latest.completed / latest.ranks if latest.ranks else 100,
                f"{latest.completed:,} of {latest.ranks:,} ranks complete",
            )
            if self._artifact is None:
                self._artifact = UUID(str(create_progress_artifact(share, artifact_key(self._name, "progress"), words)))
            else:
                update_progress_artifact(self._artifact, share, words)
            self._shown = latest

    def finished(self, report: Report) -> None:
        causes = {group.phrase for stage in report.stages for group in stage.groups}
        payload = {"completed": report.completed, "world_size": report.world_size, "causes": sorted(causes)}
        payload["alerts"] = sorted({alert.kind.value for alert in report.alerts})
        self._emit("run.finished", {"rankmedic.outcome": report.outcome.value}, payload)

    def _log(self, line: Logged) -> None:
        self._counts["lines"] += line.is_about_a_rank
        if not line.is_about_a_rank or self._counts["lines"] <= MAX_RANK_LINES:
            self._logger.log(line.level, "%s", line.text)
        elif self._counts["lines"] == MAX_RANK_LINES + 1:
            self._logger.warning("No more lines about single ranks follow. The report will name them all.")

    def _emit_of_rank(self, what: str, of: Failure | Recovered, facts: dict[str, object], *, final: bool) -> None:
        self._counts[what] += 1
        if self._counts[what] <= MAX_RANK_EVENTS:
            labels = {
                "rankmedic.rank": str(of.rank),
                "rankmedic.phrase": of.phrase,
                "rankmedic.final": str(final).lower(),
            }
            self._emit(f"rank.{what}", labels, {"logging_dir": of.logging_dir, "rank": of.rank, **facts})

    def _emit(self, name: str, labels: dict[str, str], payload: dict[str, object]) -> None:
        resource = {"prefect.resource.id": f"rankmedic.pipeline.{self._name}", "prefect.resource.name": self._name}
        emit_event(f"rankmedic.{name}", resource | labels, payload=dict(payload))


def _ranks(failures: Sequence[Failure]) -> str:
    return format_ranks({each.rank for each in failures})
