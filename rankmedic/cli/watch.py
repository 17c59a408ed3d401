"""`rankmedic watch`."""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict

from rich.console import Console, Group, RenderableType
from rich.live import Live

from rankmedic.app.verify import diagnosis_of
from rankmedic.cli.output import print_json
from rankmedic.cli.prefect import storage_options
from rankmedic.diagnosis.view import StageView, tempo
from rankmedic.errors import RankmedicError, StorageError
from rankmedic.model.report import Outcome, RankState, Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.table import step_table
from rankmedic.outputs.terminal import alert_lines, headline, line
from rankmedic.storage.discover import find_stages
from rankmedic.text.words import count, duration

_CAUSES = 5
_REDISCOVER_SECONDS = 60


def watch(arguments: Namespace) -> int:
    if not arguments.interval >= 0.1:
        raise RankmedicError("--interval must be 0.1 s or more")
    options = storage_options(arguments.storage_block)
    diagnosis = diagnosis_of(arguments.logging_dir, arguments.spec, options, arguments.slurm_logs, in_detail=True)
    console, discovered = Console(), time.monotonic()
    report, views = diagnosis.read()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        redraws = console.is_terminal and not (arguments.once or arguments.json)
        live = stack.enter_context(Live(console=console, auto_refresh=False)) if redraws else None
        problem = None
        while True:
            if arguments.json:
                print_json(_as_json(report, views))
            elif live:
                live.update(_screen(report, views, problem), refresh=True)
            else:
                console.print(_screen(report, views, problem))
            # Without a journal, a rank with no log may yet be running.
            if arguments.once or not (report.outcome is Outcome.RUNNING or any(s.no_log for s in report.stages)):
                break
            time.sleep(arguments.interval)
            try:
                (report, views), problem = diagnosis.read(), None
                if report.ok or time.monotonic() - discovered > _REDISCOVER_SECONDS:  # a later stage may have begun
                    diagnosis.folders, discovered = find_stages(diagnosis.root), time.monotonic()
                    report, views = diagnosis.read()
            except StorageError as error:
                problem = str(error)
    return 0


def _as_json(report: Report, views: list[StageView]) -> object:
    data = report.to_dict()
    for stage, view in zip(data["stages"], views, strict=True):
        stage |= asdict(tempo(view, time.time()))
    return data


def _screen(report: Report, views: list[StageView], problem: str | None) -> RenderableType:
    stale = [line(f"This may be out of date: {problem}", "yellow")] if problem else []
    stages = (part for view in views for part in _stage(view, report))
    warnings = (line(f"Warning: {warning}", "yellow") for warning in report.warnings)
    return Group(headline(report), *stale, *alert_lines(report), *stages, *warnings)


def _stage(view: StageView, report: Report) -> Iterator[RenderableType]:
    stage, pace = view.report, tempo(view, time.time())
    states = {"failed": stage.failed, **{state.replace("_", " "): len(stage.ranks_in(state)) for state in RankState}}
    yield line(f"\n{stage.logging_dir}", "bold")
    others = "".join(f", {number:,} {state}" for state, number in states.items() if number)
    yield line(f"Ranks       {stage.completed:,} of {stage.world_size:,} complete{others}")
    if stage.waiting_for:
        yield line(f"Waiting for {stage.waiting_for}", "yellow")
    if documents := phrasing.documents_line(stage):
        yield line(f"Documents   {documents}")
    if files := phrasing.files_line(stage):
        yield line(f"Files       {files}")
    if pace.ranks_per_minute:
        left = f", about {duration(pace.seconds_remaining)} to go" if pace.seconds_remaining else ""
        yield line(f"Rate        {pace.ranks_per_minute:,.1f} ranks a minute{left}")
    causes = [line(phrasing.group_title(group, 4), "red") for group in stage.groups]
    retried = Counter(each.phrase for each in stage.rank_decisions if each.retry)
    causes += [line(f"{phrase}: {count(number, 'retry', 'retries')}") for phrase, number in retried.most_common()]
    causes[_CAUSES:] = [line(f"and {len(causes) - _CAUSES} more")] if len(causes) > _CAUSES else []
    name = view.ledger.numbering.name
    slow = [
        line(
            f"{name([each.rank])}, {duration(each.seconds)} on {each.host}, {each.input_file or 'no file yet'}",
            "yellow",
        )
        for each in pace.stragglers
    ]
    for title, lines in (("Causes", causes), ("Stragglers", slow)):
        yield from (line(f"{'' if place else title:<12}") + text for place, text in enumerate(lines))
    if stage.steps:
        yield line()
        yield step_table(stage.steps)
    yield from (line(f"Warning: {warning}", "yellow") for warning in phrasing.warnings_of(stage, report))
