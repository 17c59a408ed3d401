"""Joins what a job recorded, what Slurm says of it and its `.out` file into one exit for each rank. Pure."""

import math
import signal
from collections.abc import Sequence
from dataclasses import replace

from rankmedic.engines.jobs import exits_for
from rankmedic.engines.slurm.commands import Listed
from rankmedic.engines.slurm.spool import Record
from rankmedic.model.messages import Exit, Heartbeat, Progress, Start, State
from rankmedic.verdicts.logs.records import scheduler_lines

_ORDINARY_ENDS = ("COMPLETED", "FAILED")
"""These states of a job say no more than its exit code does."""
_TERMINATED = 128 + signal.SIGTERM


def with_other_nodes(record: Record, others: Sequence[Exit]) -> Record:
    """Let a rank fail if any of its nodes did. Where several did, the first to fail tells why."""

    def ended_at(each: Exit) -> float:
        return each.progress.started + each.progress.seconds if each.progress else math.inf

    exits = {each.rank: each for each in record.exits}
    for other in others:
        own = exits.get(other.rank)
        is_failure = not other.succeeded and other.exit_code != _TERMINATED  # srun ends the nodes that are left over
        if is_failure and (own is None or own.succeeded or ended_at(other) < ended_at(own)):
            exits[other.rank] = other
    return replace(record, exits=tuple(exits.values()))


def exits_of_job(
    starts: Sequence[Start], record: Record | None, heartbeats: Sequence[Heartbeat], listed: Listed | None, out: str
) -> list[Exit]:
    """`listed` is None where Slurm has forgotten the job, and `out` is the end of its `.out` file."""
    state = listed.state if listed and listed.state not in _ORDINARY_ENDS else None
    if record and record.array is None:
        return exits_for(starts, State.WITHDRAWN)
    recorded = {ended.rank: ended for ended in record.exits} if record else {}
    last_heartbeats = {heartbeat.rank: heartbeat for heartbeat in heartbeats}
    begun = [start for start in starts if start.rank in recorded or start.rank in last_heartbeats]
    if not begun:
        return _exits_of_job_that_began_no_rank(starts, listed, state, out)

    slurm_lines = scheduler_lines(out)
    exits = []
    for start in begun:
        ended = recorded.get(start.rank)
        if ended is None:  # the runner was killed together with the rank
            ended = _exit_from_heartbeat(start, last_heartbeats[start.rank], listed, state)
        # How the job ended explains only a rank that was struck from outside, and that no other outlived.
        if _was_struck_from_outside(ended):
            if start is begun[-1]:
                ended = replace(ended, state=state or ended.state)
                lines = slurm_lines
            else:
                lines = [line for line in slurm_lines if "oom" in line.lower()]
            ended = replace(ended, log="\n".join([ended.log, *lines]))
        exits.append(ended)
    # A neighbour's trouble costs the ranks that never began nothing, but a person who cancels a job means all of it.
    not_begun = [start for start in starts if start not in begun]
    state_of_rest = State.CANCELLED if state == State.CANCELLED else State.WITHDRAWN
    return exits + exits_for(not_begun, state_of_rest, "\n".join(slurm_lines))


def _exits_of_job_that_began_no_rank(
    starts: Sequence[Start], listed: Listed | None, state: str | None, out: str
) -> list[Exit]:
    log = out
    if not state:
        state = State.NOT_STARTED if listed or out else State.LOST
        log = out or "The job left no .out file. Can its node write to slurm_logs_folder?"
    code = listed.exit_code if listed and listed.exit_code else None
    progress = Progress(host=listed.node, pid=0, started=0, seconds=0) if listed and listed.node else None
    return [
        Exit(rank=start.rank, attempt=start.attempt, exit_code=code, state=state, progress=progress, log=log)
        for start in starts
    ]


def _exit_from_heartbeat(start: Start, heartbeat: Heartbeat, listed: Listed | None, job_state: str | None) -> Exit:
    code = listed.exit_code if listed else None
    was_signalled = code is not None and code > 128
    return Exit(
        rank=start.rank,
        attempt=start.attempt,
        exit_code=code,
        state=None if job_state or was_signalled else State.LOST,
        progress=heartbeat.progress,
        log=heartbeat.log,
    )


def _was_struck_from_outside(ended: Exit) -> bool:
    has_own_error = ended.exit_code == 1 and bool(ended.log)
    return not ended.succeeded and ended.state in (None, State.LOST) and not has_own_error
