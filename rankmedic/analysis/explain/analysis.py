"""Runs the whole analysis on a table of attempts."""

from itertools import islice

from rankmedic.analysis.explain.mining import findings
from rankmedic.analysis.explain.options import MAX_FINDINGS, Options
from rankmedic.analysis.explain.records import Explanation, shown
from rankmedic.analysis.explain.retries import RetryAnalysis
from rankmedic.analysis.explain.sheet import AttemptTable
from rankmedic.analysis.explain.table import build_table


def analyse(source: AttemptTable, options: Options | None = None, limit: int = MAX_FINDINGS) -> Explanation:
    table = build_table(source, options or Options())
    found = list(islice(findings(table), limit + 1))
    more = [f"There are more findings than these {limit}; --limit shows them."] if found[limit:] else []
    retries = RetryAnalysis(table)
    files = retries.blamed_files()
    return Explanation(
        noun=source.noun,
        failed=int((table.failed & table.counted).sum()),
        total=int(table.counted.sum()),
        attempts=len(table.failed),
        properties=tuple(shown(column.name) for column in table.properties),
        findings=tuple(found[:limit]),
        black_holes=tuple(retries.black_holes()),
        blamed_hosts=tuple(retries.blamed_hosts()),
        blamed_files=tuple(files),
        blamed_jobs=tuple(retries.blamed_jobs(files)),
        left_out=table.left_out,
        notes=(*more, *source.outcome_notes, *source.notes, *table.notes),
    )
