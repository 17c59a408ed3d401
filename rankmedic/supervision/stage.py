"""One stage's folder as a supervisor holds it: its lease, its journal, and which ranks are complete."""

import socket
from collections.abc import Callable, Collection, Set
from dataclasses import replace

from rankmedic.audit.records import StageRecords
from rankmedic.errors import PipelineError
from rankmedic.journal.launch import last_launch
from rankmedic.journal.lease import Lease
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.receipts import ReceiptStore
from rankmedic.journal.store import Journal, read_ledger
from rankmedic.model.engines import LocalConfig
from rankmedic.model.events import Closed, Event, Opened, Result, Warned
from rankmedic.model.messages import Item
from rankmedic.model.ranks import RankSet, RankTimes
from rankmedic.storage.layout import EXECUTOR, check_reachable, read_markers
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest
from rankmedic.workloads.base import Workload


class Stage:
    def __init__(self, workload: Workload, parents: list["Stage"], pipeline: str) -> None:
        """Refuse a stage that does not fit its folder. Nothing is written."""
        self.workload, self.parents, self.folder, self._pipeline = workload, parents, workload.folder, pipeline
        self.world_size = workload.world_size
        check_reachable(self.folder)
        launch = last_launch(self.folder)
        if launch and launch.world_size != self.world_size:
            raise PipelineError(
                f"{self.folder.url} belongs to a run with world_size {launch.world_size}, and the executor has "
                f"tasks={self.world_size}. Files would change rank: restore `tasks`, or use a new logging_dir."
            )
        self._damaged = [EXECUTOR] if launch and launch.is_rebuilt else []
        self.selected: Collection[int] = workload.ranks
        self.queues = not isinstance(workload.engine_config(), LocalConfig)
        self.depends: list[Stage] = []
        """The parents that the user named."""
        self.shared_inputs: set[str] | None = None
        """The only inputs whose pins it takes over from earlier stages. None is all."""
        self.setup = workload.setup()
        self.ledger, self.receipts = Ledger(), ReceiptStore()
        self.markers, self.completed = RankTimes(), RankSet()
        self.lease: Lease | None = None
        self.journal: Journal | None = None
        self.items_of: Callable[[int], tuple[Item, ...]] = lambda rank: ()
        self.blocked: str | None = None
        """Why the stage was not started."""
        self.run = ""
        self.flow_run: str | None = None
        self.command: str | None = None
        self.replay_command: str | None = None

    @property
    def is_complete(self) -> bool:
        return len(self.completed) == self.world_size

    @property
    def is_shared(self) -> bool:
        """Other machines run some of its ranks."""
        return len(self.workload.ranks) < self.world_size

    @property
    def left_open(self) -> set[int]:
        """The ranks whose last attempt has not ended, as a dead supervisor leaves them."""
        return {each.rank for each in self.ledger.attempts.unended() if each.rank in self.selected}

    @property
    def to_do(self) -> RankSet:
        left_open = self.left_open
        return RankSet(rank for rank in self.selected if rank not in self.completed or rank in left_open)

    @property
    def took_part(self) -> bool:
        attempts = self.ledger.attempts
        return bool(attempts.clean_by_run[self.run]) or any(
            own[-1].run == self.run for own in attempts.eventful.values()
        )

    def select(self, ranks: Set[int]) -> None:
        share = self.workload.ranks
        if outside := [rank for rank in ranks if rank not in share]:
            raise PipelineError(f"--ranks names {min(outside)}, but the ranks are {share[0]}-{share[-1]}")
        self.selected = ranks

    def hold(self) -> None:
        if self.lease is None:
            lease = Lease(self.folder, self.workload.ranks)
            lease.acquire()
            self.lease = lease
            self._damaged += sorted(lease.damaged)
            self.refresh()  # what was read without the lease may be out of date

    def release(self) -> None:
        if self.lease:
            self.lease.release()
            self.lease = None

    def wait_out_outages(self, seconds: float, give_up: Callable[[], object]) -> None:
        """Until this is called, a storage failure is taken for bad input, and is named in seconds."""
        self.folder = replace(self.folder, patience=seconds, give_up=give_up)
        if self.journal:
            self.journal.folder = self.folder

    def refresh(self) -> None:
        """Catch up with the folder."""
        if self.journal is None:
            self.ledger = read_ledger(self.folder)
        self.markers = read_markers(self.folder, self.world_size)
        self.recount()

    def recount(self) -> None:
        marked = self.ledger.completed(self.markers)
        if not self.workload.skips_completed:
            marked = RankSet(r for r in marked if r not in self.selected or self._succeeded_in_this_run(r))
        self.completed.clear()
        self.completed |= marked

    def open_journal(self) -> Journal:
        if self.journal is None:
            self.journal = Journal(self.folder, self.ledger, self.run)
            work = self.workload
            self.journal.record(
                Opened(
                    pipeline=self._pipeline,
                    host=socket.gethostname(),
                    engine=work.kind,
                    world_size=self.world_size,
                    first=work.ranks[0],
                    last=work.ranks[-1],
                    steps=work.steps,
                    queues=self.queues,
                    flow_run=self.flow_run,
                    command=self.command,
                    replay_command=self.replay_command,
                )
            )
        return self.journal

    def mend(self) -> None:
        """Write a damaged `executor.json` again, and say which damaged files the run does without."""
        damaged, self._damaged = self._damaged, []
        if EXECUTOR in damaged:
            self.folder.write(EXECUTOR, self.workload.describe())
        for name in damaged:
            self.warn(f"{name} was damaged and has been replaced. Nothing was lost with it.")

    def record(self, *events: Event) -> None:
        """Put events into the journal, and the journal into storage."""
        journal = self.open_journal()
        for event in events:
            journal.record(event)
        journal.flush()

    def close_run(self, closed: Closed) -> None:
        """Close the run here too if only an earlier invocation worked on this stage."""
        journal = self.journal or Journal(self.folder, self.ledger, self.run)
        journal.record(closed)
        journal.flush()

    def warn(self, text: str) -> None:
        self.open_journal().record(Warned(text=redact(printable(text))))

    def records(self) -> StageRecords:
        """Return the stage as it is now, for the audit."""
        ledger = read_ledger(self.folder) if self.is_shared and self.journal else self.ledger
        sources = frozenset(map(digest, self.workload.source_folders))
        completed = RankSet(rank for rank in self.completed if rank in self.markers)
        known = (self.receipts, sources, self.setup.outputs)
        return StageRecords(self.folder, self.world_size, ledger, self.markers, completed, *known)

    def _succeeded_in_this_run(self, rank: int) -> bool:
        last = self.ledger.last(rank)
        return last is not None and last.run == self.run and last.result is Result.SUCCEEDED
