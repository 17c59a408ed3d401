"""The record of a whole stage."""

from dataclasses import dataclass, field

from rankmedic.model.locations import Sealed


@dataclass(frozen=True, slots=True)
class OutputFile:
    """One file of a stage's output, as `rankmedic.manifest` returns it."""

    url: str
    size: int
    rank: int | None
    """None for a file that was found only by listing its folder, in a stage of several ranks."""
    night: str | None = None
    """In the manifest of a dataset, the night that wrote the file."""


@dataclass(frozen=True, slots=True)
class Entry:
    url: Sealed
    size: int | None
    version: str
    """The ETag or checksum, or else the modification time."""
    rank: int | None


@dataclass(frozen=True, slots=True)
class Manifest:
    verified: bool
    code: str
    """A digest of the user's source files and the steps' settings."""
    output_version: str
    """Changes whenever the output does. A later stage records it, and is stale once it differs."""
    inputs: list[Entry] = field(default_factory=list)
    outputs: list[Entry] = field(default_factory=list)
