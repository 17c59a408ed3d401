"""Reads a stage's receipts, and gathers them into a few large files so that no later audit asks for each."""

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rankmedic.errors import StorageError
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.store import VERSION, adapter, versioned
from rankmedic.model.receipts import FINAL, FOLDER, OWN_PART, Receipt
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently

BUNDLES = "rankmedic/receipt_bundles"
BUNDLE_SIZE = 5000

_LISTED_APART = 16
"""For more ranks than this, one listing of all receipts is cheaper."""
_NAME = re.compile(r"(?P<rank>\d{5,})/(?P<attempt>\d+)\.(?P<part>[\w-]+)\.jsonl")

AttemptId = tuple[int, int]
"""A rank and the number of its attempt."""


@dataclass(frozen=True, slots=True)
class _Bundle:
    receipts: tuple[tuple[int, int, Receipt], ...]


class ReceiptStore:
    """An attempt that stored nothing has an empty receipt. That of an attempt which has ended is read only once."""

    def __init__(self) -> None:
        self._settled: dict[AttemptId, Receipt] = {}
        self._unbundled: list[AttemptId] = []
        self._bundles_read: set[str] = set()

    def read(self, folder: Folder, ledger: Ledger, ranks: Iterable[int] | None = None) -> dict[AttemptId, Receipt]:
        attempts = {
            (rank, attempt.started.attempt): attempt.ended is not None
            for rank in (ledger.attempts if ranks is None else ranks)
            for attempt in ledger.attempts.get(rank, ())
            if attempt.configured  # the release that recorded no setup wrote no receipts either
        }
        if ranks is None and attempts.keys() - self._settled.keys():
            self._read_bundles(folder)
        fetched = _fetch(folder, attempts.keys() - self._settled.keys())
        for attempt, receipt in fetched.items():
            if attempts[attempt]:
                self._settled[attempt] = receipt
                self._unbundled.append(attempt)
        return {attempt: self._settled.get(attempt) or fetched[attempt] for attempt in attempts}

    def bundle(self, folder: Folder) -> None:
        while self._unbundled:
            bundle = _Bundle(tuple((*attempt, self._settled[attempt]) for attempt in self._unbundled[-BUNDLE_SIZE:]))
            fields, name = adapter(_Bundle).dump_python(bundle, exclude_defaults=True), f"{secrets.token_hex(8)}.json"
            folder.write(f"{BUNDLES}/{name}", json.dumps({"version": VERSION, **fields}).encode())
            self._bundles_read.add(name)
            del self._unbundled[-BUNDLE_SIZE:]

    def _read_bundles(self, folder: Folder) -> None:
        names = sorted(name for name in folder.files(BUNDLES).keys() - self._bundles_read if name.endswith(".json"))
        for name in names:
            where = f"{folder.url}/{BUNDLES}/{name}"
            try:
                bundle = adapter(_Bundle).validate_python(versioned(folder.read(f"{BUNDLES}/{name}") or b"", where))
            except ValueError as error:
                raise StorageError(f"the journal file {where} is damaged: {error}") from None
            self._settled |= {(rank, number): receipt for rank, number, receipt in bundle.receipts}
            self._bundles_read.add(name)


def _fetch(folder: Folder, wanted: set[AttemptId]) -> dict[AttemptId, Receipt]:
    ranks = {f"{rank:05d}" for rank, _ in wanted}
    if len(ranks) > _LISTED_APART:
        names = list(folder.tree(FOLDER))
    else:
        names = [f"{rank}/{name}" for rank in ranks for name in folder.files(f"{FOLDER}/{rank}")]
    files: dict[AttemptId, dict[str, str]] = defaultdict(dict)
    for match in filter(None, map(_NAME.fullmatch, sorted(names))):
        if (attempt := (int(match["rank"]), int(match["attempt"]))) in wanted:
            files[attempt][match["part"]] = f"{FOLDER}/{match[0]}"

    def receipt_of(parts: dict[str, str]) -> Receipt:
        others = [name for part, name in parts.items() if part != FINAL and not part.startswith(OWN_PART)]
        own = [parts[FINAL]] if FINAL in parts else [name for name in parts.values() if name not in others]
        return _merged(*([part for name in names for part in _parts(folder, name)] for names in (own, others)))

    found = zip(files, concurrently(receipt_of, files.values(), folder.width), strict=True)
    return dict.fromkeys(wanted, Receipt()) | dict(found)


def _parts(folder: Folder, name: str) -> list[Receipt]:
    *lines, _cut_short = (folder.read(name) or b"").split(b"\n")
    try:
        return [adapter(Receipt).validate_python(versioned(line, f"{folder.url}/{name}")) for line in lines]
    except ValueError as error:
        raise StorageError(f"the journal file {folder.url}/{name} is damaged: {error}") from None


def _merged(own: list[Receipt], others: list[Receipt]) -> Receipt:
    """Join the parts of the attempt's own process with those of its forked children and its other nodes."""
    if len(own) == 1 and not others:
        return own[0]
    # Nobody looked at a child's files in the end: they may have been temporary.
    written = {each.file.key: replace(each, finished=False) for part in others for each in part.written}
    written |= {each.file.key: each for part in own for each in part.written}
    return replace(own[-1] if own else Receipt(), written=tuple(written.values()))
