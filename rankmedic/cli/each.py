"""`rankmedic each`."""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import PurePath

from rankmedic.app.notices import Notice, Progressed
from rankmedic.cli.run import carry_out, request_from
from rankmedic.cli.run_arguments import OPTIONS_OF_EACH
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.lists import is_pipe, read_text

_NOT_OPTIONS = ("command", "logging_dir", "sbatch_args", "depends", "more_inputs", "include", "piped_text")


def each(arguments: Namespace) -> int:
    names = (field.name for field in fields(CommandDefinition) if field.name not in _NOT_OPTIONS)
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    typed = ["each", arguments.logging_dir, *(f"--sbatch-arg={text}" for text in arguments.sbatch_arg)]
    for name, value in options.items():
        for one in value if isinstance(value, list) else [value]:
            typed += [f"--{name.replace('_', '-')}", *([] if one is True else [str(one)])]
    if globs := options.get("inputs"):
        options |= {"inputs": globs[0], "more_inputs": globs[1:]}
    if (listed := options.get("inputs_from") or options.get("inputs_table")) and is_pipe(listed):
        options["piped_text"] = read_text(listed)
    name = PurePath(arguments.sbatch or next(iter(arguments.after_dashes), "each")).name
    request = request_from(
        arguments, OPTIONS_OF_EACH, pipeline=name, args=tuple(arguments.after_dashes), typed=tuple(typed)
    )
    command = CommandDefinition(
        request.args,
        logging_dir=arguments.logging_dir,
        sbatch_args={key: value or True for key, _, value in (text.partition("=") for text in arguments.sbatch_arg)},
        **options,
    )
    return carry_out(arguments, replace(request, each=command), _bar() if sys.stderr.isatty() else None)


@contextmanager
def _bar() -> Iterator[Callable[[Notice], object]]:
    """Show a progress bar with the time remaining."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("ranks,"), TimeRemainingColumn(), TextColumn("remaining")
    handlers = [each for each in logging.getLogger("rankmedic").handlers if isinstance(each, logging.StreamHandler)]
    with Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=3600) as progress:
        tasks: list[TaskID] = []

        def update(notice: Notice) -> None:
            if isinstance(notice, Progressed) and tasks:
                progress.update(tasks[0], completed=notice.completed)
            elif isinstance(notice, Progressed):
                tasks.append(progress.add_task("", total=notice.ranks, completed=notice.completed))

        streams = [handler.setStream(sys.stderr) for handler in handlers]  # which now prints above the bar
        try:
            yield update
        finally:
            for handler, stream in zip(handlers, streams, strict=True):
                handler.setStream(stream or sys.stderr)
