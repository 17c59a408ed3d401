"""Turns a journal's attempts into rows, and into sentences for a run's report. Importing this loads no numpy."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from rankmedic.analysis.explain import wording
from rankmedic.analysis.explain.sheet import MEMBERS, AttemptTable, ColumnType, Sheet
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.model.events import Result
from rankmedic.model.pins import Pin

MAX_INSIGHTS = 5
MAX_RULES = 3
MAX_RANKS = 100_000
"""The table of a larger stage would outgrow the supervisor. `rankmedic explain` still reads it."""
_FEWEST_FAILURES = 2

_KINDS = {
    "input_folder": ColumnType.SET,
    "input_file": ColumnType.SET,
    "started": ColumnType.TIME,
    "log_started": ColumnType.CLOCK,
    **dict.fromkeys(("input_bytes", "largest_input_bytes", "input_files", "memory_mb", "cpus"), ColumnType.NUMBER),
}
_NO_PROPERTIES = ("rank", "attempt", "failed", "phrase", "seconds", "reading")


def insights(ledger: Ledger, pins: Sequence[Pin], world_size: int, runs: Set[str]) -> list[str]:
    """Says in a few redacted sentences what the failures of these runs have in common."""
    results = Counter(a.result for attempts in ledger.attempts.eventful.values() for a in attempts if a.run in runs)
    has_success = results[Result.SUCCEEDED] or any(ledger.attempts.clean_by_run[run] for run in runs)
    if results[Result.FAILED] < _FEWEST_FAILURES or not has_success or len(ledger.attempts) > MAX_RANKS:
        return []
    if not _could_stand_out(ledger, runs):
        return []
    from rankmedic.analysis.explain.analysis import analyse

    explanation = analyse(ranks_source(attempt_rows(ledger, pins, world_size, runs)), limit=MAX_RULES)
    named = {hole.host for hole in explanation.black_holes}
    rules = [
        f"{wording.rule_line(finding)}; an association, not proof of a cause."
        for finding in explanation.findings
        if not all(term.property == "host" and term.value in named for term in finding.conditions)
    ]
    retries = list(wording.retry_lines(explanation))
    return [*rules[: MAX_INSIGHTS - len(retries)], *retries]


def _could_stand_out(ledger: Ledger, runs: Set[str]) -> bool:
    """Tells whether there is enough to analyse: a rule takes three failed ranks, and blame takes two hosts."""
    failed, hosts = set(), set()
    for rank, attempts in ledger.attempts.items():
        for attempt in (attempt for attempt in attempts if attempt.run in runs):
            hosts.add(attempt.host)
            if attempt.result is Result.FAILED:
                failed.add(rank)
    return len(failed) >= 3 or len(hosts - {None}) > 1


def ranks_source(rows: Iterator[dict[str, Any]], notes: Sequence[str] = ()) -> AttemptTable:
    """Builds the table of attempts from rows of ranks. `notes` may grow while the rows are read."""
    sheet = Sheet.of(rows)
    return AttemptTable(
        sheet=sheet,
        failed=[cell == "true" for cell in sheet.cells(sheet.find("failed"))],
        noun="rank",
        job=sheet.find("rank"),
        attempt=sheet.find("attempt"),
        host=sheet.find("host"),
        seconds=sheet.find("seconds"),
        file=sheet.find("reading"),
        ending=sheet.find("phrase"),
        kinds={name: _KINDS.get(name, ColumnType.TEXT) for name in sheet.names},
        left_out=dict.fromkeys(_NO_PROPERTIES),
        notes=tuple(notes),
    )


def attempt_rows(
    ledger: Ledger, pins: Sequence[Pin], world_size: int, runs: Set[str] | None = None, stage: str | None = None
) -> Iterator[dict[str, Any]]:
    """Yields a row for each finished attempt. With `stage`, one of several, rows also name their input files."""
    shares = [(pin, pin.shares(world_size)) for pin in pins]
    for rank, attempts in ledger.attempts.items():
        files = {f"{pin.folder}/{name}": pin.size(name) for pin, share in shares for name in share(rank)}
        shared = _input_properties(files) if pins else {}
        if stage:
            shared |= {"stage": stage, "input_file": MEMBERS.join(files)}
        for attempt in attempts:
            if attempt.result in (Result.FAILED, Result.SUCCEEDED) and (runs is None or attempt.run in runs):
                yield {"rank": f"{rank} of {stage}" if stage else str(rank), **shared, **_row(attempt, pins)}


def _input_properties(files: Mapping[str, int | None]) -> dict[str, Any]:
    """Describes all the files that a rank is given. How many of them it came to read is part of the outcome."""
    sizes = [size for size in files.values() if size is not None]
    known = len(sizes) == len(files)
    return {
        "input_files": len(files),
        "input_folder": MEMBERS.join(sorted({url.rpartition("/")[0] for url in files})),
        "input_bytes": sum(sizes) if known else None,
        "largest_input_bytes": max(sizes, default=0) if known else None,
    }


def _row(attempt: Attempt, pins: Sequence[Pin]) -> dict[str, Any]:
    progress = attempt.ended.progress if attempt.ended else None
    reading = progress.input_file if progress else None
    return {
        **(attempt.machine or {}),
        "host": attempt.host,
        # A scheduler may hold a rank for hours after it was submitted.
        "started": progress.started if progress else attempt.started.at,
        "attempt": attempt.started.attempt,
        "failed": "true" if attempt.result is Result.FAILED else "false",
        "phrase": attempt.judged.verdict.phrase if attempt.judged else None,
        "seconds": progress.seconds if progress else None,
        "reading": next((f"{pin.folder}/{reading}" for pin in pins if reading in pin.files), reading),
    }
