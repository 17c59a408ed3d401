"""All that the audit knows of one stage, read when it is first needed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.pins import read_pin
from rankmedic.journal.receipts import AttemptId, ReceiptStore
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Reading, Receipt, Role, Written
from rankmedic.storage.folder import Folder
from rankmedic.storage.spill import SpillMap
from rankmedic.text.clean import printable
from rankmedic.text.ranges import format_ranks, spans
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, enclosing_digests, identity

_MAX_REDO_SPANS = 50


@dataclass(eq=False)
class StageRecords:
    folder: Folder
    world_size: int
    ledger: Ledger
    markers: Mapping[int, float]
    completed: Set[int]
    store: ReceiptStore = field(default_factory=ReceiptStore)
    sources: Set[str] = frozenset()
    """The digests of the folders that the plan says it may read."""
    destinations: tuple[str, ...] = ()
    """The sealed folders that it writes to, where the pipeline is at hand."""
    number: int | None = None
    """Its place in a plan of several stages, from 1."""
    ancestors: list["StageRecords"] = field(default_factory=list)
    depends: list["StageRecords"] = field(default_factory=list)
    """The parents that the user named."""
    run_stages: list["StageRecords"] = field(default_factory=list)
    """All stages of its run."""

    @property
    def is_complete(self) -> bool:
        return len(self.completed) == self.world_size

    @property
    def is_command(self) -> bool:
        return bool(self.ledger.runs) and not any(log.opened.steps for log in self.ledger.runs.values())

    @cached_property
    def output_folders(self) -> frozenset[str]:
        """The digests of the folders that it is set to write to."""
        known = self.ledger.configured
        return frozenset(map(identity, known.setup.outputs if known else self.destinations))

    @property
    def is_taken_from(self) -> bool:
        """Say whether the pipeline empties a folder that the stage writes, so that a redo needs all ranks."""
        return bool(self.ledger.taken) or any(self.output_folders & each.ledger.taken.keys() for each in self.ancestors)

    @cached_property
    def receipts(self) -> Mapping[AttemptId, Receipt]:
        return self.store.read(self.folder, self.ledger)

    @cached_property
    def checked(self) -> Mapping[int, Receipt]:
        """The receipt of each completed rank that has one."""
        attempts = ((rank, self.completing_attempt(rank)) for rank in RankSet(self.completed))
        found = ((rank, self.receipts.get((rank, last.started.attempt))) for rank, last in attempts if last)
        return SpillMap((rank, receipt) for rank, receipt in found if receipt and receipt.final)

    @cached_property
    def unchecked(self) -> Set[int]:
        return RankSet(self.completed) - RankSet(self.checked)

    @cached_property
    def remarkable(self) -> Mapping[int, Receipt]:
        """The few of those receipts that tell of more than files read and written."""
        every = self.checked.items()
        return SpillMap(
            (rank, r)
            for rank, r in every
            if r.losses or r.skipped or r.sequences or r.removed or r.left_out or r.own_listings or r.doubts
        )

    @cached_property
    def outputs(self) -> Mapping[str, list[tuple[int, Written]]]:
        """The files of the completed ranks, by key."""
        found = SpillMap[str, list[tuple[int, Written]]]()
        for rank, receipt in self.checked.items():
            for written in (*self._resumed_from(rank, receipt), *receipt.written):
                claims = found.get(written.file.key, [])
                claims.append((rank, written))
                found[written.file.key] = claims
        return found

    @cached_property
    def folders_written(self) -> frozenset[str]:
        """The sealed folders that hold those files."""
        return frozenset(written.file.folder for claims in self.outputs.values() for _, written in claims)

    @cached_property
    def removed(self) -> set[str]:
        return {key for receipt in self.remarkable.values() for key in receipt.removed}

    @cached_property
    def readings(self) -> Mapping[str, Mapping[int, Reading]]:
        """What the completed ranks read, by pin and rank."""
        found: dict[str, SpillMap[int, Reading]] = defaultdict(SpillMap)
        for rank, receipt in self.checked.items():
            for reading in receipt.readings:
                found[reading.pin][rank] = reading
        return dict(found)

    @cached_property
    def pins(self) -> dict[str, Pin]:
        keys = dict.fromkeys((*self.ledger.pins, *self.readings))
        return {key: pin for key in keys if (pin := read_pin(self.folder, key))}

    @cached_property
    def version(self) -> str:
        """Changes whenever another attempt completes one of the ranks."""
        summed = sha256()
        for rank in RankSet(self.completed):
            attempt = self.completing_attempt(rank)
            summed.update(f"{rank}:{attempt and attempt.started.at},".encode())
        return summed.hexdigest()[:16]

    @cached_property
    def _read(self) -> tuple[set[str], set[str]]:
        folders = {each for receipt in self.checked.values() for each in receipt.folders_read}
        return folders, {each for receipt in self.checked.values() for each in receipt.trees_listed} | {*self.sources}

    def _resumed_from(self, rank: int, last: Receipt) -> Iterable[Written]:
        """Return the files of earlier attempts that a step which resumes from checkpoints did not write again."""
        attempts = self.ledger.attempts.eventful.get(rank, ())[:-1]
        earlier = (self.receipts.get((rank, each.started.attempt)) for each in attempts)
        files = (each for receipt in filter(None, earlier) for each in receipt.written if each.role is Role.CHECKPOINT)
        kept = {each.file.key: replace(each, finished=True) for each in files}
        for each in last.written if kept else ():
            kept.pop(each.file.key, None)
        return kept.values()

    def reads_from(self, folder_url: str) -> bool:
        folders, trees = self._read
        return digest(folder_url) in folders or not trees.isdisjoint(enclosing_digests(folder_url))

    def shares_output(self, other: "StageRecords", folder_url: str) -> bool:
        """Say whether both stages have the same output folder, which is this one or lies above it."""
        return not (self.output_folders & other.output_folders).isdisjoint(enclosing_digests(folder_url))

    def completing_attempt(self, rank: int) -> Attempt | None:
        return self.ledger.completing_attempt(rank, self.markers[rank])

    def alert(
        self, kind: AlertKind, text: str, ranks: Iterable[int] = (), *, certain: bool = False, redo: bool = False
    ) -> Alert:
        """Make an alert on this stage. With `redo`, it ends by saying how to run these ranks, or all, again."""
        named, value = tuple(sorted(set(ranks))), None
        if redo:
            can_be_partial = 0 < len(spans(named)) <= _MAX_REDO_SPANS and not self.is_taken_from
            value = format_ranks(named, separator=",") if can_be_partial else "all"
            value = f"{self.number}:{value}" if self.number else value
            text += f" {'To repair it' if certain else 'If the output is affected'}, run again with --redo {value}."
        where = redact(self.folder.url)
        return Alert(
            kind=kind, certain=certain, logging_dir=where, text=redact(printable(text)), ranks=named, redo=value
        )
