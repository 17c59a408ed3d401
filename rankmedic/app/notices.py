"""What a supervisor tells the program that started it."""

from dataclasses import dataclass

from rankmedic.errors import RankmedicError
from rankmedic.model.report import Report
from rankmedic.outputs import phrasing
from rankmedic.supervision.stop import Stop


class RanksIncomplete(Exception):
    """The night failed: a rank is incomplete, or the output is wrong. `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return phrasing.headline(self.report)

    def __repr__(self) -> str:
        return f"RanksIncomplete({str(self)!r})"


@dataclass(frozen=True, slots=True)
class Logged:
    level: int
    text: str
    is_about_a_rank: bool = False


@dataclass(frozen=True, slots=True)
class Begun:
    name: str
    logging_dir: str
    run: str


@dataclass(frozen=True, slots=True)
class Progressed:
    completed: int
    ranks: int


@dataclass(frozen=True, slots=True)
class Failure:
    logging_dir: str
    rank: int
    attempt: int
    phrase: str
    line: str
    decision: str
    is_retried: bool


@dataclass(frozen=True, slots=True)
class Diagnosed:
    failures: tuple[Failure, ...]


@dataclass(frozen=True, slots=True)
class Recovered:
    logging_dir: str
    rank: int
    phrase: str
    retries: int


@dataclass(frozen=True, slots=True)
class Listening:
    """Where a caller is to hand over its executor. It comes again if the night must be repeated."""

    address: str
    key: bytes


@dataclass(frozen=True, slots=True)
class RanksEnded:
    """The report and the summary are still to come."""


@dataclass(frozen=True, slots=True)
class Reported:
    report: Report


@dataclass(frozen=True, slots=True)
class Ending:
    report: Report | None
    """None if the run was refused, was stopped before its first launch, or is a night that a backfill skips."""
    error: RankmedicError | None = None
    stop: Stop | None = None

    def result(self, *, check: bool) -> Report:
        if self.error:
            raise self.error
        assert self.report
        if check and not self.report.ok:
            raise RanksIncomplete(self.report)
        return self.report


Notice = Logged | Listening | Begun | Progressed | Diagnosed | Recovered | RanksEnded | Reported | Ending
