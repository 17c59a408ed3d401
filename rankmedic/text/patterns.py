"""Tells whether a file is named as another rank's or another part's would be. This decides only an alert."""

import re
from collections.abc import Iterator

from rankmedic.text.sealing import digest

ANY_RANK = "\0"
_COMPRESSION = re.compile(r"\.(?:gz|zst)$")
_COUNTER = re.compile(r"(?<=/)\d{3,4}_(?=[^/]*$)")
"""With `max_file_size`, datatrove's writers put this before each name."""


def pattern_of(url: str, *, is_numbered: bool = False) -> str:
    """`url` has `ANY_RANK` in place of the rank."""
    return digest(_COMPRESSION.sub("", _COUNTER.sub("", url) if is_numbered else url))[:12]


def patterns_fitting(url: str) -> Iterator[str]:
    """Yield each pattern that could have produced this URL."""
    for name in {url, _COUNTER.sub("", url)}:
        yield pattern_of(name)
        for number in re.finditer(r"\d+", name):
            yield pattern_of(name[: number.start()] + ANY_RANK + name[number.end() :])
            yield pattern_of(name.replace(number[0], ANY_RANK))
