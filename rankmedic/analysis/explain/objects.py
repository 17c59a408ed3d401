"""Streams the records of JSON Lines, of a JSON list, or of ClassAds in their long form."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from rankmedic.errors import RankmedicError

MAX_RECORD = 16 << 20
ATTRIBUTE = re.compile(r"([A-Za-z_][\w.]*) = (.*)")

_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
# Numbers stay as they were written: the sheet holds text, and `3.10` may be a version.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def json_records(chunks: Iterator[str]) -> Iterator[dict[str, Any]]:
    """Objects within objects become columns such as `machine.memory`."""
    text, at, line, open_lists = "", 0, 1, 0
    ended = False
    while True:
        gap = _BETWEEN.match(text, at)
        assert gap  # it may be empty
        open_lists += gap[0].count("[") - gap[0].count("]")
        at = gap.end()
        try:
            record, end = _DECODER.raw_decode(text, at)
            if not isinstance(record, dict):
                raise RankmedicError(f"line {line + text.count(chr(10), 0, at)} is no JSON object, as each job must be")
            flat = _flat(record) if dict in map(type, record.values()) else record
        except RecursionError:
            raise RankmedicError(f"line {line + text.count(chr(10), 0, at)} is nested too deeply") from None
        except json.JSONDecodeError as error:
            if ended and at == len(text):
                break
            # A record that is merely cut off by the end of the chunk goes wrong on the last line in hand.
            if ended or "\n" in text[error.pos :].rstrip():
                raise RankmedicError(f"line {line + error.lineno - 1} is not valid JSON: {error.msg}") from None
            line += text.count("\n", 0, at)
            if len(text) - at > MAX_RECORD:
                raise RankmedicError(f"the JSON object on line {line} is larger than {MAX_RECORD >> 20} MB") from None
            chunk = next(chunks, "")
            text, at, ended = text[at:] + chunk, 0, not chunk
        else:
            at = end
            yield flat
    if open_lists > 0:
        raise RankmedicError("the JSON list is not closed: the file is cut short")


def long_records(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    """`Name = value` lines. An empty line ends an ad, and so does a history file's `***` line."""
    ad: dict[str, Any] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := ATTRIBUTE.fullmatch(line):
            name, value = match.groups()
            if name in ad:
                raise RankmedicError(f"line {number} gives {name} a second time; an empty line must end each job")
            ad[name] = value[1:-1].replace('\\"', '"') if value[:1] == '"' == value[-1:] else value
        elif line and not line.startswith(("***", "--", "#")):
            raise RankmedicError(f"line {number} is no ClassAd attribute of the form Name = value")
        elif ad:
            yield ad
            ad = {}
    if ad:
        yield ad


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
