"""Reports a flow run that could not report itself: one that crashed, was cancelled, or has gone silent."""

import time
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import flow, get_run_logger
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Crashed

from rankmedic.app.verify import diagnosis_of
from rankmedic.blocks.notification import recipients
from rankmedic.blocks.storage import s3_access
from rankmedic.errors import LeaseError, RankmedicError
from rankmedic.journal.lease import live_holders
from rankmedic.journal.store import Journal, read_ledger
from rankmedic.model.events import Sent
from rankmedic.model.report import Outcome
from rankmedic.outputs.notify.notifier import Notifier
from rankmedic.storage.folder import Folder
from rankmedic.supervision.stop import Stop
from rankmedic.tasks.flow_runs import link_to, top_flow_run
from rankmedic.tasks.labels import Supervision, supervisions_in
from rankmedic.text.words import duration

HOLDER_SECONDS = 120
"""How long a supervisor that is still alive gets to finish its own summary."""
RUN_PIPELINE = "run-pipeline"
_WORKER_LOST = "Its worker was lost."
_BEFORE_ITS_FOLDER = "before it had told Prefect of its logging folder"


def after_crash(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """An `on_crashed` hook for any flow that calls `supervise`."""
    _report(flow_run, Stop.CRASH, f"crashed ({state.message})")


def after_cancellation(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    _report(flow_run, Stop.CANCELLED, "was cancelled")


@flow(name="check-silent-run", persist_result=False)
def check_silent_run(flow_run_id: str) -> None:
    """Look into a flow run whose heartbeat has stopped, that has crashed, or that has not started.

    An automation runs this. It leaves alone any flow run that has not called `supervise`, apart from `run-pipeline`.

    Args:
        flow_run_id: The id of that flow run.
    """
    with get_client(sync_client=True) as client:
        silent = client.read_flow_run(UUID(flow_run_id.removeprefix("prefect.flow-run.")))
        state, supervisions = silent.state, supervisions_in(silent.labels)
        has_hook = client.read_flow(silent.flow_id).name == RUN_PIPELINE
        if state is None or not (supervisions or has_hook):
            get_run_logger().info("The flow run supervises nothing.")
        elif state.is_scheduled() or state.is_pending():
            late = (datetime.now(UTC) - (silent.expected_start_time or state.timestamp)).total_seconds()
            what = f"is still queued, {duration(max(0, late))} after it was due"
            send_one_line(asdict(supervisions[0]) if supervisions else silent.parameters, what, link_to(silent))
        elif state.is_crashed() and not has_hook and state.message != _WORKER_LOST:
            _report(silent, Stop.CRASH, f"crashed ({state.message})")
        elif state.is_running() and _report(silent, Stop.CRASH, "lost its worker", patience=0):
            if supervisions and all(each.has_ended for each in supervisions):
                what = "had ended, but its flow run lost its worker before the later tasks were done"
                send_one_line(asdict(supervisions[-1]), what, link_to(silent))
            client.set_flow_run_state(silent.id, Crashed(message=_WORKER_LOST), force=True)
        else:
            get_run_logger().info("The run has ended, or its supervisor is alive.")


def send_one_line(parameters: dict[str, Any], what: str, link: str | None, problem: str | None = None) -> None:
    """Send one line on a run that has no journal to read. `what` follows the pipeline's name."""
    name = str(parameters.get("name") or parameters.get("pipeline"))
    with suppress(RankmedicError):  # a block may be the very thing that is wrong
        if found := recipients(parameters.get("slack_block"), parameters.get("notify_block")):
            Notifier(found).send_one_line(name, what, link, problem)


def _report(flow_run: FlowRun, reason: Stop, what: str, patience: float = HOLDER_SECONDS) -> bool:
    """Summarise each of its runs that has not done so itself. Return False if a supervisor is still at work."""
    with get_client(sync_client=True) as client:
        supervisions = supervisions_in(client.read_flow_run(flow_run.id).labels)
    if not supervisions:
        send_one_line(flow_run.parameters, f"{what} {_BEFORE_ITS_FOLDER}", link_to(top_flow_run(flow_run)))
    deadline = time.monotonic() + patience
    left = [each for each in supervisions if not each.has_ended]
    while left := [each for each in left if not _reported(each, flow_run, reason, what)]:
        if time.monotonic() >= deadline:
            return False
        time.sleep(2)
    return True


def _reported(supervision: Supervision, flow_run: FlowRun, reason: Stop, what: str) -> bool:
    top = top_flow_run(flow_run)
    if supervision.logging_dir is None:
        send_one_line(asdict(supervision), f"{what} {_BEFORE_ITS_FOLDER}", link_to(top))
        return True
    try:
        _from_journal(supervision, supervision.logging_dir, top, reason)
    except LeaseError:
        return False
    except RankmedicError as error:
        send_one_line(asdict(supervision), what, link_to(top), f"Its ranks could not be counted: {error}")
    return True


def _from_journal(supervision: Supervision, url: str, top: FlowRun | None, reason: Stop) -> None:
    """Its Slurm jobs go on, for a retry to adopt."""
    options = s3_access(supervision.storage_block).storage_options() if supervision.storage_block else None
    folder, run, link = Folder.open(url, options), str(supervision.run), link_to(top)
    ledger = read_ledger(folder)
    own = ledger.runs.get(run)
    if own and (own.closed or own.is_summarised):
        return
    if live_holders(folder):
        raise LeaseError(f"a supervisor is at work on {url}")
    diagnosis = diagnosis_of(url, supervision.spec, options)
    report = replace(diagnosis.read()[0], link=link)
    if not report.ok:
        report = replace(report, outcome=Outcome.STOPPED, stopped_because=reason.value)
        report = replace(report, retry_link=link) if top and top.deployment_id else report
    if found := recipients(supervision.slack_block, supervision.notify_block):
        report = replace(report, name=own.opened.pipeline if own else report.name)
        error = Notifier(found).send(report, None, diagnosis.all_folders)
        if own:
            journal = Journal(folder, ledger, run)
            journal.record(Sent(summary=f"{reason.name} {report.completed}", error=error))
            journal.flush()
