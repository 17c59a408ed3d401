"""Compares a night's document counts with those of the nights before. Pure."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.receipts import Documents
from rankmedic.text.words import change, count

WINDOW = 28
MIN_CHANGE = 0.25
MAX_ODD_NIGHTS = 2
"""So many odd nights in a row are kept out of the comparison. After more, their level is the new usual."""


@dataclass(frozen=True, slots=True)
class Night:
    run: str
    """The first in its folder. Ids begin with the time, so they sort by it."""
    logging_dir: str
    series: str
    documents: Documents
    is_command: bool = False
    """Its counts are of input and output files."""


def volume(documents: Documents) -> float | None:
    return documents.read if documents.written is None else documents.written


def keep_rate(documents: Documents) -> float | None:
    return documents.written / documents.read if documents.read and documents.written is not None else None


def usual_documents(earlier: Sequence[Documents]) -> Documents:
    nights = _baseline(earlier, volume)
    read, written = ([n for night in nights if (n := getattr(night, name))] for name in ("read", "written"))
    return Documents(*(round(statistics.median(each)) if each else None for each in (read, written)))


def check_night(
    tonight: Documents, earlier: Sequence[Documents], logging_dir: str, *, is_command: bool = False
) -> Iterator[Alert]:
    for kind, measure in ((AlertKind.VOLUME, volume), (AlertKind.KEEP_RATE, keep_rate)):
        value, values = measure(tonight), [measure(night) or 0 for night in _baseline(earlier, measure)]
        if not (value and is_odd(value, values)):  # a night of no documents has an alert of its own
            continue
        if is_command and kind is AlertKind.KEEP_RATE:
            continue
        usual, nights = statistics.median(values), count(len(values), "earlier night")
        if kind is AlertKind.VOLUME:
            verb = "read" if tonight.written is None else "wrote"
            amount = count(int(value), "file" if is_command else "document")
            text = f"The stage {verb} {amount}, {change(value, usual)} from the usual {round(usual):,} of {nights}."
        else:
            text = f"The stage kept {value:.1%} of its documents, against the usual {usual:.1%} of {nights}."
        yield Alert(kind=kind, logging_dir=logging_dir, text=text)


def is_odd(value: float, earlier: Sequence[float]) -> bool:
    """Hold the value's logarithm against Student's prediction interval, and also require a large change."""
    if len(earlier) < 2:
        return False
    logs = list(map(math.log, earlier))
    distance = math.log(value) - statistics.fmean(logs)
    if abs(math.exp(distance) - 1) < MIN_CHANGE:
        return False
    deviation = statistics.stdev(logs) * math.sqrt(1 + 1 / len(logs))
    # A night has two chances of a false alarm. But two earlier nights give an interval so wide that 98% must do.
    confidence = 0.98 if len(logs) == 2 else 0.995
    return deviation == 0 or _within(abs(distance) / deviation, len(logs) - 1) > confidence


def _baseline(earlier: Sequence[Documents], measure: Callable[[Documents], float | None]) -> list[Documents]:
    """Return the nights to compare with. The latest odd ones are left out, or a second bad night would pass."""
    usual: list[Documents] = []
    odd: list[Documents] = []
    for night in earlier[-2 * WINDOW :]:
        if not (value := measure(night)):
            continue
        if not is_odd(value, [measure(each) or 0 for each in usual[-WINDOW:]]):
            usual, odd = [*usual, *odd, night], []
        elif len(odd := [*odd, night]) > MAX_ODD_NIGHTS:
            usual, odd = odd, []
    return usual[-WINDOW:]


def _within(t: float, freedom: int) -> float:
    """Return the chance that Student's t lies between -t and t (Abramowitz and Stegun, 26.7.3 and 26.7.4)."""
    angle = math.atan(t / math.sqrt(freedom))
    cosine, is_odd_freedom = math.cos(angle), freedom % 2
    term, total = cosine if is_odd_freedom else 1.0, 0.0
    for power in range(is_odd_freedom, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return 2 / math.pi * (angle + series) if is_odd_freedom else series
