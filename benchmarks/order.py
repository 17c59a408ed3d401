"""Beside plain Python: ranks of uneven size that wait on a service."""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import measure
from tests.support.night import RANKMEDIC
from tests.support.servers import seal_environment

IMPORTS = """
import sys, time
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
"""
UNEVEN = """
def ask_the_service(document):
    time.sleep(0.05)
    return True

if __name__ == "__main__":
    steps = [JsonlReader(sys.argv[1]), LambdaFilter(ask_the_service), JsonlWriter(f"{sys.argv[2]}/out")]
    LocalPipelineExecutor(steps, tasks=32, workers=8, logging_dir=f"{sys.argv[2]}/logs").run()
"""


def ratio(script, seed):
    luck = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "in")).mkdir()
        for number in range(32):
            documents = round(100 * luck.lognormvariate(0, 0.6))
            (source / f"{number:02d}.jsonl").write_text((json.dumps({"text": "words " * 50}) + "\n") * documents)
        (file := Path(name, "script.py")).write_text(IMPORTS + script)
        plain = measure(sys.executable, file, source, f"{name}/plain").seconds
        ours = measure(*RANKMEDIC, "run", file, "--no-prefect", "--", source, f"{name}/ours").seconds
    print(f"  {ours:.1f} s against {plain:.1f} s", flush=True)
    return ours / plain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    seal_environment()
    print(f"{statistics.median(ratio(UNEVEN, seed) for seed in range(repeats)):.2f} times")


if __name__ == "__main__":
    main()
