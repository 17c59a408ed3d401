"""Tells of jobs that Slurm holds until a person releases them."""

import logging
from collections.abc import Sequence

from rankmedic.engines.slurm.commands import Listed
from rankmedic.errors import RankmedicError
from rankmedic.journal.store import Journal
from rankmedic.model.events import Waiting
from rankmedic.text.words import duration, some

log = logging.getLogger(__name__)


class Holds:
    def __init__(self, journal: Journal, patience: float) -> None:
        self._journal = journal
        self._patience = patience
        self._told = Waiting(reason=None)
        self._stuck_since = 0.0

    def note(self, held: Sequence[Listed], jobs: int, now: float) -> None:
        """Raise once nothing but held jobs has been left for too long. `jobs` counts all that have not ended."""
        is_stuck = jobs > 0 and len(held) == jobs
        reason = None
        if held:
            ids = [f"{job.array}_{job.index}" for job in held]
            why = held[0].reason if held[0].state == "PENDING" else held[0].state
            reason = f"Slurm holds {some(ids, 5)} ({why}). To go on, run `scontrol release {','.join(ids[:5])}`."
        if not (is_stuck and self._told.is_stuck):
            self._stuck_since = now
        if (reason, is_stuck) != (self._told.reason, self._told.is_stuck):
            if reason and reason != self._told.reason:
                log.warning("%s", reason)
            self._told = Waiting(reason=reason, is_stuck=is_stuck)
            self._journal.record(self._told)
        if is_stuck and now - self._stuck_since > self._patience:
            raise RankmedicError(f"nothing has run for {duration(now - self._stuck_since)}. {reason}")
