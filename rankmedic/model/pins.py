"""The stored listing of an input, which keeps each file with its rank."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Search:
    """How the files of a folder were chosen."""

    glob: str | None = None
    recursive: bool = True


@dataclass(frozen=True, slots=True)
class Pin:
    folder: str
    """Redacted, and so only for display."""
    files: dict[str, str]
    """In the order that is sharded, each with a stamp, `SIZE:VERSION`, that changes when the file does."""
    repeats: tuple[str, ...] | None = None
    """The whole order, where a list of paths names some file twice."""
    warning: str | None = None
    sealed_folder: str = ""
    search: Search | None = None
    """None where the files came from a list of paths."""
    sealed_list: str | None = None
    """Where that list is."""
    growing: bool = False
    """The stage's own ranks put files into the folder, so each must list it for itself."""
    opaque: bool = False
    """The names are not those of files, so there is nothing to list again."""

    @property
    def order(self) -> list[str]:
        """The files in the order that is sharded. By default, rank r of n reads `order[r::n]`."""
        return list(self.repeats or self.files)

    def size(self, name: str) -> int | None:
        size = self.files[name].partition(":")[0]
        return int(size) if size.isdecimal() else None
