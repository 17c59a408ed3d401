"""The log of one failed rank: the journal's evidence where it has the last word, and else datatrove's file."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial

from rankmedic.errors import StorageError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.store import read_ledger, stored_evidence
from rankmedic.model.layout import evidence_name
from rankmedic.model.report import Report
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import log_name
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.verdicts.spec.model import Spec
from rankmedic.verdicts.tails import as_text, read_log

WHOLE_LOG_BYTES = 16 << 20
ATTACHED_BYTES = 1 << 20
MAX_ATTACHED = 10


class RankLogs:
    def __init__(self, folder: Folder, spec: Spec) -> None:
        self._folder, self._spec = folder, spec

    def excerpt(self, rank: int) -> str:
        if attempt := self._judged(rank):
            return classify(stored_evidence(self._folder, attempt), self._spec).excerpt
        reading = read_log(partial(self._folder.tail, log_name(rank)))
        return classify(reading.evidence, self._spec, reading.ending).excerpt if reading else "[the log is gone]"

    def whole(self, rank: int, size: int = WHOLE_LOG_BYTES) -> str:
        """Cleaned and redacted."""
        if attempt := self._judged(rank):
            return self._folder.text(evidence_name(rank, attempt.started.attempt)) or ""
        return self.file(rank, size)

    def file(self, rank: int, size: int = WHOLE_LOG_BYTES) -> str:
        """Return the end of the rank's file in `logs/`, cleaned and redacted."""
        tail = self._folder.tail(log_name(rank), size)
        if tail is None:
            return "[the log is gone]"
        note = "" if tail.whole else f"[the last {size >> 20} MB of {tail.size >> 20:,} MB]\n"
        return note + redact(clean(as_text(tail)))

    @cached_property
    def _ledger(self) -> Ledger:
        return read_ledger(self._folder)

    def _judged(self, rank: int) -> Attempt | None:
        last = self._ledger.last(rank)
        if last is None or last.judged is None:
            return None
        log = self._folder.tail(log_name(rank), 1)
        return last if self._ledger.has_last_word(last, log.modified if log else 0) else None


def logs_of_causes(report: Report, folders: Iterable[Folder]) -> dict[str, str]:
    """The end of one rank's log for each of the largest causes, by file name. What cannot be read is left out."""
    readers = {redact(folder.url): RankLogs(folder, load_spec()) for folder in folders}
    causes = [(number, stage, group) for number, stage in enumerate(report.stages, 1) for group in stage.groups]
    files = {}
    for number, stage, group in sorted(causes, key=lambda cause: -len(cause[2].ranks))[:MAX_ATTACHED]:
        rank = (group.task_ids or group.ranks)[0]
        name = f"{f'stage{number}-' if len(report.stages) > 1 else ''}rank{rank}-{group.phrase}.log"
        with suppress(StorageError, KeyError):
            files[name] = readers[stage.logging_dir].whole(group.ranks[0], ATTACHED_BYTES)
    return files
