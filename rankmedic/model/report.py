"""The report. `to_dict` is what `--json` prints."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from enum import StrEnum
from typing import Any

from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.culprits import Culprit
from rankmedic.model.messages import StepStatus
from rankmedic.model.receipts import Documents, Dropped
from rankmedic.model.usage import Usage
from rankmedic.model.verdict import Verdict

ENDED_AT_FAILURE = "The script ended at a stage that failed, and the rest of it has not run."
WITHOUT_DOCUMENTS = "To leave such documents out, run again with --skip-bad-documents N."


class Outcome(StrEnum):
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    STOPPED = "stopped"
    """By a person, a signal or a time limit, with ranks left to do."""
    RUNNING = "running"


class RankState(StrEnum):
    """Where a rank stands that is neither complete nor failed. Each value is a key of the stage's JSON."""

    RUNNING = "running"
    WAITING = "waiting"
    INTERRUPTED = "interrupted"
    STOPPED_BY_SIBLING = "stopped_by_sibling"
    DIED_WITHOUT_LOG = "died_without_log"
    LEFT_WITH_SCHEDULER = "left_with_scheduler"
    NO_LOG = "no_log"
    NEVER_STARTED = "never_started"
    NOT_SELECTED = "not_selected"
    ELSEWHERE = "elsewhere"


class LeaveOut(StrEnum):
    """What a run can leave out to get past a permanent failure."""

    DOCUMENTS = "documents"
    FILES = "files"


@dataclass(frozen=True, slots=True, kw_only=True)
class Group(Verdict):
    """Ranks that are failed now, and alike. The excerpt is the first rank's."""

    ranks: tuple[int, ...]
    task_ids: tuple[int, ...] = ()
    """Slurm's numbers for those ranks, in an array that has others. Messages show these."""
    attempts: int | None = None
    """The most that any of them had in the last run. None where rankmedic did not run them."""
    decision: str | None = None
    """Why they are not tried again."""
    input_files: tuple[str, ...] = ()
    is_of_command: bool = False
    """Its ranks are best known by those inputs."""
    history: str | None = None
    """What became of this error on earlier nights."""
    nights_in_a_row: int | None = None
    """With this very error, tonight included. None without a history."""
    is_new: bool = False
    """No earlier night of the history had this error."""
    culprits: tuple[Culprit, ...] = ()
    replay: str | None = None
    """The command that runs the first of those documents again."""
    can_leave_out: LeaveOut | None = None
    leave_out: str | None = None
    """The command that resumes the run without the bad documents or input files of all groups."""

    @classmethod
    def of(cls, verdict: Verdict, **more: Any) -> "Group":
        return cls(**{field.name: getattr(verdict, field.name) for field in fields(Verdict)}, **more)


@dataclass(frozen=True, slots=True)
class Recovery:
    """Ranks that completed after failures of one kind."""

    phrase: str
    ranks: tuple[int, ...]
    retries: int
    seconds_lost: float
    """The time that the failed attempts took, less what checkpoints saved of it."""
    setting: str | None = None
    """What the attempts that worked were given, if it was more than the executor asks for."""
    history: str | None = None
    seconds_saved: float = 0
    task_ids: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class StepRow:
    """None is a figure that is not known or, for `queued`, that has no meaning."""

    node: str
    cls: str | None
    """`class` in JSON."""
    received: int | None
    sent: int | None
    queued: int | None
    status: StepStatus
    seconds: float | None
    bottleneck: bool = False
    replayed: int = 0
    """The calls that were answered from a checkpoint. `seconds` does not include the time that they once took."""
    seconds_saved: float = 0


@dataclass(frozen=True, slots=True)
class RankDecision:
    rank: int
    attempt: int
    phrase: str
    retry: bool
    reason: str


@dataclass(frozen=True, slots=True)
class DroppedInput:
    """A file that `--drop-input` has left out."""

    file: str
    rank: int


@dataclass(frozen=True, slots=True, kw_only=True)
class StageReport:
    logging_dir: str
    world_size: int
    """0 for a stage that had nothing new to do."""
    completed: int
    task_ids: tuple[int, ...] = ()
    """Slurm's number for each rank, in an array that has others."""
    groups: tuple[Group, ...] = ()
    """Largest first."""
    recovered: tuple[int, ...] = ()
    recoveries: tuple[Recovery, ...] = ()
    running: tuple[int, ...] = ()
    waiting: tuple[int, ...] = ()
    interrupted: tuple[int, ...] = ()
    stopped_by_sibling: tuple[int, ...] = ()
    died_without_log: tuple[int, ...] = ()
    left_with_scheduler: tuple[int, ...] = ()
    no_log: tuple[int, ...] = ()
    never_started: tuple[int, ...] = ()
    not_selected: tuple[int, ...] = ()
    elsewhere: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()
    waiting_for: str | None = None
    """Why the cluster does not start ranks at the moment."""
    decisions: tuple[str, ...] = ()
    """On the stage as a whole."""
    rank_decisions: tuple[RankDecision, ...] = ()
    findings: tuple[str, ...] = ()
    """What the failures have in common."""
    usage: Usage = Usage()
    advice: str | None = None
    """How the next night could be much faster or cheaper."""
    steps: tuple[StepRow, ...] = ()
    skipped: tuple[Culprit, ...] = ()
    documents: Documents = Documents()
    """Over the completed ranks."""
    usual_documents: Documents = Documents()
    """The median of the earlier nights."""
    files: Documents = Documents()
    """For a command, the inputs that its completed ranks took and the files that they wrote."""
    usual_files: Documents = Documents()
    dropped_inputs: tuple[DroppedInput, ...] = ()
    checked: int = 0
    """How many of the completed ranks have a receipt that the audit checked."""
    verified: bool = False
    """The stage is complete, and the audit saw its output and found it right."""
    unverified_because: str | None = None
    """For a complete stage, where no alert gives the reason."""
    manifest: str | None = None
    """The URL of its manifest."""
    failed_inputs: str | None = None
    """For a command, the URL of the file that lists every failed input."""
    dropped: tuple[Dropped, ...] = ()
    moved: int = 0
    """How many files were set aside. `decisions` names them."""

    def ranks_in(self, state: RankState) -> tuple[int, ...]:
        ranks: tuple[int, ...] = getattr(self, state.value)
        return ranks

    @property
    def failed(self) -> int:
        return sum(len(group.ranks) for group in self.groups)

    @property
    def is_done(self) -> bool:
        """Complete, but for the ranks that other machines answer for."""
        return self.completed + len(self.elsewhere) == self.world_size


@dataclass(frozen=True, slots=True)
class NightResult:
    """One date of a backfill."""

    date: str
    outcome: Outcome
    summary: str
    page: str | None = None
    is_skipped: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    name: str
    outcome: Outcome
    stages: tuple[StageReport, ...]
    alerts: tuple[Alert, ...] = ()
    """The certain ones come first."""
    known_alerts: tuple[Alert, ...] = ()
    """Alerts that an earlier night in the same logging folder has given, and that leave the output verified."""
    night: str | None = None
    """The scheduled date or, for a backfill, FROM..TO."""
    nights: tuple[NightResult, ...] = ()
    follows_a_bad_night: bool = False
    follows_a_bad_run: bool = False
    """It is complete, and the run before it in the history was not: that of another night, or of this one."""
    stopped_because: str | None = None
    warnings: tuple[str, ...] = ()
    seconds: float | None = None
    """Over all runs of the night."""
    run_seconds: float | None = None
    """Of this run alone."""
    usual_seconds: float | None = None
    time_spent: str | None = None
    """For a slow night, where the time went."""
    is_idle: bool = False
    """The night was already complete, and this run did nothing."""
    seconds_remaining: float | None = None
    """Of the stages that are running."""
    command: str | None = None
    """The command that resumes the run."""
    link: str | None = None
    """To the flow run."""
    retry_link: str | None = None
    """The page of a deployment's flow run, where Retry resumes the run."""
    page: str | None = None
    """Where the run left its HTML page."""
    script_error: str | None = None
    """What the script's own code raised, with its line."""

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.COMPLETE

    @property
    def unverified(self) -> list[StageReport]:
        """The stages that are complete and not verified."""
        return [stage for stage in self.stages if stage.completed == stage.world_size and not stage.verified]

    @property
    def did_what_was_asked(self) -> bool:
        """Say whether the only ranks that are left are those which `--ranks` left out."""
        return (
            self.outcome is Outcome.INCOMPLETE
            and not (self.script_error or self.alerts)
            and any(stage.not_selected for stage in self.stages)
            and all(s.completed + len(s.elsewhere) + len(s.not_selected) == s.world_size for s in self.stages)
        )

    @property
    def completed(self) -> int:
        return sum(stage.completed for stage in self.stages)

    @property
    def world_size(self) -> int:
        return sum(stage.world_size for stage in self.stages)

    @property
    def usage(self) -> Usage:
        return sum((stage.usage for stage in self.stages), Usage()).rounded()

    def with_alerts(self, alerts: Iterable[Alert]) -> "Report":
        """Add alerts. A certain one keeps the run from being complete."""
        unique: dict[tuple[str, str], Alert] = {}
        for alert in (*self.alerts, *alerts):
            # Stages that share a pin would each tell of the same late file.
            unique.setdefault((alert.text, "" if alert.kind is AlertKind.INPUT_LATE else alert.logging_dir), alert)
        every = tuple(sorted(unique.values(), key=lambda alert: not alert.certain))
        fails = self.ok and any(alert.certain for alert in every)
        return replace(self, alerts=every, outcome=Outcome.INCOMPLETE if fails else self.outcome)

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = _lists(asdict(self) | {"usage": asdict(self.usage)})
        return data


def _lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {"class" if key == "cls" else key: _lists(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_lists(item) for item in value]
    return value.value if isinstance(value, StrEnum) else value
