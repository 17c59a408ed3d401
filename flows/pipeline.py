"""The flow that supervises a pipeline."""

from contextlib import ExitStack
from datetime import date
from functools import wraps
from pathlib import PurePath
from typing import Any

from prefect import flow, runtime
from prefect.states import Cancelled, Crashed

from rankmedic.app.request import Prepared, Request
from rankmedic.blocks import settings as blocks
from rankmedic.errors import RankmedicError
from rankmedic.flows.connection import connected_to_prefect
from rankmedic.flows.links import flow_run_link
from rankmedic.flows.parameters import date_in, request_of
from rankmedic.flows.silent_runs import after_cancellation, after_crash, label_with_folder, send_one_line
from rankmedic.model.report import Outcome, Report
from rankmedic.model.targets import split_target
from rankmedic.outputs import phrasing
from rankmedic.supervision.drive import drive
from rankmedic.supervision.stop import Stop
from rankmedic.tasks.reporting import publish
from rankmedic.tasks.supervising import RanksIncomplete, as_task
from rankmedic.text.redact import redact

_NAME = "run-pipeline"


def _run_name(name: str | None, pipeline: str, day: date) -> str:
    file, executor = split_target(pipeline)
    own = PurePath(file).name.removesuffix(".py") + ("" if executor in (None, "executor") else f":{executor}")
    return redact(f"{name or own} {day}")


def _scheduled_run_name() -> str:
    given, moment = runtime.flow_run.parameters, runtime.flow_run.scheduled_start_time
    try:
        day = date_in(given.get("timezone") or "UTC", moment)
    except RankmedicError:  # the flow itself reports that
        day = moment.date()
    return _run_name(given.get("name"), str(given.get("pipeline")), day)


@flow(
    name=_NAME,
    flow_run_name=_scheduled_run_name,
    persist_result=False,
    on_crashed=[after_crash],
    on_cancellation=[after_cancellation],
)
def run_pipeline(
    pipeline: str,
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
    timezone: str = "UTC",
    name: str | None = None,
    slack_block: str | None = None,
    storage_block: str | None = None,
    policy_block: str | None = None,
) -> Report:
    """Run a datatrove pipeline, retry the ranks that can recover, and report. Fails if the night did.

    Args:
        pipeline: SCRIPT.py or package.module, to run as a script. Or either followed by :NAME, where NAME is an
            executor or a function that returns one.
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
        timezone: That of the scheduled date.
        name: What the report calls the pipeline.
        slack_block: The name of a Slack block. Without one, the SLACK_* variables count.
        storage_block: The name of an S3 block. Without one, the AWS_* variables count.
        policy_block: The name of a retry policy block.
    """
    parameters = dict(locals())
    with ExitStack() as stack:
        try:
            prepared = stack.enter_context(
                request_of(parameters, runtime.flow_run.scheduled_start_time).prepared(blocks)
            )
            prepared.run.belongs_to(runtime.flow_run.id, flow_run_link())
            stack.enter_context(prepared.run)
            if prepared.run.plan.script:
                label_with_folder(runtime.flow_run.id, prepared.run.home.folder.url)
        except RankmedicError as error:
            send_one_line(parameters, "could not start", flow_run_link(), str(error))
            raise
        report = _supervise(prepared)
    return _final_state(prepared, report)


def flow_for(prepared: Prepared, request: Request) -> Any:
    """Return `run_pipeline` for a run that the command line has entered, so that bad input needs no server."""

    @wraps(run_pipeline.fn)
    def run_prepared(*_: Any, **__: Any) -> Report:
        return _final_state(prepared, _supervise(prepared))

    name = _run_name(request.name, request.pipeline, request.scheduled_date)
    return flow(name=_NAME, flow_run_name=lambda: name, persist_result=False)(run_prepared)


def _supervise(prepared: Prepared) -> Report:
    prepared.run.link = flow_run_link()
    with connected_to_prefect(prepared.run) as events:
        report = drive(prepared.run, prepared.slack, as_task)
    publish(report)
    events.finished(report)
    return report


def _final_state(prepared: Prepared, report: Report) -> Report:
    run = prepared.run
    if run.error:
        raise run.error
    if report.outcome is Outcome.STOPPED and run.stop.reason is not Stop.TIME_LIMIT:
        state = Crashed if run.stop.reason is Stop.SIGNAL else Cancelled
        return state(message=phrasing.headline(report))  # type: ignore[return-value]
    if not report.ok:
        raise RanksIncomplete(report)
    return report
