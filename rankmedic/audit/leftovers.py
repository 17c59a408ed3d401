"""Decides what becomes of a file that an earlier attempt left, and that no completed rank wrote again. Pure.

`docs/audit.md` has these decisions as a table.
"""

from dataclasses import dataclass
from enum import Enum, auto

from rankmedic.model.receipts import Leftovers, Role, Written
from rankmedic.storage.files import has_version, size_in, stamps_differ


class Disposal(Enum):
    KEEP = auto()
    """It is part of the stage's work."""
    IGNORE = auto()
    """It is not this stage's, or no longer."""
    MOVE = auto()
    DOUBT = auto()
    """The evidence does not decide, so it stays and the owner is asked."""


class InputNow(Enum):
    """What has become of the input from which a completed attempt made the file."""

    READ_AGAIN = auto()
    GONE = auto()
    UNKNOWN = auto()


class Rewrite(Enum):
    """Whether a file that no receipt names was written again, as far as its stamp and its time show."""

    NO = auto()
    MAYBE = auto()
    YES = auto()


@dataclass(frozen=True, slots=True)
class Leftover:
    rank: int
    attempt: int
    written: Written
    """Its stamp is the one that the file had when the attempt ended, if that is known."""
    was_complete: bool = False
    """The attempt completed its rank, which has run again since."""
    is_unrecorded: bool = False
    """It was found by listing."""
    may_be_anothers: bool = False
    """It was found by listing, and another rank or job may have been writing meanwhile."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    """What the attempt that completed the rank did about the file."""

    read: bool = False
    looked: bool = False
    """It asked whether the file is there, or listed its folder."""
    started_over: bool = False
    """It made another file in that folder, no further into its input than the earlier attempt was."""
    did_less: bool = False
    writes_there: bool = True
    """The folder is one that the stage writes to now."""
    input: InputNow = InputNow.READ_AGAIN
    has_other_input: bool = False
    """Some of what the earlier attempt was to read has changed since, or is left out."""
    rewrite: Rewrite = Rewrite.NO


def is_unchanged(written: Written, stamp: str) -> bool:
    return has_version(written.stamp) and has_version(stamp) and not stamps_differ(written.stamp, stamp)


def disposal(left: Leftover, stamp: str, retry: Retry, choice: Leftovers) -> Disposal:
    """Decide what becomes of a leftover. `stamp` is the one that the file has now."""
    written = left.written
    if written.role is Role.CHECKPOINT:
        return Disposal.KEEP
    if written.role is Role.UPLOADED:
        return Disposal.DOUBT
    has_changed = stamps_differ(written.stamp, stamp)
    if left.is_unrecorded and retry.rewrite is Rewrite.YES:
        return Disposal.KEEP  # the retry wrote it again, by the same unseen means
    # A file of the same size may only have been touched, or restored from a copy.
    has_new_content = has_changed and size_in(written.stamp) != size_in(stamp)
    if left.was_complete and (has_new_content or not retry.writes_there):
        return Disposal.IGNORE
    is_surely_left = retry.rewrite is Rewrite.NO and not left.may_be_anothers
    can_move = is_unchanged(written, stamp) and retry.writes_there and is_surely_left
    if written.role is Role.OWN:
        # That a repeat is safe says nothing of a file that was made from other input.
        is_out_of_date = retry.has_other_input and is_surely_left
        if choice is Leftovers.KEEP and not is_out_of_date:
            return Disposal.KEEP
        return _of_own_file(written, stamp, retry, choice, can_move=can_move)
    if not retry.writes_there or (left.was_complete and retry.input is InputNow.GONE):
        return Disposal.IGNORE
    may_be_needed = left.was_complete and (retry.read or retry.looked or retry.input is InputNow.UNKNOWN)
    if may_be_needed and choice is Leftovers.KEEP:
        return Disposal.KEEP
    is_superseded = not retry.did_less and (not may_be_needed or choice is Leftovers.SET_ASIDE)
    return Disposal.MOVE if can_move and is_superseded else Disposal.DOUBT


def _of_own_file(written: Written, stamp: str, retry: Retry, choice: Leftovers, *, can_move: bool) -> Disposal:
    was_passed_over = retry.looked and not retry.started_over
    holds_nothing = size_in(stamp) == 0
    if written.finished and (retry.read or was_passed_over or holds_nothing):
        return Disposal.KEEP
    is_superseded = choice is Leftovers.SET_ASIDE and not (retry.read or retry.did_less)
    return Disposal.MOVE if can_move and is_superseded else Disposal.DOUBT


def must_go_before_retry(left: Leftover, choice: Leftovers) -> bool:
    """Say whether a retry would append to the file, or could take it for finished work."""
    written = left.written
    if written.role is Role.DRAFT:
        return not written.finished  # its attempt died in the middle of the commit, or after an early read
    if written.role is Role.STEP:
        return written.appended_to == 0
    if written.role is Role.OWN and choice is Leftovers.SET_ASIDE and not left.is_unrecorded:
        if written.appended_to is None:
            return not written.finished
        return written.appended_to == 0
    return False
