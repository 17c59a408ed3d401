"""Checks that nothing of an earlier attempt remains in a stage's output."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from rankmedic.audit.leftovers import Completion, Fate, Leftover, earlier_files, is_data
from rankmedic.audit.records import StageRecords
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.receipts import Receipt, Role, Written
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.lookup import Listed
from rankmedic.text.clean import printable
from rankmedic.text.ranges import name_ranks
from rankmedic.text.redact import MASK, redact
from rankmedic.text.sealing import shown
from rankmedic.text.words import count, some

_CLOCK_SLACK = 5
_ADVICE = {
    Fate.MOVE: "Their documents are doubled. `rankmedic run` moves such files aside if storage lets it.",
    Fate.SPOILED: "They were there before and were written over, so they were not moved. Restore or remove them.",
    Fate.DOUBT: "They were not moved, since the step may have built on them. They may be cut short or doubled.",
}


@dataclass(frozen=True)
class Remains:
    """The files of earlier attempts that no completed rank has written since."""

    of_completed: list[Leftover]
    of_incomplete: list[Leftover]

    @classmethod
    def of(cls, stage: StageRecords) -> "Remains":
        completed: list[Leftover] = []
        incomplete: list[Leftover] = []
        attempts = stage.ledger.attempts
        for rank in (*attempts.eventful, *(attempts.clean - stage.completed)):
            if rank not in stage.completed:
                incomplete += _earlier(stage, rank, including_last=True).values()
            elif rank in stage.checked:
                completed += _earlier(stage, rank).values()
            elif (last := stage.completing_attempt(rank)) and last.ended and last.ended.progress:
                # Before there were receipts, the journal named the files that an attempt opened.
                replaced = set(last.ended.progress.outputs)
                completed += (
                    each for each in _earlier(stage, rank).values() if shown(each.written.file) not in replaced
                )
        taken = {each.written.file.key for each in incomplete}
        return cls(
            [each for each in completed if (key := each.written.file.key) not in taken and key not in stage.outputs],
            [each for each in incomplete if each.written.file.key not in stage.outputs],
        )

    def folders(self) -> set[str]:
        every = (each.written for each in (*self.of_completed, *self.of_incomplete))
        return {written.file.folder for written in every if written.role is not Role.UPLOADED}

    def fates(self, stage: StageRecords, listed: Mapping[str, Listed], inputs: Set[str]) -> dict[Fate, list[Leftover]]:
        fates: dict[Fate, list[Leftover]] = defaultdict(list)
        completions = {rank: Completion(stage.checked.get(rank)) for rank in {e.rank for e in self.of_completed}}
        for leftover in self.of_completed:
            written = leftover.written
            if written.temporary and written.file.folder not in stage.folders_written:
                continue
            folder = listed.get(written.file.folder, Listed())
            found = folder.files.get(written.file.key)
            is_known_only_redacted = not written.at and MASK in shown(written.file)
            if written.role is Role.UPLOADED or is_known_only_redacted:
                fates[Fate.DOUBT].append(leftover)  # nothing can look for it
            elif folder.error and leftover.rank in stage.checked and written.role in (Role.DOCUMENTS, Role.DERIVED):
                fates[Fate.MOVE].append(leftover)
            # A file that is newer than the rank's marker is somebody else's, such as the next night's.
            elif found and found.modified <= stage.markers[leftover.rank] + _CLOCK_SLACK:
                fates[completions[leftover.rank].fate(leftover, found, inputs)].append(leftover)
        return fates

    def warnings(self, listed: Mapping[str, Listed]) -> Iterator[str]:
        partial = [
            each
            for each in self.of_incomplete
            if (found := listed.get(each.written.file.folder, Listed()).files.get(each.written.file.key))
            and is_data(each.written, found.size)
        ]
        if partial:
            ranks, files = _named(partial)
            text = f"Partial output of the incomplete {ranks} is in {count(len(partial), 'file')}"
            advice = "Completing the run replaces it or moves it aside."
            yield redact(printable(f"{text}, which a later stage would read: {files}. {advice}"))


def check_remains(stage: StageRecords, fates: Mapping[Fate, list[Leftover]]) -> Iterator[Alert]:
    for fate, advice in _ADVICE.items():
        if leftovers := fates.get(fate):
            ranks, files = _named(leftovers)
            text = f"Earlier attempts of {ranks} left {count(len(leftovers), 'file')} that the last did not replace"
            named = [each.rank for each in leftovers]
            certain = fate is not Fate.DOUBT
            yield stage.alert(AlertKind.OUTPUT_LEFT_OVER, f"{text}: {files}. {advice}", named, certain=certain)


def check_appends(stage: StageRecords) -> Iterator[Alert]:
    """Find the files to which a rank appended on top of what its own earlier attempt had appended."""
    doubled: list[Leftover] = []
    for rank in stage.ledger.attempts.eventful:
        appended = [each for each in stage.checked.get(rank, Receipt()).written if each.appended and each.before]
        earlier = _earlier(stage, rank) if appended else {}
        for written in appended:
            leftover = earlier.get(written.file.key)
            if leftover and _has_added(leftover, written) and not _was_created_since(stage, leftover.written):
                doubled.append(leftover)
    if doubled:
        ranks, files = _named(doubled)
        certain = any(each.written.role is not Role.PLAIN and not each.has_checkpoint for each in doubled)
        text = (
            f"More than one attempt of {ranks} appended to {files}, so documents {'are' if certain else 'may be'} "
            "doubled. Write a new file for each rank instead, and move these away."
        )
        yield stage.alert(AlertKind.OUTPUT_APPENDED, text, certain=certain, redo=True)


def _has_added(leftover: Leftover, later: Written) -> bool:
    then, now = leftover.written.before or "0:", later.before or "0:"
    sizes = [int(size) if (size := each.partition(":")[0]).isdecimal() else 0 for each in (then, now)]
    grown = sizes[1] - sizes[0]
    if leftover.written.role is Role.PLAIN and not (leftover.written.streamed or later.streamed):
        return is_data(later if later.position else leftover.written, grown)
    return grown > 0 and stamps_differ(then, now)


def _was_created_since(stage: StageRecords, written: Written) -> bool:
    return any(other.before is None and other.at > written.at for _, other in stage.outputs[written.file.key])


def _earlier(stage: StageRecords, rank: int, *, including_last: bool = False) -> dict[str, Leftover]:
    last = stage.ledger.attempts[rank][-1].started
    number, keeps = (last.attempt + 1, True) if including_last else (last.attempt, last.keeps_output)
    return earlier_files(stage.ledger, stage.receipts, rank, number, keeps_output=keeps)


def _named(leftovers: list[Leftover]) -> tuple[str, str]:
    return name_ranks(each.rank for each in leftovers), some(sorted({shown(e.written.file) for e in leftovers}), 5)
