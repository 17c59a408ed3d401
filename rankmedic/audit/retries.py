"""Checks that nothing of an earlier attempt remains in a stage's output."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from rankmedic.audit.leftovers import Disposal, InputNow, Leftover, Retry, Rewrite, disposal
from rankmedic.audit.periods import Periods, open_period
from rankmedic.audit.records import StageRecords, names_of
from rankmedic.journal.attempts import Attempt
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Result
from rankmedic.model.locations import Sealed
from rankmedic.model.receipts import Leftovers, Receipt, Role, Written
from rankmedic.storage.files import is_local, size_in, stamps_differ
from rankmedic.storage.lookup import Contents, FileLookup, Found
from rankmedic.text.sealing import digest, enclosing_digests, identity, shown
from rankmedic.text.words import count, some

_LEFTOVERS_ADVICE = (
    "If a repeat of the step is safe, say so with --leftovers keep. If it starts over, --leftovers set-aside moves "
    "such files away."
)
_WHY_NOT_MOVED = (
    "--leftovers set-aside moves no file that may have changed since, that the retry read, that was verified with "
    "--leftovers keep, that lies outside the stage's output folders, or whose documents the retry may lack."
)
_REPEAT_BYTES = 4096


def superseded(stage: StageRecords, rank: int, *, including_last: bool = False) -> list[Attempt]:
    """Return the attempts whose work a rank's last attempt does again. With `including_last`, it is the next one."""
    attempts = stage.ledger.attempts.get(rank, ())
    found: list[Attempt] = []
    for attempt, following in pairwise(attempts):
        found.append(attempt)
        if attempt.result is Result.SUCCEEDED and following.started.keeps_output:
            found.clear()
    if including_last and attempts:
        found.append(attempts[-1])
    return found


def left_by(stage: StageRecords, attempts: list[Attempt]) -> dict[str, Leftover]:
    """Return, by key, the files of these attempts as the latest of them left each."""
    found: dict[str, Leftover] = {}
    for attempt in attempts:
        rank, number = attempt.started.rank, attempt.started.attempt
        inspected = stage.ledger.inspections.get((rank, number))
        was_complete = attempt.result is Result.SUCCEEDED
        for written in stage.receipt_of(attempt).written:
            key = written.file.key
            stamp = inspected.stamps.get(key, written.stamp) if inspected else written.stamp
            known = found.get(key)
            if known and written.appended_to is not None and known.written.appended_to is not None:
                written = replace(written, appended_to=min(written.appended_to, known.written.appended_to))
            found[key] = Leftover(rank, number, replace(written, stamp=stamp), was_complete)
        if inspected and inspected.attempts[0] == (rank, number):
            surely_theirs = set(inspected.surely_theirs)
            for written in inspected.found:
                is_unsure = written.file.key not in surely_theirs
                left = Leftover(rank, number, written, was_complete, is_unrecorded=True, may_be_anothers=is_unsure)
                known = found.get(written.file.key)
                if known is None or known.is_unrecorded:
                    found[written.file.key] = left
    return found


@dataclass(frozen=True)
class EarlierFiles:
    """The files of the earlier attempts of completed ranks, which no completed rank has written since."""

    stage: StageRecords
    lookup: FileLookup
    did_less: Set[int]

    @cached_property
    def files(self) -> list[Leftover]:
        found: list[Leftover] = []
        for rank in self.stage.ledger.attempts.eventful:
            if rank in self.stage.completed:
                found.extend(self._not_replaced(rank))
        in_use = {each.written.file.key for each in self.of_incomplete}
        return [each for each in found if each.written.file.key not in in_use]

    def _not_replaced(self, rank: int) -> Iterator[Leftover]:
        stage = self.stage
        last = stage.completing_attempt(rank)
        if last is None:
            return
        replaced = {each.file.key for each in stage.receipt_of(last).written}
        for key, left in left_by(stage, superseded(stage, rank)).items():
            if key in replaced or key in stage.outputs:
                continue
            if stage.is_output(left.written) or not left.written.temporary:
                yield left

    @cached_property
    def of_incomplete(self) -> list[Leftover]:
        """The files that incomplete ranks have left, and that no completed rank has written."""
        stage = self.stage
        attempts = stage.ledger.attempts
        found: list[Leftover] = []
        for rank in (*attempts.eventful, *(attempts.clean - stage.completed)):
            if rank in stage.completed:
                continue
            left = left_by(stage, superseded(stage, rank, including_last=True))
            found.extend(each for key, each in left.items() if key not in stage.outputs)
        return found

    def folders(self) -> set[Sealed]:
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
                retry = retries[left.rank].about(left, there)
                found[disposal(left, there.stamp if there else "", retry, self._choice_for(left.rank))].append(left)
        return found

    def _choice_for(self, rank: int) -> Leftovers:
        """What was verified with `--leftovers keep` may be the rank's only output, until the rank runs again."""
        ledger = self.stage.ledger
        was_kept = ledger.attempts[rank][-1].started.at < ledger.verified_with_keep_at
        if was_kept and ledger.declared.leftovers is Leftovers.SET_ASIDE:
            return Leftovers.ALERT
        return ledger.declared.leftovers

    def warnings(self, contents: Contents) -> Iterator[str]:
        partial: list[Leftover] = []
        unsure: list[Leftover] = []
        for left in self.of_incomplete:
            written = left.written
            if written.file.key in contents.files and written.role is not Role.DRAFT and self.stage.is_output(written):
                (unsure if left.may_be_anothers else partial).append(left)
        if unsure:  # to name the files would invite removing another rank's
            ranks = self.stage.ledger.numbering.name(_ranks(unsure))
            yield f"The incomplete {ranks} may have left partial output, which cannot be told from other ranks' files."
        if partial:
            ranks, files = _name_ranks_and_files(self.stage, partial)
            yield f"The incomplete {ranks} left {count(len(partial), 'file')} that may be partial output: {files}."


class _RetryOfRank:
    """Tells what the attempt that completed a rank did about each file of its earlier attempts."""

    def __init__(self, earlier: EarlierFiles, rank: int, inputs: Set[str]) -> None:
        receipt = earlier.stage.checked.get(rank, Receipt())
        self._stage = earlier.stage
        self._lookup = earlier.lookup
        self._inputs = inputs
        self._did_less = rank in earlier.did_less
        self._read = set(receipt.read)
        self._looked_at = set(receipt.looked_at)
        self._first_position: dict[Sealed, int] = {}
        """How far into its input the retry was when it made its first file in each folder."""
        for written in receipt.written:
            if not written.was_read:
                folder = written.file.folder
                self._first_position[folder] = min(written.position, self._first_position.get(folder, written.position))
        self._input_of: dict[int, InputNow] = {}
        self._has_other_input: dict[int, bool] = {}
        attempt = earlier.stage.completing_attempt(rank)
        self._period = Periods([open_period(attempt)] if attempt else [])

    def about(self, left: Leftover, there: Found | None) -> Retry:
        stage, file = self._stage, left.written.file
        named = stage.output_folders | set(map(identity, stage.listed_folders))
        above = enclosing_digests(self._lookup.real_url(file.folder) or "")
        if left.was_complete and left.attempt not in self._input_of:
            self._input_of[left.attempt] = self._input_now(stage.receipts[left.rank, left.attempt])
        if stage.ledger.declared.leftovers is Leftovers.KEEP and left.attempt not in self._has_other_input:
            self._has_other_input[left.attempt] = _has_input_changed(stage, left, self._lookup)
        first_position = self._first_position.get(file.folder)
        return Retry(
            read=file.key in self._read or file.key in self._inputs,
            looked=not self._looked_at.isdisjoint((file.key, identity(file.folder))),
            started_over=first_position is not None and first_position <= left.written.position,
            did_less=self._did_less,
            writes_there=file.folder in stage.folders_written or not named.isdisjoint(above),
            input=self._input_of.get(left.attempt, InputNow.READ_AGAIN),
            has_other_input=self._has_other_input.get(left.attempt, False) and stage.is_output(left.written),
            rewrite=self._rewrite_of(left.written, there) if there and left.is_unrecorded else Rewrite.NO,
        )

    def _rewrite_of(self, written: Written, there: Found) -> Rewrite:
        """The same bytes get the same ETag, and `tar` or `cp -p` gives a file the same time of modification."""
        if self._stage.baseline.before_disturbance(written.file.key, there):
            return Rewrite.NO
        if stamps_differ(written.stamp, there.stamp):
            return Rewrite.YES
        if written.at and there.written > written.at:
            return Rewrite.MAYBE if is_local(there.url) else Rewrite.YES  # on a disk, `chmod` has that effect too
        return Rewrite.MAYBE if self._period.may_hold(there) else Rewrite.NO

    def _input_now(self, receipt: Receipt) -> InputNow:
        stage = self._stage
        if not receipt.readings:
            return InputNow.UNKNOWN if 0 in stage.setup.own_steps else InputNow.READ_AGAIN
        is_there: list[bool] = []
        for reading in receipt.readings:
            pin = stage.pins.get(reading.pin)
            url = self._lookup.real_url(pin.sealed_folder) if pin else None
            # What an earlier stage of the run writes is its whole input, whatever the names were last time.
            is_made_anew = bool(url) and any(each.writes_below(str(url), self._lookup) for each in stage.ancestors)
            for name in reading.files:
                is_there.append(is_made_anew or digest(f"{url}/{name}") in self._inputs)
        if all(is_there):
            return InputNow.READ_AGAIN
        if any(is_there) and not stage.is_command:
            return InputNow.UNKNOWN
        return InputNow.GONE


def _has_input_changed(stage: StageRecords, left: Leftover, lookup: FileLookup) -> bool:
    """Say whether its rank now has other input. One listing does not tell several attempts' files apart."""
    earlier = left.rank, left.attempt
    inspected = stage.ledger.inspections.get(earlier)
    for rank, number in inspected.attempts if inspected and inspected.found else [earlier]:
        if rank not in stage.checked:
            continue
        before = stage.receipts.get((rank, number))
        if not (before and before.final):  # a failed attempt has no record of what it read
            if _differs_from_pins(stage, rank, lookup):
                return True
            continue
        stamps_now = _stamps_read(stage.checked[rank])
        for name, stamp in _stamps_read(before).items():
            if name not in stamps_now or stamps_differ(stamp, stamps_now[name]):
                return True
    return False


def _differs_from_pins(stage: StageRecords, rank: int, lookup: FileLookup) -> bool:
    """Say whether a completed rank has read another version of a pinned file, or has left one out."""
    receipt = stage.checked[rank]
    if receipt.failed_inputs:
        return True
    stamps_now = _stamps_read(receipt)
    dropped = stage.dropped
    for pin in stage.pins.values():
        folder = lookup.real_url(pin.sealed_folder)
        for name in pin.shares(stage.world_size)(rank):
            is_replaced = stamps_differ(pin.files.get(name, ""), stamps_now.get(name, ""))
            if is_replaced or digest(f"{folder}/{name}") in dropped:
                return True
    return False


def _stamps_read(receipt: Receipt) -> dict[str, str]:
    stamps = {identity(url): stamp for url, stamp in receipt.named_files.items()}
    for reading in receipt.readings:
        stamps.update(reading.files)
    return stamps


def check_leftovers(stage: StageRecords, disposals: Mapping[Disposal, list[Leftover]]) -> Iterator[Alert]:
    choice = stage.ledger.declared.leftovers
    in_doubt = disposals.get(Disposal.DOUBT, [])
    surely_own = [each for each in in_doubt if not each.may_be_anothers]
    maybe_anothers = [each for each in in_doubt if each.may_be_anothers]
    if to_move := disposals.get(Disposal.MOVE):
        advice = "Their documents are doubled. `rankmedic run` moves such files aside if storage lets it."
        yield stage.alert(
            AlertKind.OUTPUT_LEFT_OVER, f"{_describe_leftovers(stage, to_move)} {advice}", _ranks(to_move), certain=True
        )
    if surely_own:
        advice = "They may be cut short, doubled or out of date. Check them, and remove those that are."
        if any(each.is_unrecorded for each in surely_own):
            advice += " One that the last attempt wrote again with its old time, as `tar` and `cp -p` do, is good."
        if any(stage in other.ancestors for other in stage.run_stages):
            advice += " Then use --redo on the later stages that have read them."
        text = f"{_describe_leftovers(stage, surely_own)} {advice}"
        has_a_choice = any(each.written.role is Role.OWN or each.was_complete for each in surely_own)
        if choice is Leftovers.SET_ASIDE:
            text += f" {_WHY_NOT_MOVED}"
        elif choice is Leftovers.ALERT and has_a_choice:
            text += f" {_LEFTOVERS_ADVICE}"
        yield stage.alert(AlertKind.OUTPUT_LEFT_OVER, text, _ranks(surely_own))
    if maybe_anothers:
        _, names = _name_ranks_and_files(stage, maybe_anothers)
        text = (
            f"{count(len(maybe_anothers), 'file')} appeared while an earlier attempt ran, and no retry replaced "
            f"{'it' if len(maybe_anothers) == 1 else 'them'}: {names}. "
            "Other ranks ran at about the same time, or no supervisor was watching. So any of these may be another "
            "rank's or job's good output, and not even --leftovers set-aside moves them. Check them. If one is cut "
            "short or doubled, move away all that this stage wrote, and run again with --redo all. If a repeat is "
            "safe, say so with --leftovers keep."
        )
        yield stage.alert(AlertKind.OUTPUT_LEFT_OVER, text, _ranks(maybe_anothers))


def _describe_leftovers(stage: StageRecords, files: list[Leftover]) -> str:
    ranks, names = _name_ranks_and_files(stage, files)
    return f"Earlier attempts of {ranks} left {count(len(files), 'file')} that the last did not replace: {names}."


def _ranks(files: list[Leftover]) -> list[int]:
    return [each.rank for each in files]


def check_open_files(stage: StageRecords) -> Iterator[Alert]:
    """Find the files of the script's own in which a failed attempt's lines had to stay."""
    files = {rank: receipt.written_twice for rank, receipt in stage.noteworthy.items() if receipt.written_twice}
    if files and stage.ledger.declared.leftovers is not Leftovers.KEEP:
        names = some(sorted({each.key: shown(each) for own in files.values() for each in own}.values()), 5)
        text = (
            f"A failed attempt wrote to {names}, which the script holds open. That could not be taken back, so the "
            "retry has seen it, and it may be doubled or cut short. If that does no harm, say so with --leftovers keep."
        )
        yield stage.alert(AlertKind.OUTPUT_APPENDED, text, files)


def check_appends(stage: StageRecords, contents: Contents, lookup: FileLookup) -> Iterator[Alert]:
    """Find the files that grow by appending, and that still hold what a rank's earlier attempt added."""
    doubled = list(_doubled_by_appending(stage, contents, lookup))
    choice = stage.ledger.declared.leftovers
    if choice is Leftovers.KEEP:
        doubled = [each for each in doubled if each.written.role is not Role.OWN]
    if not doubled:
        return
    ranks, files = _name_ranks_and_files(stage, doubled)
    certain = any(each.written.role is Role.STEP for each in doubled)
    text = (
        f"An earlier attempt of {ranks} appended to {files}, so documents {'are' if certain else 'may be'} "
        f"doubled. To repair it, move such a file away, and use --redo on {_name_writers(stage, doubled)}."
    )
    if not certain and choice is Leftovers.ALERT:
        text += f" {_LEFTOVERS_ADVICE}"
    yield stage.alert(AlertKind.OUTPUT_APPENDED, text, _ranks(doubled), certain=certain)


def _doubled_by_appending(stage: StageRecords, contents: Contents, lookup: FileLookup) -> Iterator[Leftover]:
    for rank in stage.ledger.attempts.eventful:
        if rank not in stage.checked:
            continue
        written_by_retry = {each.file.key: each for each in stage.checked[rank].written}
        for key, left in left_by(stage, superseded(stage, rank)).items():
            if left.is_unrecorded:
                is_doubled = _repeats_itself(stage, left.written, contents, lookup)
            elif key in written_by_retry:
                is_doubled = was_appended_twice(left.written, written_by_retry[key])
            else:
                is_doubled = _is_shared_with_other_ranks(stage, left)
            if is_doubled:
                yield left


def _name_writers(stage: StageRecords, files: list[Leftover]) -> str:
    if any(each.is_unrecorded for each in files):
        return "all ranks"
    writers = set(_ranks(files))
    for left in files:
        writers.update(rank for rank, _ in stage.outputs.get(left.written.file.key, ()))
    return f"{stage.ledger.numbering.name(writers, None)}, which wrote there"


def _is_shared_with_other_ranks(stage: StageRecords, left: Leftover) -> bool:
    """Say whether other ranks have a part in a file to which an attempt added, and which its retry did not touch."""
    others = [written for _, written in stage.outputs.get(left.written.file.key, ())]
    if left.written.role is not Role.OWN or not stage.is_output(left.written) or not others:
        return False
    return any(each.appended_to is not None for each in (left.written, *others))


def was_appended_twice(earlier: Written, later: Written) -> bool:
    """Say whether a retry appended to what an earlier attempt had added.

    A step that reads the file first knows what is in it, so that does not count.
    """
    if earlier.appended_to is None or later.appended_to is None or later.was_read or later.role is Role.CHECKPOINT:
        return False
    size_after_earlier = size_in(earlier.stamp)
    if size_after_earlier is None:
        size_after_earlier = later.appended_to
    return earlier.appended_to < size_after_earlier <= later.appended_to


def _repeats_itself(stage: StageRecords, written: Written, contents: Contents, lookup: FileLookup) -> bool:
    """No receipt shows whether a program appended to a file or wrote it anew, but an append repeats its beginning."""
    found = contents.files.get(written.file.key)
    end = size_in(written.stamp) or 0
    start = size_in(stage.baseline.stamps.get(written.file.key, "")) or 0
    if not (found and stamps_differ(written.stamp, found.stamp) and start < end < found.size):
        return False
    folder, name = lookup.file(found.url)
    length = min(end - start, _REPEAT_BYTES)
    return folder.part(name, start, start + length) == folder.part(name, end, end + length)


def _name_ranks_and_files(stage: StageRecords, files: list[Leftover]) -> tuple[str, str]:
    return stage.ledger.numbering.name(each.rank for each in files), names_of((each.written for each in files), 5)
