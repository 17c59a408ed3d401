"""How a report becomes the state of a flow run."""

from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL
from prefect.utilities.urls import url_for

from rankmedic.model.report import Report
from rankmedic.outputs import phrasing


class RanksIncomplete(Exception):
    """Fails a flow whose ranks did not all complete. `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return phrasing.headline(self.report)

    def __repr__(self) -> str:
        return f"RanksIncomplete({str(self)!r})"


def link_to(flow_run: FlowRun) -> str | None:
    """None on the ephemeral server, which has no page to link to."""
    return url_for(flow_run) if PREFECT_API_URL.value() else None


def flow_run_link() -> str | None:
    context = FlowRunContext.get()
    return link_to(context.flow_run) if context and context.flow_run else None
