"""Picks the few lines of a log that a person needs: the input file, the user's own frame and the root error."""

import re
from collections.abc import Iterable
from itertools import pairwise

from rankmedic.model.messages import State
from rankmedic.model.verdict import Evidence
from rankmedic.text.redact import redact
from rankmedic.verdicts.classify.matching import Match
from rankmedic.verdicts.logs.ending import Ending, find_ending, points_elsewhere
from rankmedic.verdicts.logs.records import RECORD
from rankmedic.verdicts.logs.tracebacks import Frame, LoggedException, parse_frame

MAX_LINES = 30
MAX_WIDTH = 500
_MESSAGE_LINES = 4
_LINKS = 5

_LIBRARY = re.compile(
    r"[/\\](?:site|dist)-packages[/\\]|[/\\]lib(?:64)?[/\\]python[\d.]+[/\\]|^<|\.(?:pyx|pxi)$"
    r"|/rankmedic/(?:runner|workloads|probe)/|/datatrove/(?:executor|pipeline|tools|utils|io\.py)|/bin/launch_pickled_pipeline$"
)
_SCAFFOLDING = re.compile(r"^Extension modules|\(most recent call first\):$|^--- .* PIPELINE|^\S{1,3} - [A-Z]+: ")


def own_frame(ending: Ending) -> Frame | None:
    """Finds the innermost frame in the user's code, looking from the root of the chain outwards."""
    frames = (frame for raised in ending.clues for frame in reversed(raised.frames))
    return next((frame for frame in frames if not _LIBRARY.search(frame.path)), None)


def excerpt(evidence: Evidence, ending: Ending, match: Match) -> str:
    """Returns at most `MAX_LINES` redacted lines that show the failure."""
    input_file = evidence.input_file or ending.input_file
    head = [f"Reading input file {input_file}"] if input_file else []
    head += _last_error(evidence.log) if evidence.state == State.STALLED else []
    body = _exceptions(ending, match.raised) if ending.chain and ending.chain.has_frames else []
    if match.line is None and not body:
        body = _last_lines(ending)
        # A stack in another language can push its own error out of the last lines.
        errors = [_brief(ending.lines[clue.at].text) for clue in ending.clues if clue.is_error]
        if errors and set(errors).isdisjoint(body):
            body.insert(0, errors[-1])
    elif not body:
        body = _around(ending, match)
    elif ending.chain and points_elsewhere(ending.chain):
        said = sorted(clue.at for clue in ending.clues if clue.is_error and clue.at < ending.chain.start)
        body[:0] = _prose(ending, said[-3:])
    if match.line is not None and not any(_brief(match.line).strip(": ") in line for line in body):
        body.append(_brief(match.line))
    how = evidence.describe_exit()
    tail = [f"[{how}]"] if how and (evidence.exit_code != 1 or evidence.state or not ending.chain) else []
    lines = redact("\n".join(head + body[-(MAX_LINES - len(head) - len(tail)) :] + tail)).split("\n")
    return "\n".join(map(shorten, lines)) or "[the log is empty]"


def _last_error(log: str) -> list[str]:
    """A program that waits for ever often waits for a child or a thread that has died."""
    ending = find_ending(log)
    last = max((clue.at for clue in ending.clues if clue.is_error), default=None)
    return [] if last is None else [f"Last error before the stall: {_brief(ending.lines[last].text)}"]


def shorten(line: str) -> str:
    """Libraries put the cause at either end of a long message, so the middle goes."""
    return line if len(line) <= MAX_WIDTH else f"{line[: MAX_WIDTH - 153]} … {line[-150:]}"


def _exceptions(ending: Ending, decisive: LoggedException | None) -> list[str]:
    assert ending.chain
    links = ending.chain.links
    if decisive and decisive not in links:
        shown = [decisive, links[-1]]
    else:
        # A link that only repeats the one before it is the first to go.
        telling = [new for old, new in pairwise(links) if not (old.message and new.message.startswith(old.message))]
        kept = {links[0], decisive, links[-1], *telling[-(_LINKS - 2) :]}
        shown = [link for link in links if link in kept]
    own, innermost = own_frame(ending), shown[0].frames[-1] if shown[0].frames else None
    lines = []
    for frame in dict.fromkeys(frame for frame in (own, innermost) if frame):
        path = frame.path if frame == own else re.sub(r".*(?:-packages|/python[\d.]+)/", "", frame.path)
        lines.append(f'File "{path}", line {frame.line}' + (f", in {frame.function}" if frame.function else ""))
        if frame.source and (frame == own or own is None):
            lines.append(f"  {frame.source}")
    for raised in shown:
        lines.append(raised.headline if raised is shown[0] else f"led to {raised.headline}")
        lines += [line for line in raised.message.split("\n")[1:_MESSAGE_LINES] if line not in lines]
    return lines


def _around(ending: Ending, match: Match) -> list[str]:
    """Returns the deciding line among its neighbours."""
    assert match.at is not None
    before = [index for index in ending.final_lines if index < match.at]
    after = [index for index in ending.final_lines if index > match.at]
    following = _prose(ending, [match.at, *after])
    return [*_prose(ending, before)[-4:], *following[:7], *following[7:][-3:], *_stack_dump(ending)]


def _last_lines(ending: Ending) -> list[str]:
    """Returns the last progress that was logged, and what followed it."""
    first = ending.final_lines[0] if ending.final_lines else len(ending.lines)
    earlier = [line.text for line in ending.lines[:first] if RECORD.search(line.text) and not line.text.endswith("-")]
    last = [_brief(text) for text in earlier[-2:] if "Reading input file" not in text]
    return [*last, *_prose(ending, ending.final_lines)[-10:], *_stack_dump(ending)]


def _prose(ending: Ending, indexes: Iterable[int]) -> list[str]:
    texts = (ending.lines[index].text for index in indexes)
    return [_brief(text) for text in texts if not parse_frame(text) and not _SCAFFOLDING.search(text)]


def _stack_dump(ending: Ending) -> list[str]:
    """Shows where a crashed or stuck process stood. faulthandler prints the innermost frame first."""
    frames = [frame for index in ending.final_lines if (frame := parse_frame(ending.lines[index].text))]
    own = [frame for frame in frames if not _LIBRARY.search(frame.path)]
    return [f'File "{f.path}", line {f.line}, in {f.function}' for f in dict.fromkeys([*own[:1], *frames[:1]])]


def _brief(text: str) -> str:
    record = RECORD.search(text)
    return f"{record['time'][11:]} {record['level']} {record['message'] or ''}" if record else text
