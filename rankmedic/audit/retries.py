"""Checks that nothing of an earlier attempt remains in a stage's output."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property

from rankmedic.audit.leftovers import Disposal, InputNow, Leftover, Retry, disposal
from rankmedic.audit.records import StageRecords
from rankmedic.journal.attempts import Attempt
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Result
from rankmedic.model.receipts import Leftovers, Receipt, Role, Written
from rankmedic.storage.files import size_in, stamps_differ
from rankmedic.storage.lookup import Contents, FileLookup
from rankmedic.text.ranges import name_ranks
from rankmedic.text.sealing import digest, enclosing_digests, identity, shown
from rankmedic.text.words import count, some

_SETTLE = (
    "If a repeat of the step is safe, say so with --leftovers keep. If it starts over, --leftovers set-aside moves "
    "such files away."
)
_REPEAT_BYTES = 4096


def superseded(stage: StageRecords, rank: int, *, including_last: bool = False) -> list[Attempt]:
    """Return the attempts whose work a rank's last attempt, or else its next, does again."""
    attempts, found = stage.ledger.attempts.get(rank, ()), list[Attempt]()
    for attempt, following in zip(attempts, [*attempts[1:], *[None] * including_last], strict=False):
        found.append(attempt)
        if attempt.result is Result.SUCCEEDED and following and following.started.keeps_output:
            found.clear()
    return found


def left_by(stage: StageRecords, attempts: list[Attempt]) -> dict[str, Leftover]:
    """Return, by key, the files of these attempts as the latest of them left each."""
    found: dict[str, Leftover] = {}
    for attempt in attempts:
        rank, number = attempt.started.rank, attempt.started.attempt
        inspected, was_complete = stage.ledger.inspections.get((rank, number)), attempt.result is Result.SUCCEEDED
        for written in stage.receipt_of(attempt).written:
            stamp = inspected.stamps.get(written.file.key, written.stamp) if inspected else written.stamp
            if (known := found.get(written.file.key)) and None not in (written.appended_to, known.written.appended_to):
                written = replace(written, appended_to=min(written.appended_to or 0, known.written.appended_to or 0))
            found[written.file.key] = Leftover(rank, number, replace(written, stamp=stamp), was_complete)
        if inspected and inspected.attempts[0] == (rank, number):
            in_company = stage.ran_in_company(inspected.attempts)
            for written in inspected.found:
                found.setdefault(written.file.key, Leftover(rank, number, written, was_complete, True, in_company))
    return found


@dataclass(frozen=True)
class EarlierFiles:
    """The files of the earlier attempts of completed ranks, which no completed rank has written since."""

    stage: StageRecords
    lookup: FileLookup
    did_less: Set[int]

    @cached_property
    def files(self) -> list[Leftover]:
        stage, found = self.stage, list[Leftover]()
        for rank in (rank for rank in stage.ledger.attempts.eventful if rank in stage.completed):
            if last := stage.completing_attempt(rank):
                replaced = {each.file.key for each in stage.receipt_of(last).written}
                left = left_by(stage, superseded(stage, rank))
                found += (each for key, each in left.items() if key not in replaced and key not in stage.outputs)
        in_use = {each.written.file.key for each in self.of_incomplete}
        files = (each for each in found if stage.is_output(each.written) or not each.written.temporary)
        return [each for each in files if each.written.file.key not in in_use]

    @cached_property
    def of_incomplete(self) -> list[Leftover]:
        stage, attempts = self.stage, self.stage.ledger.attempts
        ranks = (
            rank for rank in (*attempts.eventful, *(attempts.clean - stage.completed)) if rank not in stage.completed
        )
        left = (
            each for rank in ranks for each in left_by(stage, superseded(stage, rank, including_last=True)).values()
        )
        return [each for each in left if each.written.file.key not in stage.outputs]

    def folders(self) -> set[str]:
        every = (each.written for each in (*self.files, *self.of_incomplete))
        return {written.file.folder for written in every if written.role is not Role.UPLOADED}

    def disposals(self, contents: Contents, inputs: Set[str]) -> dict[Disposal, list[Leftover]]:
        """`inputs` are the keys of the files that the stage is to read now, or was told to leave out."""
        found: dict[Disposal, list[Leftover]] = defaultdict(list)
        retries: dict[int, _RetryOfRank] = {}
        for left in self.files:
            there = contents.files.get(left.written.file.key)
            if there or left.written.role is Role.UPLOADED:
                if left.rank not in retries:
                    retries[left.rank] = _RetryOfRank(self, left.rank, inputs)
                retry, choice = retries[left.rank].about(left), self.stage.ledger.declared.leftovers
                found[disposal(left, there.stamp if there else "", retry, choice)].append(left)
        return found

    def warnings(self, contents: Contents) -> Iterator[str]:
        there = (each for each in self.of_incomplete if each.written.file.key in contents.files)
        is_output = self.stage.is_output
        if partial := [each for each in there if each.written.role is not Role.DRAFT and is_output(each.written)]:
            ranks, files = _named(partial)
            yield f"The incomplete {ranks} left {count(len(partial), 'file')} that may be partial output: {files}."


class _RetryOfRank:
    def __init__(self, earlier: EarlierFiles, rank: int, inputs: Set[str]) -> None:
        self._stage, self._lookup, self._inputs = earlier.stage, earlier.lookup, inputs
        self._did_less, receipt = rank in earlier.did_less, earlier.stage.checked.get(rank, Receipt())
        self._read, self._looked_at = set(receipt.read), set(receipt.looked_at)
        self._first_file: dict[str, int] = {}
        for each in (each for each in receipt.written if not each.was_read):
            self._first_file[each.file.folder] = min(
                each.position, self._first_file.get(each.file.folder, each.position)
            )
        self._input_of: dict[int, InputNow] = {}

    def about(self, left: Leftover) -> Retry:
        stage, file = self._stage, left.written.file
        named = stage.output_folders | set(map(identity, stage.listed_folders))
        above = enclosing_digests(self._lookup.real_url(file.folder) or "")
        if left.was_complete and left.attempt not in self._input_of:
            self._input_of[left.attempt] = self._input_now(stage.receipts[left.rank, left.attempt])
        return Retry(
            read=file.key in self._read or file.key in self._inputs,
            looked=not self._looked_at.isdisjoint((file.key, identity(file.folder))),
            started_over=self._first_file.get(file.folder, left.written.position + 1) <= left.written.position,
            did_less=self._did_less,
            writes_there=file.folder in stage.folders_written or not named.isdisjoint(above),
            input=self._input_of.get(left.attempt, InputNow.READ_AGAIN),
        )

    def _input_now(self, receipt: Receipt) -> InputNow:
        stage, is_there = self._stage, list[bool]()
        for reading in receipt.readings:
            pin = stage.pins.get(reading.pin)
            url = pin and self._lookup.real_url(pin.sealed_folder)
            keys = (digest(f"{url}/{name}") for name in reading.files)
            # What an earlier stage of the run writes is its whole input, whatever the names were last time.
            is_made_anew = bool(url) and any(each.writes_below(str(url), self._lookup) for each in stage.ancestors)
            is_there += (is_made_anew or key in self._inputs for key in keys)
        if not receipt.readings:
            return InputNow.UNKNOWN if 0 in stage.setup.own_steps else InputNow.READ_AGAIN
        if all(is_there):
            return InputNow.READ_AGAIN
        return InputNow.UNKNOWN if any(is_there) and not stage.is_command else InputNow.GONE


def check_leftovers(stage: StageRecords, disposals: Mapping[Disposal, list[Leftover]]) -> Iterator[Alert]:
    for kind, advice in (
        (Disposal.MOVE, "Their documents are doubled. `rankmedic run` moves such files aside if storage lets it."),
        (
            Disposal.DOUBT,
            "They were not moved, and may be cut short or doubled. Check them, and remove those that are.",
        ),
    ):
        if files := disposals.get(kind):
            ranks, names = _named(files)
            text = f"Earlier attempts of {ranks} left {count(len(files), 'file')} that the last did not replace"
            is_users = any(each.written.role is Role.OWN or each.was_complete for each in files)
            can_settle = kind is Disposal.DOUBT and is_users and stage.ledger.declared.leftovers is Leftovers.ALERT
            text = f"{text}: {names}. {advice}" + f" {_SETTLE}" * can_settle
            yield stage.alert(AlertKind.OUTPUT_LEFT_OVER, text, [e.rank for e in files], certain=kind is Disposal.MOVE)


def check_unseen(stage: StageRecords) -> Iterator[Alert]:
    """After a retry, say so if nothing shows what the earlier attempt wrote."""
    if stage.listed_folders or stage.ledger.declared.leftovers is Leftovers.KEEP:
        return
    if ranks := [
        rank
        for rank in stage.ledger.attempts.eventful
        if rank in stage.checked
        and _ran_again(stage.checked[rank])
        and any(map(stage.may_have_written_unseen, superseded(stage, rank)))
    ]:
        text = (
            f"The stage ran {name_ranks(ranks)} more than once, and its output cannot be seen, so what an earlier "
            "attempt wrote may be doubled or cut short. Name the folder that it writes to with --output-dir, or say "
            "with --leftovers keep that a repeat is safe."
        )
        yield stage.alert(AlertKind.OUTPUT_UNSEEN, text, ranks)


def _ran_again(receipt: Receipt) -> bool:
    """A rank that only left out all its inputs has run nothing."""
    return not receipt.failed_inputs or sum(len(each.files) for each in receipt.readings) > len(receipt.failed_inputs)


def check_appends(stage: StageRecords, contents: Contents, lookup: FileLookup) -> Iterator[Alert]:
    """Find the files to which a rank appended on top of what its own earlier attempt had appended."""
    doubled: list[Leftover] = []
    for rank in (rank for rank in stage.ledger.attempts.eventful if rank in stage.checked):
        now = {each.file.key: each for each in stage.checked[rank].written}
        for key, left in left_by(stage, superseded(stage, rank)).items():
            if left.is_unrecorded:
                doubled += [left] * _repeats_itself(stage, left.written, contents, lookup)
            elif key in now and was_appended_twice(left.written, now[key]):
                doubled.append(left)
    is_safe = stage.ledger.declared.leftovers is Leftovers.KEEP
    if doubled := [each for each in doubled if not (is_safe and each.written.role is Role.OWN)]:
        ranks, files = _named(doubled)
        certain = any(each.written.role is Role.STEP for each in doubled)
        text = (
            f"More than one attempt of {ranks} appended to {files}, so documents {'are' if certain else 'may be'} "
            "doubled. To repair it, move such a file away, and use --redo on the ranks that write to it."
        )
        text += f" {_SETTLE}" * (not certain and stage.ledger.declared.leftovers is Leftovers.ALERT)
        yield stage.alert(AlertKind.OUTPUT_APPENDED, text, [each.rank for each in doubled], certain=certain)


def was_appended_twice(earlier: Written, later: Written) -> bool:
    """A step that reads the file first knows what is in it."""
    if earlier.appended_to is None or later.appended_to is None or later.was_read or later.role is Role.CHECKPOINT:
        return False
    left_with = size_in(earlier.stamp)
    return earlier.appended_to < (later.appended_to if left_with is None else left_with) <= later.appended_to


def _repeats_itself(stage: StageRecords, written: Written, contents: Contents, lookup: FileLookup) -> bool:
    """No receipt shows whether a program appended to a file or wrote it anew, but an append repeats its beginning."""
    found, end = contents.files.get(written.file.key), size_in(written.stamp) or 0
    start = size_in(stage.baseline.stamps.get(written.file.key, "")) or 0
    if not (found and stamps_differ(written.stamp, found.stamp) and start < end < found.size):
        return False
    (folder, name), length = lookup.file(found.url), min(end - start, _REPEAT_BYTES)
    first, second = (folder.part(name, at, at + length) for at in (start, end))
    return first == second


def _named(files: list[Leftover]) -> tuple[str, str]:
    return name_ranks(each.rank for each in files), some(sorted({shown(e.written.file) for e in files}), 5)
