"""The processor time that a rank costs by printing 100 MB, with rankmedic and without."""

import resource
import subprocess
import sys
import tempfile

from datatrove.executor import LocalPipelineExecutor

LINE = "word " * 20


def build(root, lines: int):
    def step(data, rank, world_size):
        for _ in range(lines):
            print(LINE)

    return LocalPipelineExecutor([step], logging_dir=root)


def main():
    from tests.support.night import RANKMEDIC

    def seconds(is_supervised, lines):
        with tempfile.TemporaryDirectory() as root, tempfile.TemporaryFile() as output:
            ours = [
                *RANKMEDIC,
                "run",
                f"{__file__}:build",
                "--no-prefect",
                f"--param=root={root}",
                f"--param=lines={lines}",
            ]
            plain = [sys.executable, "-c", f"from benchmarks.printing import build; build({root!r}, {lines}).run()"]
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run(ours if is_supervised else plain, stdout=output, stderr=output, check=True)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    # Five times as much is printed, so that the cost stands out from the noise of starting.
    ours, plain = (
        (min(seconds(way, 5_000_000) for _ in range(3)) - min(seconds(way, 0) for _ in range(3))) / 5 for way in (1, 0)
    )
    print(f"For 100 MB: {ours:.2f} s against {plain:.2f} s, {ours / plain:.1f} times")


if __name__ == "__main__":
    main()
