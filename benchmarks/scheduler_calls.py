"""How often the Slurm engine calls the scheduler, against a simulated controller on a simulated clock."""

import argparse
import os
import random
import tempfile
from collections import Counter

from datatrove.executor import SlurmPipelineExecutor

from rankmedic.engines.base import Submission
from rankmedic.engines.slurm.base import World
from rankmedic.engines.slurm.commands import Answer
from rankmedic.engines.slurm.engine import SlurmEngine
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.store import Journal
from rankmedic.model.events import Resources
from rankmedic.model.messages import Job, Start
from rankmedic.model.policy import Policy
from rankmedic.storage.folder import Folder
from rankmedic.workloads.datatrove.engines import config_of


class Controller:
    """Starts every job at once, ends it one to ten minutes later, and forgets it a minute after that."""

    def __init__(self):
        self.time, self.calls, self.most_jobs = 0.0, Counter(), 0
        self._jobs, self._arrays, self._random = [], 0, random.Random(0)

    def sleep(self, seconds):
        self.time += seconds

    def run(self, words):
        self.calls[int(self.time // 60)] += 1
        self._jobs = [job for job in self._jobs if job[2] > self.time - 60]
        if words[0] == "sbatch":
            size = next(int(word.rpartition("-")[2]) + 1 for word in words if word.startswith("--array="))
            self._arrays += 1
            self._jobs += [(self._arrays, i, self.time + self._random.uniform(60, 600)) for i in range(size)]
            self.most_jobs = max(self.most_jobs, sum(end > self.time for _, _, end in self._jobs))
            return Answer(True, f"Submitted batch job {self._arrays}\n")
        rows = (f"{a}|{i}|{'RUNNING' if end > self.time else 'COMPLETED'}|n1|None|0|0|x" for a, i, end in self._jobs)
        return Answer(True, "\n".join(rows) if words[0] == "squeue" else "")


def simulate(folder, ranks, workers):
    controller = Controller()
    executor = SlurmPipelineExecutor([], ranks, "60", "main", workers=workers, logging_dir=os.fspath(folder))
    job, journal = (
        Job(entry=""),
        Journal(Folder.open(os.fspath(folder)), Ledger(), "run"),
    )
    engine = SlurmEngine(
        config_of(executor), job, journal, Policy(), World(controller.run, lambda: controller.time, controller.sleep)
    )
    submitted = ended = 0
    while ended < ranks:
        batch = range(submitted, min(ranks, ended + engine.capacity))
        engine.submit([Submission(Start(rank, 1, ""), Resources()) for rank in batch])
        submitted += len(batch)
        ended += len(engine.poll(1))
    engine.close()
    return controller


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    for ranks, workers in ((1000, 100), (100_000, 5000)):
        with tempfile.TemporaryDirectory() as folder:
            calls = simulate(folder, ranks, workers).calls
        rate = f"{calls.total() / len(calls):.1f} calls a minute, at most {max(calls.values())}"
        print(f"{ranks:,} ranks on {workers:,} workers: {len(calls)} minutes, {rate}")


if __name__ == "__main__":
    main()
