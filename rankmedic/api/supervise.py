"""Carries out a request."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict

from rankmedic.api.prefect import configured_server, prefect_api
from rankmedic.app.request import Blocks, Prepared, Request
from rankmedic.errors import RankmedicError, describe
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.supervision.drive import drive
from rankmedic.supervision.preview import Preview, preview
from rankmedic.supervision.run import Run
from rankmedic.text.redact import redact, redact_values, redact_words
from rankmedic.workloads.base import Plan

PlanMaker = Callable[[], Plan]
_ONLY_OF_THE_COMMAND = ("scheduled_date", "typed", "directory", "prefect")

log = logging.getLogger(__name__)


def previewed(request: Request, plan: PlanMaker | None = None) -> Preview:
    with ExitStack() as stack, request.prepared(blocks_for(request, stack), plan) as prepared:
        return preview(prepared.run)


@contextmanager
def supervised(
    request: Request,
    *,
    prefect: bool | None,
    plan: PlanMaker | None = None,
    meanwhile: Callable[[], AbstractContextManager[object]] = nullcontext,
    shown: Callable[[Run], AbstractContextManager[object]] = nullcontext,
) -> Iterator[Run]:
    """Yield the run once it has its report. It is closed only after that, so a kill until then leaves it to resume.

    With `prefect=None` it is a flow run if a server is configured.
    """
    with ExitStack() as whole:
        with meanwhile(), ExitStack() as orchestrator:
            blocks = None
            try:
                blocks = blocks_for(request, orchestrator)
                prepared = whole.enter_context(request.prepared(blocks, plan))
                whole.enter_context(prepared.run)
                orchestrator.enter_context(shown(prepared.run))
                as_flow = _uses_a_server() if prefect is None else prefect
                if as_flow and blocks is None:
                    orchestrator.enter_context(prefect_api())
            except Exception as error:
                _tell_slack(request, blocks, error)
                raise
            if as_flow:
                _in_flow(request, prepared, blocks)
            else:
                drive(prepared.run, prepared.slack)
        yield prepared.run
    if prepared.run.error:
        raise prepared.run.error


def blocks_for(request: Request, stack: ExitStack) -> Blocks | None:
    if not request.uses_blocks:
        return None
    stack.enter_context(prefect_api())
    from rankmedic.blocks import settings

    return settings


def _uses_a_server() -> bool:
    if url := configured_server():
        log.info("This is a Prefect flow run, on %s.", redact(url))
    else:
        log.info("Running without Prefect, since no server is configured. --prefect starts a temporary one.")
    return bool(url)


def _tell_slack(request: Request, blocks: Blocks | None, error: Exception) -> None:
    """Say that the night did not start, since silence would pass for a good one."""
    with suppress(RankmedicError):  # the Slack settings may be what was refused
        slack = blocks.slack_settings(request.slack_block) if blocks else SlackSettings.from_environment()
        if slack and {"-h", "--help"}.isdisjoint(request.args):
            problem = str(error if isinstance(error, RankmedicError) else RankmedicError(describe(error)))
            Notifier(slack).send_one_line(request.name or request.pipeline, "could not start", problem=problem)


def _in_flow(request: Request, prepared: Prepared, blocks: Blocks | None) -> None:
    from rankmedic.flows.pipeline import flow_for
    from rankmedic.flows.server import settle

    # The flow runs what is already prepared. Its parameters are only the record, so they can be redacted.
    params = redact_values(request.params)
    try:
        parameters = {key: value for key, value in asdict(request).items() if key not in _ONLY_OF_THE_COMMAND}
        parameters |= {"params": params, "args": redact_words(request.args)}
        state = flow_for(prepared, request)(**parameters, return_state=True)
        problem = state.message
        if state.state_details.flow_run_id and prepared.run.reported:
            settle(state.state_details.flow_run_id)
    except Exception as error:
        problem = describe(error)
        if prepared.run.reported:
            log.warning("Prefect did not record the end of the run: %s", redact(problem))
    if prepared.run.reported is None:
        refusal = RankmedicError(f"Prefect could not run the flow ({problem}); try --no-prefect")
        if prepared.run.error is None:
            _tell_slack(request, blocks, refusal)
        raise prepared.run.error or refusal
