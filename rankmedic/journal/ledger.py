"""The state that a journal's events add up to."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from rankmedic.journal.attempts import Attempt, AttemptsByRank
from rankmedic.model import events
from rankmedic.model.alerts import Alert
from rankmedic.model.events import Ended, Event, Judged, Opened, Result, Started
from rankmedic.model.kinds import Behavior
from rankmedic.model.locations import Redacted, Sealed
from rankmedic.model.messages import State
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Leftovers
from rankmedic.model.report import Outcome
from rankmedic.text.ranges import Numbering, is_in_spans

NOTICE = "notice: "
"""Begins the name of a message on a run that goes on."""


@dataclass
class RunLog:
    """What one run, over all its invocations, recorded apart from its attempts."""

    opened: Opened
    decisions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Those of its latest invocation, which looks at everything again."""
    findings: list[str] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    set_aside: list[events.SetAside] = field(default_factory=list)
    redo_requests: set[str | None] = field(default_factory=set)
    waiting: events.Waiting | None = None
    advice: str | None = None
    posted: events.Posted | None = None
    last_summary: str | None = None
    """That its latest invocation set out to send."""
    summaries: dict[str, events.Sent | None] = field(default_factory=dict)
    """None for a summary that was being sent."""
    closed: events.Closed | None = None
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The times of the first and the last event of each invocation."""

    @property
    def is_summarised(self) -> bool:
        """Whether all recipients got the summary of the latest invocation."""
        sent = self.summaries.get(self.last_summary or "")
        return sent is not None and sent.error is None


@dataclass
class Ledger:
    attempts: AttemptsByRank = field(default_factory=AttemptsByRank)
    ranks_with_skips: set[int] = field(default_factory=set)
    runs: dict[str, RunLog] = field(default_factory=dict)
    hosts: dict[str, Mapping[str, str | int]] = field(default_factory=dict)
    files: Mapping[int, int] = field(default_factory=dict)
    spools: list[str] = field(default_factory=list)
    submissions: dict[float, events.Submitted] = field(default_factory=dict)
    drops: dict[str, events.InputDropped] = field(default_factory=dict)
    """By the digest of each file's URL."""
    pins: tuple[str, ...] = ()
    configured: events.Configured | None = None
    ancestors: Mapping[str, str] = field(default_factory=dict)
    """The version of each earlier stage's output with which the completed ranks agree."""
    starts: list[float] = field(default_factory=list)
    """When each invocation that had ranks to run began."""
    reopenings: list[events.Reopened] = field(default_factory=list)
    passed_over: tuple[Sealed, ...] = ()
    must_pin_anew: bool = False
    redo_all_at: float | None = None
    """When `--redo all` was given, if no run has been complete since."""
    declared: events.Declared = field(default_factory=events.Declared)
    claiming: events.Claiming | None = None
    published: events.Published = field(default_factory=events.Published)
    verified_with_keep_at: float = 0
    own_files_moved: dict[str, float] = field(default_factory=dict)
    """When each file of the user's own code was last set aside, by key."""
    inspections: dict[tuple[int, int], events.Inspected] = field(default_factory=dict)
    """By rank and attempt."""
    taken: dict[str, float] = field(default_factory=dict)
    """When a script took each of these files or folders of the output."""
    damaged: set[str] = field(default_factory=set)
    """The files of the journal that could be read only in part, since the stage last started over."""
    written: dict[str, float] = field(default_factory=dict)
    """When each invocation last wrote, by the storage's clock."""

    def apply(self, run: str, invocation: str, event: Event) -> None:
        match event:
            case Opened():
                log = self.runs[run] = self.runs.pop(run, RunLog(event))
                log.opened = replace(event, at=log.opened.at)
                log.warnings, log.findings, log.alerts, log.last_summary = [], [], [], None
                log.waiting = None
            case Started():
                attempt = Attempt(
                    run, invocation, event, None, None, None, self.configured, len(self.reopenings), invocation
                )
                self.attempts.put(event.rank, [*self.attempts.get(event.rank, ()), attempt])
            case Ended() | Judged():
                self._amend_last(run, invocation, event)
            case events.Spooled():
                self.spools.append(event.folder)
            case events.Submitted():
                self.submissions[event.at] = event
            case events.HostSeen():
                self.hosts[event.host] = event.machine
            case events.InputDropped():
                self.drops[event.key] = event
            case events.InputRestored():
                self.drops.pop(event.key, None)
            case events.Configured():
                self.configured, self.ancestors = event, event.ancestors
                self.starts.append(event.at)
            case events.Compared():
                self.ancestors = event.ancestors
            case events.PassedOver():
                self.passed_over = event.locations
            case events.Reopened():
                self.reopenings.append(event)
                self.must_pin_anew |= event.whole
                if event.whole:
                    self.damaged.clear()
                if (event.request or "").lower() == "all":
                    self.redo_all_at = event.at
                self.runs[run].redo_requests.add(event.request)
            case events.SetAside():
                self.runs[run].set_aside.append(event)
                self.own_files_moved |= dict.fromkeys(event.own_files, event.at)
            case events.Declared():
                if not set(event.output_dirs) <= set(self.declared.output_dirs):
                    self.inspections.clear()  # they did not look in the new folder
                self.declared = event
            case events.Claiming():
                self.claiming = event
            case events.Published():
                self.published = event
                if event.verified and self.declared.leftovers is Leftovers.KEEP:
                    self.verified_with_keep_at = event.at
            case events.Inspected():
                self.inspections |= dict.fromkeys(event.attempts, event)
            case events.OutputTaken():
                self.taken |= dict.fromkeys(event.keys, event.at)
            case events.Alerted():
                self.runs[run].alerts.append(event.alert)
            case events.Decided():
                self.runs[run].decisions.append(event.text)
            case events.Warned():
                self.runs[run].warnings.append(event.text)
            case events.Sending() | events.Sent():
                self.runs[run].summaries[event.summary] = event if isinstance(event, events.Sent) else None
                if not event.summary.startswith(NOTICE):
                    self.runs[run].last_summary = event.summary
            case events.Waiting():
                self.runs[run].waiting = event if event.reason else None
            case events.Posted():
                self.runs[run].posted = event
            case events.Advised():
                self.runs[run].advice = event.text
            case events.Found():
                self.runs[run].findings.append(event.text)
            case events.Pinned():
                self.files, self.pins, self.must_pin_anew = event.files, event.pins, False
            case events.Closed():
                self.runs[run].closed = event
                if event.outcome == Outcome.COMPLETE:
                    self.redo_all_at = None
        if run in self.runs:
            first, last = self.runs[run].spans.get(invocation, (event.at, event.at))
            self.runs[run].spans[invocation] = first, max(last, event.at)

    @property
    def has_scheduler_jobs(self) -> bool:
        """Say whether its attempts go on without a supervisor."""
        return bool(self.spools or self.submissions)

    @property
    def numbering(self) -> Numbering:
        return Numbering(next(reversed(self.runs.values())).opened.task_ids if self.runs else ())

    @property
    def is_command(self) -> bool:
        return bool(self.runs) and not any(log.opened.steps for log in self.runs.values())

    @property
    def dropped(self) -> list[Redacted]:
        """The files that the user has dropped."""
        return sorted(drop.url for drop in self.drops.values() if not drop.is_withdrawn_output)

    def last(self, rank: int) -> Attempt | None:
        return self.attempts[rank][-1] if rank in self.attempts else None

    def of_run(self, rank: int, run: str) -> list[Attempt]:
        return [attempt for attempt in self.attempts.get(rank, ()) if attempt.run == run]

    def latest_runs(self) -> dict[tuple[int, int], str]:
        """The latest run of each machine's share of the ranks."""
        opened = [(run, log.opened) for run, log in self.runs.items()]  # a command's stage may have grown
        return {(each.first, each.last): run for run, each in opened if each.world_size == opened[-1][1].world_size}

    def has_last_word(self, attempt: Attempt, file_time: float) -> bool:
        """Return False if a rank's log or marker was written after the journal, by a run without a supervisor."""
        return file_time <= self.written.get(attempt.invocation, math.inf) + 1

    def completed(self, markers: Mapping[int, float]) -> RankSet:
        """Return the marked ranks, less those that were reopened or that a later attempt began to overwrite."""
        return RankSet(rank for rank, time in markers.items() if not self._is_outdated(rank, time))

    def completing_attempt(self, rank: int, marker_time: float) -> Attempt | None:
        """Return the attempt that wrote a rank's marker, unless a run without a supervisor did."""
        last = self.last(rank)
        if last and (last.ended is None or (last.result is Result.SUCCEEDED and self.has_last_word(last, marker_time))):
            return last
        return None

    def reopened_since(self, rank: int, attempt: Attempt | None) -> list[events.Reopened]:
        later = self.reopenings[attempt.reopenings if attempt else 0 :]
        return [each for each in later if is_in_spans(rank, each.spans)]

    def is_overtaken(self, rank: int) -> bool:
        """Say whether the rank was reopened during its open attempt, whose result then no longer counts."""
        last = self.last(rank)
        return last is not None and last.ended is None and bool(self.reopened_since(rank, last))

    def _amend_last(self, run: str, invocation: str, event: Ended | Judged) -> None:
        attempts = self.attempts.get(event.rank)
        if not attempts or attempts[-1].started.attempt != event.attempt:
            return
        *earlier, last = attempts
        if isinstance(event, Judged):
            amended = [replace(last, run=run, invocation=invocation, judged=event)]
            if event.decision.skips:
                self.ranks_with_skips.add(event.rank)
        elif event.state == State.WITHDRAWN:
            amended = []
        else:
            machine = self.hosts.get(event.progress.host) if event.progress else None
            amended = [replace(last, run=run, invocation=invocation, ended=event, machine=machine)]
        self.attempts.put(event.rank, [*earlier, *amended])

    def _is_outdated(self, rank: int, marker_time: float) -> bool:
        if not self.reopenings and rank not in self.attempts.eventful:
            return False
        last = self.last(rank)
        if self.is_overtaken(rank) or any(marker_time <= e.marked_until for e in self.reopened_since(rank, last)):
            return True
        return last is not None and last.result is not Result.SUCCEEDED and is_old_marker(last.started, marker_time)


def left_out(own: Ledger, others: Iterable[Ledger]) -> set[str]:
    """Return the keys of the files that a stage does not read. The user's drops hold for all stages of a run."""
    by_user = {key for ledger in others for key, drop in ledger.drops.items() if not drop.is_withdrawn_output}
    return by_user | own.drops.keys()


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


def has_recovered(attempts: Iterable[Attempt]) -> bool:
    """Say whether a rank that completed had failed before, and did not merely leave its failed inputs out."""
    judged = failures(attempts)
    return bool(judged) and not any(each.decision.leaves_out for each in judged)
