"""`rankmedic triage`."""

import pydoc
import sys
from argparse import Namespace
from dataclasses import replace

from rich.console import Console

from rankmedic.app.verify import diagnosis_of
from rankmedic.cli.prefect import storage_options
from rankmedic.diagnosis.ranks import RankLogs
from rankmedic.errors import StorageError
from rankmedic.model.report import Group
from rankmedic.outputs import phrasing
from rankmedic.outputs.terminal import alert_lines, group_lines, line, show
from rankmedic.text.redact import redact

_PROMPT = "[n]ext group, another [r]ank, whole [l]og, [q]uit: "


def triage(arguments: Namespace) -> int:
    options = storage_options(arguments.storage_block)
    diagnosis = diagnosis_of(arguments.logging_dir, arguments.spec, options, arguments.slurm_logs)
    report = diagnosis.read()[0]
    logs = {redact(folder.url): RankLogs(folder, diagnosis.spec) for folder in diagnosis.all_folders}
    causes = sorted(((g, s) for s in report.stages for g in s.groups), key=lambda cause: -len(cause[0].ranks))
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    show([line(phrasing.headline(report), "bold"), *alert_lines(report)])
    for number, (group, stage) in enumerate(causes, 1):
        where = f" in {stage.logging_dir}" if len(report.stages) > 1 else ""
        title = f"\n[{number}/{len(causes)}] {phrasing.group_title(group)}{where}"
        show(group_lines(group, title))
        if interactive and not _walk(group, title, logs[stage.logging_dir]):
            return 0
    notes = [
        text for stage in report.stages for text in (*phrasing.state_lines(stage), *phrasing.warnings_of(stage, report))
    ]
    if notes:
        show([line(), *map(line, notes)])
    return 0


def _walk(group: Group, title: str, logs: RankLogs) -> bool:
    """False when the user quits."""
    place, numbers = 0, group.task_ids or group.ranks
    while True:
        try:
            choice = Console().input(line(f"Rank {numbers[place]}. {_PROMPT}", "cyan")).strip().lower()[:1]
            if choice in ("", "n", "q"):
                return choice != "q"
            if choice == "r":
                place = (place + 1) % len(group.ranks)
                rank = group.ranks[place]
                show(group_lines(replace(group, excerpt=logs.excerpt(rank)), f"{title}, showing rank {numbers[place]}"))
            elif choice == "l":
                pydoc.pager(logs.whole(group.ranks[place]))
        except StorageError as error:
            show([line(str(error), "red")])
        except (EOFError, KeyboardInterrupt):
            print()
            return False
