"""Decides whether a stage's parents let it start."""

import logging
import time
from collections.abc import Callable

from rankmedic.journal.lease import live_holders
from rankmedic.model.policy import Policy
from rankmedic.model.ranks import RankSet
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.turns import Turns
from rankmedic.text.words import count, duration

POLL_SECONDS = 5

log = logging.getLogger(__name__)


def incomplete_parent(
    parent: Stage, child: Stage, policy: Policy, keep_going: Callable[[], bool], turns: Turns
) -> str | None:
    """Return why an incomplete parent holds its child back. Other machines are waited for while they are at work."""
    began = covered_at = time.monotonic()
    while (missing := RankSet(range(parent.world_size)) - parent.completed) and missing.isdisjoint(
        parent.workload.ranks
    ):
        now = time.monotonic()
        if any(each.first <= rank <= each.last for each in live_holders(parent.folder) for rank in missing):
            covered_at = now
        if now - covered_at >= policy.parent_grace or now - began >= policy.parent_timeout:
            break
        log.info("Waiting for other machines to finish %s of %s.", count(len(missing), "rank"), parent.folder.url)
        until = now + min(POLL_SECONDS + (now - began) / 10, 60, policy.parent_grace)
        while (goes_on := keep_going()) and time.monotonic() < until:
            with turns.given_up():
                time.sleep(0.2)
        if not goes_on:
            break
        parent.refresh()
    if not missing or (child.workload.runs_after_failed_parent and not parent.blocked):
        return None
    waited = time.monotonic() - began
    return f"Not started, because {count(len(missing), 'rank')} of its parent {parent.folder.url} did not complete" + (
        f" in the {duration(waited)} that it waited." if waited >= 1 else "."
    )
