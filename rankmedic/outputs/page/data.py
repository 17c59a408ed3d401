"""What the page's script draws: each rank's kind, and the attempts. Pure."""

import shlex
from collections import defaultdict
from itertools import groupby
from string import ascii_uppercase
from typing import Any

from rankmedic.diagnosis.view import StageView
from rankmedic.journal.attempts import Attempt
from rankmedic.model.ranks import RankSet
from rankmedic.model.report import RankState
from rankmedic.outputs import phrasing
from rankmedic.outputs.page.overview import RANK_FIELD

GLYPHS = ascii_uppercase
"""The largest causes each get a letter, so that the map does not rely on colour."""
MAX_CLEAN_RANKS = 20_000
"""Past this many, the attempts of ranks that succeeded at once are left out."""
MAX_EXCERPT_CHARACTERS = 8_000_000

_STATE_GLYPHS = {RankState.RUNNING: "▶", RankState.WAITING: "…", RankState.NEVER_STARTED: "·"}


class _Texts:
    """Each line once, since many ranks share a host, a reason or most of an excerpt."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {"": 0}
        self._size = 0

    def place(self, text: str | None) -> int:
        if text and text not in self.places:
            self._size += len(text)
        return self.places.setdefault(text or "", len(self.places))

    def lines(self, excerpt: str | None) -> list[int]:
        if excerpt and self._size > MAX_EXCERPT_CHARACTERS:
            excerpt = "The excerpt is left out, to keep the page small. The rank's log has it."
        return [self.place(line) for line in (excerpt or "").splitlines()]


def stage_data(view: StageView, rerun: str | None) -> dict[str, Any]:
    stage, texts = view.report, _Texts()
    kinds: list[tuple[str, str, str, tuple[int, ...]]] = [("Recovered", "recovered", "↻", stage.recovered)]
    left_out: dict[int, list[str]] = defaultdict(list)
    for each in stage.dropped_inputs:
        left_out[each.rank].append(each.file)
    failed = {rank for group in stage.groups for rank in group.ranks}
    incomplete = failed.union(*(stage.ranks_in(state) for state in RankState))
    if lacking := tuple(sorted(left_out.keys() - incomplete)):
        kinds.append(("Complete, without a dropped input", "lacking", "-", lacking))
    for number, group in enumerate(stage.groups):
        kinds.append((group.phrase, f"failed cause{number % 6}", GLYPHS[number : number + 1] or "!", group.ranks))
    kinds += [
        (words, "running" if state is RankState.RUNNING else "open", _STATE_GLYPHS.get(state, "?"), ranks)
        for state, words in phrasing.STATES.items()
        if (ranks := stage.ranks_in(state))
    ]
    kind_of = [0] * stage.world_size
    for number, (_, _, _, ranks) in enumerate(kinds, 1):
        for rank in ranks:
            kind_of[rank] = number
    legend = [("Complete", "complete", "", kind_of.count(0)), *((*kind[:3], len(kind[3])) for kind in kinds)]
    known = RankSet(rank for rank in view.ledger.attempts if rank < stage.world_size)
    shown = [rank for rank in known if kind_of[rank] or len(known) <= MAX_CLEAN_RANKS]
    return {
        "folder": stage.logging_dir,
        "logs": f"rankmedic logs {shlex.quote(stage.logging_dir)}",
        "is_command": view.ledger.is_command,
        "rerun": rerun and rerun.split(RANK_FIELD, 1),
        "task_ids": stage.task_ids,
        "kinds": legend,
        "runs": [[kind, len(list(ranks))] for kind, ranks in groupby(kind_of)],
        "excerpts": {rank: texts.lines(excerpt) for rank, excerpt in view.excerpts.items()},
        "attempts": {rank: [_attempt(each, view, texts) for each in view.ledger.attempts[rank]] for rank in shown},
        "dropped": left_out,
        "abridged": len(shown) < len(known),
        "texts": list(texts.places),
    }


def _attempt(attempt: Attempt, view: StageView, texts: _Texts) -> list[Any]:
    """In the order that `page.js` unpacks."""
    ended, judged = attempt.ended, attempt.judged
    heartbeat = None if ended else view.heartbeats.get(attempt.started.rank)
    progress = ended.progress if ended else heartbeat.progress if heartbeat else None
    words = (
        attempt.result or "open",
        progress and progress.host,
        progress and progress.input_file,
        judged and judged.verdict.phrase,
        judged and judged.decision.reason,
    )
    return [
        attempt.started.attempt,
        int(attempt.run in view.runs),
        round(progress.started if progress and progress.started else attempt.started.at, 2),
        round(progress.seconds, 2) if progress else 0,
        progress.peak_memory >> 20 if progress else 0,
        texts.lines(judged.verdict.excerpt if judged else heartbeat.log if heartbeat else None),
        *(texts.place(text or None) for text in words),
    ]
