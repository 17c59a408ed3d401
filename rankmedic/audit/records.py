"""All that the audit knows of one stage, read when it is first needed."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from rankmedic.audit.changes_in_calls import ChangesInCalls, changes_in_calls
from rankmedic.audit.periods import Periods, open_period, with_slack
from rankmedic.audit.survey import Survey
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger, left_out
from rankmedic.journal.manifest import Baseline, read_baseline
from rankmedic.journal.pins import read_pin
from rankmedic.journal.receipts import AttemptId, ReceiptStore
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Setup
from rankmedic.model.locations import Sealed
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Reading, Receipt, Role, Written
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.folder import Folder
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.clean import printable
from rankmedic.text.ranges import format_ranks, spans
from rankmedic.text.redact import redact
from rankmedic.text.sealing import (
    depth,
    digest,
    enclosing_digests,
    identity,
    lies_below,
    shown,
)
from rankmedic.text.words import some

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
    destinations: tuple[Sealed, ...] = ()
    """The folders that it writes to, where the pipeline is at hand."""
    surveyed: Survey | None = None
    """The survey of its first ranks, if their receipts were gone through as they ended."""
    number: int | None = None
    """Its place in a plan of several stages, from 1."""
    find_ancestors: Callable[[], list["StageRecords"]] = list
    depends: list["StageRecords"] = field(default_factory=list)
    """The parents that the user named."""
    run_stages: list["StageRecords"] = field(default_factory=list)
    """All stages of its run."""

    @property
    def ancestors(self) -> list["StageRecords"]:
        return self.find_ancestors()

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
    def main_outputs(self) -> list[Sealed]:
        return [each for each in self.setup.outputs if each not in self.setup.side_outputs]

    @cached_property
    def hides_output(self) -> bool:
        return self.setup.hides_output or any(each.started_a_program for each in self.noteworthy.values())

    @cached_property
    def may_write_unseen_because(self) -> str | None:
        """Why a step may write without Python's knowledge. It is a guess, and no evidence."""
        if self._has_started_a_program():
            return "a step starts a program"
        if self.setup.hides_output and not self.is_command:
            return f"the code imports {some(self.setup.storage_libraries, 3) or 'a storage library'}"
        return None

    def _has_started_a_program(self) -> bool:
        """Say whether any attempt did, including those that failed."""
        if any(receipt.started_a_program for receipt in self.noteworthy.values()):
            return True
        for rank, attempts in self.ledger.attempts.eventful.items():
            for attempt in attempts:
                receipt = self.receipts.get((rank, attempt.started.attempt))
                if receipt and receipt.started_a_program:
                    return True
        return False

    @cached_property
    def unseen_because(self) -> str | None:
        """Why the stage's output cannot be seen at all. Where it names a folder for that, it can."""
        if self.main_outputs or self.listed_folders:
            return None
        if self.is_command:
            return "the command has no --output"
        if self.setup.own_steps and not self.outputs:
            return "no step names an output folder, and Python saw no file being written"
        reason = self.may_write_unseen_because
        if reason and not self.checked.last_step_folders:
            return f"no step names an output folder, the last one wrote no file that Python saw, and {reason}"
        return None

    @property
    def folders_to_baseline(self) -> tuple[Sealed, ...]:
        return tuple(dict.fromkeys((*self.ledger.declared.output_dirs, *self.setup.own_outputs)))

    @cached_property
    def listed_folders(self) -> tuple[Sealed, ...]:
        """The folders in which every new file is taken for the stage's output, since Python may not see all."""
        if not self.setup.own_outputs:
            return self.ledger.declared.output_dirs
        if self.setup.hides_output or any(map(self._may_omit_files, self.receipts.values())):
            return self.folders_to_baseline
        return self.ledger.declared.output_dirs

    @cached_property
    def baseline(self) -> Baseline:
        return read_baseline(self.folder) if self.folders_to_baseline else Baseline()

    @cached_property
    def periods(self) -> Periods:
        """When any of its attempts can have written a file."""
        return Periods(with_slack(open_period(each)) for own in self.ledger.attempts.values() for each in own)

    @property
    def dropped(self) -> set[str]:
        return left_out(self.ledger, (each.ledger for each in self.run_stages))

    @property
    def has_output_moved_away(self) -> bool:
        """Say whether the pipeline empties a folder that the stage writes, so that a redo needs all ranks."""
        return bool(self.ledger.taken) or any(self.output_folders & each.ledger.taken.keys() for each in self.ancestors)

    @cached_property
    def receipts(self) -> Mapping[AttemptId, Receipt]:
        return self.store.read(self.folder, self.ledger)

    @cached_property
    def checked(self) -> Survey:
        survey = self.surveyed or Survey({})
        survey.receipts = self.receipts
        for rank in islice(RankSet(self.completed), len(survey), None):
            survey.add(rank, self.completing_attempt(rank), self.ledger)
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
    def folders_written(self) -> Set[Sealed]:
        return self.checked.folders.keys()

    @cached_property
    def removed(self) -> set[str]:
        return {key for receipt in self.noteworthy.values() for key in receipt.removed}

    @cached_property
    def changes_in_calls(self) -> ChangesInCalls:
        if not any(receipt.changed_files for receipt in self.noteworthy.values()):
            return ChangesInCalls()
        readings = (reading for each in self.readings.values() for reading in each.values())
        with_work = sum(bool(reading.files) for reading in readings) or len(self.checked)
        return changes_in_calls(self.noteworthy, with_work, has_output=bool(self.setup.outputs))

    def was_left_by_a_call(self, key: str, stamp: str) -> bool:
        """Say whether the file is as a command of this run left it. The stamp of one that is gone is empty."""
        for stage in self.run_stages or [self]:
            for left in stage.changes_in_calls.left.get(key, ()):
                if is_same_state(left, stamp):
                    return True
        return False

    @property
    def readings(self) -> Mapping[str, Mapping[int, Reading]]:
        return self.checked.readings

    @cached_property
    def pins(self) -> dict[str, Pin]:
        pins = {}
        for key in dict.fromkeys((*self.ledger.pins, *self.readings)):
            if pin := read_pin(self.folder, key):
                pins[key] = pin
        return pins

    @property
    def version(self) -> str:
        """A digest of the output files with their versions. Where those are not known, it takes the attempt's time."""
        version = (self.checked.by_times if self.hides_output else self.checked.by_files).hexdigest()[:16]
        if moved := self.ledger.own_files_moved:  # that changes the output, even if no rank runs
            return digest(f"{version} {max(moved.values())}")[:16]
        return version

    @property
    def manifest_version(self) -> str:
        declared = self.ledger.declared
        return digest(repr((self.version, declared.output_dirs, declared.leftovers.value)))

    @property
    def has_current_manifest(self) -> bool:
        return self.ledger.published.version == self.manifest_version

    @cached_property
    def _folders_and_trees_read(self) -> tuple[set[str], set[str]]:
        folders = {each for receipt in self.checked.values() for each in receipt.folders_read}
        trees = {each for receipt in self.checked.values() for each in receipt.trees_listed}
        return folders, trees.union(self.sources)

    def _may_omit_files(self, receipt: Receipt) -> bool:
        return receipt.started_a_program or (receipt.final and not receipt.written and bool(receipt.documents.read))

    def receipt_of(self, attempt: Attempt) -> Receipt:
        return self.store.of(self.folder, self.ledger, attempt)

    def is_named(self, written: Written) -> bool:
        """Say whether the file lies below a folder that a step or the user names as output."""
        folders = (*self.setup.outputs, *self.ledger.declared.output_dirs)
        return any(lies_below(written.file.folder, each) for each in folders if each)

    def is_excluded(self, written: Written) -> bool:
        return is_side_output(written.file.folder, self.setup)

    def may_write(self, written: Written) -> bool:
        """Say whether the file lies where the stage writes now. The user's own code may write anywhere."""
        return self.is_named(written) or written.role is Role.OWN or self.is_command

    def is_output(self, written: Written) -> bool:
        """Where the stage names its output, the files that the user's code writes elsewhere are caches and the like."""
        names_its_output = bool(self.main_outputs or self.ledger.declared.output_dirs)
        return written.role is not Role.OWN or not names_its_output or self.is_named(written)

    def step_name(self, place: int) -> str:
        steps = next((log.opened.steps for log in reversed(self.ledger.runs.values())), ())
        if place < len(steps):
            return f"step {place + 1} ({steps[place].label})"
        return f"step {place + 1}"

    def writes_below(self, url: str, lookup: FileLookup) -> bool:
        """Say whether it has written to this folder or below, or is set to. It may have had nothing to write."""
        folders = (*self.folders_written, *self.setup.outputs)
        return any(f"{lookup.real_url(each)}/".startswith(f"{url}/") for each in folders)

    def reads_from(self, folder_url: str) -> bool:
        folders, trees = self._folders_and_trees_read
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
        named = tuple(sorted(set(ranks)))
        value = None
        if redo:
            value = self._redo_value(named)
            text += f" {'To repair it' if certain else 'If the output is affected'}, run again with --redo {value}."
        where = redact(self.folder.url)
        return Alert(
            kind=kind, certain=certain, logging_dir=where, text=redact(printable(text)), ranks=named, redo=value
        )

    def _redo_value(self, ranks: tuple[int, ...]) -> str:
        """Return the value of `--redo` that runs these ranks again, or the whole stage if a part will not do."""
        if 0 < len(spans(ranks)) <= _MAX_REDO_SPANS and not self.has_output_moved_away:
            value = format_ranks(map(self.ledger.numbering.number, ranks), separator=",")
        else:
            value = "all"
        return f"{self.number}:{value}" if self.number else value


def is_same_state(one: str, other: str) -> bool:
    """Compare two stamps of a file, where an empty one means that the file is not there."""
    if one and other:
        return not stamps_differ(one, other)
    return not one and not other


def is_side_output(location: Sealed, setup: Setup) -> bool:
    """Say whether the nearest output folder above it holds only the documents that filters left out."""
    above = sorted((each for each in setup.outputs if lies_below(location, each)), key=depth)
    return bool(above) and above[-1] in setup.side_outputs


def names_of(files: Iterable[Written], limit: int) -> str:
    return some(sorted({each.file.key: shown(each.file) for each in files}.values()), limit)
