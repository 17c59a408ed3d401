"""Executes the ranks of one stage on its engine."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from rankmedic.engines.base import Engine
from rankmedic.errors import StorageError
from rankmedic.journal.files import encode
from rankmedic.journal.store import Heartbeats, heartbeats_name
from rankmedic.model.events import Event
from rankmedic.model.messages import Heartbeat
from rankmedic.storage.layout import EXECUTOR
from rankmedic.storage.lookup import FileLookup
from rankmedic.supervision.loop import StageLoop
from rankmedic.supervision.run_skips import RunSkips
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.turns import Turns
from rankmedic.text.sealing import digest
from rankmedic.text.secrets import told_secrets


class Execution:
    def __init__(self, stage: Stage, settings: Settings) -> None:
        """Refuse work that cannot be run here. Nothing is started."""
        self._stage, self._settings = stage, settings
        self._make_engine = settings.engine_for(stage.workload.engine_config())
        self._job, self._description = stage.workload.pack(), stage.workload.describe()
        self._engine: Engine | None = None
        self._wrote_heartbeats = False
        self.loop: StageLoop | None = None

    def start(
        self,
        dropped: frozenset[str],
        lookup: FileLookup,
        on_event: Callable[[Event], None],
        keep_going: Callable[[], bool],
        turns: Turns,
        skips: RunSkips,
    ) -> StageLoop:
        stage, policy = self._stage, self._settings.policy
        job = replace(
            self._job,
            stage=digest(stage.folder.url),
            dropped=dropped,
            secrets=told_secrets(),
            stores_skipped=policy.store_skipped_documents,
            stall_timeout=policy.stall_timeout or None,
            rank_timeout=policy.rank_timeout or None,
        )
        stage.folder.write(EXECUTOR, self._description)
        self._engine = self._make_engine(job, stage.open_journal())
        assert stage.lease
        stage.lease.on_renew = self._write_heartbeats
        self.loop = StageLoop(
            stage,
            self._engine,
            self._settings,
            lookup,
            on_event=on_event,
            keep_going=keep_going,
            turns=turns,
            skips=skips,
        )
        self.loop.launch(stage.to_do)
        return self.loop

    @property
    def is_open(self) -> bool:
        return self._engine is not None

    def heartbeats(self) -> list[Heartbeat]:
        engine = self._engine
        return engine.heartbeats() if engine else []

    def close(self) -> None:
        if self._engine:
            self._engine.close()
            self._engine = None

    def remove_heartbeats(self) -> None:
        """Call it once the lease is released, since renewing that is what writes them."""
        journal = self._stage.journal
        if self._wrote_heartbeats and journal and not (self.loop and self.loop.running):
            self._wrote_heartbeats = False
            with suppress(StorageError):
                self._stage.workload.folder.remove(heartbeats_name(journal.invocation))

    def _write_heartbeats(self) -> None:
        journal = self._stage.journal
        if journal and (heartbeats := self.heartbeats()):
            self._wrote_heartbeats = True
            self._stage.workload.folder.write(
                heartbeats_name(journal.invocation), encode(Heartbeats(tuple(heartbeats)))
            )
