"""The state that a journal's events add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from rankmedic.model import events
from rankmedic.model.events import Ended, Event, Judged, Opened, Result, Started
from rankmedic.model.kinds import Behavior
from rankmedic.model.messages import State

NOTICE = "notice: "
"""Begins the name of a message on a run that goes on."""


@dataclass(frozen=True, slots=True)
class Attempt:
    run: str
    invocation: str
    started: Started
    ended: Ended | None = None
    judged: Judged | None = None
    machine: Mapping[str, str | int] | None = None
    """The properties of its host when it ended."""

    @property
    def host(self) -> str | None:
        return self.ended.progress.host if self.ended and self.ended.progress else None

    @property
    def result(self) -> Result | None:
        return self.ended.result if self.ended else None


@dataclass
class RunLog:
    """What one run, over all its invocations, recorded apart from its attempts."""

    opened: Opened
    decisions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Those of its latest invocation, which looks at everything again."""
    findings: list[str] = field(default_factory=list)
    posted: events.Posted | None = None
    last_summary: str | None = None
    """That its latest invocation set out to send."""
    summaries: dict[str, events.Sent | None] = field(default_factory=dict)
    """None for a summary that was being sent."""
    closed: bool = False

    @property
    def is_summarised(self) -> bool:
        """Whether Slack got the summary of the latest invocation."""
        sent = self.summaries.get(self.last_summary or "")
        return sent is not None and sent.error is None


@dataclass
class Ledger:
    attempts: dict[int, list[Attempt]] = field(default_factory=dict)
    runs: dict[str, RunLog] = field(default_factory=dict)
    hosts: dict[str, Mapping[str, str | int]] = field(default_factory=dict)
    files: Mapping[int, int] = field(default_factory=dict)
    spools: list[str] = field(default_factory=list)
    dropped: set[str] = field(default_factory=set)
    replaced: dict[str, str] = field(default_factory=dict)
    written: dict[str, float] = field(default_factory=dict)
    """When each invocation last wrote, by the storage's clock."""

    def apply(self, run: str, invocation: str, event: Event) -> None:
        match event:
            case Opened():
                log = self.runs[run] = self.runs.pop(run, RunLog(event))
                log.opened = replace(event, at=log.opened.at)
                log.warnings, log.findings, log.last_summary = [], [], None
            case Started():
                self.attempts.setdefault(event.rank, []).append(Attempt(run, invocation, event))
            case Ended() | Judged():
                attempts = self.attempts.get(event.rank, [])
                if attempts and attempts[-1].started.attempt == event.attempt:
                    last = replace(attempts[-1], run=run, invocation=invocation)
                    if isinstance(event, Ended) and event.state == State.WITHDRAWN:
                        attempts.pop()
                        if not attempts:
                            del self.attempts[event.rank]
                    elif isinstance(event, Ended):
                        machine = self.hosts.get(event.progress.host) if event.progress else None
                        attempts[-1] = replace(last, ended=event, machine=machine)
                    else:
                        attempts[-1] = replace(last, judged=event)
            case events.Spooled():
                self.spools.append(event.folder)
            case events.HostSeen():
                self.hosts[event.host] = event.machine
            case events.InputDropped():
                self.dropped.add(event.url)
            case events.InputReplaced():
                self.replaced[event.url] = event.stamp
            case events.Decided():
                self.runs[run].decisions.append(event.text)
            case events.Warned():
                self.runs[run].warnings.append(event.text)
            case events.Sending() | events.Sent():
                self.runs[run].summaries[event.summary] = event if isinstance(event, events.Sent) else None
                if not event.summary.startswith(NOTICE):
                    self.runs[run].last_summary = event.summary
            case events.Posted():
                self.runs[run].posted = event
            case events.Found():
                self.runs[run].findings.append(event.text)
            case events.Pinned():
                self.files = event.files
            case events.Closed():
                self.runs[run].closed = True

    def last(self, rank: int) -> Attempt | None:
        return self.attempts[rank][-1] if rank in self.attempts else None

    def of_run(self, rank: int, run: str) -> list[Attempt]:
        return [attempt for attempt in self.attempts.get(rank, ()) if attempt.run == run]

    def latest_runs(self) -> dict[tuple[int, int], str]:
        """The latest run of each machine's share of the ranks."""
        return {(log.opened.first, log.opened.last): run for run, log in self.runs.items()}

    def has_last_word(self, attempt: Attempt, log_time: float) -> bool:
        """False if the rank's log was written after the journal, by a run without a supervisor."""
        return log_time <= self.written[attempt.invocation] + 1

    def completed(self, markers: Mapping[int, float]) -> set[int]:
        """The marked ranks, less those whose output a later attempt began to overwrite and did not finish."""
        return {rank for rank, time in markers.items() if not self._outdated(self.last(rank), time)}

    @staticmethod
    def _outdated(attempt: Attempt | None, marker_time: float) -> bool:
        if attempt is None or attempt.started.old_marker is None or attempt.result is Result.SUCCEEDED:
            return False
        return is_old_marker(attempt.started, marker_time)


def is_old_marker(started: Started, marker_time: float) -> bool:
    # A listing gives milliseconds and a HEAD request whole seconds, which are never later.
    return started.old_marker is not None and marker_time <= started.old_marker + 0.001


def failures(attempts: Iterable[Attempt]) -> list[Judged]:
    return [attempt.judged for attempt in attempts if attempt.judged]


def failed_on(attempts: Iterable[Attempt]) -> list[str]:
    """The hosts of a rank's failures, but for those that a shared service or the rank's own appetite explains."""
    return [
        attempt.host
        for attempt in attempts
        if attempt.host and attempt.judged and (verdict := attempt.judged.verdict)
        if verdict.behavior is not Behavior.TRANSIENT_CONFLICT and verdict.needs not in ("memory", "time")
    ]
