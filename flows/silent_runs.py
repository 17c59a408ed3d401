"""Tells Slack of a flow run that could not tell it itself: one that crashed, was cancelled, or has gone silent."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import flow, get_run_logger
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Crashed

from rankmedic.app.verify import diagnosis_of
from rankmedic.blocks.slack import slack_settings
from rankmedic.blocks.storage import s3_access
from rankmedic.errors import LeaseError, RankmedicError
from rankmedic.journal.lease import live_holders
from rankmedic.journal.store import Journal, read_ledger
from rankmedic.model.events import Sent
from rankmedic.model.report import Outcome
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.storage.folder import Folder
from rankmedic.supervision.stop import Stop
from rankmedic.tasks.flow_runs import FOLDER_LABEL, RUN_LABEL, link_to, top_flow_run
from rankmedic.text.words import duration

HOLDER_SECONDS = 120
"""How long a supervisor that is still alive gets to finish its own summary."""


def after_crash(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    _report(flow_run, Stop.CRASH, f"crashed ({state.message})")


def after_cancellation(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    _report(flow_run, Stop.CANCELLED, "was cancelled")


@flow(name="check-silent-run", persist_result=False)
def check_silent_run(flow_run_id: str) -> None:
    """Look into a flow run whose heartbeat has stopped, or that has not started. An automation runs this.

    Args:
        flow_run_id: That of a run of `run-pipeline`.
    """
    with get_client(sync_client=True) as client:
        silent = client.read_flow_run(UUID(flow_run_id.removeprefix("prefect.flow-run.")))
        state = silent.state
        if state and (state.is_scheduled() or state.is_pending()):
            late = (datetime.now(UTC) - (silent.expected_start_time or state.timestamp)).total_seconds()
            send_one_line(
                silent.parameters, f"is still queued, {duration(max(0, late))} after it was due", link_to(silent)
            )
        elif state and state.is_running() and _report(silent, Stop.CRASH, "lost its worker", patience=0):
            client.set_flow_run_state(silent.id, Crashed(message="Its worker was lost."), force=True)
        else:
            get_run_logger().info("The run has ended, or its supervisor is alive.")


def send_one_line(parameters: dict[str, Any], what: str, link: str | None, problem: str | None = None) -> None:
    """A message of one line, for a run of which there is no journal to read. `what` follows the pipeline's name."""
    with suppress(RankmedicError):  # the Slack block may be the very thing that is wrong
        if settings := slack_settings(parameters.get("slack_block")):
            Notifier(settings).send_one_line(
                str(parameters.get("name") or parameters.get("pipeline")), what, link, problem
            )


def _report(flow_run: FlowRun, reason: Stop, what: str, patience: float = HOLDER_SECONDS) -> bool:
    """Summarise the run from its journal, unless its supervisor has. Return False if that is still at work."""
    deadline = time.monotonic() + patience
    while True:
        try:
            _from_journal(flow_run, reason, what)
        except LeaseError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(2)
            continue
        except RankmedicError as error:
            send_one_line(flow_run.parameters, what, link_to(flow_run), f"Its ranks could not be counted: {error}")
        return True


def _from_journal(flow_run: FlowRun, reason: Stop, what: str) -> None:
    """Its Slurm jobs go on, for a retry to adopt."""
    with get_client(sync_client=True) as client:
        labels = client.read_flow_run(flow_run.id).labels
    given, link = flow_run.parameters, link_to(top_flow_run(flow_run))
    if FOLDER_LABEL not in labels:
        send_one_line(given, f"{what} before it had told Prefect of its logging folder", link)
        return
    url, run = str(labels[FOLDER_LABEL]), str(labels[RUN_LABEL])
    options = s3_access(given["storage_block"]).storage_options() if given.get("storage_block") else None
    folder = Folder.open(url, options)
    ledger = read_ledger(folder)
    own = ledger.runs.get(run)
    if own and (own.closed or own.is_summarised):
        return
    if live_holders(folder):
        raise LeaseError(f"a supervisor is at work on {url}")
    diagnosis = diagnosis_of(url, given.get("spec"), options)
    report = replace(diagnosis.read()[0], link=link)
    if not report.ok:
        report = replace(report, outcome=Outcome.STOPPED, stopped_because=reason.value)
        report = replace(report, retry_link=link) if flow_run.deployment_id else report
    if settings := slack_settings(given.get("slack_block")):
        report = replace(report, name=own.opened.pipeline if own else report.name)
        error = Notifier(settings).send(report, None, diagnosis.all_folders)
        if own:
            journal = Journal(folder, ledger, run)
            journal.record(Sent(summary=f"{reason.name} {report.completed}", error=error))
            journal.flush()
