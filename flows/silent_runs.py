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

from rankmedic.app.request import Request
from rankmedic.app.verify import diagnosis_of
from rankmedic.blocks import settings as blocks
from rankmedic.blocks.slack import slack_settings
from rankmedic.blocks.storage import s3_access
from rankmedic.errors import LeaseError, RankmedicError
from rankmedic.flows.links import link_to
from rankmedic.flows.parameters import request_of
from rankmedic.journal.lease import live_holders
from rankmedic.journal.store import Journal, read_ledger
from rankmedic.model.events import Sent
from rankmedic.model.report import Outcome
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.storage.folder import Folder
from rankmedic.supervision.drive import drive
from rankmedic.supervision.stop import Stop
from rankmedic.text.redact import redact
from rankmedic.text.words import duration

HOLDER_SECONDS = 120
"""How long a supervisor that is still alive gets to finish its own summary."""
_FOLDER_LABEL = "rankmedic.logging_dir"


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


def label_with_folder(flow_run: str, url: str) -> None:
    """Note where a script's journal is. A hook cannot find it by loading the script, since that would run it."""
    with suppress(Exception), get_client(sync_client=True) as client:  # Prefect being down stops no rank
        client.update_flow_run_labels(UUID(flow_run), {_FOLDER_LABEL: redact(url)})


def _report(flow_run: FlowRun, reason: Stop, what: str, patience: float = HOLDER_SECONDS) -> bool:
    """Rebuild the state from the journal, end what the reason ends, and summarise. False if its supervisor lives."""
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
    request = request_of(flow_run.parameters, flow_run.expected_start_time or datetime.now(UTC))
    with get_client(sync_client=True) as client:
        url = client.read_flow_run(flow_run.id).labels.get(_FOLDER_LABEL)
    if url:
        _from_folder(flow_run, request, str(url), reason)
        return
    if request.is_script:
        send_one_line(flow_run.parameters, f"{what} before it ran a rank", link_to(flow_run))
        return
    with replace(request, drop_inputs=(), redo=()).prepared(blocks) as prepared:
        run = prepared.run
        run.survey()
        own = [(name, log) for name, log in run.home.ledger.runs.items() if log.opened.flow_run == str(flow_run.id)]
        if not own:
            send_one_line(flow_run.parameters, f"{what} before it ran a rank", link_to(flow_run))
            return
        name, log = own[-1]
        # A cancellation can follow a stop that left Slurm's jobs running.
        if name == run.id and not log.closed and (not log.is_summarised or reason.is_deliberate):
            run.belongs_to(str(flow_run.id), link_to(flow_run))
            with run:
                run.stop.ask(reason)
                if run.id == name and run.resumed and not run.home.ledger.runs[name].closed:
                    drive(run, prepared.slack)


def _from_folder(flow_run: FlowRun, request: Request, url: str, reason: Stop) -> None:
    """Summarise a script's run from its journal alone. Its Slurm jobs go on, for the same command to adopt."""
    options = s3_access(request.storage_block).storage_options() if request.storage_block else None
    folder = Folder.open(url, options)
    ledger = read_ledger(folder)
    own = [name for name, log in ledger.runs.items() if log.opened.flow_run == str(flow_run.id)]
    if own and (ledger.runs[own[-1]].closed or ledger.runs[own[-1]].is_summarised):
        return
    if live_holders(folder):
        raise LeaseError(f"a supervisor is at work on {url}")
    diagnosis = diagnosis_of(url, request.spec, options)
    report = diagnosis.read()[0]
    if not report.ok:
        report = replace(report, outcome=Outcome.STOPPED, stopped_because=reason.value)
    if settings := slack_settings(request.slack_block):
        name = ledger.runs[own[-1]].opened.pipeline if own else report.name
        error = Notifier(settings).send(replace(report, name=name, link=link_to(flow_run)), None, diagnosis.all_folders)
        if own:
            journal = Journal(folder, ledger, own[-1])
            journal.record(Sent(summary=f"{reason.name} {report.completed}", error=error))
            journal.flush()
