"""Reads the ranks that a user names."""

import re

from rankmedic.errors import RankmedicError
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.supervision.settings import RankChoice


def parse_ranks(text: str) -> frozenset[int]:
    ranks: set[int] = set()
    for part in re.split(r"[,;\s]+", re.sub(r"\s*[-\u2013]\s*", "-", text).strip(",; ")):
        match = re.fullmatch(r"(\d{1,7})(?:-(\d{1,7}))?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_WORLD_SIZE:
            raise RankmedicError(f"{part!r} is no rank or range of ranks; write them as in 0-3,7")
        ranks.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(ranks)


def parse_choice(text: str) -> RankChoice:
    """Read `RANKS`, `all`, or either after `STAGE:`."""
    stage, _, ranks = (part.strip() for part in text.rpartition(":"))
    return RankChoice(text.strip(), stage or None, None if ranks.lower() == "all" else parse_ranks(ranks))
