"""What every attempt of a command is given."""

import json
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rankmedic.model.arrays import ArrayScript
from rankmedic.model.messages import Item
from rankmedic.text.patterns import ANY_RANK
from rankmedic.workloads.command.fields import COLUMN_PREFIX, fill, values_of


@dataclass(frozen=True, slots=True)
class Call:
    """One execution of the command."""

    items: Sequence[Item]
    values: Mapping[str, str]
    outputs: Mapping[str, str]
    """The final URL of each output, by its field."""
    patterns: Mapping[str, str]
    """The same URLs, with `ANY_RANK` in place of the rank."""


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
    has_rows: bool = False
    """The text of each input is a row of a table, as JSON."""
    is_sharded_by_rank: bool = False
    outputs: Mapping[str, str] = field(default_factory=dict)
    """The template of each output, by its field: `output` or `output.NAME`."""
    stdout: bool = False
    fetch: bool = False
    ok_exits: frozenset[int] = frozenset({0})
    script: ArrayScript | None = None
    storage_errors: tuple[str, ...] = ()
    """The spec's patterns for a disk that is full or failing, which cast doubt on a success."""
    names_its_table: bool = False
    """The command is given the table itself, so it may read any cell of its row."""

    @property
    def has_checkpoint(self) -> bool:
        return not self.script and any("{checkpoint}" in word for word in self.words)

    def calls(self, rank: int, items: Sequence[Item]) -> Iterator[Call]:
        """Yield one call for each input, or one for all of them if the command has `{inputs}`."""
        shared = {"rank": str(rank), "world_size": str(self.world_size)}
        if self.pin is None or "{inputs}" in self.words:
            groups = [(items, shared)] if items or self.pin is None else []
        else:
            groups = [([item], self._values(*item) | shared) for item in items]
        for own, values in groups:
            yield Call(own, values, self._output_urls(values), self._output_urls(values | {"rank": ANY_RANK}))

    def _output_urls(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: _tidy(fill(template, values)) for name, template in self.outputs.items()}

    def _values(self, name: str, text: str) -> dict[str, str]:
        if not self.has_rows:
            return values_of(name, text)
        row: dict[str, str] = json.loads(text)
        return values_of(row["input"], row["input"]) | row | {COLUMN_PREFIX + name: cell for name, cell in row.items()}


def _tidy(url: str) -> str:
    """An empty `{folder}` leaves two slashes, which an object store would keep."""
    protocol, separator, path = url.rpartition("://")
    if separator:
        return protocol + separator + posixpath.normpath(path)
    return posixpath.normpath(posixpath.join(os.getcwd(), path))
