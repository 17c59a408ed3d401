"""Closes the attempts that a dead supervisor left open, by what they left in the folder."""

from collections.abc import Mapping

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import is_old_marker
from rankmedic.journal.store import read_heartbeats
from rankmedic.model.messages import Exit, State
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import log_name
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.settling import attempt_tag
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact
from rankmedic.verdicts.logs.ending import find_ending
from rankmedic.verdicts.tails import TAIL_BYTES, as_text


def exits_of(folder: Folder, attempts: list[Attempt], markers: Mapping[int, float]) -> list[Exit]:
    heartbeats = read_heartbeats(folder, attempts)

    def exit_of(attempt: Attempt) -> Exit:
        rank, number = attempt.started.rank, attempt.started.attempt
        progress = heartbeats[rank].progress if rank in heartbeats else None
        if rank in markers and not is_old_marker(attempt.started, markers[rank]):
            return Exit(rank=rank, attempt=number, succeeded=True, progress=progress)
        # It may have failed in the moment before the supervisor died. Its tag tells its log from an earlier one.
        tail = folder.tail(log_name(rank), TAIL_BYTES[1])
        text = as_text(tail) if tail else ""
        if f"{attempt_tag(attempt.run, number)} " in text and find_ending(text, killed=True).chain:
            return Exit(rank=rank, attempt=number, exit_code=1, progress=progress, log=redact(clean(text)))
        return Exit(rank=rank, attempt=number, state=State.STOPPED, progress=progress)

    return list(concurrently(exit_of, attempts, width=8))
