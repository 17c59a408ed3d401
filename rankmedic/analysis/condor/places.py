"""Reads where a job ran."""

import re
from functools import lru_cache

from rankmedic.analysis.condor.secrets import safe_line

_NAME = re.compile(r"(slot[\d_]{1,20}@)?([\w.@-]{1,200})(?=$|[\s:,])")
_ALIAS = re.compile(r"[?&]alias=([\w.-]{1,200})")
_ADDRESS = re.compile(r"<(\[[\da-fA-F:.]{2,50}\]|[\w.-]{1,200}):\d")


def place(text: str) -> tuple[str | None, str | None]:
    """Finds the host and the slot in `slot1_2@node7 <10.0.0.7:9618?alias=node7>`. Either half may be missing."""
    return _place(text[:1000])


@lru_cache(maxsize=1 << 15)
def _place(text: str) -> tuple[str | None, str | None]:
    if name := _NAME.match(text):
        slot = (name[1] or "") + _safe_name(name[2])
        return slot.rpartition("@")[2], slot
    found = _ALIAS.search(text) or _ADDRESS.search(text)
    return _safe_name(found[1]) if found else None, None


_safe_name = lru_cache(maxsize=1 << 15)(safe_line)
