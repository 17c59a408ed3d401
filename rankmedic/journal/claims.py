"""Reads and writes the log in `--only-new STATE`, which says what each night has taken and written.

Each entry is a file with the next free number, created only if that name is not taken. Of two nights that write at the
same moment one therefore loses, reads the other's entry, and chooses again. A summary of the log is stored now and
then, so that a night reads only the entries that came after it.
"""

import gzip
import io
import json
import secrets
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from itertools import islice
from typing import Any

from rankmedic.errors import DamagedFileError, StorageError
from rankmedic.journal import upgrade
from rankmedic.journal.claimed_files import ClaimedFiles, chunks
from rankmedic.journal.files import adapter, decode, encode, stems
from rankmedic.journal.nights import Act, ClaimedInput, Entry, Holdings, Night, NightFile, Nights
from rankmedic.model.layout import CLAIMS, CLAIMS_SUMMARY, SUFFIX
from rankmedic.model.locations import Sealed
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.text.sealing import identity, lies_below, unsealed

ENTRIES_PER_SUMMARY = 50
_FILES_PER_LINE = 10_000


@dataclass(frozen=True, slots=True)
class _Summary:
    nights: Nights
    nonce: str
    """That of the last entry which it covers."""
    has_masked: bool


class Claims:
    def __init__(self, folder: Folder) -> None:
        """Read the log."""
        self.folder = folder
        self.nights = Nights()
        self._files = ClaimedFiles()
        self._numbers: dict[str, int] = {}
        self._nonce, self._has_masked = "", False
        self._load_summary()
        self._summarised = self.nights.length
        length = max((int(stem) for stem in stems(folder, CLAIMS) if stem.isdecimal()), default=0)
        for data in concurrently(self._read, range(self.nights.length, length)):
            self._take(data)

    def refresh(self) -> None:
        while (data := self.folder.read(_name(self.nights.length))) is not None:
            self._take(data)

    def holdings(self, url: str, files: Mapping[str, str]) -> Holdings:
        return self._files.holdings(url, files, list(self._numbers), has_masked=self._has_masked)

    def inputs_of(self, night: Night) -> Iterator[tuple[ClaimedInput, dict[str, str]]]:
        """Yield the files that a night has claimed, some thousands at a time."""
        for position, data in zip(night.claims, concurrently(self._read, night.claims), strict=True):
            entry, lines = self._parsed(position, data)
            for place, files in lines:
                yield entry.inputs[place], files

    def claimed_with_stamps(self, stamps: Set[str]) -> dict[str, tuple[Sealed, str]]:
        """Return the folder and the name of a file that some night holds, for each of these stamps that one has."""
        found = {}
        night_ids = list(self._numbers)
        for number in sorted(self._files.nights_with_stamps(stamps)):
            for source, files in self.inputs_of(self.nights.by_id[night_ids[number]]):
                found.update({stamp: (source.folder, name) for name, stamp in files.items() if stamp in stamps})
        return found

    def outputs_at(self, position: int) -> list[NightFile]:
        """Return the files that a night was closed with."""
        lines = self._parsed(position, self._read(position))[1]
        return [NightFile(*fields) for line in lines if isinstance(line, dict) for fields in line["outputs"]]

    def outputs_beside(self, night: Night, folders: Sequence[Sealed]) -> dict[str, str]:
        """Return, by key, the stamps of what other nights have finished in these folders since this night began."""
        began = min(night.claims, default=self.nights.length)
        others = (each for each in self.nights.by_id.values() if each.id != night.id)
        positions = sorted(each.closed_at for each in others if each.closed_at > began)
        stamps = {}
        for files in concurrently(self.outputs_at, positions):
            for file in files:
                if any(lies_below(file.url, folder) for folder in folders):
                    stamps[identity(file.url)] = file.stamp
        return stamps

    def append(self, entry: Entry, files: Sequence[Mapping[str, str]] = (), outputs: Iterable[NightFile] = ()) -> bool:
        """Return False if another night has added an entry since the last look. `files` go with `entry.inputs`."""
        entry, buffer = replace(entry, nonce=secrets.token_hex(8)), io.BytesIO()
        with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=1) as lines:
            lines.write(encode(entry) + b"\n")
            for place, own in enumerate(files):
                for chunk in chunks(own, _FILES_PER_LINE):
                    lines.write(json.dumps([place, chunk]).encode() + b"\n")
            rows = map(astuple, outputs)
            while some_rows := list(islice(rows, _FILES_PER_LINE)):
                lines.write(json.dumps({"outputs": some_rows}).encode() + b"\n")
        self.folder.write(_name(self.nights.length), buffer.getvalue(), replace=False)
        self._take(self._read(self.nights.length))
        has_won = self._nonce == entry.nonce
        self.refresh()
        if has_won and self.nights.length - self._summarised >= ENTRIES_PER_SUMMARY:
            self._store_summary()
        return has_won

    def _read(self, position: int) -> bytes:
        return self.folder.read(_name(position)) or b""

    def _parsed(self, position: int, data: bytes) -> tuple[Entry, Iterator[Any]]:
        """Return an entry, and its further lines."""
        try:
            lines = io.BytesIO(gzip.decompress(data))
            fields = upgrade.with_arguments(decode(self.folder, _name(position), lines.readline()))
            return adapter(Entry).validate_python(fields), map(json.loads, lines)
        except (OSError, EOFError, ValueError, zlib.error):
            raise DamagedFileError(
                f"{self.folder.url}/{_name(position)} is missing or damaged. It said which files a night has taken, "
                "so without it they would be processed twice. Restore it."
            ) from None

    def _take(self, data: bytes) -> None:
        entry, lines = self._parsed(self.nights.length, data)
        number = self._numbers.setdefault(entry.night, len(self._numbers))
        change = self._files.release if entry.act is Act.RELEASE else self._files.claim
        for line in lines if entry.inputs else ():
            if isinstance(line, list):
                place, files = line
                change(entry.inputs[place].folder, files, number)
        self._has_masked |= any(unsealed(each.folder) is None for each in entry.inputs)
        self._nonce = entry.nonce
        self.nights.apply(entry)

    def _store_summary(self) -> None:
        """The file is a checksum, a line of JSON, and the table of claimed files."""
        content = encode(_Summary(self.nights, self._nonce, self._has_masked)) + b"\n" + self._files.to_bytes()
        self._summarised = self.nights.length
        with suppress(StorageError):  # it only saves time
            replace(self.folder, patience=0).write(CLAIMS_SUMMARY, b"%08x" % zlib.crc32(content) + content)

    def _load_summary(self) -> None:
        """Ignore a summary that is damaged, or that belongs to another log, as after a restore from a backup."""
        data = self.folder.read(CLAIMS_SUMMARY) or b""
        if data[:8] != b"%08x" % zlib.crc32(memoryview(data)[8:]):
            return
        end = data.index(b"\n")
        summary = adapter(_Summary).validate_python(decode(self.folder, CLAIMS_SUMMARY, data[8:end]))
        last = summary.nights.length - 1
        entry = self._read(last)
        if entry and self._parsed(last, entry)[0].nonce == summary.nonce:
            self.nights, self._nonce, self._has_masked = summary.nights, summary.nonce, summary.has_masked
            self._numbers = {night: number for number, night in enumerate(self.nights.by_id)}
            self._files = ClaimedFiles(memoryview(data)[end + 1 :])


def has_log(folder: Folder) -> bool:
    return bool(folder.entries(CLAIMS))


def _name(position: int) -> str:
    return f"{CLAIMS}/{position + 1:06d}{SUFFIX}"
