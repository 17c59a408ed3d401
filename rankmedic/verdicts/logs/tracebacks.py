"""Parses tracebacks into exception chains: loguru's and plain ones, exception groups, and remote ones."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from rankmedic.text.clean import Line
from rankmedic.verdicts.logs.records import RECORD

MAX_MESSAGE_LINES = 40
MAX_LINKS = 200

_FRAME = re.compile(r'[ >]*File "(?P<path>.+?)", line (?P<line>\d+)(?:,? in (?P<function>.+))?')
_EXCEPTION = re.compile(r"(?P<type>[A-Za-z_][\w.<>]{0,200})(?:\((?P<inner>[\w.]+)\))?(?::(?: (?P<message>.*))?)?")
_NAMED_LIKE_ERROR = re.compile(r"(?:Error|Exception|Interrupt|Exit|Timeout|Traceback|Group)$|\.(?:\w*error|[A-Z]\w+)$")
_LINK = ("The above exception was the direct cause", "During handling of the above exception")
# After these, TensorFlow quotes a stack in the middle of a message, and gives the cause below it.
_BEFORE_QUOTED_STACK = ("defined at (most recent call last):", "in user code:")
_GROUP_MARGIN = re.compile(r" *[|+] ?")
_GROUP_RULE = re.compile(r" *\+[-+]{4,}(?P<member> \d+ -+)?")
# What other writers begin their lines with. Such a line is no part of an exception's message.
_OTHER_WRITER = re.compile(
    r"\[?\d{4}-\d\d-\d\d[ T]\d\d|\[?(?:INFO|DEBUG|WARN|WARNING|ERROR|CRITICAL)\b|\[?[IWE]\d{4} |srun:|slurmstepd"
    r'|"""$|Exception (?:ignored|in thread)|Process \S+:$|Error in atexit|Fatal Python error|terminate called'
    r"|Retrying|(?:Epoch|epoch|Step|step|iter\w*)[ :=]+\d"
)


@dataclass(frozen=True, slots=True)
class Frame:
    path: str
    line: int
    function: str
    source: str = ""


@dataclass(frozen=True, slots=True)
class LoggedException:
    """Holds one exception of a chain. `at` is the index of its `Type: message` line."""

    type: str
    message: str
    at: int
    frames: tuple[Frame, ...] = ()
    is_error: bool = True
    """False for a line that may tell the cause, but that a healthy program could print too."""
    was_handled: bool = False
    """The next exception was raised while this one was being handled, and does not name it as its cause."""

    @property
    def headline(self) -> str:
        return ": ".join(filter(None, (self.type, self.message.partition("\n")[0])))


@dataclass(frozen=True, slots=True)
class Chain:
    links: tuple[LoggedException, ...]  # root first
    start: int
    stream: str
    introduction: str  # the log record or other line that led into the traceback

    @property
    def end(self) -> int:
        return max(link.at for link in self.links)

    @property
    def has_frames(self) -> bool:
        return any(link.frames for link in self.links)


@dataclass(frozen=True, slots=True)
class Tracebacks:
    chains: tuple[Chain, ...]
    structure: frozenset[int]  # indexes of frames, source lines and the like, which say nothing of the failure


def parse(lines: Sequence[Line]) -> Tracebacks:
    streams: dict[str, _ProcessReader] = defaultdict(_ProcessReader)
    for index, line in enumerate(lines):
        streams[line.stream].feed(index, line.text)
    chains = [
        Chain(tuple(draft.links), draft.start, label, draft.introduction)
        for label, stream in streams.items()
        for draft in stream.drafts
        if draft.links
    ]
    structure = frozenset(index for stream in streams.values() for index in stream.structure)
    return Tracebacks(tuple(sorted(chains, key=lambda chain: chain.end)), structure)


@lru_cache(maxsize=1024)  # the ranks of a stage run the same code
def parse_frame(text: str) -> Frame | None:
    match = _FRAME.match(text)
    return Frame(match["path"], int(match["line"][:9]), match["function"] or "") if match else None


def _is_exception(text: str) -> bool:
    match = _EXCEPTION.fullmatch(text)
    return bool(match and match["message"] and _NAMED_LIKE_ERROR.search(match["type"]))


@dataclass
class _OpenChain:
    start: int
    introduction: str
    links: list[LoggedException] = field(default_factory=list)


class _ProcessReader:
    """Reads the lines of one process."""

    def __init__(self) -> None:
        self.drafts: list[_OpenChain] = []
        self.structure: list[int] = []
        self._frames: list[Frame] | None = None  # a list while inside a traceback
        self._message_lines = 0  # above 0 while an exception's message may go on
        self._linked = False  # the next exception belongs to the current chain
        self._nested = False  # ... and is the cause of those before it
        self._in_group = False
        self._quotes_stack = False  # frames are part of the current message
        self._blank = False
        self._introduction = ""
        self._record_lines = 0
        self._quoted: tuple[int, re.Match[str], str] | None = None  # an exception's line inside a record's message

    def feed(self, index: int, text: str) -> None:
        if "Exception Group Traceback" in text:
            self._in_group = True
        if self._in_group and text:
            if rule := _GROUP_RULE.match(text):
                self._linked, self._message_lines, self._nested = bool(rule["member"]), 0, bool(rule["member"])
                self.structure.append(index)
                return
            margin = _GROUP_MARGIN.match(text)
            self._in_group = bool(margin)
            text = text[margin.end() :] if margin else text
        if not text:
            if self._blank:
                self._message_lines = 0
        elif self._read(index, text):
            self.structure.append(index)
        self._blank = not text

    def _read(self, index: int, text: str) -> bool:
        """Takes one line, and returns True if it is only part of a traceback's structure."""
        if text.startswith(_LINK):
            if self._quoted:  # it was no quotation, but a cause whose frames were cleared, as huggingface_hub does
                at, match, self._introduction = self._quoted
                self._open(at)
                self._raise(at, match)
            if text.startswith(_LINK[1]) and self.drafts and (links := self.drafts[-1].links):
                links[-1] = replace(links[-1], was_handled=True)
            self._linked, self._nested, self._message_lines = True, False, 0
        elif text.endswith("Traceback (most recent call last):"):
            if text.startswith("Original") or (self._message_lines and self._wraps_remote()):
                self._linked = self._nested = True
            if not text.startswith(("Traceback", "Original", "Exception Group")):
                self._introduce(text)
            self._open(index)
        elif self._message_lines and self._quotes_stack and text[0] == " " and not _is_exception(text.lstrip()):
            pass
        elif frame := parse_frame(text):
            if '", line' in text and frame.function and ", in " not in text:
                return False  # faulthandler's stack dump, which no exception follows
            if self._frames is None:
                if self._message_lines and self._wraps_remote():
                    self._linked = self._nested = True
                self._open(index)
            assert self._frames is not None
            self._frames.append(frame)
        elif self._frames is not None and text[0] in " \t":
            if self._frames and not self._frames[-1].source:
                last = self._frames[-1]
                self._frames[-1] = Frame(last.path, last.line, last.function, text.strip())
        else:
            self._read_prose(index, text)
            self._quotes_stack = text.endswith(_BEFORE_QUOTED_STACK)
            return False
        return True

    def _read_prose(self, index: int, text: str) -> None:
        match = None if _OTHER_WRITER.match(text) else _EXCEPTION.fullmatch(text)
        named = bool(match and _NAMED_LIKE_ERROR.search(match["type"]))
        if match and self._frames is not None and (named or (self._frames and not match["type"].islower())):
            self._raise(index, match)
        elif self._message_lines and not _OTHER_WRITER.match(text):
            links = self.drafts[-1].links
            at = max(range(len(links)), key=lambda position: links[position].at)
            if self._message_lines < MAX_MESSAGE_LINES:
                links[at] = replace(links[at], message=f"{links[at].message}\n{text}".lstrip())
                self._message_lines += 1
            else:
                self._message_lines = 0
        elif match and named and ":" in text and not self._record_lines:
            # An exception with no frames: a cause that was never raised, or all that a bare log kept.
            self._open(index)
            self._raise(index, match)
        else:
            self._message_lines = 0
            if match and named and ":" in text:
                self._quoted = index, match, self._introduction
            if text != '"""':
                self._introduce(text)

    def _introduce(self, text: str) -> None:
        if RECORD.search(text):
            self._introduction, self._record_lines, self._quoted = text, 1, None
        elif 0 < self._record_lines < MAX_MESSAGE_LINES and not _OTHER_WRITER.match(text):
            self._record_lines += 1  # a record's message can run over several lines
        else:
            self._introduction, self._record_lines = text, 0

    def _wraps_remote(self) -> bool:
        newest = max(self.drafts[-1].links, key=lambda link: link.at)
        return any(name in newest.type for name in ("RayTaskError", "RemoteTraceback", "ProcessRaisedException"))

    def _open(self, index: int) -> None:
        if not (self._linked and self.drafts):
            self.drafts.append(_OpenChain(index, self._introduction))
            self._nested = False
        self._frames, self._linked, self._message_lines = [], False, 0
        self._introduction, self._record_lines, self._quoted = "", 0, None

    def _raise(self, index: int, match: re.Match[str]) -> None:
        links = self.drafts[-1].links
        raised = LoggedException(match["type"], match["message"] or "", index, tuple(self._frames or ()))
        if len(links) >= MAX_LINKS:
            del links[MAX_LINKS // 2]
        links.insert(0 if self._nested else len(links), raised)
        self._frames, self._message_lines, self._nested = None, 1, False
