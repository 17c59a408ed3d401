"""Reads and writes a journal. Events go into small files, which an object store must rewrite until they are full."""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter

from rankmedic.errors import StorageError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.model.events import EVENTS, Event
from rankmedic.model.messages import Heartbeat
from rankmedic.model.verdict import Evidence
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently

VERSION = 1
SEGMENT_BYTES = 64 << 10

T = TypeVar("T")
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


def load(folder: Folder, name: str, cls: type[T]) -> T | None:
    data = folder.read(name)
    if data is None:
        return None
    try:
        return adapter(cls).validate_python(versioned(data, f"{folder.url}/{name}"))
    except ValueError as error:
        raise StorageError(f"the journal file {folder.url}/{name} is damaged: {error}") from None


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
    stored = filter(None, (load(folder, f"{_HEARTBEATS}/{name}", Heartbeats) for name in names))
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

    def refresh(self) -> Ledger:
        files = {name: at for name, at in self._folder.files("rankmedic/events").items() if _SEGMENT.fullmatch(name)}
        newest = {name.partition(".")[0]: name for name in sorted(files)}
        # Some stores give whole seconds, so a file that may still grow is read again whatever its time.
        latest = max(files.values(), default=0)
        growing = {name for name in newest.values() if files[name] >= latest - 1}
        changed = sorted(name for name, at in files.items() if name in growing or self._taken.get(name, (-1,))[0] != at)
        contents = concurrently(lambda name: self._folder.read(f"rankmedic/events/{name}"), changed, width=16)
        for name, data in zip(changed, contents, strict=True):
            lines, invocation = (data or b"").splitlines(), name.partition(".")[0]
            if name == newest[invocation] and len(lines) > 1 and not (data or b"").endswith(b"\n"):
                lines.pop()  # it is being appended, and nothing has acted on it yet
            where = f"{self._folder.url}/rankmedic/events/{name}"
            try:
                run = versioned(lines[0], where)["run"]
                for event in _events(lines[self._taken.get(name, (0, 1))[1] :]):
                    self.ledger.apply(run, invocation, event)
            except (ValueError, LookupError, TypeError) as error:
                raise StorageError(f"the journal file {where} is damaged: {error}") from None
            self._taken[name] = files[name], len(lines)
            self.ledger.written[invocation] = max(files[name], self.ledger.written.get(invocation, 0))
        return self.ledger


def _events(lines: Sequence[bytes]) -> Iterator[Event]:
    for line in filter(bytes.strip, lines):
        fields = json.loads(line)
        if cls := EVENTS.get(fields["event"]):
            yield adapter(cls).validate_python(fields)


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
        name, added = f"rankmedic/events/{self.invocation}.{self._segment:06d}.jsonl", self._lines[self._stored :]
        tail = b"\n".join([*added, b""])
        if not (self._stored and self.folder.append(name, tail, self._size)):
            header = json.dumps({"version": VERSION, "run": self.run}).encode()
            self.folder.write(name, whole := b"\n".join([header, *self._lines, b""]))
            self._size = len(whole) - len(tail)
        self._size += len(tail)
        if self._size >= SEGMENT_BYTES:
            self._segment, self._lines = self._segment + 1, []
        self._stored = len(self._lines)
