"""What one attempt of a rank logged and printed, wherever that is kept."""

from dataclasses import dataclass

from rankmedic.diagnosis.ranks import RankLogs
from rankmedic.diagnosis.reader import open_launch
from rankmedic.errors import RankmedicError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.lease import live_holders
from rankmedic.journal.plan import read_plan
from rankmedic.journal.store import JournalReader, read_heartbeats
from rankmedic.model.events import Result
from rankmedic.model.layout import evidence_name
from rankmedic.storage.files import modified
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import log_name, marker_name
from rankmedic.text.words import count
from rankmedic.verdicts.spec.load import load_spec


@dataclass(frozen=True, slots=True)
class AttemptLog:
    attempt: int | None
    title: str
    text: str
    is_final: bool
    """The rank will add nothing to it, and get no further attempt."""


class AttemptLogs:
    def __init__(self, folder: Folder, rank: int) -> None:
        size = open_launch(folder, read_plan(folder))[1].world_size
        if not 0 <= rank < size:
            raise RankmedicError(f"{folder.url} has the ranks 0-{size - 1}, and no rank {rank}")
        self._folder, self._rank, self._journal = folder, rank, JournalReader(folder)

    def read(self, number: int | None = None) -> AttemptLog:
        """Return the log of the attempt with this number, or of the last. It is redacted."""
        folder, rank, ledger = self._folder, self._rank, self._journal.refresh()
        attempts, known_as = ledger.attempts.get(rank, ()), ledger.numbering.number(rank)
        is_supervised = any(holder.first <= rank <= holder.last for holder in live_holders(folder))
        if number is not None and not 1 <= number <= len(attempts):
            raise RankmedicError(
                f"rank {known_as} has {count(len(attempts), 'attempt')} in the journal, so no {number}"
            )
        if number is None and len(attempts) > 1 and (judged := attempts[-2].judged) and judged.decision.leaves_out:
            number = judged.attempt  # the last attempt only completed the rank without the input that failed
        own_log = folder.info(log_name(rank))
        last = ledger.last(rank)
        if number is None and not (last and (not last.ended or ledger.has_last_word(last, modified(own_log or {})))):
            is_complete = folder.info(marker_name(rank)) is not None
            state = "complete" if is_complete else "not complete" if own_log else "no log yet"
            return AttemptLog(None, f"Rank {known_as}: {state}", self._own_log(), is_complete or not is_supervised)
        attempt, is_last = attempts[(number or 0) - 1], number in (None, len(attempts))
        title = f"Rank {known_as}, attempt {attempt.started.attempt} of {len(attempts)}"
        title += f"{f' on {attempt.host}' if attempt.host else ''}: {_state(attempt, is_supervised)}"
        is_due = attempt.result is not Result.SUCCEEDED and not (attempt.judged and not attempt.judged.decision.retry)
        goes_on = is_supervised and (attempt.ended is None or (number is None and is_due))
        return AttemptLog(attempt.started.attempt, title, self._text(attempt, is_last=is_last), not goes_on)

    def _text(self, attempt: Attempt, *, is_last: bool) -> str:
        if attempt.ended is None:
            heartbeat = read_heartbeats(self._folder, [attempt]).get(self._rank)
            return heartbeat.log if heartbeat else ""
        kept = self._folder.text(evidence_name(self._rank, attempt.started.attempt)) or ""
        own = self._own_log() if is_last and attempt.result is Result.SUCCEEDED else ""
        return f"{own.rstrip()}\n\nIt printed:\n{kept}" if own and kept else own or kept

    def _own_log(self) -> str:
        exists = self._folder.info(log_name(self._rank))
        return RankLogs(self._folder, load_spec()).file(self._rank) if exists else ""


def _state(attempt: Attempt, is_supervised: bool) -> str:
    if attempt.judged:
        return f"failed with {attempt.judged.verdict.phrase}"
    return attempt.result or ("under way" if is_supervised else "its supervisor stopped before it ended")
