"""Finds the stage and the document that `rankmedic replay` means."""

from rankmedic.errors import RankmedicError
from rankmedic.journal.skips import as_culprits, suspects_of
from rankmedic.journal.store import read_ledger
from rankmedic.model.culprits import Culprit, Suspect
from rankmedic.storage.layout import read_markers
from rankmedic.supervision.settings import RankChoice
from rankmedic.workloads.base import LaunchResult, Plan, Workload


def find_failure(plan: Plan, choice: RankChoice) -> tuple[Workload, Suspect, Culprit]:
    """A script is followed past its complete stages, so its own code between them runs."""
    rank, seen, step = choice.only_rank(), dict[str, Workload](), plan
    while True:
        is_complete = True
        for work in (each.workload for each in step.stages if each.workload.folder.url not in seen):
            seen[work.folder.url], ledger = work, read_ledger(work.folder)
            markers = read_markers(work.folder, work.world_size)
            is_complete &= len(markers) == work.world_size
            is_meant = choice.names(len(seen), work.folder.url) if choice.stage else True
            attempts = reversed(ledger.attempts.get(rank, ()) if is_meant else ())
            # Of a rank that completed, only a document that it skipped is of interest.
            failed = (a for a in attempts if a.judged and (rank not in markers or a.judged.decision.skips))
            if suspects := next(filter(None, map(suspects_of, failed)), None):
                return work, suspects[0], as_culprits(ledger, rank, suspects)[0]
        result = LaunchResult.COMPLETED if step.blocks else LaunchResult.SUBMITTED
        following = step.script.resume(result) if step.script and (is_complete or not step.blocks) else None
        if not isinstance(following, Plan):
            raise RankmedicError(f"the journal names no document that rank {choice.text} failed on")
        step = following
