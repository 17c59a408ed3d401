"""The stored listing of an input, which keeps each file with its rank."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import cast

from rankmedic.model.locations import NOWHERE, Redacted, Sealed

LIST_OF_INPUTS = "the list of inputs"
"""Stands for the folder of inputs that a program gives as a list."""


class Rewritten(StrEnum):
    """What `--only-new` does with a file that has changed since an earlier night took it."""

    ALERT = "alert"
    TAKE = "take"
    IGNORE = "ignore"


@dataclass(frozen=True, slots=True)
class Search:
    """How the files of a folder were chosen."""

    glob: str | None = None
    recursive: bool = True
    more: tuple[str, ...] = ()
    """Further globs, whose files count too."""


@dataclass(frozen=True, slots=True)
class IndexView:
    """The files of an index folder that a stage's ranks see."""

    files: tuple[str, ...]
    nights_version: str = ""
    """That of the earlier nights' files among them, as the log of `--only-new` gives it."""


@dataclass(frozen=True, slots=True)
class Pin:
    folder: Redacted
    files: dict[str, str]
    """In the order that is sharded, each with a stamp, `SIZE:VERSION`, that changes when the file does."""
    repeats: tuple[str, ...] | None = None
    """The whole order, where a list of paths names some file twice."""
    warning: str | None = None
    sealed_folder: Sealed = NOWHERE
    search: Search | None = None
    """None where the files came from a list of paths."""
    sealed_list: Sealed | None = None
    """Where that list is."""
    growing: bool = False
    """The stage's own ranks put files into the folder, so each must list it for itself."""
    opaque: bool = False
    """The names are not those of files, so there is nothing to list again."""
    only_new: bool = False
    """It holds only the files that are this night's, which may be none."""
    growth: tuple[tuple[int, int, int], ...] = ()
    """Each time that a command's stage took in new files: the place of the first, their first rank, and their ranks."""

    @property
    def order(self) -> list[str]:
        """The files in the order that is sharded."""
        return list(self.repeats or self.files)

    def shares(self, world_size: int) -> Callable[[int], list[str]]:
        """Return a function that gives a rank's files. Files that came later are shared among ranks of their own."""
        order = self.order
        parts = [(0, 0, self.growth[0][1] if self.growth else world_size), *self.growth]
        ends, first_ranks = [*(start for start, _, _ in self.growth), len(order)], [first for _, first, _ in parts]

        def share(rank: int) -> list[str]:
            place = bisect_right(first_ranks, rank) - 1
            start, first, ranks = parts[place]
            return order[start + rank - first : ends[place] : ranks]

        return share

    def only(self, keeps: Callable[[str], bool]) -> "Pin":
        files = {name: stamp for name, stamp in self.files.items() if keeps(name)}
        return replace(self, files=files, repeats=self.repeats and tuple(filter(files.__contains__, self.repeats)))

    def size(self, name: str) -> int | None:
        size = self.files[name].partition(":")[0]
        return int(size) if size.isdecimal() else None


EMPTY_PIN = Pin(cast(Redacted, ""), {})
