"""A table of the night that holds each claimed file. A row takes 28 bytes, so millions are read and searched fast."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from hashlib import blake2b
from itertools import islice
from typing import Any

import numpy as np

from rankmedic.journal.nights import Holdings
from rankmedic.model.locations import Sealed
from rankmedic.storage.files import known_parts
from rankmedic.text.names import identity_of, is_sealed
from rankmedic.text.sealing import digest, identity, unsealed

_ROW = np.dtype([("key", "S16"), ("night", "<i4"), ("size", "<u4"), ("version", "<u4")])
_NOBODY = -1
_UNKNOWN = 0
_FILES_AT_ONCE = 50_000
_SIEVE_SIZE = 1 << 20

Rows = np.ndarray[Any, np.dtype[np.void]]


class ClaimedFiles:
    """Nights are known by their numbers here. Recent rows are kept apart, so that adding some sorts only those."""

    def __init__(self, stored: bytes | memoryview = b"") -> None:
        self._stored: Rows = np.frombuffer(stored, _ROW)
        self._recent: Rows = np.zeros(0, _ROW)
        self._unsorted: list[Rows] = []

    def to_bytes(self) -> bytes:
        rows = _latest([self._stored, self._recent, *self._unsorted])
        self._stored, self._recent, self._unsorted = rows[rows["night"] != _NOBODY], np.zeros(0, _ROW), []
        return bytes(self._stored.tobytes())

    def claim(self, sealed_folder: Sealed, files: Mapping[str, str], night: int) -> None:
        self._unsorted.append(_rows(_prefix(sealed_folder), files, night))

    def release(self, sealed_folder: Sealed, files: Mapping[str, str], night: int) -> None:
        """A file that a later night has taken again stays with that night."""
        rows = _rows(_prefix(sealed_folder), files, _NOBODY)
        is_held = self._find(rows)["night"] == night
        self._unsorted.append(rows[is_held])

    def holdings(self, url: str, files: Mapping[str, str], night_ids: list[str], *, has_masked: bool) -> Holdings:
        """`has_masked` says that some folder was claimed under its digest, because its URL held a secret."""
        holders: dict[str, str] = {}
        rewritten: set[str] = set()
        for prefix in [digest(url), url] if has_masked else [url]:
            for chunk in chunks(files, _FILES_AT_ONCE):
                now = _rows(prefix, chunk, _NOBODY)
                then = self._find(now)
                has_changed = _differ(now["size"], then["size"]) | _differ(now["version"], then["version"])
                for name, night, changed in zip(chunk, then["night"].tolist(), has_changed.tolist(), strict=True):
                    if night == _NOBODY:
                        continue
                    holders[name] = night_ids[night]
                    if changed:
                        rewritten.add(name)
        return Holdings(holders, frozenset(rewritten))

    def nights_with_stamps(self, stamps: Iterable[str]) -> set[int]:
        """Return, for each of these stamps that a claimed file has, the latest night that holds such a file."""
        tables = [each for each in (self._stored, self._recent, *self._unsorted) if len(each)]
        if not tables:
            return set()
        wanted = {(_checksum(size), _checksum(version)) for size, version in map(known_parts, stamps)}
        # Most rows are ruled out by a part of their version, which needs no sorting and no copy of the table.
        may_be_wanted = np.zeros(_SIEVE_SIZE, bool)
        may_be_wanted[[version % _SIEVE_SIZE for _, version in wanted]] = True
        latest: dict[tuple[int, int], int] = {}
        for table in tables:
            for _, night, size, version in table[may_be_wanted[table["version"] % _SIEVE_SIZE]].tolist():
                if night != _NOBODY and (size, version) in wanted:
                    latest[size, version] = max(night, latest.get((size, version), night))
        return set(latest.values())

    def _find(self, wanted: Rows) -> Rows:
        """Return the latest row with the key of each of these, or a row that nobody holds."""
        if self._unsorted:
            self._recent, self._unsorted = _latest([self._recent, *self._unsorted]), []
        found = np.zeros(len(wanted), _ROW)
        found["night"] = _NOBODY
        for table in (self._stored, self._recent):
            if len(table):
                nearest = table[np.searchsorted(table["key"], wanted["key"]).clip(max=len(table) - 1)]
                is_match = nearest["key"] == wanted["key"]
                found[is_match] = nearest[is_match]
        return found


def chunks(files: Mapping[str, str], size: int) -> Iterator[dict[str, str]]:
    pairs = iter(files.items())
    while chunk := dict(islice(pairs, size)):
        yield chunk


def _prefix(sealed_folder: Sealed) -> str:
    return unsealed(sealed_folder) or identity(sealed_folder)


def _rows(prefix: str, files: Mapping[str, str], night: int) -> Rows:
    """A key is that of the whole URL, so a file is also found from a folder above or below the one that was claimed."""
    rows = []
    for name, stamp in files.items():
        url = f"{prefix}/{identity_of(name) if is_sealed(name) else name}".rstrip("/")
        size, version = known_parts(stamp)
        key = blake2b(url.encode(errors="surrogatepass"), digest_size=16).digest()
        rows.append((key, night, _checksum(size), _checksum(version)))
    return np.array(rows, _ROW)


def _checksum(text: str | None) -> int:
    return _UNKNOWN if text is None else zlib.crc32(text.encode()) or 1


def _differ(one: Any, other: Any) -> Any:
    return (one != other) & (one != _UNKNOWN) & (other != _UNKNOWN)


def _latest(parts: list[Rows]) -> Rows:
    """Return the last row of each key, sorted by key."""
    rows = np.concatenate(parts)
    rows = rows[np.argsort(rows["key"], kind="stable")]
    is_last = np.ones(len(rows), bool)
    is_last[:-1] = rows["key"][:-1] != rows["key"][1:]
    latest: Rows = rows[is_last]
    return latest
