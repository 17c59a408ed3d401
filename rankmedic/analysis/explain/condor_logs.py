"""Reads the runs of jobs in HTCondor's ShadowLogs and event logs as a table of attempts."""

from collections.abc import Sequence
from itertools import compress

from rankmedic.analysis.condor.table import rows
from rankmedic.analysis.explain.records import Reason
from rankmedic.analysis.explain.sheet import AttemptTable, ColumnType, Sheet

_KINDS = {"start": ColumnType.CLOCK, "cluster": ColumnType.TEXT}
_LOPSIDED = 0.1


def logs_source(paths: Sequence[str]) -> AttemptTable:
    sheet = Sheet.of(rows(paths))
    failed = [cell == "True" for cell in sheet.cells(sheet.find("failed"))]
    lopsided = [name for name in sheet.names if name != "host" and _follows_failure(sheet.cells(name), failed)]
    return AttemptTable(
        sheet=sheet,
        failed=failed,
        job=sheet.find("job"),
        attempt=sheet.find("start"),
        host=sheet.find("host"),
        seconds=sheet.find("seconds"),
        kinds=_KINDS,
        left_out=dict.fromkeys(lopsided, Reason.OUTCOME) | dict.fromkeys(("job", "failed", "seconds")),
        notes=("Logs say little about machines. `condor_history -json` has what job_machine_attrs recorded.",),
    )


def _follows_failure(cells: list[str], failed: list[bool]) -> bool:
    """Tells whether merely having a value betrays a failure, as some endings log more than others."""
    failures, known, known_failures = sum(failed), sum(map(bool, cells)), sum(map(bool, compress(cells, failed)))
    successes = len(failed) - failures
    return bool(failures and successes) and known_failures / failures > (known - known_failures) / successes + _LOPSIDED
