"""The report as Markdown, for Prefect's artifact. Text from outside can open no tag, link or image."""

import re
from collections.abc import Iterator

from rankmedic.diagnosis import steps
from rankmedic.model.report import Report, StageReport
from rankmedic.outputs import phrasing

MAX_GROUPS = 50


def render(report: Report) -> str:
    blocks = [f"## {_text(phrasing.headline(report))}"]
    blocks += [f"**{_text(title)}:** {_text(text)}" for title, text in phrasing.alert_lines(report)]
    for stage in report.stages:
        blocks += _stage(stage, report)
    blocks += [f"**Warning:** {_text(warning)}" for warning in report.warnings]
    if report.usage.core_seconds:
        blocks.append(f"**Used:** {_text(phrasing.usage_line(report))}")
    if report.time_spent:
        blocks.append(f"**Time:** {_text(report.time_spent)}")
    if report.command and not report.ok:
        blocks += ["To resume:", _code(report.command)]
    if advice := phrasing.resume_without_command(report):
        blocks.append(_text(advice))
    return "\n\n".join(blocks) + "\n"


def _stage(stage: StageReport, report: Report) -> Iterator[str]:
    yield f"### {_text(phrasing.stage_line(stage))}"
    for group in stage.groups[:MAX_GROUPS]:
        yield f"#### {_text(phrasing.group_title(group))}"
        yield _text(f"{group.reason} {phrasing.outlook(group)}")
        yield _code(group.excerpt)
        yield from map(_text, phrasing.failed_inputs(group))
        if group.solution:
            yield f"**For {phrasing.owner(group)}:** {_text(phrasing.solution(group))}"
        yield from map(_text, phrasing.commands(group))
        yield from map(_code, filter(None, [group.spec_entry]))
    if rest := stage.groups[MAX_GROUPS:]:
        yield f"{len(rest):,} smaller groups are left out."
    notes = [
        *map(_text, phrasing.state_lines(stage)),
        *(f"**{title}:** {_text(text)}" for title, text in phrasing.notes(stage, report)),
    ]
    if notes:
        yield "\n".join(f"- {note}" for note in notes)
    if stage.steps:
        rows = [steps.HEADINGS, ["---"] * len(steps.HEADINGS), *(map(_text, steps.cells(row)) for row in stage.steps)]
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if slowest := steps.bottleneck_line(stage.steps):
        yield _text(slowest)


def _text(text: str) -> str:
    # An underscore inside a word means nothing to Markdown, so phrases stay readable in the source.
    return re.sub(r"[\\`*\[\]<>&|~#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", r"\\\g<0>", " ".join(text.split()))


def _code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
