"""Finds the failure that ended an attempt, leaving out what the attempt survived."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rankmedic.text.clean import Line, clean_lines
from rankmedic.verdicts.logs.records import RECORD, first_time, last_input_file
from rankmedic.verdicts.logs.spaces import plain_spaces
from rankmedic.verdicts.logs.tracebacks import Chain, LoggedException, parse

MAX_ENDING_LINES = 300  # this many of the last lines, tracebacks apart, are searched for the failure

_PROGRESS_LEVELS = ("INFO", "SUCCESS", "DEBUG", "TRACE")
_TRAINING_STEP = re.compile(r"(?i)\b(?:epoch|step|iter(?:ation)?|batch)[ :=\[]+\d.*\b(?:loss|lr|acc\w*|tokens)\b")
_ASIDE = re.compile(
    r"Exception ignored|Exception in thread|Error in atexit|Process \S+:$|exception was never retrieved"
)
_WARNING = re.compile(r"(?i:\bretrying\b|\bwill retry\b|\btrying again\b)|\bWARN(?:ING)?\b|Warning:|^\[?W\d{4} |\[W ")
_PYTHON_WARNING = re.compile(r":\d+: \w*Warning: (?!.*Traceback)")
_OUTERMOST = ("<module>", "_run_module_as_main")
_INFORMATION = re.compile(r"^.{0,60}\b(?:INFO|DEBUG)\b")
_ERROR = re.compile(
    r"^.{0,120}?(?:\b(?:ERROR|FATAL|CRITICAL|[Ee]rror|[Ff]atal|[Ff]ailed|[Ff]ailure|panicked)\b|(?:Error|Exception)\b)"
    r"|^ *what\(\):|^terminate called|^\[?[EF]\d{4} |^\[E |^(?:CUDA|HIP) out of memory"
)
# How command-line tools complain: their name, a colon, and the message.
_COMPLAINT = re.compile(r"(?!srun|slurmstepd|https?:)[a-z/.][\w./+-]{1,60}(?: \(\w+\))?: (?!line \d+:|\d+: )\S")
_COMPLAINT_LINES = 5
_NAMED_EXCEPTION = re.compile(r"(?:^|[ \]])((?:\w+\.){0,8}_?[A-Z]\w{0,60}(?:Error|Exception)|MemoryError)(?:: (.*)|$)")
# These only report that another process or thread failed. The cause is further up the log.
_WRAPPER = re.compile(
    r"ChildFailedError|CalledProcessError|BrokenProcessPool|ProcessExitedException|SystemExit|EngineDeadError"
    r"|EOFError$|BrokenPipeError|DistBackendError|[Ss]ee (?:the )?(?:root cause|stack trace|logs?) above"
    r"|exited unexpectedly|[Ss]erver (?:process )?(?:failed to start|died|exited)|Connection closed by peer"
)
_LAUNCHED, _DONE = "Launching pipeline for", "Processing done for"


@dataclass(frozen=True, slots=True)
class Ending:
    lines: tuple[Line, ...]  # the cleaned end of the log, into which all indexes below point
    chain: Chain | None  # the exception chain that ended the attempt
    clues: tuple[LoggedException, ...]
    """These are the chain's links, root first, and the other final errors if it is missing or only a wrapper."""
    final_lines: tuple[int, ...]  # those since the last progress, without frames and source lines
    input_file: str | None
    seconds: float  # between the first and the last record
    last_time: datetime | None
    finished: bool  # the pipeline logged that it was done


def find_ending(text: str, *, killed: bool = False) -> Ending:
    """Parses the end of a log. If a signal `killed` the process, only a traceback of the rank itself counts."""
    lines = clean_lines(plain_spaces(_last_stretch(text)))
    parsed = parse(lines)
    records = {i: match for i, line in enumerate(lines) if " | " in line.text and (match := RECORD.search(line.text))}
    progress = max((i for i, record in records.items() if record["level"] in _PROGRESS_LEVELS), default=-1)
    steps = [i for i, line in enumerate(lines) if i not in parsed.structure and _TRAINING_STEP.search(line.text[:200])]
    if len(steps) >= 2:
        progress = max(progress, steps[-2])  # one more step may come from a process that has yet to die

    boundary = max((i for i, r in records.items() if (r["message"] or "").startswith(_LAUNCHED)), default=-1)
    fatal = [chain for chain in parsed.chains if ":_run_for_rank:" in chain.introduction and chain.start > boundary]
    live = [c for c in parsed.chains if c.end > progress and not killed and not _was_warned_of(c, lines)]
    chain = fatal[-1] if fatal else _likeliest(live)
    if chain:
        progress = min(progress, chain.start - 1)

    final_lines = tuple(
        i
        for i in range(progress + 1, len(lines))
        if lines[i].text and i not in parsed.structure and not (i in records and records[i]["level"] == "WARNING")
    )[-MAX_ENDING_LINES:]
    clues = list(chain.links) if chain else []
    if chain is None or not chain.has_frames or _points_elsewhere(chain):
        clues[:0] = [link for other in live if other is not chain for link in other.links]
        taken = {link.at for other in parsed.chains for link in other.links}
        if not killed:
            last = final_lines[-_COMPLAINT_LINES:]
            found = (_error_line(lines[i].text, i, is_last=i in last) for i in final_lines if i not in taken)
            clues += filter(None, found)
    elif not fatal:
        clues += [link for other in live if other.stream != chain.stream for link in other.links]

    last_time = first_time(lines[max(records)].text) if records else None
    began = first_time(text[:20_000])
    return Ending(
        lines=tuple(lines),
        chain=chain,
        clues=tuple(clues),
        final_lines=final_lines,
        input_file=last_input_file(text),
        seconds=(last_time - began).total_seconds() if began and last_time else 0.0,
        last_time=last_time,
        finished=any((r["message"] or "").startswith(_DONE) for i, r in records.items() if i > boundary),
    )


def _last_stretch(text: str) -> str:
    """Skips what comes before datatrove's last move to a new input file, as the rank lived through it."""
    failed = text.rfind(":_run_for_rank:")
    start = text.rfind("Reading input file ", 0, failed if failed >= 0 else len(text))
    return text[text.rfind("\n", 0, start) + 1 :] if start >= 0 else text


def _was_warned_of(chain: Chain, lines: Sequence[Line]) -> bool:
    """Tells whether a traceback belongs to the warning before it, and is no uncaught one that happens to follow.

    A caught one begins at its `try`, unless loguru adds the frames above and marks that place with `>`.
    """
    if not _WARNING.search(chain.introduction) or _PYTHON_WARNING.search(chain.introduction):
        return False
    outer = max(chain.links, key=lambda link: link.at).frames[:1]
    at_top = any(frame.function in _OUTERMOST and "-packages" not in frame.path for frame in outer)
    return not at_top or any(line.text.startswith("> File") for line in lines[chain.start : chain.end])


def _points_elsewhere(chain: Chain) -> bool:
    return bool(_WRAPPER.search(chain.links[-1].headline)) or chain.links[0].type.endswith("CalledProcessError")


def _likeliest(chains: list[Chain]) -> Chain | None:
    """Picks the last chain, preferring one of the main thread, and one with frames."""
    return max(
        chains,
        key=lambda c: (not _ASIDE.search(c.introduction), c.has_frames, c.end),
        default=None,
    )


def _error_line(text: str, index: int, *, is_last: bool) -> LoggedException | None:
    """Reads an error line as an exception without frames. Its type is empty unless the line names one."""
    if (
        not (_ERROR.search(text) or (is_last and _COMPLAINT.match(text)))
        or _WARNING.search(text)
        or _INFORMATION.search(text)
    ):
        return None
    named = _NAMED_EXCEPTION.search(text)
    return LoggedException(named[1], named[2] or "", index) if named else LoggedException("", text, index)
