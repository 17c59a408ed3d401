"""The step table for a terminal or a log."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rankmedic.diagnosis.steps import HEADINGS, cells
from rankmedic.model.messages import StepStatus
from rankmedic.model.report import StepRow
from rankmedic.text.clean import printable

_COLOURS = {StepStatus.RUNNING: "yellow", StepStatus.SUCCESS: "green", StepStatus.ERROR: "red"}
_NAMES = ("Node", "Class")


def step_table(rows: Sequence[StepRow]) -> Table:
    """In a narrow terminal the names wrap, and the numbers stay whole."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in HEADINGS:
        is_text = heading in (*_NAMES, "Status")
        table.add_column(
            heading, justify="left" if is_text else "right", no_wrap=heading not in _NAMES, overflow="fold"
        )
    for row in rows:
        styles = {"Node": "bold red" if row.bottleneck else "", "Status": _COLOURS.get(row.status, "")}
        table.add_row(*(Text(printable(c), styles.get(h, "")) for h, c in zip(HEADINGS, cells(row), strict=True)))
    return table


def plain_table(rows: Sequence[StepRow]) -> str:
    file = io.StringIO()
    Console(file=file, width=110, color_system=None).print(step_table(rows))
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())
