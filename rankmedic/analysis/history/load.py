"""Reads the nights under a folder."""

from collections.abc import Iterable, Iterator, Set

from rankmedic.analysis.history.record import History, Runs
from rankmedic.analysis.history.volume import Night
from rankmedic.journal.files import load_if_whole, stems
from rankmedic.journal.outcomes import Outcomes, outcomes_of
from rankmedic.journal.store import read_ledger
from rankmedic.model.events import Result
from rankmedic.model.layout import OUTCOMES, SUFFIX
from rankmedic.model.receipts import Documents
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import redact


def load_history(stages: Iterable[Folder], *, without: Set[str] = frozenset(), refusals: Iterable[str] = ()) -> History:
    """`without` names the runs that are being reported on, which are not their own history."""

    outcomes: list[Outcomes] = []
    volumes: list[Night] = []
    folders: list[Runs] = []
    for folder, runs in concurrently(lambda folder: (folder, dict(_runs(folder))), stages):
        outcomes += (each for run, each in runs.items() if run not in without)
        folders.append(runs)
        if counted := [each for each in runs.values() if each.documents != Documents()]:
            volumes.append(Night(min(runs), redact(folder.url), counted[-1].series, counted[-1].documents))
        elif counted := [each for each in runs.values() if each.files != Documents()]:
            volumes.append(Night(min(runs), redact(folder.url), counted[-1].series, counted[-1].files, is_command=True))
    return History(outcomes, volumes, folders, refusals)


def _runs(folder: Folder) -> Iterator[tuple[str, Outcomes]]:
    names = sorted(stems(folder, OUTCOMES))
    for name in names:
        if outcomes := load_if_whole(folder, f"{OUTCOMES}/{name}{SUFFIX}", Outcomes):
            yield name, outcomes
    if not names:  # no supervisor lived to add them up
        ledger = read_ledger(folder)
        done = {rank for rank, attempts in ledger.attempts.items() if attempts[-1].result is Result.SUCCEEDED}
        yield from ((run, outcomes_of(ledger, run, done)) for run in ledger.runs)
