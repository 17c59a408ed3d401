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

from rankmedic.blocks import settings as blocks
from rankmedic.blocks.slack import slack_settings
from rankmedic.errors import LeaseError, RankmedicError
from rankmedic.flows.links import link_to
from rankmedic.flows.parameters import request_of
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.supervision.drive import drive
from rankmedic.supervision.stop import Stop
from rankmedic.text.redact import redact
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
    name = redact(str(parameters.get("name") or parameters.get("pipeline")).rpartition("/")[2])
    warnings = (problem,) if problem else ()
    report = Report(
        name=name, outcome=Outcome.STOPPED, stages=(), stopped_because=redact(what), warnings=warnings, link=link
    )
    with suppress(RankmedicError):  # the Slack block may be the very thing that is wrong
        if settings := slack_settings(parameters.get("slack_block")):
            Notifier(settings).send(report)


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
    with replace(request, drop_inputs=(), redo=()).prepared(blocks) as prepared:
        run = prepared.run
        run.survey()
        own = [(name, log) for name, log in run.target.ledger.runs.items() if log.opened.flow_run == str(flow_run.id)]
        if not own:
            send_one_line(flow_run.parameters, f"{what} before it ran a rank", link_to(flow_run))
            return
        name, log = own[-1]
        # A cancellation can follow a stop that left Slurm's jobs running.
        if name == run.id and not log.closed and (not log.is_summarised or reason.is_deliberate):
            run.belongs_to(str(flow_run.id), link_to(flow_run))
            with run:
                run.stop.ask(reason)
                if run.id == name and run.resumed and not run.target.ledger.runs[name].closed:
                    drive(run, prepared.slack)
