"""What commands print."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rankmedic.model.report import Report


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2 if sys.stdout.isatty() else None))


def print_report(report: Report, *, as_json: bool) -> int:
    """Returns the exit status."""
    if as_json:
        print_json(report.to_dict())
    else:
        from rankmedic.outputs.terminal import report_lines, show

        show(report_lines(report))
    sys.stdout.flush()
    return 0 if report.ok else 1


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the result, whatever the user's file, or a process that it starts, prints."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
