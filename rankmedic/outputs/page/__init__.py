"""The report as one HTML page that needs no network."""

from collections.abc import Sequence
from dataclasses import replace

from rankmedic.diagnosis import steps
from rankmedic.diagnosis.view import StageView
from rankmedic.model.report import Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.page import overview
from rankmedic.outputs.page.data import GLYPHS, stage_data
from rankmedic.outputs.page.templates import fill

MAX_CAUSES = 200
FIRST_CAUSES = 5
"""So many causes of a stage are listed at the top of the page."""


def render(report: Report, views: Sequence[StageView]) -> str:
    shown = [replace(view, report=stage) for stage, view in zip(report.stages, views, strict=True)]
    return fill(
        "page.html.j2",
        report=report,
        views=shown,
        began=min(filter(None, (view.began for view in views)), default=None),
        data=[stage_data(view, overview.rerun_command(report, view)) for view in shown],
        phrasing=phrasing,
        overview=overview,
        steps=steps,
        glyphs=GLYPHS,
        max_causes=MAX_CAUSES,
        first_causes=FIRST_CAUSES,
    )
