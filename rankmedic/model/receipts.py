"""What an attempt read and wrote. A later release may add fields with defaults within one format version."""

from dataclasses import dataclass, field
from enum import StrEnum

FOLDER = "rankmedic/receipts"
FINAL, OWN_PART = "final", "part"
"""In file names: the whole receipt, and the earlier parts that it replaces."""
UNKNOWN_STAMP = "?"
"""Stands for a file's earlier version when storage would not say whether there was one."""


@dataclass(frozen=True, slots=True)
class Location:
    """Where a file is, without any secret that its path holds."""

    folder: str
    """Sealed, as `text.sealing` describes."""
    name: str
    """Redacted, and so only for display."""
    key: str
    """The digest of the file's real URL."""


class Role(StrEnum):
    """Who wrote a file, which decides what may be done with it after a failed attempt."""

    DOCUMENTS = "documents"
    """One of the workload's own writers. Each file belongs to one rank, and a retry writes it from the start."""
    DERIVED = "derived"
    """Another of the workload's own steps, such as a tokenizer. A retry also starts from the beginning."""
    CUSTOM = "custom"
    """The user's code, through fsspec. A retry may build on the file."""
    PLAIN = "plain"
    """The user's code, with Python's `open`. The file may be output, or only a flag or a counter."""
    CHECKPOINT = "checkpoint"
    """A step that resumes where its last attempt stopped. The file must stay."""
    UPLOADED = "uploaded"
    """A writer that sends its files to a service, where they can be neither listed nor moved."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Written:
    file: Location
    role: Role
    at: float = 0
    """When the attempt first opened it."""
    step: int = 0
    position: int = 0
    """How many documents the step had received by then."""
    before: str | None = None
    """The stamp of the file that was there at that moment."""
    appended: bool = False
    streamed: bool = False
    """It was kept open, or opened again, while documents passed."""
    temporary: bool = False
    """It was made by `tempfile`, and not renamed."""
    without_documents: bool = False
    """A plain file of a step that works on files alone, as a download does, so that `position` says nothing."""
    finished: bool = False
    """It was closed and the attempt went on, so it is not cut short."""
    size: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """What an attempt read of one pinned input."""

    pin: str
    files: dict[str, str] = field(default_factory=dict)
    """The stamp of each file as it was opened."""
    strided: bool = False
    """The rank was to read every `world_size`-th file of the pin, as opposed to a share of the user's own choosing."""
    limited: bool = False
    """The reader was told to skip documents or to stop early."""
    fetched: bool = False
    """The attempt may have put files into the folder itself, so it read the folder as it then was."""


@dataclass(frozen=True, slots=True)
class Documents:
    """Counts of documents. None is a count that is not known."""

    read: int | None = None
    written: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Sequence:
    """The documents that passed a step which knows them only by position, as deduplication does."""

    family: str
    applies: bool
    """The step drops documents by position. Otherwise it records the positions."""
    count: int = 0
    ids: int = 0
    texts: int = 0
    """Checksums, in order."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    """An attempt stores parts of its receipt before it writes each file, and all of it before its marker."""

    host: str = ""
    final: bool = False
    written: tuple[Written, ...] = ()
    removed: tuple[str, ...] = ()
    """The keys of the files of others that it deleted."""
    probed: tuple[str, ...] = ()
    """The keys of the files and folders of earlier attempts that it looked at."""
    readings: tuple[Reading, ...] = ()
    folders_read: tuple[str, ...] = ()
    trees_listed: tuple[str, ...] = ()
    """Digests of the folders in which it opened files, and of those that it listed."""
    own_listings: dict[str, str] = field(default_factory=dict)
    """A digest of the names that the first step found in each sealed folder which it listed without a pin."""
    documents: Documents = Documents()
    received: tuple[int, ...] = ()
    """How many documents each step was given."""
    sequences: tuple[Sequence, ...] = ()
    skipped: tuple[str, ...] = ()
    """Input files of which the reader left out corrupt parts. Redacted."""
    left_out: int = 0
    """How many documents it skipped on the supervisor's order."""
    losses: tuple[str, ...] = ()
    """Sentences on documents that are known to be lost although the attempt succeeded."""
    doubts: tuple[str, ...] = ()
    """Sentences on work of the steps that may have been lost because the rank has a process of its own."""
