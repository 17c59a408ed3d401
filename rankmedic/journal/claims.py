"""The state of `--only-new`: a log of which night has taken which input files.

Each entry is a file with the next free number, created only if that name is not taken. Of two nights that write at the
same moment one therefore loses, reads the other's entry, and chooses again.
"""

import gzip
import io
import json
import secrets
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import islice

from rankmedic.errors import DamagedFileError
from rankmedic.journal.files import adapter, decode, encode, stems
from rankmedic.model.layout import CLAIMS, SUFFIX
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.text.sealing import digest, identity, is_masked

_FILES_PER_LINE = 10_000


class Act(StrEnum):
    CLAIM = "claim"
    REREAD = "reread"
    """Gives the versions that the night read, of files that were replaced after it had claimed them."""
    FINISH = "finish"
    RELEASE = "release"


@dataclass(frozen=True, slots=True)
class ClaimedInput:
    pin: str
    folder: str
    """Sealed. The names of the files are relative to it."""
    count: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    act: Act
    night: str
    """The id of the night's first run."""
    date: str | None = None
    home: str = ""
    """The sealed logging folder that holds the night's report."""
    stages: tuple[str, ...] = ()
    """The digests of the logging folders that this entry is for."""
    command: str | None = None
    inputs: tuple[ClaimedInput, ...] = ()
    outputs: Mapping[str, str] = field(default_factory=dict)
    """The sealed folder of each pattern of output names, by the pattern's digest."""
    nonce: str = ""


@dataclass
class Night:
    id: str
    latest: Entry
    """Its latest claim."""
    state: Act = Act.CLAIM
    files: int = 0
    pins: set[str] = field(default_factory=set)
    """The inputs of which it has claimed a file."""
    stages: set[str] = field(default_factory=set)
    outputs: dict[str, str] = field(default_factory=dict)


class Claims:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.nights: dict[str, Night] = {}
        """The oldest first."""
        self._entries: list[tuple[Entry, bytes]] = []

    def refresh(self) -> None:
        numbers = sorted(int(stem) for stem in stems(self.folder, CLAIMS) if stem.isdecimal())
        for number, data in enumerate(
            concurrently(self._read, range(len(self._entries), max(numbers, default=0))), len(self._entries)
        ):
            self._take(self._parsed(number, data), data)

    def holders(self, url: str, files: Mapping[str, str]) -> tuple[dict[str, str | None], set[str]]:
        """Return the night that holds each of these files of a folder, and those that have changed since its claim."""
        held: dict[str, str | None] = dict.fromkeys(files)
        rewritten: set[str] = set()
        for entry, data in self._entries:
            night, is_release = entry.night, entry.act is Act.RELEASE
            for name, stamp in (pair for chunk in _files_below(url, entry, data) for pair in chunk.items()):
                if (now := files.get(name)) is None or (is_release and held[name] != night):
                    continue
                held[name] = None if is_release else night
                if now != stamp and not is_release and stamps_differ(stamp, now):
                    rewritten.add(name)
                elif rewritten:
                    rewritten.discard(name)
        return held, rewritten

    def files_of(self, night: str) -> Iterator[tuple[ClaimedInput, dict[str, str]]]:
        for entry, data in self._entries:
            if entry.night == night and entry.act is Act.CLAIM:
                yield from ((entry.inputs[place], files) for place, files in _chunks(data))

    def append(self, entry: Entry, files: Sequence[Mapping[str, str]] = ()) -> bool:
        """Return False if another night has added an entry since the last look. `files` go with `entry.inputs`."""
        entry, buffer = replace(entry, nonce=secrets.token_hex(8)), io.BytesIO()
        with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=1) as lines:
            lines.write(encode(entry) + b"\n")
            for place, pairs in enumerate(iter(each.items()) for each in files):
                while chunk := dict(islice(pairs, _FILES_PER_LINE)):
                    lines.write(json.dumps([place, chunk]).encode() + b"\n")
        number = len(self._entries)
        self.folder.write(_name(number), buffer.getvalue(), replace=False)
        self.refresh()
        return self._entries[number][0].nonce == entry.nonce

    def _read(self, number: int) -> bytes:
        return self.folder.read(_name(number)) or b""

    def _parsed(self, number: int, data: bytes) -> Entry:
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(data)) as lines:
                entry = adapter(Entry).validate_python(decode(self.folder, _name(number), lines.readline()))
                while lines.read(1 << 20):  # which checks the sum at the end
                    pass
        except (OSError, EOFError, ValueError, zlib.error):
            raise DamagedFileError(
                f"{self.folder.url}/{_name(number)} is missing or damaged. It said which files a night has taken, "
                "so without it they would be processed twice. Restore it."
            ) from None
        return entry

    def _take(self, entry: Entry, data: bytes) -> None:
        self._entries.append((entry, data))
        night = self.nights.setdefault(entry.night, Night(entry.night, entry))
        night.state = night.state if entry.act is Act.REREAD else entry.act
        if entry.act is Act.CLAIM:
            night.latest = entry
            night.files += sum(each.count for each in entry.inputs)
            night.pins |= {each.pin for each in entry.inputs if each.count}
            night.stages.update(entry.stages)
            night.outputs |= entry.outputs


def _name(number: int) -> str:
    return f"{CLAIMS}/{number + 1:06d}{SUFFIX}"


def _chunks(data: bytes) -> Iterator[tuple[int, dict[str, str]]]:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as lines:
        yield from map(json.loads, islice(lines, 1, None))


def _files_below(url: str, entry: Entry, data: bytes) -> Iterator[dict[str, str]]:
    """Yield an entry's files by their names in this folder, which may lie above or below the one that was claimed."""
    for place, files in _chunks(data) if entry.inputs else ():
        folder = entry.inputs[place].folder
        if identity(folder) == digest(url):
            yield files
        elif not is_masked(folder) and (folder.startswith(f"{url}/") or url.startswith(f"{folder}/")):
            urls = ((f"{folder}/{name}".rstrip("/"), stamp) for name, stamp in files.items())
            yield {each[len(url) + 1 :]: stamp for each, stamp in urls if f"{each}/".startswith(f"{url}/")}
