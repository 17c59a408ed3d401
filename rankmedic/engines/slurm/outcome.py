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

_SAY_NOTHING = ("COMPLETED", "FAILED")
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
    state = listed.state if listed and listed.state not in _SAY_NOTHING else None
    if record and record.array is None:
        return exits_for(starts, State.WITHDRAWN)
    recorded = {ended.rank: ended for ended in (record.exits if record else ())}
    beaten = {heartbeat.rank: heartbeat for heartbeat in heartbeats}
    begun = [start for start in starts if start.rank in recorded or start.rank in beaten]
    if not begun:
        node = listed.node if listed else ""
        failure = Exit(
            rank=0,
            attempt=0,
            exit_code=listed.exit_code or None if listed else None,
            state=state or (State.NOT_STARTED if listed or out else State.LOST),
            progress=Progress(host=node, pid=0, started=0, seconds=0) if node else None,
            log=out or ("" if state else "The job left no .out file. Can its node write to slurm_logs_folder?"),
        )
        return [replace(failure, rank=start.rank, attempt=start.attempt) for start in starts]

    said, exits = scheduler_lines(out), []
    for start in begun:
        ended = recorded.get(start.rank)
        if ended is None:  # the runner was killed together with the rank
            heartbeat, code = beaten[start.rank], listed.exit_code if listed else None
            lost = None if state or (code or 0) > 128 else State.LOST
            ended = Exit(
                rank=start.rank,
                attempt=start.attempt,
                exit_code=code,
                state=lost,
                progress=heartbeat.progress,
                log=heartbeat.log,
            )
        # How the job ended explains only a rank that was struck from outside, and that no other outlived.
        if not ended.succeeded and ended.state in (None, State.LOST) and (ended.exit_code != 1 or not ended.log):
            is_last = start is begun[-1]
            lines = [line for line in said if is_last or "oom" in line.lower()]
            ended = replace(
                ended, state=(state if is_last else None) or ended.state, log="\n".join([ended.log, *lines])
            )
        exits.append(ended)
    # Their neighbour's trouble costs them nothing, but a person who cancels a job means all of it.
    rest = State.CANCELLED if state == State.CANCELLED else State.WITHDRAWN
    return exits + exits_for((start for start in starts if start not in begun), rest, "\n".join(said))
