"""Reads and writes a journal. Events go into small files, which an object store must rewrite until they are full."""

import json
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter

from rankmedic.errors import DamagedFileError, StorageError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.model.events import EVENTS, Event, Opened
from rankmedic.model.messages import Heartbeat
from rankmedic.model.verdict import Evidence
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently

VERSION = 1
SEGMENT_BYTES = 64 << 10

T = TypeVar("T")
EVENTS_FOLDER = "rankmedic/events"
_HEARTBEATS = "rankmedic/probes"
_NAMES = {cls: name for name, cls in EVENTS.items()}
_SEGMENT = re.compile(r"(?P<invocation>\d{5,}-[0-9a-f]{8})\.\d{6,}\.jsonl")


_ADAPTERS: dict[type, TypeAdapter[Any]] = {}


def adapter(cls: type[T]) -> TypeAdapter[T]:
    if cls not in _ADAPTERS:
        _ADAPTERS[cls] = TypeAdapter(cls)
    return _ADAPTERS[cls]


def encode(record: object) -> bytes:
    """A record as a JSON file that carries the format's version."""
    fields = adapter(type(record)).dump_python(record)  # pydantic's JSON would mangle a file name that is not UTF-8
    return json.dumps({"version": VERSION, **fields}).encode()


def load(folder: Folder, name: str, cls: type[T], remedy: str = "Restore it or delete it.") -> T | None:
    data = folder.read(name)
    if data is None:
        return None
    try:
        return adapter(cls).validate_python(versioned(data, f"{folder.url}/{name}"))
    except ValueError as error:
        cause = str(error)[:200] if data else "it is empty"
        raise DamagedFileError(f"the journal file {folder.url}/{name} is damaged ({cause}). {remedy}") from None


def load_if_whole(folder: Folder, name: str, cls: type[T]) -> T | None:
    """Load a file that can be done without. A damaged one counts as missing."""
    with suppress(DamagedFileError):
        return load(folder, name, cls)
    return None


def versioned(data: bytes, where: str) -> dict[str, Any]:
    fields = json.loads(data)
    if not isinstance(fields, dict) or not isinstance(fields.get("version"), int):
        raise ValueError("it has no version")
    if fields["version"] > VERSION:
        raise StorageError(f"{where} has format version {fields['version']}: upgrade rankmedic to read it")
    return fields


@dataclass(frozen=True, slots=True)
class Heartbeats:
    beats: tuple[Heartbeat, ...]


def evidence_name(rank: int, attempt: int) -> str:
    return f"rankmedic/evidence/{rank:05d}.{attempt}.log"


def heartbeats_name(invocation: str) -> str:
    return f"{_HEARTBEATS}/{invocation}.json"


def read_heartbeats(folder: Folder, attempts: Sequence[Attempt]) -> dict[int, Heartbeat]:
    """Return the last heartbeat of each of these attempts, by rank."""
    wanted = {(attempt.started.rank, attempt.started.attempt) for attempt in attempts}
    names = sorted(name for name in folder.files(_HEARTBEATS) if name.endswith(".json")) if attempts else []
    stored = filter(None, (load_if_whole(folder, f"{_HEARTBEATS}/{name}", Heartbeats) for name in names))
    return {
        heartbeat.rank: heartbeat
        for each in stored
        for heartbeat in each.beats
        if (heartbeat.rank, heartbeat.attempt) in wanted
    }


def stored_evidence(folder: Folder, attempt: Attempt) -> Evidence:
    """The evidence that the journal kept of an attempt that ended."""
    ended = attempt.ended
    assert ended
    return Evidence(
        log=folder.text(evidence_name(ended.rank, ended.attempt)) or "",
        exit_code=ended.exit_code,
        state=ended.state,
        input_file=ended.progress.input_file if ended.progress else None,
        seconds=ended.progress.seconds if ended.progress else None,
        raised=ended.progress.raised if ended.progress else (),
    )


class JournalReader:
    """Keeps a ledger up to date, reading only the files that changed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.ledger = Ledger()
        self._taken: dict[str, tuple[float, int]] = {}  # each file's time and number of lines
        self._growing: set[str] = set()
        self._garbled: set[str] = set()

    def refresh(self) -> Ledger:
        files = {name: at for name, at in self._folder.files(EVENTS_FOLDER).items() if _SEGMENT.fullmatch(name)}
        newest = {name.partition(".")[0]: name for name in sorted(files)}
        # Some stores give whole seconds. So a file that may grow, or may have since the last look, is read again.
        latest = max(files.values(), default=0)
        grew, self._growing = self._growing, {name for name in newest.values() if files[name] >= latest - 1}
        unsure = grew | self._growing
        changed = sorted(name for name, at in files.items() if name in unsure or self._taken.get(name, (-1,))[0] != at)
        contents = concurrently(lambda name: self._folder.read(f"{EVENTS_FOLDER}/{name}"), changed, width=16)
        for name, data in zip(changed, contents, strict=True):
            invocation = name.partition(".")[0]
            self._taken[name] = files[name], self._apply(name, invocation, data or b"")
            self.ledger.written[invocation] = max(files[name], self.ledger.written.get(invocation, 0))
        return self.ledger

    def _apply(self, name: str, invocation: str, data: bytes) -> int:
        """Apply the new lines of a file as far as they can be read, and return how many lines have been seen."""
        *lines, unfinished = data.split(b"\n")  # one that is being appended is whole at the next look
        path, run = f"{EVENTS_FOLDER}/{name}", None
        with suppress(ValueError, LookupError):
            run = versioned(lines[0], f"{self._folder.url}/{path}")["run"]
        for line in filter(bytes.strip, lines[max(1, self._taken.get(name, (0, 1))[1]) :] if run else ()):
            try:
                event = _event(line)
                if event and (not self.ledger.damaged or run in self.ledger.runs or isinstance(event, Opened)):
                    self.ledger.apply(str(run), invocation, event)
            except (ValueError, LookupError, TypeError):
                self._garbled.add(path)
                self.ledger.damaged.add(path)
        if unfinished or not run:
            self.ledger.damaged.add(path)
        elif path not in self._garbled:
            self.ledger.damaged.discard(path)
        return len(lines)


def _event(line: bytes) -> Event | None:
    """Return None for an event that a later release wrote."""
    fields = json.loads(line)
    cls = EVENTS.get(fields["event"])
    return adapter(cls).validate_python(fields) if cls else None


def read_ledger(folder: Folder) -> Ledger:
    return JournalReader(folder).refresh()


class Journal:
    """One invocation's writer. Its files are its own, so machines that share a folder never overwrite each other."""

    def __init__(self, folder: Folder, ledger: Ledger, run: str) -> None:
        self.folder, self.ledger, self.run = folder, ledger, run
        # Numbered, not timed: the order of invocations must not hang on the clocks of their hosts.
        number = max((int(invocation.partition("-")[0]) for invocation in ledger.written), default=0) + 1
        self.invocation = f"{number:05d}-{secrets.token_hex(4)}"
        self._segment = 1
        self._lines: list[bytes] = []
        self._stored = self._size = 0

    def record(self, event: Event) -> None:
        """The ledger has it at once, and storage after the next `flush`."""
        self.ledger.apply(self.run, self.invocation, event)
        fields = adapter(type(event)).dump_python(event)
        self._lines.append(json.dumps({"event": _NAMES[type(event)], **fields}, separators=(",", ":")).encode())

    def flush(self) -> None:
        if self._stored == len(self._lines):
            return
        name, added = f"{EVENTS_FOLDER}/{self.invocation}.{self._segment:06d}.jsonl", self._lines[self._stored :]
        tail = b"\n".join([*added, b""])
        if not (self._stored and self.folder.append(name, tail, self._size)):
            header = json.dumps({"version": VERSION, "run": self.run}).encode()
            self.folder.write(name, whole := b"\n".join([header, *self._lines, b""]))
            self._size = len(whole) - len(tail)
        self._size += len(tail)
        if self._size >= SEGMENT_BYTES:
            self._segment, self._lines = self._segment + 1, []
        self._stored = len(self._lines)
