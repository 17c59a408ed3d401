"""Follows the submitted jobs until each has ended, with one `squeue` call a look."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from rankmedic.engines.jobs import exits_for
from rankmedic.engines.slurm.commands import UNSTARTED, Answer, Listed, Slurm
from rankmedic.engines.slurm.outcome import exits_of_job, with_other_nodes
from rankmedic.engines.slurm.spool import Spool
from rankmedic.errors import StorageError
from rankmedic.model.messages import Exit, Heartbeat, Start, State
from rankmedic.storage.folder import Folder
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact
from rankmedic.verdicts.tails import TAIL_BYTES, as_text

DOUBT_SECONDS = 20
"""How long a submission that got no answer may take to appear, and how long a job may wait for a hopeless reason."""
SETTLE_SECONDS = 2
"""For the files of a job that failed to arrive on a network disk."""

# squeue(1), JOB REASON CODES: those that waiting does not cure. InvalidAccount is not among them, because Slurm 23.11
# without slurmdbd shows it for jobs that go on to run.
HOPELESS = re.compile(
    r"DependencyNeverSatisfied|Partition(?:TimeLimit|NodeLimit|Config)|BadConstraints|MaxMemPerLimit|InvalidQOS"
    r"|(?:QOS|Assoc)Max\w+Per(?:Job|Node)(?:Limit)?|QOSMin\w+|(?:Account|QOS)NotAllowed"
)
_HELD_AFTER_A_RUN = ("SPECIAL_EXIT", "REQUEUE_HOLD")


@dataclass
class Batch:
    """One array."""

    spool: Spool
    number: int
    output: str
    jobs: dict[int, Sequence[Start]]
    """Those that have not ended, by index."""
    array: str | None
    since: float
    seen: dict[tuple[int, str], float] = field(default_factory=dict)
    """When a job was first seen in a condition that must last before it counts."""
    ended_by_us: dict[int, Listed] = field(default_factory=dict)


class Tracker:
    def __init__(self, slurm: Slurm) -> None:
        self.batches: list[Batch] = []
        self.spools: list[Spool] = []
        self.any_began = False
        self.unsettled = False
        """Whether the last look left something to look at again soon."""
        self.strays: list[str] = []
        """Jobs of ours that are still queued though they stand for no attempt."""
        self.spared: set[tuple[str, int]] = set()
        """The script and index of each job whose ranks this invocation leaves to a later one."""
        self._slurm = slurm

    @property
    def jobs(self) -> int:
        return sum(len(batch.jobs) for batch in self.batches)

    def heartbeats(self) -> list[Heartbeat]:
        return [
            heartbeat
            for b in list(self.batches)
            for index in list(b.jobs)
            for heartbeat in b.spool.heartbeats(b.number, index)
        ]

    def withdraw(self, batches: Iterable[Batch]) -> list[Exit]:
        """Take back the jobs that have not begun. The next look cancels them, as strays."""
        exits = []
        for batch in batches:
            for index in [index for index in batch.jobs if batch.spool.withdraw(batch.number, index)]:
                exits += exits_for(batch.jobs.pop(index), State.WITHDRAWN)
                self.strays.append(f"{batch.array}_{index}")
        return exits

    def look(self, now: float) -> list[Exit] | Answer:
        queue = self._slurm.queue()
        if isinstance(queue, Answer):
            return queue
        listed = {(job.array, job.index): job for job in queue}
        arrays = {job.script: job.array for job in queue}
        exits, over, doomed, self.unsettled = [], [], [], False
        for batch in self.batches:
            if not self._identify(batch, arrays):
                self.unsettled = True
                exits += self.withdraw([batch]) if now - batch.since >= DOUBT_SECONDS else []
                continue
            for index in batch.jobs:
                job = listed.get((str(batch.array), index))
                if job is None and (unstarted := listed.get((str(batch.array), UNSTARTED))):
                    job = None if batch.spool.record(batch.number, index) else unstarted
                self.any_began |= bool(job and job.node)
                if job is None or job.has_ended:
                    if (job and job.state == "COMPLETED") or self._lasts(batch, index, "ended", SETTLE_SECONDS, now):
                        over.append((batch, index, job))
                elif job.state in ("PENDING", *_HELD_AFTER_A_RUN) and (verdict := self._given_up(batch, job, now)):
                    batch.ended_by_us.setdefault(index, replace(job, state=verdict))
                    doomed.append(f"{job.array}_{index}")
        exits += self._close(over)
        followed, folders = self._followed(), tuple(f"{spool.path}/" for spool in self.spools)
        waiting = (job for job in queue if not job.has_ended and job.script.startswith(folders))
        waiting = (job for job in waiting if (job.script, job.index) not in self.spared)
        self.strays = [f"{job.array}_{job.index}" for job in waiting if (job.array, job.index) not in followed]
        if doomed or self.strays:
            self._slurm.cancel([*doomed, *self.strays])
            self.unsettled = True
        self.batches = [batch for batch in self.batches if batch.jobs]
        return exits

    def _followed(self) -> set[tuple[str | None, int]]:
        return {(batch.array, index) for batch in self.batches for index in batch.jobs}

    def _identify(self, batch: Batch, arrays: dict[str, str]) -> bool:
        if batch.array is None:
            records = (batch.spool.record(batch.number, index) for index in batch.jobs)
            batch.array = arrays.get(batch.spool.script(batch.number)) or next(
                (record.array for record in records if record and record.array), None
            )
        return batch.array is not None

    def _given_up(self, batch: Batch, job: Listed, now: float) -> State | None:
        """A job that Slurm has requeued is a failed attempt, and whether another follows is ours to decide."""
        if "launch" in job.reason and "held" in job.reason:
            return State.NOT_STARTED
        if job.restarts or job.state in _HELD_AFTER_A_RUN:
            return State.REQUEUED
        if HOPELESS.fullmatch(job.reason) and self._lasts(batch, job.index, job.reason, DOUBT_SECONDS, now):
            return State.REJECTED
        return None

    def _lasts(self, batch: Batch, index: int, condition: str, seconds: float, now: float) -> bool:
        lasted = now - batch.seen.setdefault((index, condition), now) >= seconds
        self.unsettled |= not lasted
        return lasted

    def _close(self, over: Sequence[tuple[Batch, int, Listed | None]]) -> list[Exit]:
        unclear = {str(batch.array) for batch, _, job in over if job is None or job.restarts}
        accounts = self._slurm.accounts(unclear) if unclear else {}
        exits = []
        for batch, index, job in over:
            account, ours = accounts.get((str(batch.array), index)), batch.ended_by_us.get(index)
            if job and job.restarts:
                first_run = account if account and account.state in ("NODE_FAIL", "PREEMPTED") else None
                job = first_run or ours or replace(job, state=State.REQUEUED)
            else:
                job = ours or job or (account if account and account.has_ended else None)
            record = batch.spool.record(batch.number, index)
            if record and (others := batch.spool.exits_of_other_nodes(batch.number, index)):
                record = with_other_nodes(record, others)
            starts = batch.jobs.pop(index)
            if record and {start.rank for start in starts} <= {each.rank for each in record.exits if each.succeeded}:
                out = ""
            elif ours and ours.state == State.REJECTED:
                out = f"Slurm kept the job waiting for a permanent reason: {ours.reason}"
            else:
                out = _out(batch, index)
            exits += exits_of_job(starts, record, batch.spool.heartbeats(batch.number, index), job, out)
        return exits


def _out(batch: Batch, index: int) -> str:
    fields = {"%%": "%", "%A": str(batch.array), "%a": str(index)}
    try:
        tail = Folder.open("/").tail(re.sub("%[%Aa]", lambda m: fields[m[0]], batch.output)[1:], TAIL_BYTES[0])
    except StorageError:
        return ""
    return redact(clean(as_text(tail))).strip() if tail else ""
