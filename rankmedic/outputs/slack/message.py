"""Lays a report out in Block Kit, within Slack's limits. Pure.

Text from outside goes only into `rich_text` elements, in which Slack reads no markup: it cannot mention, link or end
its block. The one markup field, the notification's text, is escaped.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rankmedic.model.report import Group, Outcome, Report, StageReport
from rankmedic.outputs import phrasing
from rankmedic.outputs.table import plain_table
from rankmedic.outputs.timing import Remark, is_clean, must_act
from rankmedic.text.clean import printable
from rankmedic.text.words import count, dropped_line, some

MAX_BLOCKS = 50
MAX_TEXT = 3000
MAX_TOTAL = 10_000
"""Of the blocks as JSON. Slack states no such limit, but refuses messages from about 11,000 characters."""

_RANGES = 12
_NOTES = 6
Block = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Message:
    text: str
    """What a notification shows."""
    blocks: tuple[Block, ...] = ()


def render(report: Report, mention: Sequence[str] = (), remark: Remark | None = None) -> Message:
    first = _first_line(report, mention, remark)
    report = phrasing.with_stages_by_importance(report)
    head: list[Block] = [{"type": "section", "text": {"type": "mrkdwn", "text": first, "verbatim": True}}]
    head += _list("Alerts", [f"{title}: {text}" for title, text in phrasing.alert_lines(report)], 2000)
    counts = {
        title: [_of(report, stage, line) for stage in report.stages if (line := line_of(stage))]
        for title, line_of in (("Documents", phrasing.documents_line), ("Files", phrasing.files_line))
    }
    counts["Dropped"] = [_of(report, stage, dropped_line(each)) for stage in report.stages for each in stage.dropped]
    counts["Not verified"] = [_of(report, s, line) for s in report.stages if (line := phrasing.unverified_line(s))]
    counts["For next time"] = [_of(report, stage, stage.advice) for stage in report.stages if stage.advice][:1]
    counts["Time"] = [report.time_spent] if report.time_spent else []
    if is_clean(report):
        for title in filter(counts.get, counts):  # a good night stays one block
            head[0]["text"]["text"] += f"\n{title}: {escape(_cut('; '.join(counts[title]), 1000))}"
        return Message(first, tuple(head))
    head += _list("Nights", phrasing.backfill_lines(report), 1500)
    head += (block for title, lines in counts.items() for block in _list(title, lines, 700))
    causes = sorted(((g, s) for s in report.stages for g in s.groups), key=lambda cause: -len(cause[0].ranks))
    several = len(report.stages) > 1
    tail = list(_tail(report))
    # The largest causes come in full while they fit, then one line each, then a count of the rest.
    room = MAX_TOTAL - _size(head + tail) - 500
    body: list[Block] = []
    shown = 0
    for group, stage in causes:
        block = _cause(group, stage if several else None)
        if _size([*body, block]) > room - min(len(causes) - shown - 1, 8) * 150 or len(body) >= 10:
            break
        body, shown = [*body, block], shown + 1
    lines: list[str] = []
    for group, _ in causes[shown:]:
        line = f"• {phrasing.group_title(group, 3)}: {_cut(group.line, 70)}"
        if _size([*body, _rich(_section(_text("\n".join([*lines, line]))))]) > room or len(lines) >= 15:
            break
        lines.append(line)
    if rest := causes[shown + len(lines) :]:
        ranks = sum(len(group.ranks) for group, _ in rest)
        lines.append(f"{count(len(rest), 'more cause')} ({count(ranks, 'rank')}) left out. `rankmedic triage` has all.")
    if lines:
        body.append(
            _rich(_section(_text("Other causes, without their excerpts\n", bold=True), _text("\n".join(lines))))
        )
    return Message(first, (*head, *body, *tail))


def render_short(report: Report, mention: Sequence[str] = (), remark: Remark | None = None) -> Message:
    """Without blocks or log text, for when Slack refuses the full message."""
    groups = sorted((group for stage in report.stages for group in stage.groups), key=lambda group: -len(group.ranks))
    lines = [phrasing.group_title(group, 5) for group in groups[:10]]
    lines += [f"{count(len(groups) - 10, 'more cause')} left out."] if len(groups) > 10 else []
    lines.append("Slack refused the full message. `rankmedic diagnose` shows it.")
    return Message("\n".join([_first_line(report, mention, remark), *map(escape, lines)]))


def render_alert(report: Report, mention: Sequence[str], remark: Remark | None) -> Message:
    return Message(_first_line(report, mention, remark))


def render_details(report: Report) -> Message | None:
    """For the thread: the input files of each cause, and the step tables."""
    blocks: list[Block] = []
    for stage in phrasing.with_stages_by_importance(report).stages:
        files = [f"{g.phrase}: {_cut(some(g.input_files, 5), 300)}" for g in stage.groups[:8] if g.input_files]
        parts = [_section(_text(_cut(phrasing.stage_line(stage), 300), bold=True))]
        parts += [_section(_text("Input files\n", bold=True), _text("\n".join(files)))] if files else []
        parts += [_preformatted(plain_table(stage.steps))] if stage.steps else []
        if len(parts) > 1 and _size([*blocks, _rich(*parts)]) <= MAX_TOTAL and len(blocks) < MAX_BLOCKS:
            blocks.append(_rich(*parts))
    return Message("Details", tuple(blocks)) if blocks else None


def escape(text: str) -> str:
    """For a markup field. The word joiner keeps Slack from reading `@here` or a URL into it."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return text.replace("@", "@\u2060").replace("://", ":\u2060//").replace("`", "'").replace("\n", " ")


def _first_line(report: Report, mention: Sequence[str], remark: Remark | None) -> str:
    if report.outcome is Outcome.RUNNING:
        icon = ":hourglass_flowing_sand:"
    elif report.ok:
        has_warnings = report.alerts or report.warnings or any(stage.warnings for stage in report.stages)
        is_unseen = any(stage.checked for stage in report.unverified)
        icon = ":warning:" if has_warnings else ":grey_question:" if is_unseen else ":white_check_mark:"
    else:
        icon = ":warning:" if report.did_what_was_asked else ":red_circle:"
    people = [f"<@{n}>" if n[0] in "UW" else f"<!subteam^{n}>" if n[0] == "S" else f"<!{n}>" for n in mention[:20]]
    parts = [icon, escape(_cut(phrasing.headline(report), 350)), *(people if must_act(report, remark) else ())]
    notes = [remark.text if remark else "", _cut(phrasing.night_line(report), 200)]
    return " ".join([*parts, *(f"({escape(text)})" for text in notes if text)])


def _cause(group: Group, stage: StageReport | None) -> Block:
    where = f"\nIn {_cut(stage.logging_dir, 150)}" if stage else ""
    inputs = "".join(f"\n{_cut(text, 600)}" for text in phrasing.failed_inputs(group, 3))
    lines = [_cut(line, 220) for line in group.excerpt.split("\n")]
    while len(lines) > 12 or len("\n".join(lines)) > 1200:
        lines[len(lines) // 2 - 1 : len(lines) // 2 + 1] = ["…"]
    steps = "\n".join([_cut(phrasing.solution(group), 400), *(_cut(text, 600) for text in phrasing.commands(group))])
    fix = _section(_text(f"For {phrasing.owner(group)}: ", bold=True), _text(steps))
    return _rich(
        _section(
            _text(phrasing.group_title(group, _RANGES), bold=True),
            _text(f"{where}\n{_cut(group.reason, 300)} {phrasing.outlook(group)}{inputs}"),
        ),
        _preformatted("\n".join(lines)),
        *([fix] if group.solution else []),
    )


def _of(report: Report, stage: StageReport, text: str) -> str:
    return f"{stage.logging_dir.rpartition('/')[2]}: {text}" if len(report.stages) > 1 else text


def _list(title: str, lines: Sequence[str], room: int) -> list[Block]:
    """Return a block with as many of the lines as fit into so many characters, or no block for no lines."""
    kept: list[str] = []
    for line in lines[:_NOTES]:
        if len(json.dumps([*kept, line := _cut(line, 500)], ensure_ascii=False)) > room:
            break
        kept.append(f"• {line}")
    kept += [f"{len(lines) - len(kept):,} more left out."] if len(kept) < len(lines) else []
    return [_rich(_section(_text(f"{title}\n", bold=True), _text("\n".join(kept))))] if lines else []


def _tail(report: Report) -> Iterator[Block]:
    stages, of = [stage for stage in report.stages if not stage.is_done] or report.stages, partial(_of, report)
    parts = {
        "Unfinished": [of(s, line) for s in stages for line in phrasing.state_lines(s, _RANGES)],
        "Patterns": [of(s, text) for s in report.stages for text in s.findings],
        "Recovered": [of(s, phrasing.recovery_line(r, _RANGES)) for s in report.stages for r in s.recoveries],
        "Decided": [of(s, text) for s in report.stages for text in s.decisions],
        "Warnings": [
            *report.warnings,
            *(of(s, text) for s in report.stages for text in phrasing.warnings_of(s, report)),
        ],
        "Used": [phrasing.usage_line(report)] if report.usage.core_seconds else [],
        "Logs": [phrasing.stage_line(stage) for stage in stages],
    }
    for title, lines in parts.items():
        yield from _list(title, lines, 1500 if title == "Warnings" else 700)
    if report.link and len(report.link) < 300:
        yield _rich(_section({"type": "link", "url": report.link, "text": "Open the flow run"}))
    if report.retry_link:
        yield _rich(
            _section(
                _text("To resume", bold=True),
                _text(", press Retry on "),
                {"type": "link", "url": report.retry_link, "text": "the flow run's page"},
                _text("."),
            )
        )
    elif report.command and not report.ok:
        yield _rich(_section(_text("To resume", bold=True)), _preformatted(_cut(report.command, 1500)))
    elif advice := phrasing.resume_without_command(report):
        yield _rich(_section(_text(advice)))


def _rich(*elements: Block) -> Block:
    return {"type": "rich_text", "elements": list(elements)}


def _section(*elements: Block) -> Block:
    return {"type": "rich_text_section", "elements": list(elements)}


def _preformatted(text: str) -> Block:
    return {"type": "rich_text_preformatted", "elements": [_text(text)]}


def _text(text: str, *, bold: bool = False) -> Block:
    return {
        "type": "text",
        "text": _cut(printable(text), MAX_TEXT) or " ",
        **({"style": {"bold": True}} if bold else {}),
    }


def _cut(text: str, size: int) -> str:
    """From the middle, since the end of an error or of a sentence often says the most."""
    return text if len(text) <= size else f"{text[: size * 2 // 3]}…{text[size * 2 // 3 + 1 - size :]}"


def _size(blocks: Sequence[Block]) -> int:
    return len(json.dumps(blocks, ensure_ascii=False))
