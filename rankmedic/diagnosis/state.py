"""Derives the state of an incomplete rank from its attempts. The loop, `diagnose`, `watch` and the page all call it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger, failures
from rankmedic.journal.skips import suspects_of
from rankmedic.model.culprits import Suspect
from rankmedic.model.events import Result
from rankmedic.model.report import RankState
from rankmedic.model.verdict import Verdict
from rankmedic.text.names import shown_name
from rankmedic.text.redact import redact


class Phase(Enum):
    """What a rank needs next from a supervisor."""

    NEW = auto()
    UNDER_WAY = auto()
    INTERRUPTED = auto()
    UNJUDGED = auto()
    RETRY_DUE = auto()
    GIVEN_UP = auto()


@dataclass(frozen=True, slots=True)
class Failure:
    verdict: Verdict
    input_file: str | None = None
    attempts: int | None = None
    decision: str | None = None
    suspects: tuple[Suspect, ...] = ()
    inputs: tuple[str, ...] = ()
    """Those of a command that it failed on."""


RankStatus = Failure | RankState


def phase_of(attempts: Sequence[Attempt]) -> Phase:
    """`attempts` are the rank's in one run."""
    if not attempts:
        return Phase.NEW
    last = attempts[-1]
    if last.ended is None:
        return Phase.UNDER_WAY
    if last.result is not Result.FAILED:
        return Phase.INTERRUPTED
    if last.judged is None:
        return Phase.UNJUDGED
    return Phase.RETRY_DUE if last.judged.decision.retry else Phase.GIVEN_UP


def rank_status(attempts: Sequence[Attempt], *, supervised: bool, queued: bool, outlives: bool) -> RankStatus:
    """Say where a rank stands, for a report.

    `supervised` means that a supervisor is still at work on it, `queued` that a scheduler has not yet begun its open
    attempt, and `outlives` that such an attempt goes on without a supervisor.
    """
    phase = phase_of(attempts)
    if phase is Phase.GIVEN_UP or (phase is Phase.RETRY_DUE and not supervised):
        last = attempts[-1]
        assert last.judged
        return Failure(
            last.judged.verdict,
            last.ended.progress.input_file if last.ended and last.ended.progress else None,
            len(failures(attempts)),
            last.judged.decision.reason if phase is Phase.GIVEN_UP else "The run stopped before its next attempt.",
            suspects_of(last)[:1],
            input_names(last),
        )
    if supervised:
        return RankState.RUNNING if phase is Phase.UNDER_WAY and not queued else RankState.WAITING
    if phase is Phase.UNDER_WAY:
        return RankState.LEFT_WITH_SCHEDULER if outlives else RankState.DIED_WITHOUT_LOG
    return RankState.NEVER_STARTED if phase is Phase.NEW else RankState.INTERRUPTED


def unselected_status(rank: int, ledger: Ledger) -> RankStatus:
    """A rank that `--ranks` leaves out is still failed, if that is how an earlier run left it."""
    last = ledger.last(rank)
    attempts = ledger.of_run(rank, last.run) if last and not ledger.reopened_since(rank, last) else []
    status = rank_status(attempts, supervised=False, queued=False, outlives=False)
    return status if isinstance(status, Failure) else RankState.NOT_SELECTED


def input_names(attempt: Attempt) -> tuple[str, ...]:
    """Return what a person calls the inputs on which a command's attempt failed."""
    ended = attempt.ended
    if ended is None or ended.failed_inputs == (f"rank {ended.rank}",):
        return ()
    is_array = attempt.configured and attempt.configured.setup.is_array
    return tuple(f"array task {name}" if is_array else redact(str(shown_name(name))) for name in ended.failed_inputs)
