"""What an attempt read and wrote. A later release may add fields with defaults within one format version."""

from dataclasses import dataclass, field
from enum import StrEnum

from rankmedic.model.locations import Redacted, Sealed


@dataclass(frozen=True, slots=True)
class Location:
    """Where a file is, without any secret that its path holds."""

    folder: Sealed
    name: Redacted
    key: str
    """The digest of the file's real URL."""


class Role(StrEnum):
    """Who wrote a file, which decides what may be done with it after a failed attempt."""

    DRAFT = "draft"
    """One of datatrove's writers, or a command's `{output}`. The file appears only when the attempt commits."""
    STEP = "step"
    """Another of datatrove's steps. It writes in place, and a retry starts over."""
    CHECKPOINT = "checkpoint"
    """One of datatrove's steps that resumes where its last attempt stopped. The file must stay."""
    UPLOADED = "uploaded"
    """A writer that sends its files to the Hub, where they can be neither listed nor moved."""
    OWN = "own"
    """The user's own code."""


class Leftovers(StrEnum):
    """The value of `--leftovers`: what becomes of the user's own files that a failed attempt left."""

    ALERT = "alert"
    KEEP = "keep"
    SET_ASIDE = "set-aside"


@dataclass(frozen=True, slots=True, kw_only=True)
class Written:
    file: Location
    role: Role
    at: float = 0
    """When the attempt first opened it or, for a draft, began to commit it. Of an unrecorded file, its time."""
    position: int = 0
    """How many documents had been read by then."""
    stamp: str = ""
    """Its size and version, as far as they are known. `storage.files.stamp` gives the form."""
    finished: bool = False
    """It was closed, and not by an exception, so it is not cut short. For a draft, its whole commit ended."""
    appended_to: int | None = None
    """The size that it had when the attempt opened it for appending."""
    was_read: bool = False
    """The attempt also read it. For an appended file, only a read before the first append counts."""
    temporary: bool = False
    """It, or a folder above it, was made by `tempfile`."""
    by_child: bool = False
    """A forked child of the attempt wrote it, and may have removed it again."""
    by_earlier_step: bool = False
    """Another step of the user's own follows the one that wrote it."""
    pattern: str = ""
    """The digest of its URL without the rank and the writer's counter. `text.patterns` makes it."""


@dataclass(frozen=True, slots=True)
class Upload:
    """A multipart upload to S3, which costs money until it is completed or aborted."""

    url: Sealed
    id: str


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


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangedFile:
    """A file that a command's words name, and that changed while the command ran."""

    url: Sealed
    word: int
    """The place of the word that names it."""
    is_fixed: bool = False
    """The word names it in every rank."""
    before: str = ""
    after: str = ""
    """Its stamps. One is empty if the file was not there."""


@dataclass(frozen=True, slots=True)
class Documents:
    """Counts of documents. None is a count that is not known."""

    read: int | None = None
    written: int | None = None


@dataclass(frozen=True, slots=True)
class Reach:
    """How far an attempt got."""

    given: tuple[int, ...] = ()
    """How many documents each step had passed on."""
    first: int | None = None
    """A checksum of the first document that was read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """A retry beside the earlier attempt that got furthest."""

    source: int
    """The step that reads the documents."""
    earlier: tuple[int, ...]
    now: tuple[int, ...]
    """How many documents each step had passed on: in that attempt, and in the retry at the same place in the input."""
    missed_first: bool = False
    """The retry never read the document that the earlier attempt began with."""


@dataclass(frozen=True, slots=True)
class Dropped:
    """Documents that a step dropped because of errors or time-outs, and not because of their content."""

    step: str
    causes: dict[str, int]
    of: int
    """How many it was given."""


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
    """An attempt stores a part of its receipt before each file appears, and all of it before its marker."""

    host: str = ""
    final: bool = False
    written: tuple[Written, ...] = ()
    uploads: tuple[Upload, ...] = ()
    draft_folders: tuple[Sealed, ...] = ()
    """Only those outside the logging folder and the temporary folder, where the supervisor looks anyway."""
    contested: tuple[Location, ...] = ()
    """The files that something else wrote too, while the attempt had drafts of them."""
    written_twice: tuple[Location, ...] = ()
    """Files that the script holds open, and in which what a failed attempt wrote could not be taken back."""
    started_a_program: bool = False
    removed: tuple[str, ...] = ()
    """The keys of the files of others that it deleted."""
    read: tuple[str, ...] = ()
    looked_at: tuple[str, ...] = ()
    """Of a retry: the keys of the files that it read, and of the files and folders that it asked about or listed."""
    readings: tuple[Reading, ...] = ()
    folders_read: tuple[str, ...] = ()
    trees_listed: tuple[str, ...] = ()
    """Digests of the folders in which it opened files, and of those that it listed."""
    own_listings: dict[Sealed, str] = field(default_factory=dict)
    """A digest of the names that the first step found in each folder which it listed without a pin."""
    documents: Documents = Documents()
    reach: Reach = Reach()
    comparison: Comparison | None = None
    dropped: dict[int, dict[str, int]] = field(default_factory=dict)
    """How many documents each step dropped because of errors, by its place and by the name in its stats."""
    sequences: tuple[Sequence, ...] = ()
    skipped: tuple[str, ...] = ()
    """Input files of which the reader left out corrupt parts. Redacted."""
    left_out: int = 0
    """How many documents it skipped on the supervisor's order."""
    losses: tuple[str, ...] = ()
    """Sentences on documents that are known to be lost although the attempt succeeded."""
    doubts: tuple[str, ...] = ()
    """Sentences on work of the steps that may have been lost."""
    deaths: dict[str, str] = field(default_factory=dict)
    """For each input of a command that exited with status 0, the line by which a program died all the same."""
    empty_outputs: tuple[str, ...] = ()
    failed_inputs: tuple[str, ...] = ()
    """Those that it was told to complete without."""
    whole_folders: tuple[Sealed, ...] = ()
    """The folders that a command wrote as its `{output}`. What else was in them is from before."""
    named_files: dict[Sealed, str] = field(default_factory=dict)
    """The stamp of each file that a command's words name by way of its input, as it was when the command began."""
    changed_files: tuple[ChangedFile, ...] = ()
    other_code: dict[str, str] = field(default_factory=dict)
    other_shared_files: dict[Sealed, str] = field(default_factory=dict)
    """The versions that it ran with, where they are not those of the stage's setup."""
    lacked_paths: tuple[Sealed, ...] = ()
    lacked_variables: tuple[str, ...] = ()
    """What the work names and the supervisor's machine has, but its pod did not."""
    variables: dict[str, str] = field(default_factory=dict)
    """A digest of each module-level value that the steps use, if its process has imported the user's code anew."""
