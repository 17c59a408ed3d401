"""A stage together with what the supervisor holds for it: its folder, its lease, its journal and its engine."""

import socket
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Self

from rankmedic.audit.records import StageRecords
from rankmedic.engines.base import Engine
from rankmedic.errors import PipelineError, StorageError
from rankmedic.journal.files import encode
from rankmedic.journal.launch import last_launch
from rankmedic.journal.lease import Lease
from rankmedic.journal.pins import read_pins
from rankmedic.journal.receipts import ReceiptStore
from rankmedic.journal.store import Heartbeats, Journal, heartbeats_name, read_ledger
from rankmedic.model.culprits import Place
from rankmedic.model.engines import LocalConfig
from rankmedic.model.events import Closed, Event, Opened, Warned
from rankmedic.model.layout import PLAN
from rankmedic.model.messages import Heartbeat, Item
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet
from rankmedic.storage.layout import EXECUTOR, read_markers
from rankmedic.supervision.events import RunEvent, Surveyed
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.state import StagePhase, StageState
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest
from rankmedic.workloads.base import Workload


class Stage(StageState):
    def __init__(
        self,
        workload: Workload,
        number: int,
        parents: Sequence[Self],
        settings: Settings,
        tell: Callable[[RunEvent], None],
    ) -> None:
        """Refuse a stage that does not fit its folder. Nothing is written. `tell` leads to the state machine."""
        super().__init__(workload=workload, number=number, selected=workload.ranks, parents=parents)
        self.folder, self.setup, self.tell, self._settings = workload.folder, workload.setup, tell, settings
        launch = last_launch(self.folder)
        has_grown = launch and workload.follows_its_input and launch.world_size < self.world_size
        if launch and launch.world_size != self.world_size and not has_grown:
            raise PipelineError(
                f"{self.url} belongs to a run with world_size {launch.world_size}, and the executor has "
                f"tasks={self.world_size}. Files would change rank: restore `tasks`, or use a new logging_dir."
            )
        self.spec = settings.spec
        self.depends: Sequence[Stage] = ()
        """The parents that the user named."""
        self.shared_inputs: set[str] | None = None
        """The only inputs whose pins it takes over from earlier stages. None is all."""
        self.claimed: dict[str, Pin] = {}
        """Under `--only-new`, the files of each input that are this night's."""
        self.receipts = ReceiptStore()
        self.lease: Lease | None = None
        self.journal: Journal | None = None
        self.engine: Engine | None = None
        self.items_of: Callable[[int], tuple[Item, ...]] = lambda rank: ()
        self.input_bytes: Sequence[int] = ()
        self.inherited_skips: tuple[Place, ...] = ()
        self._damaged = [EXECUTOR] if launch and launch.is_rebuilt else []
        self._is_removed = self._wrote_heartbeats = False

    @property
    def queues(self) -> bool:
        return not isinstance(self.workload.config, LocalConfig)

    def select(self, ranks: Set[int]) -> None:
        share = self.workload.ranks
        if outside := [rank for rank in ranks if rank not in share]:
            raise PipelineError(f"--ranks names {min(outside)}, but the ranks are {share[0]}-{share[-1]}")
        self.selected = ranks

    def hold(self) -> None:
        if self.lease is None:
            lease = Lease(self.folder, self.workload.ranks, self._write_heartbeats)
            lease.acquire()
            self.lease = lease
            self._damaged += sorted(lease.damaged)
            self.refresh()  # what was read without the lease may be out of date

    def release(self) -> None:
        if self.lease:
            self.lease.release()
            self.lease = None
        # After the lease, since renewing that is what writes them. Jobs that go on are judged by them later.
        if self._wrote_heartbeats and not (self.queue and self.queue.running):
            self._wrote_heartbeats = False
            with suppress(StorageError):
                replace(self.folder, patience=0).remove(heartbeats_name(self.invocation))

    def is_removed(self) -> bool:
        """Say whether the logging folder was removed after the stage ended. Nothing may then be written there."""
        if self.phase is StagePhase.DONE and not self._is_removed:
            self._is_removed = self.folder.info(PLAN) is None
        return self._is_removed

    def refresh(self) -> None:
        ledger = self.ledger if self.journal else read_ledger(self.folder)
        self.tell(Surveyed(self, ledger, read_markers(self.folder, self.world_size)))

    def open_journal(self) -> Journal:
        if self.journal is None:
            work, settings = self.workload, self._settings
            self.journal = Journal(self.folder, self.ledger, self.run)
            self.invocation = self.journal.invocation
            self.journal.record(
                Opened(
                    pipeline=settings.name,
                    host=socket.gethostname(),
                    engine=work.kind,
                    world_size=work.world_size,
                    first=work.ranks[0],
                    last=work.ranks[-1],
                    steps=work.steps,
                    queues=self.queues,
                    flow_run=settings.flow_run,
                    night=settings.night,
                    command=settings.command,
                    replay_command=settings.replay_command,
                )
            )
        return self.journal

    def record(self, *records: Event) -> None:
        """Put records into the journal, and the journal into storage."""
        journal = self.open_journal()
        for record in records:
            journal.record(record)
        if not self.is_removed():
            journal.flush()

    def close_run(self, closed: Closed) -> None:
        """Close the run here too if only an earlier invocation worked on this stage."""
        self.journal = self.journal or Journal(self.folder, self.ledger, self.run)
        self.record(closed)

    def warn(self, text: str) -> None:
        self.open_journal().record(Warned(text=redact(printable(text))))

    def mend(self) -> None:
        """Write a damaged `executor.json` again, and say which damaged files the run does without."""
        damaged, self._damaged = self._damaged, []
        if EXECUTOR in damaged:
            self.folder.write(EXECUTOR, self.workload.description)
        for name in damaged:
            self.warn(f"{name} was damaged and has been replaced. Nothing was lost with it.")

    def records(self) -> StageRecords:
        """Return the stage as it is now, for the audit."""
        ledger = read_ledger(self.folder) if self.is_shared and self.journal else self.ledger
        sources = frozenset(map(digest, self.workload.source_folders))
        completed = RankSet(rank for rank in self.completed if rank in self.markers)
        known = (self.receipts, sources, self.setup.outputs)
        return StageRecords(self.folder, self.world_size, ledger, self.markers, completed, *known)

    def pins(self) -> list[Pin]:
        return read_pins(self.folder, self.ledger.pins)

    def heartbeats(self) -> list[Heartbeat]:
        engine = self.engine
        return engine.heartbeats() if engine else []

    def close_engine(self) -> None:
        engine, self.engine = self.engine, None
        if engine:
            engine.close()

    def _write_heartbeats(self) -> None:
        """The lease's thread calls this, and must not wait for storage."""
        if heartbeats := self.heartbeats():
            self._wrote_heartbeats = True
            content = encode(Heartbeats(tuple(heartbeats)))
            replace(self.folder, patience=0).write(heartbeats_name(self.invocation), content)
