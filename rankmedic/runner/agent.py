"""Runs the ranks of one Slurm job or Ray task, on a node that need not have rankmedic installed."""

import json
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from rankmedic.model.messages import Exit, Heartbeat, Job, Start, State
from rankmedic.model.receipts import Reach
from rankmedic.runner.client import ServerClient


def run_ranks(job: Job, starts: Sequence[Start], report: Callable[[Heartbeat | Exit], None], *, at_once: bool) -> bool:
    """True if all succeeded. After a signal to end, or to make way, no further rank is begun."""
    if job.python != sys.version_info[:2]:
        ours, theirs = ("{}.{}".format(*version) for version in (sys.version_info, job.python))
        sys.exit(f"rankmedic: version mismatch: this node has Python {ours}, and the steps were packed by {theirs}")
    received: list[int] = []
    for number in (signal.SIGTERM, *job.requeue_signals):
        signal.signal(number, lambda number, _: received.append(number))
    server, waiting, running, succeeded = ServerClient(replace(job, working_folder=None)), list(starts), 0, 0
    reported: dict[int, Heartbeat] = {}
    try:
        while running or (waiting and server.alive and not received):
            while waiting and not received and (at_once or not running):
                server.start(waiting.pop(0))
                running += 1
            for ended in server.stop() if received else server.exits(0.1):
                if received and not ended.succeeded:
                    by_term = received[0] == signal.SIGTERM
                    ended = replace(ended, exit_code=128 + received[0], state=None if by_term else State.REQUEUED)
                running, succeeded = running - 1, succeeded + ended.succeeded
                report(ended)
            for heartbeat in server.heartbeats():
                if reported.get(heartbeat.rank) is not heartbeat:
                    reported[heartbeat.rank] = heartbeat
                    report(heartbeat)
    finally:
        server.close()
    return succeeded == len(starts)


def _for_ray() -> bool:
    """The submissions come on standard input, which stays open for as long as the Ray worker lives."""
    job, starts = pickle.load(sys.stdin.buffer)

    def end_with_worker() -> None:
        os.read(0, 1)
        os._exit(1)  # the server sees its connection close, and kills the ranks

    threading.Thread(target=end_with_worker, daemon=True).start()
    return run_ranks(
        job, starts, lambda update: print(json.dumps({type(update).__name__: asdict(update)})), at_once=True
    )


def _for_slurm(spool: Path, batch: str) -> bool:
    """`engines.slurm.spool` describes the files."""
    index = int(os.environ["SLURM_ARRAY_TASK_ID"])
    node = int(os.environ.get("SLURM_NODEID", 0))
    name = f"{batch}.{index}" + (f".node{node}" if node else "")
    try:
        record = (spool / f"{name}.exits").open("x", buffering=1)
    except FileExistsError:
        print("rankmedic: these attempts were begun before, or withdrawn. The supervisor decides what follows.")
        return False
    record.write(json.dumps(os.environ["SLURM_ARRAY_JOB_ID"]) + "\n")
    manifest = json.loads((spool / f"{batch}.json").read_bytes())
    starts = [
        Start(**each | {"earlier": each["earlier"] and Reach(**each["earlier"])}) for each in manifest["jobs"][index]
    ]
    if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) > 1:
        starts = [replace(start, node_rank=node) for start in starts]
    heartbeats: dict[int, Heartbeat] = {}

    def report(update: Heartbeat | Exit) -> None:
        if isinstance(update, Exit):
            print(
                f"rankmedic: rank {update.rank} {'succeeded' if update.succeeded else 'failed'}\n{update.log}".rstrip()
            )
            record.write(json.dumps(asdict(update)) + "\n")
        if update.progress:
            heartbeats[update.rank] = (
                update if isinstance(update, Heartbeat) else Heartbeat(update.rank, update.attempt, update.progress, "")
            )
        try:
            (spool / f"{name}.tmp").write_text(json.dumps(list(map(asdict, heartbeats.values()))))
            os.replace(spool / f"{name}.tmp", spool / f"{name}.beats")
        except OSError:
            pass  # a runner that cannot write fails no rank

    with record:
        done = run_ranks(pickle.loads((spool / "job.pickle").read_bytes()), starts, report, at_once=False)
    (spool / "ended" / name).touch()
    return done


def main() -> None:
    sys.exit(0 if (_for_slurm(Path(sys.argv[1]), sys.argv[2]) if sys.argv[1:] else _for_ray()) else 1)
