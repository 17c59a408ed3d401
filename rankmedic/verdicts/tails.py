"""Reads as little of a log as it takes to find its ending."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from rankmedic.model.verdict import Evidence
from rankmedic.storage.files import Tail
from rankmedic.text.clean import from_whole_line, without_progress_bars
from rankmedic.verdicts.classify.verdict import read_ending
from rankmedic.verdicts.logs.ending import Ending
from rankmedic.verdicts.logs.records import RECORD, last_input_file

TAIL_BYTES = (64 << 10, 1 << 20, 8 << 20)
"""Each is tried only if the one before did not reach back to the failure."""
HUGE_TAIL_BYTES = (64 << 20, 256 << 20)
"""These are tried only if the log ends in a few enormous lines."""
_LONG_LINE = 8000
_READING = b"Reading input file "

_wider_reads = threading.BoundedSemaphore(16)  # to bound the memory


@dataclass(frozen=True, slots=True)
class Reading:
    evidence: Evidence
    ending: Ending
    modified: float


def first_tail(tail: Callable[[int], Tail | None]) -> Tail | None:
    """The end of a log, and the line before it that names the input file. It parses nothing, and so suits threads."""
    found = tail(TAIL_BYTES[0])
    if found is None or found.whole or _READING in found.data:
        return found
    with _wider_reads:
        wider = tail(TAIL_BYTES[1]) or found
        # Many of these wait their turn, so each keeps only its end and the line that names its input.
        at = wider.data.rfind(_READING, 0, -TAIL_BYTES[0])
        line = (
            wider.data[max(0, wider.data.rfind(b"\n", 0, at)) : wider.data.find(b"\n", at) + 1][:4096]
            if at >= 0
            else b""
        )
    return replace(found, earlier=line)


def read_log(
    tail: Callable[[int], Tail | None], known: Evidence | None = None, first: Tail | None = None
) -> Reading | None:
    """None if there is no log. `known` is the rest of the evidence, and `first` what `first_tail` gave."""
    first = first or first_tail(tail)
    if first is None:
        return None
    reading, wider = _read(first, known or Evidence()), first
    if first.whole or _READING in first.data or _holds_the_failure(reading):
        return reading
    for size in (*TAIL_BYTES[1:], *HUGE_TAIL_BYTES):
        is_in_one_message = len(wider.data) > _LONG_LINE * wider.data.count(b"\n")
        if (size in HUGE_TAIL_BYTES and not is_in_one_message) or (found := tail(size)) is None:
            break
        reading = _read(wider := found, known or Evidence())
        if wider.whole or reading.ending.input_file or _holds_the_failure(reading):
            break
    return reading


def as_text(tail: Tail) -> str:
    data = tail.data
    if len(data) > TAIL_BYTES[0]:  # a line with returns in it is a progress bar, whose end is what matters
        data = b"\n".join(line[-_LONG_LINE:] if b"\r" in line[:-1] else line[:_LONG_LINE] for line in data.split(b"\n"))
    text = data.decode(errors="replace")
    return text if tail.whole else from_whole_line(text)


def _read(tail: Tail, known: Evidence) -> Reading:
    text = as_text(tail)
    evidence = replace(known, log=without_progress_bars(text) if len(text) > TAIL_BYTES[0] else text)
    ending = read_ending(evidence)
    ending = replace(ending, input_file=ending.input_file or last_input_file(tail.earlier.decode(errors="replace")))
    return Reading(replace(evidence, log=""), ending, tail.modified)


def _holds_the_failure(reading: Reading) -> bool:
    """From the record that introduces it on, so that the root of its chain is not cut off."""
    return bool(reading.ending.chain and RECORD.search(reading.ending.chain.introduction))
