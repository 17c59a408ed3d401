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
from typing import Any

from rankmedic.model.messages import Exit, Heartbeat, Job, Start, State
from rankmedic.model.receipts import Reach
from rankmedic.runner.nodes.sequence import note_signals, updates_of


def run_ranks(job: Job, starts: Sequence[Start], report: Callable[[Heartbeat | Exit], None], *, at_once: bool) -> bool:
    """Return whether all succeeded. After a signal to end, or to make way, no further rank is begun."""
    if job.python != sys.version_info[:2]:
        ours, theirs = ("{}.{}".format(*version) for version in (sys.version_info, job.python))
        sys.exit(f"rankmedic: version mismatch: this node has Python {ours}, and the steps were packed by {theirs}")
    signals = note_signals((signal.SIGTERM, *job.requeue_signals))
    succeeded = 0
    for update in updates_of(replace(job, working_folder=None), starts, signals, at_once=at_once):
        if isinstance(update, Exit):
            if update.succeeded:
                succeeded += 1
            elif signals:
                state = None if signals[0] == signal.SIGTERM else State.REQUEUED
                update = replace(update, exit_code=128 + signals[0], state=state)
        report(update)
    return succeeded == len(starts)


def _for_ray() -> bool:
    """The submissions come on standard input, which stays open for as long as the Ray worker lives."""
    job, starts = pickle.load(sys.stdin.buffer)

    def end_with_worker() -> None:
        os.read(0, 1)
        os._exit(1)  # the server sees its connection close, and kills the ranks

    def report(update: Heartbeat | Exit) -> None:
        print(json.dumps({type(update).__name__: asdict(update)}))

    threading.Thread(target=end_with_worker, daemon=True).start()
    return run_ranks(job, starts, report, at_once=True)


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
    starts = [_start_from_json(fields) for fields in manifest["jobs"][index]]
    if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) > 1:
        starts = [replace(start, node_rank=node) for start in starts]
    heartbeats: dict[int, Heartbeat] = {}

    def report(update: Heartbeat | Exit) -> None:
        if isinstance(update, Exit):
            ending = "succeeded" if update.succeeded else "failed"
            print(f"rankmedic: rank {update.rank} {ending}\n{update.log}".rstrip())
            record.write(json.dumps(asdict(update)) + "\n")
            if update.progress:
                heartbeats[update.rank] = Heartbeat(update.rank, update.attempt, update.progress, "")
        else:
            heartbeats[update.rank] = update
        try:
            (spool / f"{name}.tmp").write_text(json.dumps(list(map(asdict, heartbeats.values()))))
            os.replace(spool / f"{name}.tmp", spool / f"{name}.beats")
        except OSError:
            pass  # a runner that cannot write fails no rank

    with record:
        done = run_ranks(pickle.loads((spool / "job.pickle").read_bytes()), starts, report, at_once=False)
    (spool / "ended" / name).touch()
    return done


def _start_from_json(fields: dict[str, Any]) -> Start:
    if fields["earlier"]:
        fields = {**fields, "earlier": Reach(**fields["earlier"])}
    return Start(**fields)


def main() -> None:
    if len(sys.argv) > 1:
        succeeded = _for_slurm(Path(sys.argv[1]), sys.argv[2])
    else:
        succeeded = _for_ray()
    sys.exit(0 if succeeded else 1)
