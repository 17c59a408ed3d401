"""Numbers in sentences."""

import os
import signal
import time
from collections.abc import Iterable, Sequence

from rankmedic.model.events import Resources
from rankmedic.model.receipts import Dropped

SHORTEST_SHOWN = 0.06
"""Any shorter time may be shown as 0 s."""


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{round(seconds, 1):g} s"
    if seconds < 119.5:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(part for part in (hours and f"{hours} h", minutes and f"{minutes} min") if part)


def clock(at: float) -> str:
    """Return the time of day, in this machine's time zone."""
    return time.strftime("%H:%M", time.localtime(at))


def some(names: Iterable[object], limit: int = 10) -> str:
    """Return the first names of a list, and how many follow. Of a sealed name, only its text is shown."""
    every = list(names)
    first = ", ".join(str(name).partition("\0")[0] for name in every[:limit])
    return first + (f" and {len(every) - limit:,} more" if len(every) > limit else "")


def describe_resources(given: Resources) -> str:
    parts = [
        given.together and ("no other rank beside it" if given.together == 1 else f"{given.together} ranks at once"),
        given.memory_gb and (given.memory_option or f"mem_per_cpu_gb={given.memory_gb:g}"),
        given.minutes and f"a time limit of {duration(given.minutes * 60)}",
    ]
    return " and ".join(part for part in parts if isinstance(part, str))


def exit_words(code: int) -> str:
    """`code` is as a shell gives it."""
    known = {128 + each.value: each.name for each in signal.Signals}
    return f"was ended by {known[code]}" if code in known else f"exited with status {code}"


def dropped_line(dropped: Dropped) -> str:
    causes = ", ".join(f"{name} {number:,}" for name, number in dropped.causes.items())
    amount = f"{sum(dropped.causes.values()):,} of {count(dropped.of, 'document')}"
    return f"{dropped.step[0].upper()}{dropped.step[1:]} dropped {amount} because of errors ({causes})"


def change(value: float, usual: float) -> str:
    """Return the relative change, as in `-50%`."""
    return f"{value / usual - 1:+.0%}".replace("-0%", "+0%")


def shared_folder(urls: Sequence[str]) -> str:
    """Return the deepest folder that holds all of these."""
    return os.path.commonprefix(urls).rpartition("/")[0]  # noqa: RUF071 - they are URLs


def ordinal(number: int) -> str:
    words = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
    ending = "th" if 10 <= number % 100 <= 20 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return words[number - 1] if number <= len(words) else f"{number:,}{ending}"
