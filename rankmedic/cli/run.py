"""`rankmedic run`."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from datetime import date

from rich.text import Text

from rankmedic.app.request import Blocks, Prepared, Request
from rankmedic.cli.arguments import POLICY_OPTIONS
from rankmedic.cli.output import print_json, print_report, stdout_to_stderr
from rankmedic.cli.prefect import prefect_api
from rankmedic.errors import RankmedicError, describe
from rankmedic.outputs.terminal import line, show
from rankmedic.supervision.drive import drive
from rankmedic.supervision.preview import StagePreview, preview
from rankmedic.text.ranges import name_ranks
from rankmedic.text.redact import redact
from rankmedic.text.words import count

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> int:
    request = _request(arguments)
    with ExitStack() as whole:
        # Prefect stops before the run is closed, so that a kill during its slow shutdown still finds the run open.
        with stdout_to_stderr(), ExitStack() as prefect:
            blocks: Blocks | None = None
            if request.uses_blocks:
                prefect.enter_context(prefect_api())
                from rankmedic.blocks import settings

                blocks = settings
            prepared = whole.enter_context(request.prepared(blocks))
            if arguments.dry_run:
                previews = preview(prepared.run)
            elif arguments.no_prefect:
                drive(whole.enter_context(prepared.run), prepared.slack)
            else:
                whole.enter_context(prepared.run)
                if not request.uses_blocks:
                    prefect.enter_context(prefect_api())
                _in_flow(request, prepared)
        if arguments.dry_run:
            print_json({"stages": list(map(asdict, previews))}) if arguments.json else show(_preview_lines(previews))
            return 0
        assert prepared.run.reported
        status = print_report(prepared.run.reported, as_json=arguments.json)
    if prepared.run.error:
        raise prepared.run.error
    return status


def _request(arguments: Namespace) -> Request:
    if bad := next((text for text in arguments.param if not text.partition("=")[1]), None):
        raise RankmedicError(f"--param takes KEY=VALUE, not {bad!r}")
    return Request(
        pipeline=arguments.pipeline,
        params={key.strip(): value for key, _, value in (text.partition("=") for text in arguments.param)},
        policy={name: value for name in POLICY_OPTIONS if (value := getattr(arguments, name)) is not None},
        spec=arguments.spec,
        ranks=arguments.ranks,
        drop_inputs=tuple(arguments.drop_input),
        redo=tuple(arguments.redo),
        strict=arguments.strict,
        history=arguments.history,
        scheduled_date=arguments.scheduled_date or date.today(),
        name=arguments.name,
        slack_block=arguments.slack_block,
        storage_block=arguments.storage_block,
        policy_block=arguments.policy_block,
    )


def _in_flow(request: Request, prepared: Prepared) -> None:
    from rankmedic.flows.pipeline import flow_for
    from rankmedic.flows.server import settle

    # The flow runs what is already prepared. Its parameters are only the record, so they can be redacted.
    params = {key: redact(f"{key}={value}").partition("=")[2] for key, value in request.params.items()}
    try:
        parameters = {key: value for key, value in asdict(request).items() if key != "scheduled_date"}
        state = flow_for(prepared, request)(**parameters | {"params": params}, return_state=True)
        problem = state.message
        if state.state_details.flow_run_id and prepared.run.reported:
            settle(state.state_details.flow_run_id)
    except Exception as error:
        problem = describe(error)
        if prepared.run.reported:
            log.warning("Prefect did not record the end of the run: %s", redact(problem))
    if prepared.run.reported is None:
        raise prepared.run.error or RankmedicError(f"Prefect could not run the flow ({problem}); try --no-prefect")


def _preview_lines(previews: list[StagePreview]) -> Iterator[Text]:
    for stage in previews:
        yield line(f"{stage.logging_dir}: {stage.completed:,} of {stage.world_size:,} complete", "bold")
        files = f", reading {count(stage.input_files, 'input file')}" if stage.input_files else ""
        yield line(f"  Would run {name_ranks(stage.would_run, 100)}{files}" if stage.would_run else "  Nothing to run")
        if stage.given_up:
            yield line(f"  The unfinished run that this would resume has given up on {name_ranks(stage.given_up)}")
        yield from (line(f"  Warning: {warning}", "yellow") for warning in stage.warnings)
