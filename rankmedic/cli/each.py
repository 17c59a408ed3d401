"""`rankmedic each`."""

import logging
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import PurePath

from rankmedic.cli.run import carry_out, request_from
from rankmedic.supervision.run import Run
from rankmedic.workloads.base import Plan, PlannedWork
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.workload import CommandWorkload

_NOT_OPTIONS = ("command", "logging_dir", "sbatch_args", "depends")
_REFRESH_SECONDS = 0.2


def each(arguments: Namespace) -> int:
    names = (field.name for field in fields(CommandDefinition) if field.name not in _NOT_OPTIONS)
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    typed = ["each", arguments.logging_dir, *(f"--sbatch-arg={text}" for text in arguments.sbatch_arg)]
    for name, value in options.items():
        typed += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    name = PurePath(arguments.sbatch or next(iter(arguments.after_dashes), "each")).name
    request = request_from(arguments, pipeline=name, args=tuple(arguments.after_dashes), typed=tuple(typed))
    command = CommandDefinition(
        request.filled_args,
        logging_dir=arguments.logging_dir,
        sbatch_args={key: value or True for key, _, value in (text.partition("=") for text in arguments.sbatch_arg)},
        **options,
    )
    return carry_out(
        arguments, request, lambda: Plan(name=name, stages=(PlannedWork(CommandWorkload.of(command)),)), shown=_bar
    )


@contextmanager
def _bar(run: Run) -> Iterator[None]:
    """Show a progress bar with the time remaining, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("ranks,"), TimeRemainingColumn(), TextColumn("remaining")
    stage, shown_at = run.home, 0.0
    handlers = [each for each in logging.getLogger("rankmedic").handlers if isinstance(each, logging.StreamHandler)]
    with Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=3600) as progress:
        task = progress.add_task("", total=stage.world_size, completed=len(stage.completed))

        def update(_: object) -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at >= _REFRESH_SECONDS:
                shown_at = time.monotonic()
                progress.update(task, completed=len(stage.completed))

        run.tick_listeners.append(update)
        streams = [handler.setStream(sys.stderr) for handler in handlers]  # which now prints above the bar
        try:
            yield
        finally:
            for handler, stream in zip(handlers, streams, strict=True):
                handler.setStream(stream or sys.stderr)
