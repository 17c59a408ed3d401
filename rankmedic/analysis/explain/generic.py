"""Interprets any table: `--failed` gives the outcome, and names or options give the roles of the columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rankmedic.analysis.explain import names
from rankmedic.analysis.explain.options import Options
from rankmedic.analysis.explain.outcome import label_failures
from rankmedic.analysis.explain.records import Reason, shown
from rankmedic.analysis.explain.sheet import AttemptTable, Sheet
from rankmedic.analysis.explain.slurm import result_columns

_MOST_ATTEMPTS = 25
"""Where a value has more rows than this on average, it names a kind of job and not a job."""


def table_source(sheet: Sheet, options: Options, decimal: str | None = ".") -> AttemptTable:
    outcome = label_failures(sheet, options.failed)
    attempt = sheet.find(*names.ATTEMPTS)
    job = None if options.job else _job_column(sheet, outcome.failed, attempt)
    durations = sorted(filter(names.is_duration, sheet.names), key=lambda name: "cpu" in name.lower())
    notes = (
        [f"Rows with the same {shown(job)} count as attempts of one job; --job names another column."] if job else []
    )
    left_out: dict[str, Reason | None] = dict.fromkeys(result_columns(sheet.names), Reason.OUTCOME)
    left_out |= dict.fromkeys(outcome.columns)
    source = AttemptTable(
        sheet=sheet,
        failed=outcome.failed,
        job=job,
        attempt=attempt,
        host=sheet.find(*names.HOSTS),
        seconds=durations[0] if durations else None,
        file=sheet.find(*names.FILES),
        ending=outcome.columns[0] if len(options.failed) > 1 or "!=" in options.failed[0] else None,
        left_out=left_out | ({job: Reason.ID} if job else {}),
        decimal=decimal,
        outcome_notes=tuple(outcome.notes),
        notes=tuple(notes),
    )
    return _with_roles(source, options)


def with_options(source: AttemptTable, options: Options) -> AttemptTable:
    """Overrides a scheduler's table with what the options say of failures and of the roles of its columns."""
    if options.failed:
        outcome = label_failures(source.sheet, options.failed)
        left_out = {**source.left_out, **dict.fromkeys(outcome.columns)}
        source = replace(source, failed=outcome.failed, left_out=left_out, outcome_notes=tuple(outcome.notes))
    return _with_roles(source, options)


def _with_roles(source: AttemptTable, options: Options) -> AttemptTable:
    sheet, left_out = source.sheet, dict(source.left_out)
    if options.job:
        source = replace(source, job=(job := sheet.named(options.job, "--job")))
        left_out[job] = Reason.ID
    if options.seconds:
        source = replace(source, seconds=(seconds := sheet.named(options.seconds, "--seconds")))
        left_out[seconds] = Reason.OUTCOME
    if options.host:
        source = replace(source, host=sheet.named(options.host, "--host"))
    return replace(source, left_out=left_out)


def _job_column(sheet: Sheet, failed: Sequence[bool | None], attempt: str | None) -> str | None:
    """Finds a column whose repeats look like retries, in that a job that has succeeded is not run again."""
    for name in filter(None, map(sheet.find, names.JOBS)):
        cells = sheet.cells(name)
        rows = Counter(filter(None, cells))
        repeated = [job for job, number in rows.items() if number > 1]
        if not repeated:
            continue
        numbered = attempt and len(set(zip(cells, sheet.cells(attempt), strict=True))) == len(cells)
        successes = Counter(job for job, verdict in zip(cells, failed, strict=True) if verdict is False)
        twice = sum(successes[job] > 1 for job in repeated)
        if numbered or (twice <= 0.05 * len(repeated) and rows.total() <= _MOST_ATTEMPTS * len(rows)):
            return name
    return None
