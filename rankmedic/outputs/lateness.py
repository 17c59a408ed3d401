"""When a run that is still going becomes worth a notice."""

import re
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from rankmedic.errors import RankmedicError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def late_from(began: float, after: str | None, at: str | None) -> float | None:
    """The earlier of `after` (as in `6h`) from the start, and the first `at` (as in `07:00 Europe/Paris`) since."""
    times = [began + _seconds(after)] if after else []
    return min([*times, *([_next(at, began)] if at else [])], default=None)


def _seconds(text: str) -> float:
    part = r"(\d+(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:rs?|ours?)?|d(?:ays?)?|$) *"
    if not re.fullmatch(f"(?:{part}){{1,4}}", text.strip().lower()[:50]):
        raise RankmedicError(f"{text!r} is no duration; write it as in 90m or 6h")
    return sum(float(number) * _UNITS[unit[:1] or "s"] for number, unit in re.findall(part, text.strip().lower()))


def _next(text: str, since: float) -> float:
    clock, _, zone = text.strip().partition(" ")
    try:
        hour, start = (
            time.fromisoformat(clock.zfill(5)),
            datetime.fromtimestamp(since, ZoneInfo(zone.strip()) if zone else None),
        )
    except (ValueError, LookupError):
        raise RankmedicError(f"{text!r} is no time of day; write it as in 07:00, or 07:00 Europe/Paris") from None
    due = datetime.combine(start.date(), hour, start.tzinfo)
    return (due if due > start else due + timedelta(days=1)).timestamp()
