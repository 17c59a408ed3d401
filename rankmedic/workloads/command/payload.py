"""What every attempt of a command is given."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rankmedic.model.messages import Item
from rankmedic.text.patterns import ANY_RANK
from rankmedic.workloads.command.fields import fill, values_of


@dataclass(frozen=True, slots=True, kw_only=True)
class ArrayScript:
    text: bytes = field(repr=False)
    name: str
    interpreter: tuple[str, ...]
    variables: Mapping[str, str]
    """Those that tell the script of its whole array."""
    out_file: str | None = None
    """The pattern of its `--output`."""


@dataclass(frozen=True, slots=True)
class Call:
    """One execution of the command."""

    items: Sequence[Item]
    values: Mapping[str, str]
    output: str | None
    """The final URL."""
    pattern: str = ""
    """The same with `ANY_RANK` for the rank."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PackedCommand:
    words: tuple[str, ...] = field(repr=False)
    logging_dir: str
    world_size: int
    working_folder: str
    pin: str | None = None
    """The key of its input, if it has one."""
    has_files: bool = False
    """The inputs are files, as opposed to lines of a list."""
    output: str | None = None
    stdout: bool = False
    fetch: bool = False
    script: ArrayScript | None = None

    def calls(self, rank: int, items: Sequence[Item]) -> Iterator[Call]:
        """Yield one call for each input, or one for all of them if the command has `{inputs}`."""
        shared = {"rank": str(rank), "world_size": str(self.world_size)}
        if self.pin is None or "{inputs}" in self.words:
            groups = [(items, shared)] if items or self.pin is None else []
        else:
            groups = [([item], shared | values_of(*item)) for item in items]
        for own, values in groups:
            pattern = _tidy(fill(self.output, values | {"rank": ANY_RANK})) if self.output else ""
            yield Call(own, values, self.output and _tidy(fill(self.output, values)), pattern)


def _tidy(url: str) -> str:
    """An empty `{folder}` leaves two slashes, which an object store would keep."""
    protocol, separator, path = url.rpartition("://")
    return (
        protocol + separator + posixpath.normpath(path)
        if separator
        else posixpath.normpath(posixpath.join(os.getcwd(), path))
    )
