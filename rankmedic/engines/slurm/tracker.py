"""Follows the submitted jobs until each has ended, with one `squeue` call a look."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rankmedic.engines.jobs import exits_for
from rankmedic.engines.slurm.commands import HELD_AFTER_A_RUN, UNSTARTED, Answer, Listed, Slurm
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
"""How long the files of a failed job get to arrive on a network disk."""

# squeue(1), JOB REASON CODES: those that waiting does not cure. InvalidAccount is not among them, because Slurm 23.11
# without slurmdbd shows it for jobs that go on to run.
HOPELESS = re.compile(
    r"DependencyNeverSatisfied|Partition(?:TimeLimit|NodeLimit|Config)|BadConstraints|MaxMemPerLimit|InvalidQOS"
    r"|(?:QOS|Assoc)Max\w+Per(?:Job|Node)(?:Limit)?|QOSMin\w+|(?:Account|QOS)NotAllowed"
)


def why_hopeless(job: Listed) -> str:
    return f"Slurm kept the job waiting for a permanent reason: {job.reason}"


@dataclass
class Batch:
    """One array."""

    spool: Spool
    number: int
    output: str
    jobs: dict[int, Sequence[Start]]
    """The jobs that have not ended, by index."""
    array: str | None
    since: float
    seen: dict[tuple[int, str], float] = field(default_factory=dict)
    """When a job was first seen in a condition that must last before it counts."""
    ended_by_us: dict[int, Listed] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Ended:
    batch: Batch
    index: int
    job: Listed | None
    """None if the queue no longer lists it."""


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
        self.held: list[Listed] = []
        self._slurm = slurm

    @property
    def jobs(self) -> int:
        return sum(len(batch.jobs) for batch in self.batches)

    def heartbeats(self) -> list[Heartbeat]:
        heartbeats = []
        for batch in list(self.batches):
            for index in list(batch.jobs):
                heartbeats += batch.spool.heartbeats(batch.number, index)
        return heartbeats

    def withdraw(self, batches: Iterable[Batch]) -> list[Exit]:
        """Take back the jobs that have not begun. The next look cancels them, as strays."""
        exits = []
        for batch in batches:
            withdrawn = [index for index in batch.jobs if batch.spool.withdraw(batch.number, index)]
            for index in withdrawn:
                exits += exits_for(batch.jobs.pop(index), State.WITHDRAWN)
                self.strays.append(f"{batch.array}_{index}")
        return exits

    def look(self, now: float) -> list[Exit] | Answer:
        """Return the exits of ended jobs, and cancel those that must not run. An `Answer` is a failure."""
        queue = self._slurm.queue()
        if isinstance(queue, Answer):
            return queue
        listed = {(job.array, job.index): job for job in queue}
        array_of_script = {job.script: job.array for job in queue}
        self.unsettled = False
        self.held = []
        exits: list[Exit] = []
        ended: list[_Ended] = []
        to_cancel: list[str] = []
        for batch in self.batches:
            if batch.array is None:
                batch.array = _find_array(batch, array_of_script)
            if batch.array is None:
                self.unsettled = True
                if now - batch.since >= DOUBT_SECONDS:
                    exits += self.withdraw([batch])
                continue
            for index in batch.jobs:
                job = _find_job(batch, index, listed)
                if job and job.node:
                    self.any_began = True
                if job is None or job.has_ended:
                    has_completed = job is not None and job.state == "COMPLETED"
                    if has_completed or self._lasts(batch, index, "ended", SETTLE_SECONDS, now):
                        ended.append(_Ended(batch, index, job))
                elif state := self._given_up(batch, job, now):
                    batch.ended_by_us.setdefault(index, replace(job, state=state))
                    to_cancel.append(f"{job.array}_{index}")
                elif job.is_held:
                    self.held.append(job)
        exits += self._close(ended)
        self.strays = self._strays_in(queue)
        if to_cancel or self.strays:
            self._slurm.cancel([*to_cancel, *self.strays])
            self.unsettled = True
        self.batches = [batch for batch in self.batches if batch.jobs]
        return exits

    def _strays_in(self, queue: Sequence[Listed]) -> list[str]:
        followed = {(batch.array, index) for batch in self.batches for index in batch.jobs}
        our_folders = tuple(f"{spool.path}/" for spool in self.spools)
        strays = []
        for job in queue:
            if job.has_ended or not job.script.startswith(our_folders):
                continue
            if (job.script, job.index) not in self.spared and (job.array, job.index) not in followed:
                strays.append(f"{job.array}_{job.index}")
        return strays

    def _given_up(self, batch: Batch, job: Listed, now: float) -> State | None:
        """Return the state in which a waiting job is given up, or None if it may go on.

        A job that Slurm has requeued is a failed attempt, and whether another follows is ours to decide.
        """
        if job.state not in ("PENDING", *HELD_AFTER_A_RUN):
            return None
        if job.failed_to_launch:
            return State.NOT_STARTED
        if job.restarts or job.state in HELD_AFTER_A_RUN:
            return State.REQUEUED
        if HOPELESS.fullmatch(job.reason) and self._lasts(batch, job.index, job.reason, DOUBT_SECONDS, now):
            return State.REJECTED
        return None

    def _lasts(self, batch: Batch, index: int, condition: str, seconds: float, now: float) -> bool:
        """Say whether the job was first seen in this condition at least so long ago."""
        since = batch.seen.setdefault((index, condition), now)
        lasted = now - since >= seconds
        if not lasted:
            self.unsettled = True
        return lasted

    def _close(self, ended: Sequence[_Ended]) -> list[Exit]:
        """Stop following these jobs, and return their exits."""
        unclear = {str(each.batch.array) for each in ended if each.job is None or each.job.restarts}
        accounts = self._slurm.accounts(unclear) if unclear else {}
        exits = []
        for each in ended:
            exits += _close_job(each, accounts.get((str(each.batch.array), each.index)))
        return exits


def _find_array(batch: Batch, array_of_script: Mapping[str, str]) -> str | None:
    """Find the id that `sbatch` did not give: in the queue, or else in what a job of the batch has recorded."""
    if array := array_of_script.get(batch.spool.script(batch.number)):
        return array
    for index in batch.jobs:
        record = batch.spool.record(batch.number, index)
        if record and record.array:
            return record.array
    return None


def _find_job(batch: Batch, index: int, listed: Mapping[tuple[str, int], Listed]) -> Listed | None:
    """A job that never began may be listed only in the one record of its array's unstarted tasks."""
    if job := listed.get((str(batch.array), index)):
        return job
    unstarted = listed.get((str(batch.array), UNSTARTED))
    if unstarted and not batch.spool.record(batch.number, index):
        return unstarted
    return None


def _close_job(ended: _Ended, account: Listed | None) -> list[Exit]:
    batch, index = ended.batch, ended.index
    ours = batch.ended_by_us.get(index)
    job = _how_first_run_ended(ended.job, account, ours)
    record = batch.spool.record(batch.number, index)
    if record and (others := batch.spool.exits_of_other_nodes(batch.number, index)):
        record = with_other_nodes(record, others)
    starts = batch.jobs.pop(index)
    if record and {start.rank for start in starts} <= {each.rank for each in record.exits if each.succeeded}:
        out = ""
    elif ours and ours.state == State.REJECTED:
        out = why_hopeless(ours)
    else:
        out = _end_of_out_file(batch, index)
    return exits_of_job(starts, record, batch.spool.heartbeats(batch.number, index), job, out)


def _how_first_run_ended(queued: Listed | None, account: Listed | None, ours: Listed | None) -> Listed | None:
    """Choose between what the queue says, what the accounting says, and our own reason for cancelling the job."""
    if queued and queued.restarts:
        if account and account.state in ("NODE_FAIL", "PREEMPTED"):
            return account
        return ours or replace(queued, state=State.REQUEUED)
    if ours or queued:
        return ours or queued
    return account if account and account.has_ended else None


def _end_of_out_file(batch: Batch, index: int) -> str:
    fields = {"%%": "%", "%A": str(batch.array), "%a": str(index)}
    path = re.sub("%[%Aa]", lambda match: fields[match[0]], batch.output)
    try:
        tail = Folder.open("/").tail(path[1:], TAIL_BYTES[0])
    except StorageError:
        return ""
    return redact(clean(as_text(tail))).strip() if tail else ""
