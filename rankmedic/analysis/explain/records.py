"""Defines the records of what `explain` finds. All text in them is redacted, and on one line."""

from dataclasses import dataclass
from enum import StrEnum

from rankmedic.text.clean import printable
from rankmedic.text.redact import MASK, redact

MAX_TEXT = 300


class Op(StrEnum):
    EQUAL = "=="
    BELOW = "<"
    FROM = ">="


class Reason(StrEnum):
    """Says why a column is left out of the comparison."""

    ID = "id"
    OUTCOME = "outcome"
    SEPARATES = "separates"  # it divides failures from successes as only the outcome itself would
    IGNORED = "ignored"


@dataclass(frozen=True, slots=True)
class Condition:
    property: str
    op: Op
    value: str | int | float | bool


@dataclass(frozen=True, slots=True)
class Counts:
    failed: int
    total: int
    failed_elsewhere: int
    total_elsewhere: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    conditions: tuple[Condition, ...]
    counts: Counts
    unexplained: Counts  # among the jobs that no better finding covers, which is where it was tested
    p_value: float  # corrected for the number of rules tried
    hosts: int
    alike: tuple[Condition, ...]  # other properties that pick the same jobs, so the data cannot choose
    kinds: dict[str, int]  # how its failures ended, the commonest first


@dataclass(frozen=True, slots=True)
class BlackHole:
    host: str
    failed: int
    total: int
    seconds: float
    usual_seconds: float  # the median of all successes; `seconds` is that of this host's failures


@dataclass(frozen=True, slots=True)
class BlamedHost:
    host: str
    recovered_elsewhere: int
    succeeded_there: int


@dataclass(frozen=True, slots=True)
class BlamedWork:
    """Names a file, or a job whose file is unknown, that failed wherever it went."""

    name: str
    hosts: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    noun: str  # what the source calls a job
    failed: int
    total: int
    attempts: int
    properties: tuple[str, ...]
    findings: tuple[Finding, ...]
    black_holes: tuple[BlackHole, ...]
    blamed_hosts: tuple[BlamedHost, ...]
    blamed_files: tuple[BlamedWork, ...]
    blamed_jobs: tuple[BlamedWork, ...]
    left_out: dict[str, Reason]
    notes: tuple[str, ...]


def shown(text: str, column: str = "") -> str:
    """Makes untrusted text fit to print. A column called `password` makes a secret of any value."""
    text = redact(" ".join(printable(text).split()))
    if column and MASK in redact(f"{column}=0"):
        return MASK
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "…"
