"""Finds the error that ended a program which left no Python traceback, among the last lines of its log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from rankmedic.text.clean import Line
from rankmedic.verdicts.logs.tracebacks import LoggedException

MAX_CONTINUATION = 8
"""So many lines after an error may belong to it, as R's warnings and the fields of Node's errors do."""

WARNING = re.compile(r"(?i:\bretrying\b|\bwill retry\b|\btrying again\b)|\bWARN(?:ING)?\b|Warning:|^\[?W\d{4} |\[W ")
# These only report that another process or thread failed. The cause is further up the log.
WRAPPER = re.compile(
    r"ChildFailedError|CalledProcessError|BrokenProcessPool|ProcessExitedException|SystemExit|EngineDeadError"
    r"|EOFError$|BrokenPipeError|DistBackendError|[Ss]ee (?:the )?(?:root cause|stack trace|logs?) above"
    r"|exited unexpectedly|[Ss]erver (?:process )?(?:failed to start|died|exited)|Connection closed by peer"
)
# Stack frames of the JVM, Node, .NET, Rust, Go, Ruby, R, Julia and gfortran, and the other scaffolding of a report.
_FRAME = re.compile(
    r"\s+at \S.*[():/.]|\s*\.\.\. \d+ (?:more|common frames|lines matching)|\s*#?\d+:? +(?:0x|<?[\w:]+::|\w+$)"
    r"|goroutine \d+ |created by |[\w./*()\[\]-]+\([^ ]*(?:, [^ ]+)*\)$|\t/\S+:\d+|\s+from \S+:\d+|\s+\[\d+\] \w"
    r"|(?:Stack ?trace|stack backtrace|Backtrace|Error termination)\b.{0,15}$|Calls: |note: .*RUST_BACKTRACE|Node\.js v"
    r"|[\s^~{}\[\],=*+-]*$|\s*--- End of |Execution halted|Emitted '"
)
# What a launcher, or a later part of the same program, says because of the error.
_CONSEQUENCE = re.compile(
    r"^(?:g?make(?:\[\d+\])?: \*\*\*|srun: |xargs: |parallel: |rankmedic: \S+ exited|exit status \d|BEGIN failed)"
    r"|^tar: (?:Child |Error is not|Exiting)|\bmpi(?:run|exec)\b|Primary job|MPI_ABORT|non-zero exit code|Exit code:"
    r"|exits with return code|failed \(exitcode|^\S+ FAILED$|^Failures:|first observed failure"
    r"|^\s+(?:error_file|exitcode) *:|(?i:(?:see|check) its logs?\W*$)"
    r"|job to be terminated|Error (?:in rule|executing process)|Exiting because|error exit status|WorkflowError"
    r"|one of the commands exited|Removing output files|Will exit after|(?i:shutting down|aborting\W*$|giving up\W*$)"
    r"|(?i:\b(?:job|task|step|stage|process|pipeline|command|script|shard)\b.{0,40}\b(?:failed|exited|aborted))"
    r"(?:\W*$|\W+(?:with|after)\b[^:]*$|\W+\(?(?:exit|status|code))"
)
_CLEAN_UP = re.compile(r"^(?:rm|rmdir|kill|pkill|umount|fusermount3?): |(?i:\b(?:during|in|while) clean-?(?:ing )?up)")
_INFORMATION = re.compile(r"^.{0,60}\b(?:INFO|DEBUG)\b")
_PROGRESS = re.compile(
    r"(?i)\b(?:done|ok|finished|completed?|succe(?:eded|ssful(?:ly)?)|fetched|copied|wrote|saved|(?:down|up)?loaded"
    r"|processed|recovered|continuing|resum(?:ed|ing)|skipping|ignoring|falling back|starting|computing)\b"
)
_NEGATIVE = re.compile(r"(?i)\b(?:not|no|cannot|unable|never|error|fail\w*)\b|n't\b")
_ERROR = re.compile(
    r"^.{0,120}?(?:\b(?:ERROR|FATAL|CRITICAL|[Ee]rror|[Ff]atal|[Ff]ailed|[Ff]ailure|panicked)\b|(?:Error|Exception)\b)"
    r"|^ *what\(\):|^terminate called|^\[?[EF]\d{4} |^\[E |^(?:CUDA|HIP) out of memory|^panic: |^\s*Caused by"
    r"| at \S+ line \d+\.$"
)
# How command-line tools complain: their name, a colon, and the message.
_COMPLAINT = re.compile(r"(?!slurmstepd|https?:)[a-z/.][\w./+-]{1,60}(?: \(\w+\))? ?: \S")
_SHELL = re.compile(r"\s*\S+: (?:line \d+:|\d+: )")
_NAMED = re.compile(
    r"(?:^|[ \[\]>])((?:[\w$]+\.){0,8}_?[A-Z][\w$]{0,60}(?:Error|Exception)|MemoryError)\]?(?:: (.*)|$| \()"
)
_QUOTED_SCRIPT = re.compile(r"Command executed:$|\s+shell:$")


class _Kind(Enum):
    ERROR = auto()
    CONSEQUENCE = auto()
    WARNING = auto()
    PROGRESS = auto()
    PROSE = auto()
    NOISE = auto()


@dataclass(frozen=True, slots=True)
class LastWords:
    telling: tuple[int, ...]
    """The lines that are neither stack frames nor the errors of a clean-up."""
    clues: tuple[LoggedException, ...]
    start: int
    """The program went on working after any error before this line."""


def find_last_words(lines: Sequence[Line], indexes: Sequence[int]) -> LastWords:
    kinds = _kinds(lines, indexes)
    telling = [index for index in indexes if kinds[index] is not _Kind.NOISE] or list(indexes)
    # Go and many scripts have no word for "error": they print the cause last, and exit.
    unexplained = [i for i in telling if kinds[i] is not _Kind.CONSEQUENCE][-MAX_CONTINUATION:]
    while unexplained and any(kinds[i] is _Kind.PROGRESS for i in unexplained):
        unexplained.pop(0)
    errors = [index for index in telling if kinds[index] is _Kind.ERROR]
    last = errors[-1] if errors else unexplained[0] if unexplained else 0
    start = 1 + max((i for i in telling if i < last and kinds[i] is _Kind.PROGRESS), default=-1)
    found: dict[int, LoggedException] = {}
    since_error = MAX_CONTINUATION
    for index in telling:
        kind, text = kinds[index], lines[index].text
        since_error = 0 if kind is _Kind.ERROR else MAX_CONTINUATION if kind is _Kind.PROGRESS else since_error + 1
        is_continuation = kind is _Kind.PROSE and since_error < MAX_CONTINUATION
        # A shell goes on after its own complaints, so only the spec's last entries read those.
        if (kind is _Kind.ERROR or is_continuation) and not _SHELL.match(text):
            found[index] = _clue(text, index)
        elif kind is _Kind.CONSEQUENCE or (kind is _Kind.PROSE and index in unexplained and not _SHELL.match(text)):
            found[index] = _clue(text, index, is_error=False)
    ordered = sorted(found.values(), key=lambda clue: (kinds[clue.at] is not _Kind.ERROR, clue.at < start))
    return LastWords(tuple(telling), tuple(ordered), start)


def _kinds(lines: Sequence[Line], indexes: Sequence[int]) -> dict[int, _Kind]:
    kinds, quoting = {}, None
    for index in indexes:
        text = lines[index].text[:600]
        indent, below = len(text) - len(text.lstrip()), lines[index + 1].text if index + 1 < len(lines) else ""
        quoting = quoting if quoting is not None and indent > quoting else None
        is_source = quoting is not None or (
            below.strip().strip("^") == "" and "^" in below and not _COMPLAINT.match(text)
        )
        kinds[index] = _Kind.NOISE if is_source else _kind(text)
        quoting = indent if _QUOTED_SCRIPT.match(text) else quoting
    return kinds


def _kind(text: str) -> _Kind:
    if _FRAME.match(text) or _CLEAN_UP.search(text):
        return _Kind.NOISE
    if _CONSEQUENCE.search(text) or WRAPPER.search(text):
        return _Kind.CONSEQUENCE
    if WARNING.search(text):
        return _Kind.ERROR if "giving up" in text.lower() else _Kind.WARNING
    if _INFORMATION.search(text) or (_PROGRESS.search(text) and not _NEGATIVE.search(text) and not _NAMED.search(text)):
        return _Kind.PROGRESS
    return _Kind.ERROR if _ERROR.search(text) or _COMPLAINT.match(text) else _Kind.PROSE


def _clue(text: str, index: int, *, is_error: bool = True) -> LoggedException:
    """Read a line as an exception without frames. Its type is empty unless the line names one."""
    named = _NAMED.search(text)
    kind, message = (named[1], named[2] or text[named.end() :]) if named else ("", text.strip())
    return LoggedException(kind, message, index, is_error=is_error and bool(named or _ERROR.search(text)))
