"""Seeded nights of faults on MinIO: rankmedic, the plain executor, and Prefect's `retries=3` around it."""

import argparse
import os
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass

from benchmarks.rig import BUCKET, minio
from rankmedic.demo.proxy import INTERNAL_ERROR, RESET, SLOW_DOWN, FaultyProxy
from rankmedic.journal.ledger import failures
from tests.support.night import Night, documents_of, finish
from tests.support.oracle import NAMES, Trial, draw
from tests.support.servers import ROOT, serving

ON_THE_WIRE = {"reset": ("GET", RESET), "throttle": ("GET", SLOW_DOWN), "upload": ("PUT", INTERNAL_ERROR)}
PLAIN = "import sys; from tests.support.faulty import build; build(sys.argv[1]).run()"
PREFECT = """
import sys
from prefect import flow, task
from tests.support.faulty import build
flow(lambda: task(lambda: build(sys.argv[1]).run(), retries=3)())()
"""


@dataclass(frozen=True)
class Score:
    recoverable: int
    recovered: int
    complete: int
    wasted: int
    """Attempts beyond one for each rank that ran and one for each transient fault that it met."""
    lost: int
    doubled: int
    seconds: float


class Chaos:
    def __init__(self, night, proxy, ranks, seed):
        self.night, self.ranks, self.random = night, ranks, random.Random(seed)
        struck = self.random.sample(range(ranks), max(7, ranks // 8))
        self.bugs = set(struck[: max(1, ranks // 70)])
        kinds = ["reset", "throttle", "upload", "kill", "hang", "reset", "kill"]
        self.plan = {
            rank: [kinds[place % len(kinds)], *self.random.sample(kinds[:4], self.random.choice((0, 0, 1)))]
            for place, rank in enumerate(struck[len(self.bugs) :])
        }
        inside = {rank: ["" if fault in ON_THE_WIRE else fault for fault in own] for rank, own in self.plan.items()}
        night.script(ranks, inside | dict.fromkeys(self.bugs, "bug"), workers=4)
        night.env["AWS_ENDPOINT_URL"], proxy.rule = proxy.url, self._rule
        self._late = sorted(self.random.sample(range(4, ranks // 2), 2))

    def _rule(self, method, path):
        path = path.partition("?")[0]
        name = path.rpartition("/")[2]
        if "/in/part-" in path or "/out0/" in path:
            rank = int(name.removeprefix("part-").partition(".")[0])
            fault = dict(enumerate(self.plan.get(rank, ()), 1)).get(len(self.night.records(rank)))
            verb, answer = ON_THE_WIRE.get(fault, ("", None))
            return answer if method.replace("POST", "PUT") == verb else None
        return None

    def _follow(self, process, until_begun=None, deadline=float("inf")):
        while process.poll() is None and time.monotonic() < deadline:
            begun = len(list((self.night.home / "attempts").iterdir()))
            if self._late and begun >= self._late[0]:
                self.night.add_input(f"late-{self._late.pop(0)}")
            if until_begun and begun >= until_begun:
                return
            time.sleep(0.1)

    def supervised(self):
        """With two supervisors killed on the way."""
        began = time.monotonic()
        with (self.night.home / "stderr").open("w") as log:
            for stop_at in [*sorted(self.random.sample(range(2, self.ranks - 2), 2)), None]:
                process = self.night.start("--stall-timeout", 10, stderr=log)
                self._follow(process, stop_at)
                if stop_at:
                    process.kill()
                self.result = finish(process)
        return self._score(began)

    def permanent_retries(self):
        return sum(len(failures(self.night.ledger().attempts[rank])) - 1 for rank in self.bugs)

    def unsupervised(self, program, limit):
        began, command = time.monotonic(), [sys.executable, "-c", program, self.night.home]
        with serving(command, self.night.home / "stderr", env=os.environ | self.night.env, cwd=ROOT) as process:
            self._follow(process, deadline=began + limit)
            return self._score(began)

    def _score(self, began):
        night, seconds = self.night, time.monotonic() - began
        complete = {int(path[-5:]) for path in night.fs.find(night.path("logs0/completions"))}
        written = Counter(night.output(ranks=complete))
        needed = {rank: 1 + len(self.plan.get(rank, ())) for rank in range(self.ranks)}
        return Score(
            recoverable=len(self.plan),
            recovered=len(complete & self.plan.keys()),
            complete=len(complete),
            wasted=sum(max(0, attempts - needed[rank]) for rank, attempts in enumerate(night.attempts())),
            lost=sum(document not in written for document in documents_of(complete)),
            doubled=written.total() - len(written),
            seconds=round(seconds, 1),
        )


def minhash_night(seed, home, root):
    """Count what went wrong in a MinHash chain whose output names differ by attempt."""
    luck = random.Random(seed)
    trial = Trial(draw(seed, chain="minhash", name=luck.choice(NAMES[1:])), home, root)
    expected, result = trial.plain(), trial.supervised()
    is_wrong, is_clear = trial.output("ours") != expected, result.status == 0
    # The audit must also notice damage that is done afterwards.
    victim = luck.choice(trial.fs.find(f"{root}/ours/out"))
    trial.fs.rm(victim) if luck.random() < 0.5 else trial.fs.pipe_file(victim, trial.fs.cat_file(victim)[:-1])
    return Counter(
        {
            "nights": 1,
            "ranks recovered": sum(len(stage["recovered"]) for stage in result.json["stages"]),
            "files set aside": sum("/set_aside/" in path for path in trial.fs.find(f"{root}/ours/logs")),
            "supervisors killed": trial.recipe["kills_supervisor"],
            "wrong": is_wrong,
            "falsely clear": is_wrong and is_clear,
            "falsely failed": not is_wrong and not is_clear,
            "false alerts": sum(alert["kind"] != "input_late" for alert in result.json["alerts"]),
            "damage unnoticed": trial.verify().status != 1,
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--peer-seeds", type=int, default=10, help="on how many of the seeds the peers run too")
    parser.add_argument("--minhash", action="store_true", help="hold a MinHash chain against plain datatrove instead")
    options = parser.parse_args()
    with minio() as (folder, url), FaultyProxy(url) as proxy:
        if options.minhash:
            total = Counter()
            for seed in range(options.seeds):
                total.update(minhash_night(seed, folder / f"minhash{seed}", f"s3://{BUCKET}/minhash{seed}"))
                print(", ".join(f"{number:d} {what}" for what, number in total.items()), flush=True)
            return

        def chaos(name, seed):
            return Chaos(Night(folder / f"{name}{seed}", f"s3://{BUCKET}/{name}{seed}"), proxy, options.ranks, seed)

        for seed in range(options.seeds):
            ours = chaos("ours", seed)
            score = ours.supervised()
            print(seed, "rankmedic", score, f"permanent failures retried: {ours.permanent_retries()}", flush=True)
            for name, program in (("plain", PLAIN), ("prefect", PREFECT)) if seed < options.peer_seeds else ():
                print(seed, name, chaos(name, seed).unsupervised(program, score.seconds), flush=True)


if __name__ == "__main__":
    main()
