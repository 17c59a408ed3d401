"""Reads and writes a journal. Events go into small files, which an object store must rewrite until they are full."""

import json
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.files import adapter, decode, load_if_whole, read, stems
from rankmedic.journal.ledger import Ledger
from rankmedic.model import layout
from rankmedic.model.events import EVENTS, Event, Opened
from rankmedic.model.layout import HEARTBEATS, SUFFIX, VERSION, evidence_name
from rankmedic.model.messages import LOG_CUT, Heartbeat
from rankmedic.model.verdict import Evidence
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently

SEGMENT_BYTES = 64 << 10

_NAMES = {cls: name for name, cls in EVENTS.items()}
_SEGMENT = re.compile(r"(?P<invocation>\d{5,}-[0-9a-f]{8})\.\d{6,}")


@dataclass(frozen=True, slots=True)
class Heartbeats:
    beats: tuple[Heartbeat, ...]


def new_run_id() -> str:
    second, fraction = divmod(time.time(), 1)
    # The suffix begins with the fraction of the second, so that ids of the same second sort by time too.
    suffix = f"{int(fraction * 4096):03x}{secrets.randbelow(4096):03x}"
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(second))}-{suffix}"


def heartbeats_name(invocation: str) -> str:
    return f"{HEARTBEATS}/{invocation}{SUFFIX}"


def last_signs_of_life(folder: Folder, ledger: Ledger) -> dict[str, float]:
    """Return when each earlier invocation last wrote anything, by the storage's clock."""
    beats = stems(folder, HEARTBEATS)
    return {invocation: max(at, beats.get(invocation, 0)) for invocation, at in ledger.written.items()}


def read_heartbeats(folder: Folder, attempts: Sequence[Attempt]) -> dict[int, Heartbeat]:
    """Return the last heartbeat of each of these attempts, by rank."""
    wanted = {(attempt.started.rank, attempt.started.attempt) for attempt in attempts}
    invocations = sorted(stems(folder, HEARTBEATS)) if attempts else []
    stored = filter(None, (load_if_whole(folder, heartbeats_name(each), Heartbeats) for each in invocations))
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
    log = folder.text(evidence_name(ended.rank, ended.attempt)) or ""
    return Evidence(
        log=log.rpartition(f"\n{LOG_CUT}\n")[2],  # an error before the cut was survived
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
        files = {name: at for name, at in stems(self._folder, layout.EVENTS).items() if _SEGMENT.fullmatch(name)}
        newest = {name.partition(".")[0]: name for name in sorted(files)}
        # Some stores give whole seconds. So a file that may grow, or may have since the last look, is read again.
        latest = max(files.values(), default=0)
        grew, self._growing = self._growing, {name for name in newest.values() if files[name] >= latest - 1}
        unsure = grew | self._growing
        changed = sorted(name for name, at in files.items() if name in unsure or self._taken.get(name, (-1,))[0] != at)
        contents = concurrently(lambda name: read(self._folder, f"{layout.EVENTS}/{name}{SUFFIX}"), changed, width=16)
        for name, data in zip(changed, contents, strict=True):
            invocation = name.partition(".")[0]
            self._taken[name] = files[name], self._apply(name, invocation, data or b"")
            self.ledger.written[invocation] = max(files[name], self.ledger.written.get(invocation, 0))
        return self.ledger

    def _apply(self, name: str, invocation: str, data: bytes) -> int:
        """Apply the new lines of a file as far as they can be read, and return how many lines have been seen."""
        *lines, unfinished = data.split(b"\n")  # one that is being appended is whole at the next look
        path, run = f"{layout.EVENTS}/{name}{SUFFIX}", None
        with suppress(ValueError, LookupError):
            header = decode(self._folder, path, lines[0])
            run = header["run"]
        for line in filter(bytes.strip, lines[max(1, self._taken.get(name, (0, 1))[1]) :] if run else ()):
            try:
                event = _event(decode(self._folder, path, line, header["version"]))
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


def _event(fields: dict[str, Any]) -> Event | None:
    """Return None for an event that this release does not know."""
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
        self.append(event)

    def append(self, event: Event) -> None:
        """Add an event that the ledger already has."""
        fields = adapter(type(event)).dump_python(event)
        self._lines.append(json.dumps({"event": _NAMES[type(event)], **fields}, separators=(",", ":")).encode())

    def flush(self) -> None:
        if self._stored == len(self._lines):
            return
        name, added = f"{layout.EVENTS}/{self.invocation}.{self._segment:06d}{SUFFIX}", self._lines[self._stored :]
        tail = b"\n".join([*added, b""])
        if not (self._stored and self.folder.append(name, tail, self._size)):
            header = json.dumps({"version": VERSION, "run": self.run}).encode()
            self.folder.write(name, whole := b"\n".join([header, *self._lines, b""]))
            self._size = len(whole) - len(tail)
        self._size += len(tail)
        if self._size >= SEGMENT_BYTES:
            self._segment, self._lines = self._segment + 1, []
        self._stored = len(self._lines)
