"""The report for a terminal. Everything is printed as `Text`, so nothing in a log is read as markup."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from rankmedic.diagnosis.steps import bottleneck_line
from rankmedic.model.report import Group, Outcome, Report, StageReport
from rankmedic.model.verdict import Verdict
from rankmedic.outputs import phrasing
from rankmedic.text.clean import printable

MAX_GROUPS = 30

_COLOURS = {Outcome.COMPLETE: "green", Outcome.RUNNING: "yellow"}
_NOTE_COLOURS = {"Recovered": "green", "Warning": "yellow"}


def line(text: str = "", style: str = "") -> Text:
    return Text(printable(text), style)


def show(lines: Iterator[Text] | list[Text], console: Console | None = None) -> None:
    # The terminal wraps long lines itself, which keeps a copied path or command whole.
    (console or Console()).print(Text("\n").join(lines), soft_wrap=True)


def headline(report: Report) -> Text:
    colour = "yellow" if report.ok and (report.alerts or report.unverified) else _COLOURS.get(report.outcome, "red")
    return line(phrasing.headline(report), f"bold {colour}")


def alert_lines(report: Report) -> Iterator[Text]:
    for alert, (title, text) in zip(report.alerts, phrasing.alert_lines(report), strict=True):
        yield line(f"{title}: {text}", "red" if alert.certain else "yellow")


def report_lines(report: Report) -> Iterator[Text]:
    yield headline(report)
    yield from body_lines(report)
    yield from ending_lines(report)


def body_lines(report: Report) -> Iterator[Text]:
    yield from map(line, phrasing.backfill_lines(report))
    yield from alert_lines(report)
    for stage in report.stages:
        yield from _stage_lines(stage, report)
    for warning in report.warnings:
        yield line(f"Warning: {warning}", "yellow")
    if report.usage.core_seconds:
        yield line(f"\nUsed: {phrasing.usage_line(report)}")
    if report.time_spent:
        yield line(f"Time: {report.time_spent}")


def ending_lines(report: Report) -> Iterator[Text]:
    if report.page:
        yield line(f"\nThe report as a page: {report.page}")
    if report.link:
        yield line(f"\nFlow run: {report.link}")
    if report.retry_link:
        yield line("\nTo resume, press Retry on the flow run's page.")
    elif report.command and not report.ok:
        yield line(f"\nTo resume: {report.command}")
    elif advice := phrasing.resume_without_command(report):
        yield line(f"\n{advice}")


def group_lines(group: Group, title: str | None = None) -> Iterator[Text]:
    yield line(title or phrasing.group_title(group), "bold red")
    yield line(f"  {group.reason} {phrasing.outlook(group)}")
    yield from excerpt_lines(group.excerpt)
    yield from (line(f"  {text}") for text in phrasing.failed_inputs(group))
    if group.solution:
        yield line(f"  For {phrasing.owner(group)}: ", "bold") + line(phrasing.solution(group))
    yield from (line(f"  {text}") for text in phrasing.commands(group))
    yield from entry_lines(group)


def entry_lines(verdict: Verdict) -> Iterator[Text]:
    if verdict.spec_entry:
        yield line("  To teach rankmedic this failure, save the following and name the file with --spec:")
        yield from (line(text, "dim") for text in verdict.spec_entry.split("\n"))


def excerpt_lines(excerpt: str) -> Iterator[Text]:
    for text in excerpt.split("\n"):
        yield Text.assemble(("  | ", "dim"), line(text))


def _stage_lines(stage: StageReport, report: Report) -> Iterator[Text]:
    yield line(f"\n{phrasing.stage_line(stage)}", "bold")
    for group in stage.groups[:MAX_GROUPS]:
        yield line()
        yield from group_lines(group)
    if rest := stage.groups[MAX_GROUPS:]:
        yield line(f"\n{len(rest):,} smaller groups are left out; `rankmedic triage` and --json have them all.")
    notes = [
        *(line(text) for text in phrasing.state_lines(stage)),
        *(line(f"{title}: {text}", _NOTE_COLOURS.get(title, "")) for title, text in phrasing.notes(stage, report)),
        *map(line, filter(None, [bottleneck_line(stage.steps)])),
    ]
    if notes and stage.groups:
        yield line()
    yield from notes
