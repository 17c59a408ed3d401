"""All that the audit knows of one stage, read when it is first needed."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from rankmedic.audit.survey import Survey
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.manifest import Baseline, read_baseline
from rankmedic.journal.pins import read_pin
from rankmedic.journal.receipts import AttemptId, ReceiptStore
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Setup
from rankmedic.model.messages import State
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Reading, Receipt, Role, Written
from rankmedic.storage.folder import Folder
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.clean import printable
from rankmedic.text.ranges import format_ranks, spans
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, enclosing_digests, identity, shown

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
        return self.ledger.is_command

    @property
    def setup(self) -> Setup:
        return self.ledger.configured.setup if self.ledger.configured else Setup(outputs=self.destinations)

    @cached_property
    def output_folders(self) -> frozenset[str]:
        """The digests of the folders that it is set to write to."""
        return frozenset(map(identity, self.setup.outputs))

    @property
    def main_outputs(self) -> list[str]:
        return [each for each in self.setup.outputs if each not in self.setup.side_outputs]

    @cached_property
    def hides_output(self) -> bool:
        return self.setup.hides_output or any(each.started_a_program for each in self.noteworthy.values())

    @property
    def folders_to_baseline(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.ledger.declared.output_dirs, *self.setup.own_outputs)))

    @cached_property
    def listed_folders(self) -> tuple[str, ...]:
        """The sealed folders in which every new file is taken for the stage's output, since Python may not see all."""
        if self.setup.own_outputs and (self.setup.hides_output or any(map(self._is_blind, self.receipts.values()))):
            return self.folders_to_baseline
        return self.ledger.declared.output_dirs

    @cached_property
    def baseline(self) -> Baseline:
        return read_baseline(self.folder) if self.folders_to_baseline else Baseline()

    @property
    def is_taken_from(self) -> bool:
        """Say whether the pipeline empties a folder that the stage writes, so that a redo needs all ranks."""
        return bool(self.ledger.taken) or any(self.output_folders & each.ledger.taken.keys() for each in self.ancestors)

    @cached_property
    def receipts(self) -> Mapping[AttemptId, Receipt]:
        return self.store.read(self.folder, self.ledger)

    @cached_property
    def checked(self) -> Survey:
        survey = Survey(self.receipts)
        for rank in RankSet(self.completed):
            survey.add(rank, self.completing_attempt(rank), self._checkpoints_of_earlier_attempts(rank))
        return survey

    @cached_property
    def unchecked(self) -> Set[int]:
        return RankSet(self.completed) - RankSet(self.checked)

    @property
    def noteworthy(self) -> Mapping[int, Receipt]:
        return self.checked.noteworthy

    @property
    def outputs(self) -> Mapping[str, list[tuple[int, Written]]]:
        return self.checked.outputs

    @property
    def folders_written(self) -> Set[str]:
        return self.checked.folders.keys()

    @cached_property
    def removed(self) -> set[str]:
        return {key for receipt in self.noteworthy.values() for key in receipt.removed}

    @property
    def readings(self) -> Mapping[str, Mapping[int, Reading]]:
        return self.checked.readings

    @cached_property
    def pins(self) -> dict[str, Pin]:
        keys = dict.fromkeys((*self.ledger.pins, *self.readings))
        return {key: pin for key in keys if (pin := read_pin(self.folder, key))}

    @cached_property
    def version(self) -> str:
        """A digest of the output files with their versions. Where those are not known, it takes the attempt's time."""
        return (self.checked.by_times if self.hides_output else self.checked.by_files).hexdigest()[:16]

    @property
    def manifest_version(self) -> str:
        declared = self.ledger.declared
        return digest(repr((self.version, declared.output_dirs, declared.leftovers.value)))

    @property
    def has_current_manifest(self) -> bool:
        return self.ledger.published.version == self.manifest_version

    @cached_property
    def _read(self) -> tuple[set[str], set[str]]:
        folders = {each for receipt in self.checked.values() for each in receipt.folders_read}
        return folders, {each for receipt in self.checked.values() for each in receipt.trees_listed} | {*self.sources}

    def _is_blind(self, receipt: Receipt) -> bool:
        return receipt.started_a_program or (receipt.final and not receipt.written and bool(receipt.documents.read))

    def _checkpoints_of_earlier_attempts(self, rank: int) -> Iterable[Written]:
        """A step that resumes from checkpoints does not write their files again."""
        attempts = self.ledger.attempts.eventful.get(rank, ())[:-1]
        earlier = (self.receipts.get((rank, each.started.attempt)) for each in attempts)
        files = (each for receipt in filter(None, earlier) for each in receipt.written if each.role is Role.CHECKPOINT)
        return {each.file.key: replace(each, finished=True, stamp="") for each in files}.values()

    def receipt_of(self, attempt: Attempt) -> Receipt:
        return self.store.of(self.folder, self.ledger, attempt)

    def is_named(self, written: Written) -> bool:
        """Say whether the file lies below a folder that a step or the user names as output."""
        folders = (*self.setup.outputs, *self.ledger.declared.output_dirs)
        return any(_lies_below(written, each) for each in folders if each)

    def is_excluded(self, written: Written) -> bool:
        """Say whether the nearest output folder above the file holds only the documents that filters left out."""
        above = (each for each in self.setup.outputs if _lies_below(written, each))
        return max(above, key=lambda each: len(shown(each)), default=None) in self.setup.side_outputs

    def may_write(self, written: Written) -> bool:
        """Say whether the file lies where the stage writes now. The user's own code may write anywhere."""
        return self.is_named(written) or written.role is Role.OWN or self.is_command

    def is_output(self, written: Written) -> bool:
        """Where the stage names its output, the files that the user's code writes elsewhere are caches and the like."""
        is_told = bool(self.main_outputs or self.ledger.declared.output_dirs)
        return written.role is not Role.OWN or not is_told or self.is_named(written)

    def may_have_written_unseen(self, attempt: Attempt) -> bool:
        if attempt.ended and attempt.ended.state in (State.REJECTED, State.NOT_STARTED, State.TRIAL_PASSED):
            return False
        has_no_output = bool(self.setup.own_steps) and not (self.main_outputs or self.outputs)
        return self.setup.hides_output or has_no_output or self.receipt_of(attempt).started_a_program

    def ran_in_company(self, attempts: Iterable[AttemptId]) -> bool:
        """Say whether any other rank may have been writing while one of these attempts ran."""
        ids = set(attempts)
        own = (each for rank, _ in ids for each in self.ledger.attempts[rank] if (rank, each.started.attempt) in ids)
        is_alone = len(self.ledger.latest_runs()) == 1 and all(a.ended and a.ended.together == 1 for a in own)
        return not (is_alone and len(ids) == 1) and len({rank for rank, _ in ids}) < self.world_size

    def step_name(self, place: int) -> str:
        steps = next((log.opened.steps for log in reversed(self.ledger.runs.values())), ())
        return f"step {place + 1}" + (f" ({steps[place].label})" if place < len(steps) else "")

    def writes_below(self, url: str, lookup: FileLookup) -> bool:
        return any(f"{lookup.real_url(each)}/".startswith(f"{url}/") for each in self.folders_written)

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


def _lies_below(written: Written, folder: str) -> bool:
    return f"{shown(written.file.folder)}/".startswith(f"{shown(folder)}/")
