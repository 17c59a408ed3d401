"""The flow that supervises a pipeline."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prefect import Flow, runtime
from prefect.states import Cancelled, Crashed

from rankmedic.app.assignment import Assignment
from rankmedic.app.notices import Ending, RanksIncomplete
from rankmedic.app.order import refusal_reported
from rankmedic.errors import RankmedicError, describe
from rankmedic.flows.parameters import with_run_parameters
from rankmedic.flows.server import settle
from rankmedic.flows.silent_runs import RUN_PIPELINE, after_cancellation, after_crash, send_one_line
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.notify.recipients import recipients_from_environment
from rankmedic.supervision.stop import Stop
from rankmedic.tasks.flow_runs import date_of, link_to, top_flow_run
from rankmedic.tasks.supervising import name_of, supervise
from rankmedic.text.redact import redact

log = logging.getLogger(__name__)


class _RedactingFlow(Flow[..., Report]):
    def serialize_parameters(self, parameters: Any) -> dict[str, Any]:
        """Prefect stores what this returns. It would take an executor apart, down to the keys of its storage."""
        with suppress(RankmedicError):
            return super().serialize_parameters(_assignment(parameters).request.as_parameters())
        return {"pipeline": name_of(parameters["pipeline"])}


def _assignment(parameters: dict[str, Any]) -> Assignment:
    options = dict(parameters)
    return Assignment.of(options.pop("pipeline"), options)


def _flow_run_name() -> str:
    given = runtime.flow_run.parameters
    with suppress(RankmedicError):  # the flow itself reports that
        request = _assignment(given).request
        day = request.dates if request.scheduled_date else date_of(top_flow_run(), request.timezone)
        return f"{name_of(given['pipeline'], request.name)} {day}"
    return name_of(given["pipeline"], given.get("name"))


def _as_flow(function: Callable[..., Report]) -> _RedactingFlow:
    return _RedactingFlow(
        function,
        name=RUN_PIPELINE,
        flow_run_name=_flow_run_name,
        persist_result=False,
        on_crashed=[after_crash],
        on_cancellation=[after_cancellation],
    )


@_as_flow
@with_run_parameters
def run_pipeline(pipeline: Any, params: dict[str, Any] | None = None, **options: Any) -> Report:
    """Run a datatrove pipeline, retry the ranks that can recover, and report. Fails if the night did."""
    parameters = {"pipeline": pipeline, "params": params, **options}
    try:
        assignment = _assignment(parameters)
    except RankmedicError as error:
        send_one_line(parameters, "could not start", link_to(top_flow_run()), str(error))
        raise
    assignment.has_hooks = not assignment.owns_process
    try:
        return supervise(assignment)
    except RanksIncomplete as error:
        stop = assignment.ending.stop if assignment.ending else None
        if error.report.outcome is not Outcome.STOPPED or stop is Stop.TIME_LIMIT:
            raise
        state = Crashed if stop is Stop.SIGNAL else Cancelled
        return state(message=phrasing.headline(error.report))  # type: ignore[return-value]


def as_flow_run(assignment: Assignment) -> Ending:
    """Run the flow for the command line or for `rankmedic.run`, to which a failure of Prefect's is no failed night."""
    try:
        state: Any = run_pipeline(assignment, return_state=True)
        problem = state.message
        if state.state_details.flow_run_id and assignment.ending and assignment.ending.report:
            settle(state.state_details.flow_run_id)
        elif isinstance(refusal := state.result(raise_on_failure=False), RankmedicError):
            return assignment.ending or Ending(None, refusal)
    except Exception as error:
        problem = describe(error)
        if assignment.ending:
            log.warning("Prefect did not record the end of the run: %s", redact(problem))
    if assignment.ending is None:
        with refusal_reported(assignment.request, recipients_from_environment, None):
            raise RankmedicError(f"Prefect could not run the flow ({problem}); try --no-prefect")
    return assignment.ending
