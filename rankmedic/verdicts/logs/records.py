"""Recognises the lines that loguru, datatrove and Slurm write."""

import re
from datetime import datetime

RECORD = re.compile(
    r"(?P<time>\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)[.,]\d+ \| (?P<level>[A-Z]+) *\| "
    r"(?P<origin>\S+) -(?: (?P<message>.*))?"
)
READING = re.compile(r" - Reading input file (?P<file>[^\n\x1b]{1,2000}), \d+/\d+")
SKIPPED_INPUT = re.compile(r"\| WARNING +\| \S+ - (?:Error when reading `([^`\n]+)`|File `([^`\n]+)` may be corrupted)")
_SCHEDULER = re.compile(
    r"(?: *\d+: )?(?:\[[^\]]{10,30}\] )?(?:(?:slurmstepd[\w.-]*|srun): |error: .*(?:\*\*\*|oom.kill))"
)
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)[.,]\d+(?:\x1b\[0m)? \| ")


def scheduler_lines(out: str) -> list[str]:
    """Returns the last lines that Slurm itself wrote into a job's `.out` file."""
    return [line for line in out.splitlines() if _SCHEDULER.match(line)][-20:]


def last_input_file(text: str) -> str | None:
    at = text.rfind("Reading input file ")
    match = READING.match(" - " + text[at : at + 2100]) if at >= 0 else None
    return match["file"] if match else None


def first_time(text: str) -> datetime | None:
    """Returns the time of the first record, on the clock of the machine that wrote it."""
    match = _TIME.search(text)
    try:
        return datetime.fromisoformat(match[1]) if match else None
    except ValueError:
        return None
