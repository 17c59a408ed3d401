"""The flow run that a task belongs to, as far as it matters to a run."""

import math
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId, FlowRunFilterState, FlowRunFilterStateType
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.context import FlowRunContext, TaskRunContext
from prefect.settings import PREFECT_API_URL
from prefect.utilities.urls import url_for

from rankmedic.errors import RankmedicError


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


class _Cancellations:
    """One request answers for all the flow runs that this process supervises in."""

    def __init__(self) -> None:
        self._lock, self._asked_at = threading.Lock(), -math.inf
        self._watched: dict[UUID, float] = {}
        """When each was last asked about."""
        self._cancelled: set[UUID] = set()

    def any_of(self, flow_runs: Iterable[FlowRun | None], max_age: float = 0) -> bool:
        """The answer may be `max_age` seconds old."""
        ids, now = {each.id for each in flow_runs if each}, time.monotonic()
        with self._lock:
            self._watched = {each: at for each, at in self._watched.items() if now - at < 120} | dict.fromkeys(ids, now)
            if ids and self._asked_at <= now - max_age:
                with suppress(Exception):  # Prefect being down stops no rank
                    self._cancelled = self._ask()
                self._asked_at = time.monotonic()
            return not ids.isdisjoint(self._cancelled)

    def _ask(self) -> set[UUID]:
        types = FlowRunFilterStateType(any_=[StateType.CANCELLING, StateType.CANCELLED])
        own = FlowRunFilter(id=FlowRunFilterId(any_=list(self._watched)), state=FlowRunFilterState(type=types))
        with get_client(sync_client=True) as client:
            return {each.id for each in client.read_flow_runs(flow_run_filter=own)}


_cancellations = _Cancellations()


def is_cancelled(flow_runs: Iterable[FlowRun | None], max_age: float = 0) -> bool:
    """A plain function, because `serve` pickles a flow with all that its tasks name, and a lock cannot be pickled."""
    return _cancellations.any_of(flow_runs, max_age)


def is_task_abandoned() -> bool:
    """Say whether the flow is ending, and only waits for this task's thread. Prefect has no public way to ask."""
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    event = getattr(flow.task_runner, "_cancel_events", {}).get(task.task_run.id) if flow and task else None
    return bool(event and event.is_set())
