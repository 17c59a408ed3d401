"""The cost of short commands: `rankmedic each` beside GNU parallel, HyperQueue and xargs, on two workers."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.rig import measure
from tests.support.night import RANKMEDIC

WORKERS = 2


def ours(folder, inputs):
    words = ["each", folder / "logs", "--inputs-from", inputs, "--workers", WORKERS, "--no-prefect"]
    return measure(*RANKMEDIC, *words, "--", "/bin/true", "{input}")


def parallel(folder, inputs):
    return measure("parallel", "--will-cite", "-j", WORKERS, "--joblog", folder / "joblog", "-a", inputs, "/bin/true")


def xargs(folder, inputs):
    return measure("xargs", "-P", WORKERS, "-n", 1, "-a", inputs, "/bin/true")


def hq(folder, inputs):
    """With a journal, and no output files. Its server listens on all interfaces, so it gets a network of its own."""
    script = f"""
        ip link set lo up
        export HQ_SERVER_DIR={folder}/hq
        hq server start --host 127.0.0.1 --journal {folder}/journal &
        until hq server info; do sleep 0.02; done
        hq worker start --cpus {WORKERS} &
        hq submit --wait --each-line {inputs} --stdout none --stderr none /bin/true
        status=$?; hq server stop; wait; exit $status
    """
    return measure("unshare", "--net", "sh", "-c", script)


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
    tools = [ours, *(tool for tool in (parallel, hq, xargs) if shutil.which(tool.__name__))]
    rounds = [[once(tool, options.commands).seconds for tool in tools] for _ in range(options.repeats)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    for tool, seconds in zip(tools, medians, strict=True):
        print(f"{tool.__name__}: {seconds:.2f} s; rankmedic takes {medians[0] / seconds:.2f} times that")


if __name__ == "__main__":
    main()
