"""The report as plain text, for a service with a size limit and a markup of its own. Pure."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from rankmedic.model.report import Outcome, Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.timing import Remark, is_clean, must_act

_MARKUP_START = re.compile(r"@|\](?=\()|<(?=[!@#/A-Za-z])")
"""The characters that begin a mention, the address of a link, or a tag."""
_WORD_JOINER = "\u2060"
_CUT = "[The rest is left out. `rankmedic diagnose` shows it.]"


class Severity(StrEnum):
    """The values are Apprise's and Prefect's."""

    INFO = "info"
    SUCCESS = "success"
    WARNING = "warning"
    FAILURE = "failure"


class Markup(Enum):
    TEXT = auto()
    MARKDOWN = auto()
    HTML = auto()


@dataclass(frozen=True, slots=True)
class Format:
    """What one service takes. The limits are in characters, and a service without titles has a title limit of 0."""

    markup: Markup = Markup.TEXT
    body_limit: int = 32_000
    title_limit: int = 250


@dataclass(frozen=True, slots=True)
class Letter:
    headline: str
    lines: Sequence[str]
    ending: Sequence[str]
    """The links, and how to resume. They stay when the lines before them are cut."""
    severity: Severity

    def title_and_body(self, form: Format) -> tuple[str, str]:
        title = _inert(self.headline, Markup.TEXT)[: form.title_limit]
        is_whole_title = len(_inert(self.headline, Markup.TEXT)) <= form.title_limit
        lines = list(self.lines) if is_whole_title else [self.headline, *self.lines]
        room = form.body_limit - len(title) - 20  # some services count the title and its separator as body

        def fits(candidate: Sequence[str], share: float = 1) -> bool:
            return len(_inert("\n".join(candidate), form.markup)) <= room * share

        if fits([*lines, *self.ending]):
            return title, _inert("\n".join([*lines, *self.ending]).strip() or self.headline, form.markup)

        ending = [_CUT] if fits([_CUT], share=0.2) else []
        for line in reversed(self.ending):
            if fits([*ending, line], share=0.4):
                ending.insert(1, line)
        kept: list[str] = []
        for line in lines:
            if not fits([*kept, line, *ending]):
                while line and not fits([*kept, f"{line}…", *ending]):
                    line = line[: len(line) * 9 // 10]
                kept += [f"{line}…"] if line else []
                break
            kept.append(line)
        return title, _inert("\n".join([*kept, *ending]).strip(), form.markup)


def letter_of(report: Report, remark: Remark | None = None) -> Letter:
    from rankmedic.outputs import terminal  # it imports rich, which a run without such a notifier need not wait for

    lines = [text for text in (remark.text if remark else "", phrasing.night_line(report)) if text]
    lines += (each.plain for each in terminal.body_lines(phrasing.with_stages_by_importance(report)))
    ending = [each.plain.strip() for each in terminal.ending_lines(report)]
    return Letter(phrasing.headline(report), lines, ending, _severity(report, remark))


def _severity(report: Report, remark: Remark | None) -> Severity:
    if must_act(report, remark):
        return Severity.FAILURE
    if report.outcome is Outcome.RUNNING:
        return Severity.INFO
    return Severity.SUCCESS if is_clean(report) and not report.unverified else Severity.WARNING


def _inert(text: str, markup: Markup) -> str:
    """Keep text from mentioning anyone or adding a link. A chat service may read markup even in plain text."""
    if markup is Markup.HTML:
        return f"<pre>{html.escape(text, quote=False)}</pre>"
    text = _MARKUP_START.sub(rf"\g<0>{_WORD_JOINER}", text).replace("```", "'''")
    return f"```\n{text}\n```" if markup is Markup.MARKDOWN else text
