"""The cost of short commands: `rankmedic each` beside GNU parallel, HyperQueue and xargs, on two workers."""

import argparse
import shutil
import statistics
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.rig import measure
from tests.support.night import RANKMEDIC

WORKERS = 2
HYPERQUEUE = f"""
import sys
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster(sys.argv[1], WorkerConfig(cores={WORKERS})) as cluster:
    job, client = Job(), cluster.client()
    for line in open(sys.argv[2]):
        job.program(["/bin/true", line.strip()], stdout=None, stderr=None)
    assert client.wait_for_jobs([client.submit(job)])
"""


def ours(folder, inputs):
    words = ["each", folder / "logs", "--inputs-from", inputs, "--workers", WORKERS, "--no-prefect"]
    return measure(*RANKMEDIC, *words, "--", "/bin/true", "{input}")


def parallel(folder, inputs):
    return measure("parallel", "--will-cite", "-j", WORKERS, "--joblog", folder / "joblog", "-a", inputs, "/bin/true")


def xargs(folder, inputs):
    return measure("xargs", "-P", WORKERS, "-n", 1, "-a", inputs, "/bin/true")


def hyperqueue(folder, inputs):
    """It keeps no journal here. Its server listens on all interfaces, so it gets a network of its own."""
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]
    return measure(*isolated, sys.executable, "-c", HYPERQUEUE, folder, inputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=int, default=4000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", action="store_true", help="hold 100,000 inputs against 10,000 instead")
    options = parser.parse_args()

    def once(tool, commands):
        with tempfile.TemporaryDirectory() as name:
            (inputs := Path(name, "inputs")).write_text("".join(f"input-{number}\n" for number in range(commands)))
            return tool(Path(name), inputs)

    if options.scale:
        small, large = once(ours, 10_000), once(ours, 100_000)
        print(f"10,000: {small.seconds:.1f} s, {small.megabytes:.0f} MB. ", end="")
        print(f"100,000: {large.seconds:.1f} s, {large.megabytes:.0f} MB, {large.seconds / small.seconds:.1f} times")
        return
    tools = [ours, xargs, *[parallel] * bool(shutil.which("parallel")), *[hyperqueue] * bool(find_spec("hyperqueue"))]
    rounds = [[once(tool, options.commands).seconds for tool in tools] for _ in range(options.repeats)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    for tool, seconds in zip(tools, medians, strict=True):
        print(f"{tool.__name__}: {seconds:.2f} s; rankmedic takes {medians[0] / seconds:.2f} times that")


if __name__ == "__main__":
    main()
