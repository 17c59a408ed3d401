"""Tells the files that a command changes itself from those that someone may have changed while it ran."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from rankmedic.model.locations import Sealed
from rankmedic.model.receipts import Receipt
from rankmedic.text.sealing import identity


@dataclass(frozen=True, slots=True)
class ChangesInCalls:
    left: dict[str, set[str]] = field(default_factory=dict)
    """The stamps that each file had when a call of the command ended, by the file's key."""
    own: set[str] = field(default_factory=set)
    """The keys of the files that the command is known to write."""
    doubtful: dict[Sealed, list[int]] = field(default_factory=dict)
    """The other files of single inputs, each with the ranks during which it changed."""


def changes_in_calls(receipts: Mapping[int, Receipt], ranks_with_work: int, *, has_output: bool) -> ChangesInCalls:
    """Sort the files that changed during calls into the command's own and the doubtful ones.

    A file is the command's own if a call made or removed it, or if the file that one word of the command names changes
    in every rank. One change from outside may fall into every rank too, but then all began with the same version of
    one file.
    """
    changes = [(rank, change) for rank, receipt in receipts.items() for change in receipt.changed_files]
    ranks_by_word: dict[int, set[int]] = defaultdict(set)
    first_versions_by_word: dict[int, set[tuple[Sealed, str]]] = defaultdict(set)
    for rank, change in changes:
        ranks_by_word[change.word].add(rank)
        first_versions_by_word[change.word].add((change.url, change.before))
    found = ChangesInCalls()
    for rank, change in changes:
        key = identity(change.url)
        found.left.setdefault(key, set()).add(change.after)
        is_in_every_rank = len(ranks_by_word[change.word]) >= ranks_with_work
        is_routine = is_in_every_rank and len(first_versions_by_word[change.word]) > 1
        is_its_output = not has_output and change.url in receipts[rank].named_files
        was_made_or_removed = not (change.before and change.after)
        if is_routine or is_its_output or was_made_or_removed:
            found.own.add(key)
    for rank, change in changes:
        if identity(change.url) not in found.own and not change.is_fixed:
            found.doubtful.setdefault(change.url, []).append(rank)
    return found
