"""Reads a stage's receipts, and gathers them into a few large files so that no later audit asks for each."""

import json
import re
import secrets
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from itertools import groupby, islice

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.store import VERSION, adapter, load_if_whole, versioned
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import FINAL, FOLDER, OWN_PART, Receipt
from rankmedic.storage.folder import Folder
from rankmedic.storage.listing import Entry
from rankmedic.storage.spill import SpillMap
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
        self._bundled, self._loose = SpillMap[AttemptId, Receipt](), SpillMap[AttemptId, Receipt]()
        self._loose_stored = 0
        self._bundles_read: set[str] = set()

    def read(self, folder: Folder, ledger: Ledger, ranks: Iterable[int] | None = None) -> Mapping[AttemptId, Receipt]:
        """Return at least the receipts of these ranks, or of all."""
        under_way: dict[AttemptId, Receipt] = {}
        known = ChainMap(under_way, self._loose, self._bundled)

        def unknown(rank: int) -> list[Attempt]:
            # The release that recorded no setup wrote no receipts either.
            attempts = ledger.attempts.get(rank, ())
            return [each for each in attempts if each.configured and (rank, each.started.attempt) not in known]

        wanted = RankSet(filter(unknown, ledger.attempts if ranks is None else ranks))
        if ranks is None and wanted and self._read_bundles(folder):
            wanted = RankSet(filter(unknown, wanted))
        files = _files_by_rank(folder, wanted)

        def fetch(item: tuple[int, list[Attempt], list[str]]) -> list[tuple[int, Attempt, Receipt]]:
            rank, attempts, names = item
            return [(rank, each, _receipt(folder, names, each, ledger)) for each in attempts]

        work = ((rank, unknown(rank), files.get(rank, [])) for rank in wanted)
        for found in map(fetch, work) if folder.is_local else concurrently(fetch, work):
            for rank, attempt, receipt in found:
                (self._loose if attempt.ended else under_way)[rank, attempt.started.attempt] = receipt
        return known

    def bundle(self, folder: Folder) -> None:
        left = ((*attempt, receipt) for attempt, receipt in islice(self._loose.items(), self._loose_stored, None))
        while receipts := tuple(islice(left, BUNDLE_SIZE)):
            fields = adapter(_Bundle).dump_python(_Bundle(receipts), exclude_defaults=True)
            name = f"{secrets.token_hex(8)}.json"
            folder.write(f"{BUNDLES}/{name}", json.dumps({"version": VERSION, **fields}).encode())
            self._bundles_read.add(name)
            self._loose_stored += len(receipts)

    def _read_bundles(self, folder: Folder) -> bool:
        """Return whether there was a new one."""
        names = sorted(name for name in folder.files(BUNDLES).keys() - self._bundles_read if name.endswith(".json"))
        for name in names:
            if bundle := load_if_whole(folder, f"{BUNDLES}/{name}", _Bundle):  # it only holds copies
                self._bundled.update(((rank, number), receipt) for rank, number, receipt in bundle.receipts)
            self._bundles_read.add(name)
        return bool(names)


def _files_by_rank(folder: Folder, ranks: Set[int]) -> Mapping[int, list[str]]:
    if len(ranks) <= _LISTED_APART:
        return {rank: [f"{rank:05d}/{name}" for name in folder.files(f"{FOLDER}/{rank:05d}")] for rank in ranks}

    def collect(entries: Iterator[Entry]) -> Mapping[int, list[str]]:
        groups = groupby((name for name, _ in entries), lambda name: name.partition("/")[0])
        return SpillMap((int(rank), list(names)) for rank, names in groups if rank.isdecimal() and int(rank) in ranks)

    return folder.scan(FOLDER, collect, recursive=True)


def _receipt(folder: Folder, names: list[str], attempt: Attempt, ledger: Ledger) -> Receipt:
    number = attempt.started.attempt
    matches = filter(None, map(_NAME.fullmatch, sorted(names)))
    parts = {match["part"]: f"{FOLDER}/{match[0]}" for match in matches if int(match["attempt"]) == number}
    others = [name for part, name in parts.items() if part != FINAL and not part.startswith(OWN_PART)]
    own = [parts[FINAL]] if FINAL in parts else [name for name in parts.values() if name not in others]
    # Once the stage has started over, an earlier attempt's damaged receipt casts no doubt on the output.
    damaged = set[str]() if any(each.whole for each in ledger.reopenings[attempt.reopenings :]) else ledger.damaged
    return _merged(*([part for name in files for part in _parts(folder, name, damaged)] for files in (own, others)))


def _parts(folder: Folder, name: str, damaged: set[str]) -> Iterator[Receipt]:
    *lines, cut_short = (folder.read(name) or b"").split(b"\n")
    if name.endswith(f".{FINAL}.jsonl") and (cut_short or not lines):  # only the other parts are appended to
        damaged.add(name)
    for line in lines:
        try:
            yield adapter(Receipt).validate_python(versioned(line, f"{folder.url}/{name}"))
        except ValueError:
            damaged.add(name)


def _merged(own: list[Receipt], others: list[Receipt]) -> Receipt:
    """Join the parts of the attempt's own process with those of its forked children and its other nodes."""
    if len(own) == 1 and not others:
        return own[0]
    # Nobody looked at a child's files in the end: they may have been temporary.
    written = {each.file.key: replace(each, finished=False) for part in others for each in part.written}
    written |= {each.file.key: each for part in own for each in part.written}
    # Every node runs the same writer, so one may have measured a file just as another began to write it again.
    for each in (each for part in others if part.final for each in part.written):
        if written[each.file.key].size != each.size:
            written[each.file.key] = replace(written[each.file.key], size=None)
    return replace(own[-1] if own else Receipt(), written=tuple(written.values()))
