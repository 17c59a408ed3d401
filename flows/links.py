"""Links to flow runs in Prefect's UI."""

from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL
from prefect.utilities.urls import url_for


def link_to(flow_run: FlowRun) -> str | None:
    """None on the ephemeral server, which has no page to link to."""
    return url_for(flow_run) if PREFECT_API_URL.value() else None


def flow_run_link() -> str | None:
    context = FlowRunContext.get()
    return link_to(context.flow_run) if context and context.flow_run else None
