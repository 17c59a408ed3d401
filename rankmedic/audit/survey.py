"""Goes once through the receipts of a stage's completed ranks. Those of a large stage are costly to load again."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.receipts import AttemptId
from rankmedic.model.events import Setup
from rankmedic.model.locations import Sealed
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Documents, Reading, Receipt, Role, Written
from rankmedic.storage.files import has_version
from rankmedic.storage.spill import SpillMap
from rankmedic.text.sealing import identity


@dataclass(frozen=True, slots=True)
class RanWith:
    """The setup of some ranks, and what their attempts found to differ from it."""

    setup: Setup
    other_code: Mapping[str, str]
    other_shared_files: Mapping[Sealed, str]
    variables: Mapping[str, str]
    lacked_paths: tuple[Sealed, ...]
    lacked_variables: tuple[str, ...]
    ranks: "array[int]"


class Survey(Mapping[int, Receipt]):
    """The final receipt of each completed rank that has one, and what they add up to."""

    def __init__(self, receipts: Mapping[AttemptId, Receipt]) -> None:
        self.noteworthy = SpillMap[int, Receipt]()
        """The few receipts that tell of more than files read and written."""
        self.outputs = SpillMap[str, list[tuple[int, Written]]]()
        """The ranks that wrote each file, by its key."""
        self.shared_keys: dict[str, None] = {}
        """The keys of the files that several ranks wrote."""
        self.folders: dict[Sealed, set[Role]] = defaultdict(set)
        """The roles of the files that were written into each folder."""
        self.last_step_folders: set[Sealed] = set()
        """The folders that the last of the user's own steps, or any step after it, wrote into."""
        self.whole_folders: dict[str, int] = {}
        """The rank that wrote each folder as a whole, by the folder's digest."""
        self.unseen: Written | None = None
        """The first file that cannot be checked."""
        self.readings: dict[str, SpillMap[int, Reading]] = {}
        """What the ranks read, by pin and rank."""
        self.documents = Documents()
        self.setups: dict[object, RanWith] = {}
        self.named_files = SpillMap[int, dict[Sealed, str]]()
        """The stamps of the files that each rank's inputs name."""
        self.by_files, self.by_times = sha256(), sha256()
        """Digests of the output: by its files' versions as far as they are known, and by its attempts' times alone."""
        self.receipts = receipts
        self._ranks = RankSet()
        self._attempt_numbers = array("I")
        """The number of the completing attempt, indexed by rank."""
        self._counts = array("q")
        """Three numbers for each rank that read any document: the rank, and how many it read and wrote."""

    def __getitem__(self, rank: int) -> Receipt:
        if rank not in self._ranks:
            raise KeyError(rank)
        return self.receipts[rank, self._attempt_numbers[rank]]

    def __contains__(self, rank: object) -> bool:
        return rank in self._ranks

    def __iter__(self) -> Iterator[int]:
        return iter(self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)

    def counts(self) -> Iterator[tuple[int, int, int]]:
        """Yield each rank that read any document, with how many it read and wrote."""
        return zip(self._counts[0::3], self._counts[1::3], self._counts[2::3], strict=True)

    def add(self, rank: int, attempt: Attempt | None, ledger: Ledger) -> None:
        """Add a completed rank with the attempt that completed it. Ranks must be added in ascending order."""
        receipt = self.receipts.get((rank, attempt.started.attempt)) if attempt else None
        if attempt and attempt.configured:
            self._note_setup(rank, attempt.configured.setup, receipt or Receipt())
        files = receipt.written if receipt and receipt.final else ()
        self._update_digests(rank, attempt, files)
        if not (attempt and receipt and receipt.final):
            return
        self._ranks.add(rank)
        self._attempt_numbers.extend([attempt.started.attempt] * (rank + 1 - len(self._attempt_numbers)))
        if _is_noteworthy(receipt):
            self.noteworthy[rank] = receipt
        if receipt.named_files:
            self.named_files[rank] = receipt.named_files
        for reading in receipt.readings:
            if reading.pin not in self.readings:
                self.readings[reading.pin] = SpillMap()
            self.readings[reading.pin][rank] = reading
        self.whole_folders.update(dict.fromkeys(map(identity, receipt.whole_folders), rank))
        self._count(rank, receipt.documents)
        own_keys = {each.file.key for each in files}
        earlier_attempts = ledger.attempts.eventful.get(rank, ())[:-1]
        for written in self._checkpoints_of(earlier_attempts):
            if written.file.key not in own_keys:
                self._claim(rank, written)
        for written in files:
            self._claim(rank, written)

    def _update_digests(self, rank: int, attempt: Attempt | None, files: Sequence[Written]) -> None:
        started_at = attempt.started.at if attempt else None
        time = f"{rank}:{started_at},".encode()
        if files and all(has_version(each.stamp) for each in files):
            versions = sorted((each.file.key, each.stamp) for each in files)
            self.by_files.update(repr(versions).encode())
        else:
            self.by_files.update(time)
        self.by_times.update(time)

    def _note_setup(self, rank: int, setup: Setup, receipt: Receipt) -> None:
        code, files, variables = receipt.other_code, receipt.other_shared_files, receipt.variables
        lacked = receipt.lacked_paths, receipt.lacked_variables
        key = id(setup), lacked, *code.items(), *files.items(), *variables.items()
        if key not in self.setups:
            self.setups[key] = RanWith(setup, code, files, variables, *lacked, array("I"))
        self.setups[key].ranks.append(rank)

    def _checkpoints_of(self, attempts: Iterable[Attempt]) -> Iterable[Written]:
        """A step that resumes from checkpoints does not write the files of its earlier attempts again."""
        found = {}
        for attempt in attempts:
            receipt = self.receipts.get((attempt.started.rank, attempt.started.attempt))
            if receipt is None:
                continue
            for written in receipt.written:
                if written.role is Role.CHECKPOINT:
                    found[written.file.key] = replace(written, finished=True, stamp="")
        return found.values()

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
        if not written.by_earlier_step:
            self.last_step_folders.add(written.file.folder)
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
        or receipt.contested
        or receipt.written_twice
        or receipt.comparison
        or receipt.dropped
        or receipt.started_a_program
        or receipt.deaths
        or receipt.changed_files
        or receipt.empty_outputs
        or receipt.failed_inputs
        or receipt.documents.read == 0
    )
