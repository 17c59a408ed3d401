"""`rankmedic run`."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from datetime import date
from typing import Any

from rich.text import Text

from rankmedic.api.supervise import PlanMaker, previewed, supervised
from rankmedic.app.request import Request
from rankmedic.cli.arguments import POLICY_OPTIONS
from rankmedic.cli.output import print_json, print_report, stdout_to_stderr
from rankmedic.errors import RankmedicError
from rankmedic.outputs.terminal import line, show
from rankmedic.supervision.preview import Preview
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import count


def run(arguments: Namespace) -> int:
    return carry_out(arguments, request_from(arguments, **pipeline_from(arguments)))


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


def request_from(arguments: Namespace, **fields: Any) -> Request:
    return Request(
        policy={name: value for name in POLICY_OPTIONS if (value := getattr(arguments, name)) is not None},
        spec=arguments.spec,
        ranks=arguments.ranks,
        drop_inputs=tuple(arguments.drop_input),
        redo=tuple(arguments.redo),
        strict=arguments.strict,
        output_dirs=tuple(arguments.output_dir),
        leftovers=arguments.leftovers,
        success_file=arguments.success_file,
        history=arguments.history,
        scheduled_date=arguments.scheduled_date or date.today(),
        name=arguments.name,
        slack_block=arguments.slack_block,
        storage_block=arguments.storage_block,
        policy_block=arguments.policy_block,
        directory=os.getcwd(),
        prefect=arguments.prefect,
        **fields,
    )


def carry_out(arguments: Namespace, request: Request, plan: PlanMaker | None = None, **display: Any) -> int:
    # A script keeps its standard output, unless that is for JSON.
    meanwhile = nullcontext if request.is_script and not arguments.json else stdout_to_stderr
    if arguments.dry_run:
        with meanwhile():
            preview = previewed(request, plan)
        print_json(asdict(preview)) if arguments.json else show(_preview_lines(preview))
        return 0
    prefect = True if arguments.prefect is None and not request.is_script else arguments.prefect
    with supervised(request, prefect=prefect, plan=plan, meanwhile=meanwhile, **display) as finished:
        assert finished.reported
        return print_report(finished.reported, as_json=arguments.json)


def _preview_lines(preview: Preview) -> Iterator[Text]:
    for stage in preview.stages:
        yield line(f"{stage.logging_dir}: {stage.completed:,} of {stage.world_size:,} complete", "bold")
        files = f", reading {count(stage.input_files, 'input file')}" if stage.input_files else ""
        yield line(f"  Would run {name_ranks(stage.would_run, 100)}{files}" if stage.would_run else "  Nothing to run")
        yield from (line(f"    {command}") for command in stage.commands)
        if stage.given_up:
            yield line(f"  The unfinished run that this would resume has given up on {name_ranks(stage.given_up)}")
        yield from (line(f"  Warning: {warning}", "yellow") for warning in stage.warnings)
    yield from (line(warning, "yellow") for warning in preview.warnings)
