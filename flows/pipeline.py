"""The flow that supervises a pipeline."""

from contextlib import ExitStack
from typing import Any

from prefect import flow, runtime
from prefect.states import Cancelled, Crashed

from rankmedic.errors import RankmedicError
from rankmedic.flows.aftermath import after_cancellation, after_crash, tell
from rankmedic.flows.bridge import bridged
from rankmedic.flows.handover import handed_over
from rankmedic.flows.outcome import RanksIncomplete, flow_run_link
from rankmedic.flows.parameters import request_of
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs import phrasing
from rankmedic.supervision.drive import drive
from rankmedic.supervision.stop import Stop
from rankmedic.tasks.reporting import publish
from rankmedic.tasks.supervising import TASKS


@flow(name="run-pipeline", persist_result=False, on_crashed=[after_crash], on_cancellation=[after_cancellation])
def run_pipeline(
    pipeline: str,
    params: dict[str, Any] | None = None,
    *,
    backoff: float | None = None,
    max_retries: int | None = None,
    stall_timeout: float | None = None,
    policy: dict[str, Any] | None = None,
    spec: str | None = None,
    ranks: str | None = None,
    drop_inputs: list[str] | None = None,
    history: str | None = None,
    timezone: str = "UTC",
    name: str | None = None,
    slack_block: str | None = None,
    storage_block: str | None = None,
    policy_block: str | None = None,
) -> Report:
    """Run a datatrove pipeline, retry the ranks that can recover, and report. Fails if ranks stay incomplete.

    Args:
        pipeline: FILE.py:NAME or package.module:NAME, where NAME is an executor or a function that returns one.
        params: Arguments for that function. Prefect stores them in plain text.
        backoff: Seconds before a rank's first retry.
        max_retries: Retries of one rank for failures that pass.
        stall_timeout: Seconds of no sign of life that end a rank.
        policy: Any other fields of the retry policy.
        spec: A spec file whose entries go before the built-in ones.
        ranks: Run only these, as in 0-3,7.
        drop_inputs: Pinned input files to leave out from now on.
        history: A folder of earlier nights to report on and learn from.
        timezone: That of the date which a function with the parameter `scheduled_date` is given.
        name: What the report calls the pipeline.
        slack_block: The name of a Slack block. Without one, the SLACK_* variables count.
        storage_block: The name of an S3 block. Without one, the AWS_* variables count.
        policy_block: The name of a retry policy block.
    """
    parameters = dict(locals())
    with ExitStack() as stack:
        if (prepared := handed_over()) is None:
            try:
                prepared = stack.enter_context(request_of(parameters, runtime.flow_run.scheduled_start_time).prepared())
                prepared.run.belongs_to(runtime.flow_run.id, flow_run_link())
                stack.enter_context(prepared.run)
            except RankmedicError as error:
                tell(parameters, "could not start", flow_run_link(), str(error))
                raise
        run = prepared.run
        run.link = flow_run_link()
        with bridged(run) as news:
            report = drive(run, prepared.slack, TASKS)
        publish(report)
        news.finished(report)
    if run.error:
        raise run.error
    if report.outcome is Outcome.STOPPED and run.stop.reason is not Stop.TIME_LIMIT:
        state = Crashed if run.stop.reason is Stop.SIGNAL else Cancelled
        return state(message=phrasing.headline(report))  # type: ignore[return-value]
    if not report.ok:
        raise RanksIncomplete(report)
    return report
