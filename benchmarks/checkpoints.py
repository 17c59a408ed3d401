"""What checkpoints cost and save, for a FineWeb-like pipeline over one WARC file. It needs the `bench` group."""

import argparse
import io
import random
import shutil
import statistics
import tempfile
from pathlib import Path

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from benchmarks.rig import measure
from tests.support.night import RANKMEDIC
from tests.support.servers import seal_environment

PIPELINE = """
import os, resource, signal, sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.filters import *
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import JsonlWriter
root, kill_at = sys.argv[1], int(sys.argv[2])
def killer(data, rank, world_size):
    for number, document in enumerate(data):
        if number == kill_at and not os.path.exists(f"{root}/run/killed"):
            open(f"{root}/run/killed", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        yield document
steps = [
    WarcReader(f"{root}/in"), killer, Trafilatura(timeout=30, deduplicate=False), GopherRepetitionFilter(),
    GopherQualityFilter(), C4QualityFilter(filter_no_terminal_punct=False), FineWebQualityFilter(), PIIFormatter(),
    JsonlWriter(f"{root}/run/out"),
]
LocalPipelineExecutor(steps, logging_dir=f"{root}/run/logs").run()
own, children = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
print(own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime, own.ru_maxrss / 1024)
"""
_COMMON = "the of and to with that have be for in on by".split()  # noqa: SIM905


def write_warc(path, pages):
    luck = random.Random(0)
    words = ["".join(luck.choices("etaoinshrdlucm", k=luck.randint(3, 9))) for _ in range(3000)]

    def sentence():
        chosen = (luck.choice(_COMMON if luck.random() < 0.3 else words) for _ in range(luck.randint(8, 24)))
        return " ".join(chosen).capitalize() + "."

    def links(number):
        return "".join(f'<li><a href="/{luck.choice(words)}">{luck.choice(words)}</a></li>' for _ in range(number))

    with open(path, "wb") as file:
        writer = WARCWriter(file, gzip=True)
        for number in range(pages):
            text = "".join(f"<p>{' '.join(sentence() for _ in range(4))}</p>" for _ in range(luck.randint(4, 16)))
            body = f"<nav><ul>{links(150)}</ul></nav><article>{text}</article><ul>{links(60)}</ul>"
            page = f"<html><body>{body}</body></html>"
            record = writer.create_warc_record(
                f"https://example.org/{number}",
                "response",
                payload=io.BytesIO(page.encode()),
                http_headers=StatusAndHeaders("200 OK", [("Content-Type", "text/html")], protocol="HTTP/1.1"),
                warc_headers_dict={"WARC-Identified-Payload-Type": "text/html"},
            )
            writer.write_record(record)


def once(root, interval, kill_at=-1):
    """Return the whole command's seconds, and the processor seconds and megabytes of the rank's last process."""
    shutil.rmtree(f"{root}/run", ignore_errors=True)
    options = ["--no-prefect", "--backoff=0", f"--checkpoint-every={interval}"]
    run = measure(*RANKMEDIC, "run", f"{root}/pipeline.py", *options, "--", root, kill_at)
    return run.seconds, *map(float, run.out.split()[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=3000)
    parser.add_argument("--interval", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    seal_environment()
    pages, interval = options.pages, options.interval
    with tempfile.TemporaryDirectory() as root:
        Path(root, "in").mkdir()
        Path(root, "pipeline.py").write_text(PIPELINE)
        write_warc(f"{root}/in/crawl.warc.gz", pages // 10)
        short = [once(root, each)[2] for each in (0, interval)]
        write_warc(f"{root}/in/crawl.warc.gz", pages)
        ways = [(0, -1), (interval, -1), (interval, pages * 9 // 10)]
        rounds = [[once(root, *way) for way in ways] for _ in range(options.repeats)]
        without, logged, resumed = (
            [*map(statistics.median, zip(*runs, strict=True))] for runs in zip(*rounds, strict=True)
        )
    print(f"No fault: {logged[1]:.1f} s of CPU against {without[1]:.1f} s, {logged[1] / without[1]:.3f} times")
    print(f"Killed at 90%: {resumed[0]:.1f} s against {without[0]:.1f} s, {resumed[0] / without[0]:.3f} times")
    print(f"Memory without the option: {short[0]:.0f} MB for a tenth of the pages, and {without[2]:.0f} MB")
    print(f"Memory with it: {short[1]:.0f} MB, and {logged[2]:.0f} MB. Resumed: {resumed[2]:.0f} MB")


if __name__ == "__main__":
    main()
