"""The supervisor's memory on a stage of very many ranks, from the first launch to the end of the audit.

The engine is simulated. For each rank it leaves what a real attempt would: an output file, a receipt and a marker.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.writers import JsonlWriter

from rankmedic.analysis.explain.journal import insights
from rankmedic.engines.base import Engine
from rankmedic.model.messages import Exit, Progress, StepCount, StepStatus
from rankmedic.model.policy import Policy
from rankmedic.model.receipts import Documents, Receipt, Role, Written
from rankmedic.runner.inside.receipts import ReceiptWriter
from rankmedic.storage.files import local_stamp
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stop import StopRequest
from rankmedic.supervision.supervisor import Supervisor
from rankmedic.text.sealing import locate
from rankmedic.workloads.launches import Pipeline
from rankmedic.workloads.loading.process import Launches

FAILURE_RATE = 0.001
RESET = "Traceback (most recent call last):\nConnectionResetError: [Errno 104] Connection reset by peer\n"


class SimulatedEngine(Engine):
    name, capacity = "simulated", 1000

    def __init__(self, job, journal):
        self._folder, self._running, self._luck = journal.folder, deque(), random.Random(0)
        self._out = Path(self._folder.root).with_name("out")
        for folder in (self._out, Path(self._folder.path("completions"))):
            folder.mkdir(exist_ok=True)

    def submit(self, submissions):
        self._running += (each.start for each in submissions)

    def poll(self, timeout):
        return [self._end(self._running.popleft()) for _ in range(min(100, len(self._running)))]

    def cancel(self):
        return []

    def close(self):
        SimulatedEngine.closed_at = time.monotonic()

    def _end(self, start):
        steps = tuple(StepCount(1000, self._luck.random(), StepStatus.SUCCESS) for _ in range(2))
        progress = Progress(host=f"node{start.rank % 100}", pid=start.rank, started=time.time(), seconds=1, steps=steps)
        if self._luck.random() < FAILURE_RATE:
            return Exit(rank=start.rank, attempt=start.attempt, exit_code=1, progress=progress, log=RESET)
        (file := self._out / f"{start.rank:05d}.jsonl.gz").touch()
        written = Written(
            file=locate(str(file)), role=Role.DRAFT, at=time.time(), finished=True, stamp=local_stamp(file)
        )
        receipt = Receipt(final=True, written=(written,), documents=Documents(1000, 1000))
        (receipts := ReceiptWriter(self._folder.fs, self._folder.root, start)).save(receipt)
        Path(self._folder.path(f"completions/{start.rank:05d}")).touch()
        return Exit(
            rank=start.rank,
            attempt=start.attempt,
            succeeded=True,
            exit_code=0,
            progress=progress,
            receipt=receipts.copy,
        )


def build(root, tasks):
    return LocalPipelineExecutor([[], JsonlWriter(f"{root}/out")], tasks=tasks, logging_dir=f"{root}/logs")


def supervise(root, tasks):
    launches = Launches()
    launches.start_script(Pipeline(target=f"{__file__}:build", params={"root": str(root), "tasks": tasks}))
    launches.news.wait()
    settings = Settings(
        name="million", engine_for=lambda *_: SimulatedEngine, policy=Policy(backoff=0), find_patterns=insights
    )
    supervisor = Supervisor(launches, launches.take(), settings, StopRequest())
    supervisor.open()
    supervisor.supervise()
    supervisor.close(report := supervisor.report())
    launches.close()
    return report


def main():
    from benchmarks.rig import measure

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    program = (
        "import json, sys, time; from benchmarks.million import SimulatedEngine, supervise;"
        "report = supervise(sys.argv[1], int(sys.argv[2]));"
        "print(json.dumps([report.ok, report.stages[0].checked, len(report.stages[0].recovered),"
        "[*report.warnings, *(alert.text for alert in report.alerts)],"
        "time.monotonic() - SimulatedEngine.closed_at]))"
    )
    for ranks in parser.parse_args().ranks:
        with tempfile.TemporaryDirectory() as root:
            run = measure(sys.executable, "-c", program, root, ranks)
        ok, checked, recovered, problems, closing = json.loads(run.out)
        assert (ok, checked) == (True, ranks), problems
        print(f"{ranks:,} ranks, {recovered:,} retried: {run.megabytes:.0f} MB, {run.seconds:.0f} s", end=", ")
        print(f"of which {closing:.0f} s after the last rank, for the audit, the manifest and the report", flush=True)


if __name__ == "__main__":
    main()
