"""The task that supervises a run."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun
from prefect.transactions import CommitMode, transaction

from rankmedic.app.assignment import Assignment
from rankmedic.app.notices import Begun, Ending, Notice, RanksEnded, RanksIncomplete, Reported
from rankmedic.app.order import Orchestration, order_of, refusal_reported
from rankmedic.app.process import SupervisorProcess, reason_for
from rankmedic.app.request import Request
from rankmedic.blocks import settings as blocks
from rankmedic.model.report import Report
from rankmedic.model.targets import split_target
from rankmedic.supervision.stop import Stop, signals_noted
from rankmedic.tasks import labels
from rankmedic.tasks.artifacts import publish
from rankmedic.tasks.flow_runs import date_of, is_cancelled, is_task_abandoned, link_to, own_flow_run, top_flow_run
from rankmedic.tasks.pacing import interval
from rankmedic.tasks.progress import Progress
from rankmedic.text.redact import redact

POLL_SECONDS = 1


def name_of(work: Any, name: str | None = None) -> str:
    """Return what Prefect's pages call the work, before it has been loaded."""
    if isinstance(work, Assignment):
        return name_of(work.request.pipeline if work.work is None else work.work, work.request.name)
    if isinstance(work, str | PurePath):
        file, variable = split_target(str(work))
        own = PurePath(file).name.removesuffix(".py") + ("" if variable in (None, "executor") else f":{variable}")
    else:
        folder = getattr(work, "logging_dir", "pipeline")
        own = "/".join(str(getattr(folder, "path", folder)).strip("/").split("/")[-2:])
    return redact(name or own)


def _task_run_name() -> str:
    given = runtime.task_run.parameters
    return f"supervise {name_of(given.get('work'), given.get('options', given).get('name'))}"


# Not cached: whether a night is done is for its logging folder to say.
@task(name="supervise", task_run_name=_task_run_name, cache_policy=NO_CACHE)
def supervise(work: Any, **options: Any) -> Report:
    """Run the work, retry the ranks that can recover, audit the output, send the summary, and return the report.

    `work` is an executor, a `rankmedic.Command`, a script or `FILE.py:NAME`. The options are those of `run_pipeline`.
    A night that failed raises `RanksIncomplete`, and a retry of the task resumes it.
    """
    own, top = own_flow_run(), top_flow_run()
    if is_cancelled([own, top], max_age=1):
        raise CancelledRun("The flow run was cancelled.")
    find_recipients = partial(blocks.recipients, options.get("slack_block"), options.get("notify_block"))
    with refusal_reported(Request(pipeline=name_of(work)), find_recipients, link_to(top)):
        assignment = Assignment.of(work, options, _flow_module())
        request = assignment.request
        request = replace(request, scheduled_date=request.scheduled_date or date_of(top, request.timezone))
    orchestration = Orchestration(
        flow_run=str(top.id) if top else None,
        is_retry=runtime.task_run.run_count > 1 or any(each and each.run_count > 1 for each in (own, top)),
        link=link_to(top),
        is_deployed=bool(top and top.deployment_id),
        has_hooks=assignment.has_hooks,
    )
    progress, label = Progress(), _labeller(assignment, own, top)
    label()

    def on_notice(notice: Notice) -> None:
        assignment.on_notice(notice)
        progress.on_notice(notice)
        if isinstance(notice, Begun):
            label(logging_dir=notice.logging_dir, run=notice.run)
        elif isinstance(notice, Ending):
            label(has_ended=True)
            assignment.ending = notice
            if notice.report:
                progress.finished(notice.report)

    supervisor = SupervisorProcess(
        order_of(request, blocks, orchestration), on_notice, lambda e: _stop_for(e, own, top)
    )
    signals = signals_noted(supervisor.stop) if assignment.owns_process else nullcontext()
    # Eagerly, or Prefect would mark the tasks inside this one as rolled back on a night that fails.
    with transaction(commit_mode=CommitMode.EAGER), supervisor, _watched(supervisor, progress, own, top), signals:
        if assignment.caller:
            supervisor.launch(assignment.work, assignment.caller)
        if supervisor.until(RanksEnded):
            progress.show_round()
            with suppress(RanksIncomplete):
                _conclude(lambda: supervisor.until(Reported))
            _notify(lambda: supervisor.ending)
    return supervisor.ending.result(check=True)


@task(name="audit", task_run_name="diagnose and audit the run", cache_policy=NO_CACHE, persist_result=False)
def _conclude(wait: Callable[[], Reported | None]) -> None:
    """Wait for the supervisor's last audits and its report, and fail if the night did."""
    if reported := wait():
        publish(reported.report)
        if not reported.report.ok:
            raise RanksIncomplete(reported.report)


@task(name="notify", task_run_name="notify", cache_policy=NO_CACHE, persist_result=False)
def _notify(wait: Callable[[], Ending]) -> None:
    """Wait while the supervisor sends its summary."""
    wait()


def _labeller(assignment: Assignment, *flow_runs: FlowRun | None) -> Callable[..., None]:
    """Return a function that notes how far this task has come, for whoever must report its death."""
    request, task_run = assignment.request, str(runtime.task_run.id)
    settings = {name: getattr(request, name) for name in ("spec", "slack_block", "notify_block", "storage_block")}

    def label(**state: Any) -> None:
        for flow_run in filter(None, flow_runs):
            labels.note(flow_run.id, task_run, labels.Supervision(name=name_of(assignment), **settings, **state))

    return label


def _flow_module() -> ModuleType | None:
    context = FlowRunContext.get()
    return sys.modules.get(context.flow.fn.__module__) if context and context.flow else None


def _stop_for(error: BaseException, *flow_runs: FlowRun | None) -> Stop:
    """A worker cancels by SIGTERM, which must not be taken for a machine that is shutting down."""
    if is_cancelled(flow_runs):
        return Stop.CANCELLED
    # Prefect ends a task or a flow that is over its `timeout_seconds` by raising this in it.
    return Stop.TIME_LIMIT if isinstance(error, asyncio.CancelledError | TimeoutError) else reason_for(error)


@contextmanager
def _watched(supervisor: SupervisorProcess, progress: Progress, *flow_runs: FlowRun | None) -> Iterator[None]:
    """Pass on a cancellation, which nothing else does without a worker, or in a task that has a thread of its own."""
    over, began = threading.Event(), time.monotonic()

    def watch() -> None:
        while not over.wait(POLL_SECONDS):
            if is_task_abandoned():
                supervisor.stop(Stop.CANCELLED if is_cancelled(flow_runs, max_age=1) else Stop.SIGNAL)
                return
            labels.send_noted()
            if is_cancelled(flow_runs, max_age=interval(time.monotonic() - began)):
                supervisor.stop(Stop.CANCELLED)
            progress.show_bar()

    watcher = threading.Thread(target=copy_context().run, args=(watch,), name="rankmedic-prefect", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join(3)
        if not watcher.is_alive():
            progress.show_bar(is_last=True)
            labels.send_noted()
