"""Finds the failure that ended an attempt, leaving out what the attempt survived."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rankmedic.text.clean import Line, clean_lines
from rankmedic.verdicts.logs.last_words import WARNING, WRAPPER, LastWords, find_last_words
from rankmedic.verdicts.logs.records import RECORD, first_time, last_input_file
from rankmedic.verdicts.logs.spaces import plain_spaces
from rankmedic.verdicts.logs.tracebacks import Chain, LoggedException, parse

MAX_ENDING_LINES = 300  # this many of the last lines, tracebacks apart, are searched for the failure

_PROGRESS_LEVELS = ("INFO", "SUCCESS", "DEBUG", "TRACE")
_TRAINING_STEP = re.compile(r"(?i)\b(?:epoch|step|iter(?:ation)?|batch)[ :=\[]+\d.*\b(?:loss|lr|acc\w*|tokens)\b")
_ASIDE = re.compile(
    r"Exception ignored|Exception in thread|Error in atexit|Process \S+:$|exception was never retrieved"
)
_PYTHON_WARNING = re.compile(r":\d+: \w*Warning: (?!.*Traceback)")
_OUTERMOST = ("<module>", "_run_module_as_main")
# Ray lists these for every worker that dies, whatever killed it.
_GUESSES = re.compile(r"There are some potential root causes\..*")
# Code asks for these and handles the refusal, as when it looks for a key or a file before it makes one.
_ASKED_FOR = re.compile(r"(?:KeyError|IndexError|AttributeError|StopIteration|FileNotFoundError|NoSuchKey)\b|.*\b404\b")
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
    survived: tuple[LoggedException, ...] = ()
    """Errors after which the program went on working. They count only where it ended without an error."""

    @property
    def has_error(self) -> bool:
        return any(clue.is_error for clue in self.clues)


def find_ending(text: str, *, killed: bool = False) -> Ending:
    """Parses the end of a log. If a signal `killed` the process, only a traceback of the rank itself counts."""
    lines = clean_lines(plain_spaces(_GUESSES.sub("", _last_stretch(text))))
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
    clues, survived = _without_probes(chain.links) if chain else [], []
    words = None if fatal and not points_elsewhere(fatal[-1]) else find_last_words(lines, final_lines)
    if words and (chain is None or not chain.has_frames or points_elsewhere(chain) or words.start > chain.end):
        start, taken = 0 if killed else words.start, {link.at for other in parsed.chains for link in other.links}
        is_known = {link.at for other in live for link in other.links}
        # An exception that was only warned of may still be the last thing that the program said.
        own = (
            c for c in words.clues if c.at not in is_known and (c.at not in taken or _is_last(c, parsed.chains, words))
        )
        clues = [
            *(link for other in live if other is not chain for link in other.links),
            *clues,
            *(() if killed else own),
        ]
        clues, survived = ([c for c in clues if (c.at >= start) == is_late] for is_late in (True, False))
        final_lines = tuple(i for i in words.telling if i >= start or not any(c.at == i for c in survived))
        chain = chain if chain and chain.end >= start else None
    elif chain and not fatal:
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
        survived=tuple(survived),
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
    if not chain.has_frames and "giving up" in chain.introduction.lower():
        return False
    if not WARNING.search(chain.introduction) or _PYTHON_WARNING.search(chain.introduction):
        return False
    outer = max(chain.links, key=lambda link: link.at).frames[:1]
    at_top = any(frame.function in _OUTERMOST and "-packages" not in frame.path for frame in outer)
    return not at_top or any(line.text.startswith("> File") for line in lines[chain.start : chain.end])


def points_elsewhere(chain: Chain) -> bool:
    return bool(WRAPPER.search(chain.links[-1].headline)) or chain.links[0].type.endswith("CalledProcessError")


def _likeliest(chains: list[Chain]) -> Chain | None:
    """Picks the last chain, preferring one of the main thread, and one with frames."""
    return max(
        chains,
        key=lambda c: (not _ASIDE.search(c.introduction), c.has_frames, c.end),
        default=None,
    )


def _without_probes(links: Sequence[LoggedException]) -> list[LoggedException]:
    return [
        link
        for link in links
        if not (link.was_handled and _ASKED_FOR.match(f"{link.type.rpartition('.')[2]}: {link.message[:200]}"))
    ]


def _is_last(clue: LoggedException, chains: Sequence[Chain], words: LastWords) -> bool:
    return not chains[-1].has_frames and clue.at == chains[-1].end and clue.at >= words.telling[-1] - 2
