"""Reads the nights under a folder."""

from collections.abc import Iterable, Iterator, Set

from rankmedic.analysis.history.outcomes import FOLDER, Outcomes, outcomes_of
from rankmedic.analysis.history.record import History
from rankmedic.journal.store import load, read_ledger
from rankmedic.model.events import Result
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently


def load_history(stages: Iterable[Folder], *, without: Set[str] = frozenset()) -> History:
    """`without` names the runs that are being reported on, which are not their own history."""

    def nights(folder: Folder) -> list[Outcomes]:
        return [outcomes for run, outcomes in _runs(folder) if run not in without]

    return History(night for found in concurrently(nights, stages) for night in found)


def _runs(folder: Folder) -> Iterator[tuple[str, Outcomes]]:
    names = sorted(name for name in folder.files(FOLDER) if name.endswith(".json"))
    for name in names:
        if outcomes := load(folder, f"{FOLDER}/{name}", Outcomes):
            yield name.removesuffix(".json"), outcomes
    if not names:  # no supervisor lived to add them up
        ledger = read_ledger(folder)
        done = {rank for rank, attempts in ledger.attempts.items() if attempts[-1].result is Result.SUCCEEDED}
        yield from ((run, outcomes_of(ledger, run, done)) for run in ledger.runs)
