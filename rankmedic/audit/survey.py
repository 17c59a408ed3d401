"""Goes once through the receipts of a stage's completed ranks. Those of a large stage are costly to load again."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.receipts import AttemptId
from rankmedic.model.events import Setup
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Documents, Reading, Receipt, Role, Written
from rankmedic.storage.files import has_version
from rankmedic.storage.spill import SpillMap


class Survey(Mapping[int, Receipt]):
    """The final receipt of each completed rank that has one, and what they add up to."""

    def __init__(self, receipts: Mapping[AttemptId, Receipt]) -> None:
        self.noteworthy = SpillMap[int, Receipt]()
        """The few receipts that tell of more than files read and written."""
        self.outputs = SpillMap[str, list[tuple[int, Written]]]()
        """The ranks that wrote each file, by its key."""
        self.shared_keys: dict[str, None] = {}
        """Those of the files that several ranks wrote."""
        self.folders: dict[str, set[Role]] = defaultdict(set)
        """Who wrote into each sealed folder."""
        self.unseen: Written | None = None
        """The first file that cannot be checked."""
        self.readings: dict[str, SpillMap[int, Reading]] = {}
        """What the ranks read, by pin and rank."""
        self.documents = Documents()
        self.setups: dict[int, tuple[Setup, RankSet]] = {}
        self.by_files, self.by_times = sha256(), sha256()
        """Digests of the output: by its files' versions as far as they are known, and by its attempts' times alone."""
        self._receipts, self._ranks, self._numbers, self._counts = receipts, RankSet(), array("I"), array("q")

    def __getitem__(self, rank: int) -> Receipt:
        if rank not in self._ranks:
            raise KeyError(rank)
        return self._receipts[rank, self._numbers[rank]]

    def __contains__(self, rank: object) -> bool:
        return rank in self._ranks

    def __iter__(self) -> Iterator[int]:
        return iter(self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)

    def counts(self) -> Iterator[tuple[int, int, int]]:
        """Yield each rank that read any document, with how many it read and wrote."""
        return zip(self._counts[0::3], self._counts[1::3], self._counts[2::3], strict=True)

    def add(self, rank: int, attempt: Attempt | None, inherited: Iterable[Written]) -> None:
        """Take the ranks in ascending order. `inherited` are files of earlier attempts that are part of its output."""
        if attempt and attempt.configured:
            if (key := id(attempt.configured)) not in self.setups:
                self.setups[key] = attempt.configured.setup, RankSet()
            self.setups[key][1].add(rank)
        receipt = self._receipts.get((rank, attempt.started.attempt)) if attempt else None
        files = receipt.written if receipt and receipt.final else ()
        time = f"{rank}:{attempt and attempt.started.at},".encode()
        has_versions = files and all(has_version(each.stamp) for each in files)
        self.by_files.update(repr(sorted((f.file.key, f.stamp) for f in files)).encode() if has_versions else time)
        self.by_times.update(time)
        if not (attempt and receipt and receipt.final):
            return
        self._ranks.add(rank)
        self._numbers.extend([attempt.started.attempt] * (rank + 1 - len(self._numbers)))
        if _is_noteworthy(receipt):
            self.noteworthy[rank] = receipt
        for reading in receipt.readings:
            if reading.pin not in self.readings:
                self.readings[reading.pin] = SpillMap()
            self.readings[reading.pin][rank] = reading
        self._count(rank, receipt.documents)
        own = {each.file.key for each in files}
        for written in (*(each for each in inherited if each.file.key not in own), *files):
            self._claim(rank, written)

    def _count(self, rank: int, own: Documents) -> None:
        if own.read:
            self._counts.extend((rank, own.read, own.written or 0))
        self.documents = Documents(_sum(self.documents.read, own.read), _sum(self.documents.written, own.written))

    def _claim(self, rank: int, written: Written) -> None:
        key = written.file.key
        if earlier := self.outputs.get(key, []):
            self.shared_keys[key] = None
        elif written.role is Role.UPLOADED or not (written.finished or written.by_child):
            self.unseen = self.unseen or written
        self.folders[written.file.folder].add(written.role)
        self.outputs[key] = [*earlier, (rank, written)]


def _sum(total: int | None, more: int | None) -> int | None:
    return total if more is None else (total or 0) + more


def _is_noteworthy(receipt: Receipt) -> bool:
    return bool(
        receipt.losses
        or receipt.skipped
        or receipt.sequences
        or receipt.removed
        or receipt.left_out
        or receipt.own_listings
        or receipt.doubts
        or receipt.comparison
        or receipt.dropped
        or receipt.started_a_program
        or receipt.deaths
        or receipt.empty_outputs
        or receipt.failed_inputs
        or receipt.documents.read == 0
    )
