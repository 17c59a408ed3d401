"""Parses numbers, times and truth values as people and spreadsheets write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from math import nan

BLANKS = frozenset(("", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "null", "undefined", "\\n"))
TRUTHS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}

_GROUP = "[ '\u2019\u00a0\u202f_{}]"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>[+-]?(?:[1-9]\d{{0,2}}(?:{_GROUP.format(other)}\d{{2,3}})*{_GROUP.format(other)}\d{{3}}|\d*))"
        rf"(?:[{mark}](?P<part>\d*))?(?P<power>[eE][+-]?\d{{1,2}})?\s?(?:%|(?P<unit>[KMGTP])(?:i?B)?|B)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_SPAN = re.compile(r"(?:(\d{1,5})(?:[-+]| days?, ))?(?:(\d{1,6}):)?(\d{1,2}):(\d\d(?:\.\d+)?)", re.ASCII)
_SUFFIXED = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(ms|s|sec|m|min|h)", re.ASCII)
_SECONDS_IN = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_TIMESTAMP = re.compile(
    r"(?P<day>.{6,30}?)(?:,?[ T]+(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:\.\d+)?))?"
    r"\s?(?P<half>[AP]M)?(?P<utc> UTC)?)?",
    re.IGNORECASE,
)
_DAYS = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/"),
    *(f"{a}{mark}{b}{mark}{year}" for a, b in (("%d", "%m"), ("%m", "%d")) for mark in "/-" for year in ("%Y", "%y")),
    *(form.replace("%b", month) for form in ("%d %b %Y", "%b %d, %Y", "%b %d %Y") for month in ("%b", "%B")),
    *("%d.%m.%Y", "%d-%b-%Y", "%d-%b-%y"),
)


class AmbiguousError(ValueError):
    """Holds a value that reads in two ways."""


def number(text: str, mark: str = ".") -> float:
    """Parses a number, or returns NaN. `4K` and `4 KB` are 4096."""
    match = _NUMBERS[mark].fullmatch(text.replace("\u2212", "-").replace("\u00a0", " ")) if len(text) < 50 else None
    if not match or not (match["whole"].strip("+-") or match["part"]):
        return nan
    whole = re.sub(r"[^\d-]", "", match["whole"])
    scale = 1 << 10 * ("KMGTP".index(match["unit"]) + 1) if match["unit"] else 1
    return float(f"{whole}.{match['part'] or 0}{match['power'] or ''}") * scale


def seconds(text: str) -> float:
    """Parses `[D-]HH:MM:SS`, `MM:SS`, `90 s` or a plain number, and returns NaN for anything else."""
    if match := _SPAN.fullmatch(text):
        return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    if match := _SUFFIXED.fullmatch(text):
        return float(match[1]) * _SECONDS_IN[match[2]]
    return number(text)


def timestamps(texts: Sequence[str]) -> tuple[list[float], bool] | None:
    """Parses dates to seconds since 1970, and says whether they name a zone. Returns None unless all are dates."""
    with suppress(ValueError, OverflowError):
        times = list(map(datetime.fromisoformat, texts))
        zoned = any(time.tzinfo for time in times)
        return [(time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() for time in times], zoned
    parts: list[tuple[str, float]] = []
    days, zoned = {}, False
    for text in texts:
        match = _TIMESTAMP.fullmatch(text)
        if not match or (not parts and not any(_midnights([match["day"]], form) for form in _DAYS)):
            return None
        hour = int(match["h"] or 0)
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"].upper() == "PM")
        days[match["day"]] = text
        zoned |= bool(match["utc"])
        parts.append((match["day"], hour * 3600 + int(match["m"] or 0) * 60 + float(match["s"] or 0)))
    readings = [reading for form in _DAYS if (reading := _midnights(list(days), form))]
    for day, text in days.items():
        if len({reading[day] for reading in readings}) > 1:
            raise AmbiguousError(text)
    return ([readings[0][day] + clock for day, clock in parts], zoned) if readings else None


def _midnights(days: Sequence[str], form: str) -> dict[str, float] | None:
    try:
        return {day: datetime.strptime(day, form).replace(tzinfo=UTC).timestamp() for day in days}
    except ValueError:
        return None
