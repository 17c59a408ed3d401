"""Decides what becomes of the files that a rank's earlier attempts left. Pure.

The workload's own steps start from the beginning on each attempt, so what the last one did not replace must go. A
user's step may resume instead, and then those files are part of its output. Receipts show which of the two it did.
"""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from enum import Enum, auto

from rankmedic.journal.ledger import Ledger
from rankmedic.journal.receipts import AttemptId
from rankmedic.model.events import Result
from rankmedic.model.receipts import UNKNOWN_STAMP, Receipt, Role, Written
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.lookup import Found
from rankmedic.text.sealing import identity, locate

MIN_DATA_BYTES = 64
"""A smaller file that a step opened once, with Python's `open`, is taken for a flag or a counter."""
MIN_BYTES_WITHOUT_DOCUMENTS = 128
"""The same for a step that takes no documents, where only the size tells. It doubles for an appended file."""
_USERS = (Role.CUSTOM, Role.PLAIN)


class Fate(Enum):
    KEEP = auto()
    MOVE = auto()
    DOUBT = auto()
    """It stays, because moving it could lose documents, but it may double them."""
    SPOILED = auto()
    """It stays, because it was there before the attempt wrote over it."""


@dataclass(frozen=True, slots=True)
class Leftover:
    rank: int
    attempt: int
    written: Written
    """As the latest of the earlier attempts recorded it."""
    before: str | None
    """The stamp that it had before any of them. None if one of them created it."""
    first_position: int
    """Where in its input the step was when that attempt opened its first file."""
    has_checkpoint: bool
    """The step kept another file up to date, by which a retry may skip documents."""
    was_complete: bool


def is_data(written: Written, size: int | None) -> bool:
    if written.role is not Role.PLAIN or written.streamed:
        return True
    least = MIN_BYTES_WITHOUT_DOCUMENTS * (1 + written.appended) if written.without_documents else MIN_DATA_BYTES
    return (written.position > 0 or written.without_documents) and (size is None or size >= least)


def earlier_files(
    ledger: Ledger, receipts: Mapping[AttemptId, Receipt], rank: int, number: int, *, keeps_output: bool
) -> dict[str, Leftover]:
    """Return, by key, the files of the attempts that the attempt with this number supersedes."""
    found: dict[str, Leftover] = {}
    attempts = [each for each in ledger.attempts.get(rank, ()) if each.started.attempt < number]
    followers_keep = [*(each.started.keeps_output for each in attempts[1:]), keeps_output]
    for attempt, is_kept in zip(attempts, followers_keep, strict=False):
        was_complete = attempt.result is Result.SUCCEEDED
        if was_complete and is_kept:
            found.clear()
            continue
        receipt = receipts.get((rank, attempt.started.attempt))
        progress = attempt.ended.progress if attempt.ended else None
        # Before there were receipts, the journal named the files that an attempt opened.
        named = (Written(file=locate(url), role=Role.DERIVED) for url in (progress.outputs if progress else ()))
        files = receipt.written if receipt else tuple(named)
        first: dict[int, int] = {}
        rewritten: dict[int, set[str]] = {}
        for each in files:
            if is_data(each, each.size):
                first[each.step] = min(each.position, first.get(each.step, each.position))
            if each.role in _USERS and each.position and not each.appended:
                rewritten.setdefault(each.step, set()).add(each.file.key)
        small = {each.step for each in files if each.position and not is_data(each, each.size)}
        for each in files:
            known = found.get(each.file.key)
            found[each.file.key] = Leftover(
                rank,
                attempt.started.attempt,
                each,
                before=each.before and (known.before if known else each.before),
                first_position=first.get(each.step, 0),
                has_checkpoint=each.step in small or (each.appended and each.step in rewritten),
                was_complete=was_complete,
            )
    return found


def must_go_before_retry(leftover: Leftover, *, is_only_writer: bool) -> bool:
    """Say whether a retry would append to the file, or could take it for finished work."""
    written = leftover.written
    if leftover.before is not None or written.role in (Role.CHECKPOINT, Role.UPLOADED):
        return False
    if written.without_documents:  # such a step may keep track of its progress in ways that no receipt shows
        return False
    if written.appended:
        numbers = map(int, re.findall(r"[0-9]{1,7}", written.file.name))
        is_own = is_only_writer or leftover.rank in numbers
        return is_own and not leftover.has_checkpoint and (written.role is not Role.PLAIN or written.streamed)
    if written.role not in _USERS:
        return False
    if leftover.was_complete:
        return is_data(written, written.size) and not leftover.has_checkpoint
    return _may_be_cut_short(written)


def _may_be_cut_short(written: Written) -> bool:
    return not written.finished and (written.role is Role.CUSTOM or written.streamed)


def to_watch(leftovers: Mapping[str, Leftover]) -> Iterator[str]:
    """Yield the keys of the user's files and of their folders, for the retry to say whether it looked at them."""
    for key, leftover in leftovers.items():
        if leftover.written.role in _USERS and is_data(leftover.written, leftover.written.size):
            yield key
            yield identity(leftover.written.file.folder)


class Completion:
    """How the completing attempt of a rank went about its files."""

    def __init__(self, receipt: Receipt | None) -> None:
        self._may_have_resumed = receipt is None or any(each.role is Role.CHECKPOINT for each in receipt.written)
        receipt = receipt or Receipt()
        self._probed, self._received = frozenset(receipt.probed), receipt.received
        self._first: dict[int, int] = {}
        self._noting_progress: set[int] = set()
        """The steps that updated an older file after writing output, as one does that lists its finished work."""
        for each in receipt.written:
            if each.step in self._first and each.role is Role.PLAIN and each.before:
                self._noting_progress.add(each.step)
            if is_data(each, each.size):
                self._first[each.step] = min(each.position, self._first.get(each.step, each.position))

    def fate(self, leftover: Leftover, found: Found, inputs: Set[str]) -> Fate:
        """Decide on a file that no completed rank wrote. `inputs` are the keys of the stage's pinned files."""
        written = leftover.written
        untouched = leftover.before not in (None, UNKNOWN_STAMP) and not stamps_differ(
            str(leftover.before), found.stamp
        )
        if untouched or written.role is Role.CHECKPOINT or written.file.key in inputs:
            return Fate.KEEP
        if self._may_have_resumed and not written.at:  # without a receipt, nothing says which step wrote it
            return Fate.DOUBT
        fate = self._of_users_file(leftover, found) if written.role in _USERS else Fate.MOVE
        if fate is Fate.MOVE and leftover.before is not None:
            return Fate.DOUBT if written.role in _USERS or leftover.before == UNKNOWN_STAMP else Fate.SPOILED
        return fate

    def _of_users_file(self, leftover: Leftover, found: Found) -> Fate:
        written = leftover.written
        if not is_data(written, found.size):
            return Fate.KEEP
        if written.without_documents:
            return Fate.KEEP if written.finished else Fate.DOUBT
        took_documents = any(self._received[written.step : written.step + 1])
        if written.step in self._first:
            restarted = self._first[written.step] <= leftover.first_position
        else:
            restarted = not took_documents and bool(written.position or written.streamed) and written.step > 0
        # Without documents, no position shows that a step began again at the start.
        if written.step in self._noting_progress and not took_documents:
            restarted = False
        if self._probed.isdisjoint((written.file.key, identity(written.file.folder))):
            return Fate.MOVE if restarted else Fate.DOUBT
        return Fate.DOUBT if _may_be_cut_short(written) or (restarted and took_documents) else Fate.KEEP
