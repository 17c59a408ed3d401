"""Reads a stage's receipts, and gathers them into a few large files so that no later audit asks for each."""

import json
import re
import secrets
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

from rankmedic.journal import upgrade
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.files import adapter, decode, load_if_whole, read, stems
from rankmedic.journal.ledger import Ledger
from rankmedic.model.layout import BUNDLES, FENCE, FINAL, PART, RECEIPTS, SUFFIX, VERSION, receipt_name
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Reach, Receipt
from rankmedic.storage.folder import Folder
from rankmedic.storage.listing import Entry
from rankmedic.storage.spill import SpillMap
from rankmedic.storage.threads import concurrently

BUNDLE_SIZE = 5000

_LISTED_APART = 16
"""For more ranks than this, one listing of all receipts is cheaper."""
_NAME = re.compile(r"(?P<attempt>\d+)\.(?P<part>[\w-]+)")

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
        self._taken: list[str] = []
        """The entries of the next bundle of receipts that came with their exits."""
        self._first_taken = RankSet()
        self._bundles_read: set[str] = set()

    def read(self, folder: Folder, ledger: Ledger, ranks: Iterable[int] | None = None) -> Mapping[AttemptId, Receipt]:
        """Return at least the receipts of these ranks, or of all."""
        under_way: dict[AttemptId, Receipt] = {}
        known = ChainMap(under_way, self._bundled, self._loose)

        def unknown(rank: int) -> list[Attempt]:
            return [each for each in ledger.attempts.get(rank, ()) if (rank, each.started.attempt) not in known]

        def may_be_unknown(rank: int) -> bool:
            """The only attempt of a clean rank is costly to unpack, and is nearly always number 1."""
            return (
                rank not in self._first_taken and (rank, 1) not in known
                if rank in ledger.attempts.clean
                else bool(unknown(rank))
            )

        wanted = RankSet(filter(may_be_unknown, ledger.attempts if ranks is None else ranks))
        if (ranks is None or len(wanted) > _LISTED_APART) and wanted and self._read_bundles(folder):
            wanted = RankSet(filter(may_be_unknown, wanted))
        files, without_files = _files_by_rank(folder, wanted), cache(partial(upgrade.receipts_without_files, folder))

        def receipt(attempt: Attempt, names: list[str]) -> Receipt:
            if attempt.configured:
                return _receipt(folder, names, attempt, ledger)
            return adapter(Receipt).validate_python(without_files()[attempt.started.rank, attempt.started.attempt])

        def fetch(item: tuple[int, list[Attempt], list[str]]) -> list[tuple[int, Attempt, Receipt]]:
            rank, attempts, names = item
            return [(rank, each, receipt(each, names)) for each in attempts]

        work = ((rank, unknown(rank), files.get(rank, [])) for rank in wanted)
        for found in map(fetch, work) if folder.is_local else concurrently(fetch, work):
            for rank, attempt, each in found:
                (self._loose if attempt.ended else under_way)[rank, attempt.started.attempt] = each
        return known

    def of(self, folder: Folder, ledger: Ledger, attempt: Attempt) -> Receipt:
        key = attempt.started.rank, attempt.started.attempt
        return self._loose.get(key) or self._bundled.get(key) or self.read(folder, ledger, key[:1])[key]

    @property
    def known(self) -> Mapping[AttemptId, Receipt]:
        """Those of ended attempts that are at hand."""
        return ChainMap(self._bundled, self._loose)

    def take(self, folder: Folder, rank: int, number: int, text: str) -> None:
        """Take the copy of a final receipt that has come with its attempt's exit."""
        self._bundled[rank, number] = adapter(Receipt).validate_python(json.loads(text))
        if number == 1:
            self._first_taken.add(rank)
        self._taken.append(f"[{rank},{number},{text.strip()}]")
        if len(self._taken) >= BUNDLE_SIZE:
            self._store_taken(folder)

    def has_taken(self, rank: int, number: int) -> bool:
        return rank in self._first_taken if number == 1 else (rank, number) in self._bundled

    def _store_taken(self, folder: Folder) -> None:
        if self._taken:
            self._store(folder, f'{{"version": {VERSION}, "receipts": [{",".join(self._taken)}]}}')
            self._taken = []

    def _store(self, folder: Folder, bundle: str) -> None:
        name = secrets.token_hex(8)
        folder.write(f"{BUNDLES}/{name}{SUFFIX}", bundle.encode())
        self._bundles_read.add(name)

    def bundle(self, folder: Folder) -> None:
        self._store_taken(folder)
        left = ((*attempt, receipt) for attempt, receipt in islice(self._loose.items(), self._loose_stored, None))
        while receipts := tuple(islice(left, BUNDLE_SIZE)):
            fields = adapter(_Bundle).dump_python(_Bundle(receipts), exclude_defaults=True)
            self._store(folder, json.dumps({"version": VERSION, **fields}))
            self._loose_stored += len(receipts)

    def _read_bundles(self, folder: Folder) -> bool:
        """Return whether there was a new one."""
        names = sorted(stems(folder, BUNDLES).keys() - self._bundles_read)
        for name in names:
            if bundle := load_if_whole(folder, f"{BUNDLES}/{name}{SUFFIX}", _Bundle):  # it only holds copies
                self._bundled.update(((rank, number), receipt) for rank, number, receipt in bundle.receipts)
            self._bundles_read.add(name)
        return bool(names)


def _files_by_rank(folder: Folder, ranks: Set[int]) -> Mapping[int, list[str]]:
    if len(ranks) <= _LISTED_APART:
        return {rank: list(stems(folder, f"{RECEIPTS}/{rank:05d}")) for rank in ranks}

    def collect(entries: Iterator[Entry]) -> Mapping[int, list[str]]:
        found = SpillMap[int, list[str]]()
        for rank, _, name in (upgrade.current_name(path).partition("/") for path, _ in entries):
            if rank.isdecimal() and int(rank) in ranks and name.endswith(SUFFIX):
                found[int(rank)] = [*found.get(int(rank), ()), name.removesuffix(SUFFIX)]
        return found

    return folder.scan(RECEIPTS, collect, recursive=True)


def _receipt(folder: Folder, names: list[str], attempt: Attempt, ledger: Ledger) -> Receipt:
    rank, number = attempt.started.rank, attempt.started.attempt
    matches = filter(None, map(_NAME.fullmatch, sorted(names)))
    parts = [match["part"] for match in matches if int(match["attempt"]) == number and match["part"] != FENCE]
    others = [part for part in parts if part != FINAL and not part.startswith(PART)]
    own = [FINAL] if FINAL in parts else [part for part in parts if part not in others]
    # Once the stage has started over, an earlier attempt's damaged receipt casts no doubt on the output.
    damaged = set[str]() if any(each.whole for each in ledger.reopenings[attempt.reopenings :]) else ledger.damaged

    def lines_of(files: list[str]) -> list[Receipt]:
        return [line for part in files for line in _lines(folder, receipt_name(rank, number, part), damaged)]

    return _merged(lines_of(own), lines_of(others))


def _lines(folder: Folder, name: str, damaged: set[str]) -> Iterator[Receipt]:
    *lines, cut_short = (read(folder, name) or b"").split(b"\n")
    if name.endswith(f".{FINAL}{SUFFIX}") and (cut_short or not lines):  # only the other parts are appended to
        damaged.add(name)
    for line in lines:
        try:
            yield adapter(Receipt).validate_python(decode(folder, name, line))
        except (ValueError, LookupError, TypeError):
            damaged.add(name)


def _merged(own: list[Receipt], others: list[Receipt]) -> Receipt:
    """Join the parts of the attempt's own process with those of its forked children and its other nodes."""
    if len(own) == 1 and not others:
        return own[0]
    last, every = own[-1] if own else Receipt(), (*others, *own)
    # Nobody looked at a child's files in the end: they may have been temporary.
    written = {each.file.key: replace(each, by_child=True) for part in others for each in part.written}
    written |= {
        each.file.key: each for part in (*(part for part in others if part.final), *own) for each in part.written
    }
    # Every node runs the same writer, so nothing tells whose version of a file is the last.
    for each in (each for part in others if part.final for each in part.written):
        if written[each.file.key].stamp != each.stamp:
            written[each.file.key] = replace(written[each.file.key], stamp="")
    return replace(
        last,
        written=tuple(written.values()),
        uploads=tuple(upload for part in every for upload in part.uploads),
        draft_folders=tuple(each for part in every for each in part.draft_folders),
        started_a_program=any(part.started_a_program for part in every),
        reach=next((part.reach for part in reversed(own) if part.reach.given), Reach()),
    )
