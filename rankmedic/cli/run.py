"""`rankmedic run`."""

import logging
import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict
from datetime import date
from typing import TYPE_CHECKING, Any

import yaml
from rich.text import Text

from rankmedic.app.assignment import Assignment
from rankmedic.app.notices import Ending, Logged, Notice
from rankmedic.app.order import Order, order_of, refusal_reported
from rankmedic.app.prefect_settings import uses_a_server
from rankmedic.app.request import Request, parse_dates
from rankmedic.app.supervise import previewed, supervised
from rankmedic.cli.output import print_json, print_report, stdout_to_stderr
from rankmedic.cli.prefect import prefect_api
from rankmedic.errors import RankmedicError
from rankmedic.model.options import OPTIONS
from rankmedic.model.policy import Policy
from rankmedic.outputs.notify.recipients import recipients_from_environment
from rankmedic.outputs.terminal import line, show
from rankmedic.supervision.stop import Stop, StopRequest, signals_noted
from rankmedic.text.ranges import Numbering
from rankmedic.text.words import count
from rankmedic.workloads.pods import RESOURCES

if TYPE_CHECKING:
    from rankmedic.supervision.preview import Preview

Display = AbstractContextManager[Callable[[Notice], object]]

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> int:
    resources = {name: value for name in RESOURCES if (value := getattr(arguments, name)) is not None}
    return carry_out(arguments, request_from(arguments, OPTIONS, resources=resources, **pipeline_from(arguments)))


def pipeline_from(arguments: Namespace) -> dict[str, Any]:
    """Return the fields of a request that say which pipeline it is."""
    if bad := next((text for text in arguments.param if not text.partition("=")[1]), None):
        raise RankmedicError(f"--param takes KEY=VALUE, not {bad!r}")
    args = list(arguments.after_dashes)
    targets = [*filter(None, [arguments.pipeline, arguments.module])] or [args.pop(0) for _ in args[:1]]
    if len(targets) != 1:
        raise RankmedicError("name one pipeline: SCRIPT.py, -m MODULE or FILE.py:NAME (see `rankmedic run --help`)")
    params = {key.strip(): value for key, _, value in (text.partition("=") for text in arguments.param)}
    return {"pipeline": targets[0], "params": params, "args": tuple(args)}


def request_from(arguments: Namespace, option_names: Iterable[str], **fields: Any) -> Request:
    first, last = parse_dates(arguments.scheduled_date) if arguments.scheduled_date else (date.today(), None)
    for name in option_names:
        value = getattr(arguments, name)
        fields[name] = tuple(value) if isinstance(value, list) else value
    return Request(
        policy={name: value for name in Policy.model_fields if (value := getattr(arguments, name, None)) is not None},
        scheduled_date=first,
        last_date=last,
        directory=os.getcwd(),
        prefect=arguments.prefect,
        is_dry_run=arguments.dry_run,
        **fields,
    )


def carry_out(arguments: Namespace, request: Request, display: Display | None = None) -> int:
    # A script keeps its standard output, unless that is for JSON.
    meanwhile = nullcontext if request.is_script and not arguments.json else stdout_to_stderr
    if request.is_dry_run:
        with meanwhile(), ExitStack() as stack:
            preview = previewed(order_with_blocks(request, stack))
        print_json(asdict(preview)) if arguments.json else show(_preview_lines(preview))
        return 0
    with ExitStack() as stack:
        with meanwhile(), display or nullcontext(bool) as on_notice:
            if request.prefect or (request.prefect is None and (not request.is_script or uses_a_server(log.info))):
                ending = _in_flow_run(request, on_notice)
            else:
                order, stop = order_with_blocks(request, stack), StopRequest()
                stack.enter_context(signals_noted(stop.ask))
                ending = stack.enter_context(supervised(order, stop, on_notice))
        if ending.report is None and ending.stop is Stop.INTERRUPT:
            raise KeyboardInterrupt
        status = print_report(ending.report, as_json=arguments.json) if ending.report else 2
    if ending.error:
        raise ending.error
    return status


def order_with_blocks(request: Request, stack: ExitStack) -> Order:
    """Prefect's API stays until `stack` closes, since the credentials of a block are renewed through it."""
    if not request.uses_blocks:
        return order_of(request, None)
    stack.enter_context(prefect_api())
    from rankmedic.blocks import settings

    return order_of(request, settings)


def _in_flow_run(request: Request, on_notice: Callable[[Notice], object]) -> Ending:
    def tell(notice: Notice) -> None:
        if isinstance(notice, Logged):
            log.log(notice.level, "%s", notice.text)
        on_notice(notice)

    assignment = Assignment(request)
    assignment.on_notice, assignment.owns_process = tell, True
    with ExitStack() as stack:
        with refusal_reported(request, recipients_from_environment, None):
            if not request.uses_blocks:
                request.check()  # before Prefect, which may take half a minute to start
            stack.enter_context(prefect_api())
        from rankmedic.flows.pipeline import as_flow_run

        return as_flow_run(assignment)


def _preview_lines(preview: "Preview") -> Iterator[Text]:
    for stage in preview.stages:
        yield line(f"{stage.logging_dir}: {stage.completed:,} of {stage.world_size:,} complete", "bold")
        numbering = Numbering(stage.task_ids)
        files = f", reading {count(stage.input_files, 'input file')}" if stage.input_files else ""
        if stage.reopened:
            yield line(f"  Would reopen {numbering.name(stage.reopened, 100)}")
        if not stage.would_run:
            yield line("  Nothing to run")
        elif stage.is_exact or len(stage.reopened) == stage.completed:
            yield line(f"  Would run {numbering.name(stage.would_run, 100)}{files}")
        else:
            yield line(f"  Would run {numbering.name(stage.would_run, 100)}, less any that turn out to be up to date")
        yield from (line(f"    {command}") for command in stage.commands)
        if stage.pod:
            yield line("  The first pod, less the program that starts it:")
            yield from (line(f"    {text}") for text in yaml.safe_dump(stage.pod, sort_keys=False).splitlines())
        if stage.given_up:
            yield line(f"  The unfinished run that this would resume has given up on {numbering.name(stage.given_up)}")
        yield from (line(f"  Warning: {warning}", "yellow") for warning in stage.warnings)
    yield from (line(warning, "yellow") for warning in preview.warnings)
