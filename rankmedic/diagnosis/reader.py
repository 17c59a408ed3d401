"""Reads one logging folder. Asked again, it rereads only what has changed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from rankmedic.audit.records import StageRecords
from rankmedic.diagnosis.build import build_stage
from rankmedic.diagnosis.foreign import ForeignRanks
from rankmedic.diagnosis.state import Failure, RankStatus, rank_status
from rankmedic.diagnosis.stats import WHAT_IS_MISSING, StatsReader
from rankmedic.diagnosis.usage import usage_of
from rankmedic.diagnosis.view import StageView
from rankmedic.errors import StorageError
from rankmedic.journal.launch import last_launch
from rankmedic.journal.lease import Holder, live_holders
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.pins import read_pins
from rankmedic.journal.plan import StoredPlan, read_plan
from rankmedic.journal.receipts import ReceiptStore
from rankmedic.journal.sizes import input_bytes
from rankmedic.journal.store import JournalReader, read_heartbeats, stored_evidence
from rankmedic.model.events import Result
from rankmedic.model.messages import Heartbeat, StepStatus
from rankmedic.model.ranks import RankSet, RankTimes
from rankmedic.model.report import RankState
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import EXECUTOR, Launch, list_logs, read_markers
from rankmedic.text.redact import redact
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.verdicts.spec.model import Spec

BULK_FROM = 100
"""The world size from which the lighter S3 client repays its own start."""
MAX_EXCERPTS = 20_000
NEVER = -1.0
"""The launch time of a stage that is only planned."""


def open_launch(folder: Folder, plan: StoredPlan | None = None) -> tuple[Folder, Launch]:
    launch = last_launch(folder)
    if launch is None and plan:
        return folder, Launch(plan.stages[plan.own].world_size, NEVER, is_local_pool=False)
    if launch is None:
        raise StorageError(f"{folder.url} has no {EXECUTOR}, so its world_size is unknown")
    return folder.for_bulk_reads(EXECUTOR) if launch.world_size >= BULK_FROM else folder, launch


class StageReader:
    def __init__(self, folder: Folder, spec: Spec, slurm_logs: str | None = None, *, in_detail: bool = False) -> None:
        """`in_detail` adds what only `watch` and the page show: the stats of a foreign run, and each rank's excerpt."""
        self.plan = read_plan(folder)
        self.folder, launch = open_launch(folder, self.plan)
        self._receipts = ReceiptStore()
        self._launch, self._spec, self._in_detail = launch, spec, in_detail
        self._journal, self._stats = JournalReader(self.folder), StatsReader(self.folder)
        self._foreign = ForeignRanks(self.folder, launch, spec, slurm_logs, remember=in_detail)
        self._markers = RankTimes()
        self._was_supervised = False
        self._sized_pins: tuple[str, ...] = ()
        self._input_bytes: Sequence[int] = ()

    def read(self) -> StageView:
        if self._launch.at == NEVER:
            self.folder, self._launch = open_launch(self.folder, self.plan)
        folder, size = self.folder, self._launch.world_size
        ledger = self._journal.refresh()
        holders = live_holders(folder) if ledger.runs else []
        if holders and self._was_supervised:
            ends = (attempts[-1].ended for attempts in ledger.attempts.values())
            self._markers.update((end.rank, end.at) for end in ends if end and end.result is Result.SUCCEEDED)
        else:
            self._markers = read_markers(folder, size)
        self._was_supervised = bool(holders)
        completed = ledger.completed(self._markers)
        incomplete = [rank for rank in range(size) if rank not in completed]
        heartbeats = read_heartbeats(
            folder, [last for rank in incomplete if (last := ledger.last(rank)) and not last.ended]
        )
        ours = dict(self._supervised(ledger, incomplete, holders, heartbeats)) if ledger.runs and incomplete else {}
        if self._launch.at == NEVER:
            ours = dict.fromkeys(incomplete, RankState.WAITING if holders else RankState.NEVER_STARTED)
        excerpts: dict[int, str] = {}

        def others() -> Iterator[tuple[int, RankStatus]]:
            for rank, status in self._foreign.statuses([rank for rank in incomplete if rank not in ours]):
                if self._in_detail and isinstance(status, Failure) and len(excerpts) < MAX_EXCERPTS:
                    excerpts[rank] = status.verdict.excerpt
                # A fresh log looks alive, but only Slurm's jobs outlive their supervisor.
                is_dead = rank in ledger.attempts and not (ledger.has_scheduler_jobs or self._was_relaunched(ledger))
                yield rank, RankState.INTERRUPTED if status is RankState.RUNNING and is_dead else status

        runs = set(ledger.latest_runs().values())
        stage = build_stage(
            redact(folder.url), size, completed, chain(ours.items(), others()), ledger, runs, heartbeats
        )
        rebuilt = [f"{EXECUTOR} is damaged, so the number of ranks is the journal's."] * self._launch.is_rebuilt
        night = next((log.opened.night for log in reversed(ledger.runs.values())), None)
        stage = replace(
            stage, usage=usage_of(ledger, night), warnings=(*rebuilt, *self._foreign.warnings, *stage.warnings)
        )
        if self._in_detail and not (ledger.runs or self.plan):
            steps = self._stats.steps(completed, StepStatus.RUNNING if stage.running else StepStatus.SUCCESS)
            stage = replace(stage, steps=steps, warnings=(*stage.warnings, WHAT_IS_MISSING))
        if self._in_detail and holders and self._sized_pins != ledger.pins:
            pins = read_pins(folder, ledger.pins)
            self._sized_pins, self._input_bytes = ledger.pins, input_bytes(pins, size)
        times = RankTimes((rank, self._markers[rank]) for rank in completed)
        return StageView(stage, ledger, runs, times, heartbeats, excerpts, self._launch.at, self._input_bytes)

    def records(self, view: StageView) -> StageRecords:
        """Return what the audit needs of the stage, as it was when `view` was read."""
        size, markers = self._launch.world_size, view.completed
        return StageRecords(self.folder, size, view.ledger, markers, RankSet(markers), self._receipts)

    @property
    def began(self) -> float:
        """When the stage was first launched, as far as its folder tells."""
        opened = (log.opened.at for log in self._journal.ledger.runs.values())
        launched = math.inf if self._launch.at == NEVER else self._launch.at
        return min(opened, default=None) or min(launched, min(self._markers.values(), default=launched))

    @property
    def is_supervised_now(self) -> bool:
        return self._was_supervised

    def _was_relaunched(self, ledger: Ledger) -> bool:
        """Say whether someone has run the stage without a supervisor since the journal's last event."""
        return self._launch.at > max(ledger.written.values()) + 1

    def _supervised(
        self, ledger: Ledger, incomplete: list[int], holders: Sequence[Holder], heartbeats: Mapping[int, Heartbeat]
    ) -> Iterator[tuple[int, RankStatus]]:
        """Yield the ranks that the journal speaks for: not those that someone has run without a supervisor since."""
        held = {rank for rank in incomplete if any(holder.first <= rank <= holder.last for holder in holders)}
        logs = list_logs(self.folder, self._launch.world_size) if len(held) < len(incomplete) else {}
        relaunched, shares = self._was_relaunched(ledger), ledger.latest_runs()
        for rank in incomplete:
            live, last = rank in held, ledger.last(rank)
            is_current = last is not None and (not live or last.run in shares.values())
            attempts = ledger.of_run(rank, last.run) if last and is_current else []
            if ledger.reopened_since(rank, last) or (last and last.result is Result.SUCCEEDED):
                attempts = []  # its marker was removed, so it is to run again
            elif live:
                pass
            elif last is None:
                if relaunched or rank in logs or not any(first <= rank <= end for first, end in shares):
                    continue
            elif last.ended is None and ledger.has_scheduler_jobs and not relaunched:
                if logs.get(rank, 0) >= last.started.at - 1:  # its own log tells how it went on
                    continue
            elif last.ended is None and not relaunched:
                # Its supervisor was lost with it. Any error in its log is one that it had survived.
                yield rank, RankState.INTERRUPTED if rank in logs or rank in heartbeats else RankState.DIED_WITHOUT_LOG
                continue
            elif not ledger.has_last_word(last, logs.get(rank, 0)):
                continue
            queued = bool(last and ledger.runs[last.run].opened.queues) and rank not in heartbeats
            status = rank_status(
                attempts, supervised=live, queued=queued, outlives=ledger.has_scheduler_jobs and not relaunched
            )
            if last and isinstance(status, Failure) and self._spec is not load_spec():
                status = replace(status, verdict=classify(stored_evidence(self.folder, last), self._spec))
            yield rank, status
