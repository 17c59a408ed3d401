"""The flow run that a task belongs to, as far as it matters to a run."""

from contextlib import suppress
from datetime import UTC, date, datetime
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext, TaskRunContext
from prefect.settings import PREFECT_API_URL
from prefect.utilities.urls import url_for

from rankmedic.errors import RankmedicError

FOLDER_LABEL, RUN_LABEL = "rankmedic.logging_dir", "rankmedic.run"
"""Where a flow run's journal is. A hook cannot find it by loading the pipeline, since that would run a script."""


def own_flow_run() -> FlowRun | None:
    context = FlowRunContext.get()
    return context.flow_run if context else None


def top_flow_run(flow_run: FlowRun | None = None) -> FlowRun | None:
    """Return the flow run that was scheduled, and that Retry works on: that of a deployment, or else the outermost."""
    top = flow_run or own_flow_run()
    if top and top.parent_task_run_id and not top.deployment_id:
        with get_client(sync_client=True) as client:
            parent = client.read_task_run(top.parent_task_run_id).flow_run_id
            return top_flow_run(client.read_flow_run(parent)) if parent else top
    return top


def date_of(flow_run: FlowRun | None, timezone: str) -> date:
    """The scheduled time stays the same when a flow run starts late or is retried, so a night finds its folder."""
    moment = flow_run.expected_start_time if flow_run else None
    try:
        return (moment or datetime.now(UTC)).astimezone(ZoneInfo(timezone)).date()
    except (ValueError, LookupError):
        raise RankmedicError(f"{timezone!r} is no time zone; write it as in Europe/Paris") from None


def link_to(flow_run: FlowRun | None) -> str | None:
    """Return None on the ephemeral server, which has no page to link to."""
    return url_for(flow_run) if flow_run and PREFECT_API_URL.value() else None


def is_cancelled(*flow_runs: FlowRun | None) -> bool:
    with suppress(Exception), get_client(sync_client=True) as client:  # Prefect being down stops no rank
        states = (client.read_flow_run(each).state for each in {each.id for each in flow_runs if each})
        return any(state and (state.is_cancelling() or state.is_cancelled()) for state in states)
    return False


def is_task_abandoned() -> bool:
    """Say whether the flow is ending, and only waits for this task's thread. Prefect has no public way to ask."""
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    event = getattr(flow.task_runner, "_cancel_events", {}).get(task.task_run.id) if flow and task else None
    return bool(event and event.is_set())


def label(flow_run: UUID, labels: dict[str, str]) -> None:
    with suppress(Exception), get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run, dict(labels))
