"""What the supervisor holds for a stage, beside its state: its folder, its lease, its journal and its engine."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from rankmedic.audit.records import StageRecords
from rankmedic.audit.survey import Survey
from rankmedic.engines.base import Engine
from rankmedic.errors import PipelineError, StorageError
from rankmedic.journal.files import encode
from rankmedic.journal.launch import last_launch
from rankmedic.journal.lease import Lease
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.pins import read_pins
from rankmedic.journal.receipts import ReceiptStore
from rankmedic.journal.store import Heartbeats, Journal, heartbeats_name, read_ledger
from rankmedic.model.culprits import DocumentPosition
from rankmedic.model.engines import LocalConfig
from rankmedic.model.events import Closed, Event, Opened, Warned
from rankmedic.model.layout import PLAN
from rankmedic.model.messages import Heartbeat, Item
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet
from rankmedic.storage.layout import EXECUTOR, read_markers
from rankmedic.supervision.machine.events import RunEvent, Surveyed
from rankmedic.supervision.machine.state import StagePhase, StageState
from rankmedic.supervision.planner.checkpoints import logged_steps
from rankmedic.supervision.settings import Settings
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, seal, unsealed
from rankmedic.workloads.shared_files import versions_of

_VARIABLE = "--env "


class Stage:
    def __init__(self, state: StageState, settings: Settings, tell: Callable[[RunEvent], None]) -> None:
        """Refuse a stage that does not fit its folder. Nothing is written. `tell` leads to the state machine."""
        workload = state.workload
        self.state = state
        self.tell = tell
        self._settings = settings
        self.workload = workload
        self.folder = workload.folder
        self.url = state.url
        self.setup = workload.setup
        launch = last_launch(self.folder)
        has_grown = launch and workload.follows_its_input and launch.world_size < self.state.world_size
        if launch and launch.world_size != self.state.world_size and not has_grown:
            raise PipelineError(
                f"{self.url} belongs to a run with world_size {launch.world_size}, and the executor has "
                f"tasks={self.state.world_size}. Files would change rank: restore `tasks`, or use a new logging_dir."
            )
        self.spec = settings.spec
        self.night = settings.night
        self.logged_steps = logged_steps(workload.step_logging, settings)
        self.shared_files: dict[str, str] = {}
        """The version of each shared file, by URL, as of the last look."""
        self.variable_versions: dict[str, str] = {}
        """A digest of each variable of `--env`, by the name that it has among the stage's settings."""
        self.shared_inputs: set[str] | None = None
        """The keys of the inputs whose pins it may take over from earlier stages, or None for all inputs."""
        self.receipts = ReceiptStore()
        self._surveyed: Survey | None = Survey(self.receipts.known)
        self.unsettled: set[int] = set()
        """The failed ranks whose files have yet to be looked for."""
        self.lease: Lease | None = None
        self.journal: Journal | None = None
        self.engine: Engine | None = None
        self.items_of: Callable[[int], tuple[Item, ...]] = lambda rank: ()
        self.input_bytes: Sequence[int] = ()
        self.inherited_skips: tuple[DocumentPosition, ...] = ()
        self._damaged = [EXECUTOR] if launch and launch.is_rebuilt else []
        self._is_removed = False
        self._wrote_heartbeats = False

    @property
    def ledger(self) -> Ledger:
        return self.state.ledger

    @property
    def has_checkpoints(self) -> bool:
        return bool(self.logged_steps) or self.workload.keeps_checkpoints

    @property
    def queues(self) -> bool:
        return not isinstance(self.workload.config, LocalConfig)

    def look_at_shared_files(self) -> None:
        """Note their versions. Call this only when the stage's turn has come, since an earlier stage may write one."""
        includes = self._settings.includes or filter(None, map(unsealed, self.ledger.declared.includes))
        self.shared_files = versions_of(dict.fromkeys((*self.workload.shared_files, *includes)))
        self.setup = replace(self.setup, shared_files={seal(url): each for url, each in self.shared_files.items()})

    def look_at_variables(self) -> None:
        """Note those of `--env`. If ranks are to run, that includes any that only the last run was given.

        A secret is masked first, so that it cannot be guessed from its digest, and a renewed one changes nothing.
        """
        names = list(self._settings.variables)
        if self.state.to_do and self.ledger.configured:
            settings = self.ledger.configured.setup.arguments
            names += [each.removeprefix(_VARIABLE) for each in settings if each.startswith(_VARIABLE)]
        for name in names:
            self.variable_versions[_VARIABLE + name] = digest(redact(f"{name}={os.environ.get(name, '')}"))[:10]
        self.setup = replace(self.setup, arguments=self.setup.arguments | self.variable_versions)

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
        # The heartbeats are removed after the lease is released, since each renewal of the lease writes them.
        # They stay if jobs go on, since those are judged by them later.
        if self._wrote_heartbeats and not (self.state.queue and self.state.queue.running):
            self._wrote_heartbeats = False
            with suppress(StorageError):
                replace(self.folder, patience=0).remove(heartbeats_name(self.state.invocation))

    def is_removed(self) -> bool:
        """Say whether the logging folder was removed after the stage ended. Nothing may then be written there."""
        if self.state.phase is StagePhase.DONE and not self._is_removed:
            self._is_removed = self.folder.info(PLAN) is None
        return self._is_removed

    def refresh(self) -> None:
        ledger = self.ledger if self.journal else read_ledger(self.folder)
        self.tell(Surveyed(self.state, ledger, read_markers(self.folder, self.state.world_size)))

    def open_journal(self) -> Journal:
        if self.journal is None:
            work, settings = self.workload, self._settings
            self.journal = Journal(self.folder, self.ledger, self.state.run)
            self.state.invocation = self.journal.invocation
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
                    task_ids=work.task_ids,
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
        self.journal = self.journal or Journal(self.folder, self.ledger, self.state.run)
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
        ledger = read_ledger(self.folder) if self.state.is_shared and self.journal else self.ledger
        sources = frozenset(map(digest, self.workload.source_folders))
        completed = RankSet(rank for rank in self.state.completed if rank in self.state.markers)
        return StageRecords(
            folder=self.folder,
            world_size=self.state.world_size,
            ledger=ledger,
            markers=self.state.markers,
            completed=completed,
            store=self.receipts,
            sources=sources,
            destinations=self.setup.outputs,
            surveyed=self._hand_over_survey(completed),
        )

    def survey_ended_ranks(self) -> None:
        """Do a part of the audit ahead, for the ranks from 0 on that have succeeded and brought their receipts."""
        survey = self._surveyed
        if survey is None:
            return
        while len(survey) in self.state.completed:
            rank = len(survey)
            attempts = self.ledger.attempts.get(rank, ())
            is_at_hand = all((rank, each.started.attempt) in survey.receipts for each in attempts[:-1])
            if not (attempts and is_at_hand and self.receipts.has_taken(rank, attempts[-1].started.attempt)):
                return
            survey.add(rank, attempts[-1], self.ledger)

    def _hand_over_survey(self, completed: RankSet) -> Survey | None:
        """Give the survey away, once, to the first audit of the complete stage, which finishes it."""
        if self.state.is_shared or len(completed) < self.state.world_size or self.engine:
            return None
        survey, self._surveyed = self._surveyed, None
        return survey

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
            replace(self.folder, patience=0).write(heartbeats_name(self.state.invocation), content)
