"""The flow that supervises a pipeline."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any

from prefect import Flow, runtime
from prefect.states import Cancelled, Crashed

from rankmedic.app.assignment import Assignment
from rankmedic.app.notices import Ending, RanksIncomplete
from rankmedic.app.order import refusal_posted
from rankmedic.errors import RankmedicError, describe
from rankmedic.flows.server import settle
from rankmedic.flows.silent_runs import after_cancellation, after_crash, send_one_line
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.slack.settings import SlackSettings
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
        name="run-pipeline",
        flow_run_name=_flow_run_name,
        persist_result=False,
        on_crashed=[after_crash],
        on_cancellation=[after_cancellation],
    )


@_as_flow
def run_pipeline(
    pipeline: str | Any,
    params: dict[str, Any] | None = None,
    *,
    args: list[str] | None = None,
    backoff: float | None = None,
    max_retries: int | None = None,
    stall_timeout: float | None = None,
    skip_bad_documents: int | None = None,
    policy: dict[str, Any] | None = None,
    spec: str | None = None,
    ranks: str | None = None,
    drop_inputs: list[str] | None = None,
    redo: str | list[str] | None = None,
    strict: bool = False,
    output_dirs: list[str] | None = None,
    leftovers: str | None = None,
    success_file: bool = False,
    history: str | None = None,
    scheduled_date: date | str | None = None,
    only_new: str | None = None,
    rewritten: str | None = None,
    wait_for_input: str | list[str] | None = None,
    wait_timeout: float | None = None,
    engine: str | None = None,
    image: str | None = None,
    namespace: str | None = None,
    pod_template: str | None = None,
    resources: dict[str, Any] | None = None,
    timezone: str = "UTC",
    name: str | None = None,
    slack_block: str | None = None,
    storage_block: str | None = None,
    policy_block: str | None = None,
) -> Report:
    """Run a datatrove pipeline, retry the ranks that can recover, and report. Fails if the night did.

    Args:
        pipeline: SCRIPT.py or package.module, to run as a script. Or either followed by :NAME, where NAME is an
            executor or a function that returns one. From Python, it may also be an executor or a Command.
        params: Arguments for that function. Prefect stores them in plain text.
        args: The script's arguments, in which {scheduled_date} is filled in. They too are stored in plain text.
        backoff: Seconds before a rank's first retry.
        max_retries: Retries of one rank after transient failures.
        stall_timeout: Seconds without progress after which a rank is ended.
        skip_bad_documents: How many documents may be left out because a step fails on them permanently.
        policy: Any other fields of the retry policy.
        spec: A spec file whose entries go before the built-in ones.
        ranks: Run only these, as in 0-3,7 or, of the second stage, 2:0-3,7.
        drop_inputs: Pinned input files to leave out from now on.
        redo: Completed ranks to run again, as in 0-3,7, all or 2:all.
        strict: Fail on any alert, not only on a certain one.
        output_dirs: Folders that your own code writes to, for the audit to list. {scheduled_date} is filled in.
        leftovers: For files that your own code wrote in a failed attempt: alert, keep or set-aside.
        success_file: Write _SUCCESS into the output folder once the stage is verified.
        history: A folder of earlier nights to report on and learn from.
        scheduled_date: The date of the night, or FROM..TO for a backfill. By default, the flow run's scheduled date.
        only_new: A folder of claims. The night takes only input files that no other night has claimed there.
        rewritten: For a file that has changed since an earlier night took it: alert, take or ignore.
        wait_for_input: Globs that must each match something before the pipeline is loaded.
        wait_timeout: Seconds to wait for them.
        engine: kubernetes runs the ranks of a LocalPipelineExecutor as pods.
        image: That of the pods.
        namespace: That of the pods.
        pod_template: A file with a Pod, for its service account, tolerations, volumes and so on.
        resources: Any of workers, cpus, gpus, mem_per_cpu_gb, time and ranks_per_job, for the pods.
        timezone: That of the scheduled date.
        name: What the report calls the pipeline.
        slack_block: The name of a Slack block. Without one, the SLACK_* variables count.
        storage_block: The name of an S3 block. Without one, the AWS_* variables count.
        policy_block: The name of a retry policy block.
    """
    parameters = dict(locals())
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
        with refusal_posted(assignment.request, SlackSettings.from_environment, None):
            raise RankmedicError(f"Prefect could not run the flow ({problem}); try --no-prefect")
    return assignment.ending
