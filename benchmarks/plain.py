"""Whole commands beside plain Python, for scripts in which a supervisor could cost more than the work."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import measure
from tests.support.night import RANKMEDIC
from tests.support.servers import seal_environment

HEADER = """
import functools, os, sys, time
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
ROOT, SIZE = sys.argv[1], int(sys.argv[2])
def stage(*steps, logs="logs", **options):
    return LocalPipelineExecutor([JsonlReader(f"{ROOT}/in"), *steps], logging_dir=f"{ROOT}/{logs}", **options)
def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
"""
SCRIPTS = {
    "model": (
        24,
        """
@functools.cache
def model():
    work(3)
def score(data, rank, world_size):
    model()
    work(1.5)
    yield from data
if __name__ == "__main__":
    stage(score, JsonlWriter(f"{ROOT}/out"), tasks=SIZE, workers=2).run()
""",
    ),
    "start": (
        2,
        """
if __name__ == "__main__":
    stage(JsonlWriter(f"{ROOT}/out"), tasks=SIZE, workers=2).run()
""",
    ),
    "printing": (
        5_000_000,
        """
def step(data, rank, world_size):
    line = "word " * 20
    for _ in range(SIZE):
        print(line)
stage(step).run()
""",
    ),
    "blocklist": (
        2_000_000,
        """
BLOCKED = {f"https://www.example.com/some/section/of/the/site/article-{n}.html" for n in range(SIZE)}
stage(LambdaFilter(lambda document: document.id not in BLOCKED), JsonlWriter(f"{ROOT}/out")).run()
""",
    ),
    "stages": (
        100,
        """
for number in range(SIZE):
    stage(JsonlWriter(f"{ROOT}/out/{number}"), logs=f"logs/{number}").run()
""",
    ),
    "chain": (
        200,
        """
last = None
for number in range(SIZE):
    last = stage(logs=f"logs/{number}", depends=last)
last.run()
""",
    ),
}


def once(name, size, *, is_supervised):
    with tempfile.TemporaryDirectory() as root:
        Path(root, "in").mkdir()
        for number in range(24 if name == "model" else 2):
            Path(root, f"in/{number}.jsonl").write_text('{"text": "words"}\n')
        (script := Path(root, "pipeline.py")).write_text(HEADER + SCRIPTS[name][1])
        words = [*RANKMEDIC, "run", script, "--no-prefect", "--"] if is_supervised else [sys.executable, script]
        return measure(*words, root, size, env={"PYTHONUNBUFFERED": ""}, keeps_output=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCRIPTS), help=f"of {', '.join(SCRIPTS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size", type=int, help="in place of the script's own number of ranks, lines, URLs or stages")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    seal_environment()
    for name in options.names:
        size, ways = options.size or SCRIPTS[name][0], (True,) if options.no_peer else (True, False)
        rounds = [[once(name, size, is_supervised=way) for way in ways] for _ in range(options.repeats)]
        print(f"{name}, {size:,}:")
        for figure in ("seconds", "cpu_seconds", "megabytes"):
            ours, *plain = (
                statistics.median(getattr(run, figure) for run in runs) for runs in zip(*rounds, strict=True)
            )
            peer = f" against {plain[0]:.2f}, {ours / plain[0]:.2f} times" if plain else ""
            print(f"  {figure}: {ours:.2f}{peer}", flush=True)


if __name__ == "__main__":
    main()
