"""Turns raw log text into plain lines: no colours, progress bars, launcher prefixes or variable values."""

import re
from typing import NamedTuple

MAX_LINE = 4000

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[@-Z\\^_])")
# Controls, and the characters that reorder text or that cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PROGRESS_BAR = re.compile(r"(?:\[[\d:]{5,9}(?:<[\d:?]{1,9})?, +[\d.?]{1,9} ?[\w/]{3,20}(?:, [^\]\n]{0,200})?\])+")
_PREFIX = re.compile(
    r"(?:\d{4}-\d\d-\d\dT[\d:.]+Z )?"  # docker and kubectl --timestamps
    r"(?P<stream>"
    r"(?: {0,4}\d{1,5}:(?: |$))?"  # srun -l
    r"(?:\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std\w+>:)?"  # torchrun, mpirun
    r"(?:\([\w.<> -]{0,80}pid=\d+(?:, ip=[\d.]+)?\) ?)*"  # Ray, vLLM
    r")"
    r"(?:\[NODE \d+\] )?"
    r"(?:ERROR \d\d-\d\d [\d:]{8} \[?[\w./]+:\d+\] ?)?"  # vLLM repeats this on each line of a traceback
)
_WORD = "".join(map(chr, range(33, 127)))
_LONGEST_SECRET = 2000
_VALUE = re.compile(r"[ |│]*(?:└|-> )")


class Line(NamedTuple):
    text: str
    stream: str = ""
    """The launcher's label. Processes that share a log interleave their lines."""


def printable(text: str) -> str:
    """Text that a terminal will show, not obey."""
    return _UNPRINTABLE.sub("", _ESCAPES.sub("", text))


def without_progress_bars(text: str) -> str:
    """Drop finished and redrawn tqdm bars, keeping any text printed onto the end of one."""
    kept = []
    for line in text.replace("\r\n", "\n").split("\n"):
        for part in line.split("\r"):
            if "/s" in part or "s/" in part:
                pieces = _PROGRESS_BAR.split(part, maxsplit=1)
                if len(pieces) > 1 and len(pieces[0]) < 400:
                    part = _PROGRESS_BAR.split(part)[-1].strip()
                    if not printable(part):
                        continue
            if part or "\r" not in line:
                kept.append(part)
    return "\n".join(kept)


def clean_lines(text: str) -> list[Line]:
    lines = []
    value_column: dict[str, int] = {}
    for raw in printable(without_progress_bars(text.lstrip("\ufeff"))).split("\n"):
        prefix = _PREFIX.match(raw)
        assert prefix  # every part of it is optional
        stream, body = prefix["stream"].strip(), raw[prefix.end() :].rstrip()
        if body[:1] in (" ", "│", "└"):
            # loguru prints each variable's value under the source line, and indents its further lines.
            if value := _VALUE.match(body):
                value_column[stream] = value.end()
                continue
            if stream in value_column and not body[: value_column[stream]].strip(" |│"):
                continue
        if body:
            value_column.pop(stream, None)
        lines.append(Line(_shorten(body), stream))
    return lines


def clean(text: str) -> str:
    """The cleaned log, with the launcher's labels kept so that it parses as the raw one does."""
    return "\n".join(f"{line.stream} {line.text}" if line.stream else line.text for line in clean_lines(text))


def from_whole_line(tail: str) -> str:
    """Skip the start of a tail up to its first unindented line: it may be half a secret, or a value."""
    start = re.search(r"\n(?! *\d+:(?:  |\n))(?=[^\s│└])|\r", tail)
    return tail[start.end() :] if start else ""


def _shorten(line: str) -> str:
    if len(line) <= MAX_LINE:
        return line
    # The cut must not leave half of a secret, which redaction would not know. Text without spaces keeps its beginning.
    kept = max(len(line[:MAX_LINE].rstrip(_WORD)), MAX_LINE - _LONGEST_SECRET)
    return line[:kept].rstrip() + " …"
