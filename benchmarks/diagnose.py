"""`rankmedic diagnose` against the listing and reading of datatrove's `failed_logs`, 30 ms from MinIO."""

import argparse
import json
import re
import statistics
import sys

from benchmarks.rig import BUCKET, measure, minio, store
from rankmedic.storage.threads import concurrently
from tests.support.night import RANKMEDIC
from tests.support.servers import ROOT, free_port, serving

PEER = """
import json, sys
from datatrove.io import get_datafolder
folder = get_datafolder(sys.argv[1])
folder.isfile("executor.json")
size = json.load(folder.open("executor.json", "rt"))["world_size"]
complete = set(folder.list_files("completions"))
incomplete = {f"logs/task_{rank:05d}.log" for rank in range(size) if f"completions/{rank:05d}" not in complete}
for name in folder.list_files("logs"):
    if name in incomplete:
        with folder.open(name, "rt") as file:
            file.read()
"""
LINE = b"2026-01-05 03:00:00.000 | INFO     | datatrove.pipeline.readers.base:read_files_shard:206 - Reading input file a.gz, 1/9\n"  # noqa: E501


def files(ranks, huge):
    """A tenth of the ranks failed, with the sample logs in turn after 6 kB of progress. `huge` of them have 200 MB."""
    samples = [path.read_bytes() for path in sorted((ROOT / "tests/data/failure-logs").glob("*.log"))]
    yield "executor.json", json.dumps({"world_size": ranks}).encode()
    for rank in range(ranks):
        if rank % 10:
            yield f"completions/{rank:05d}", b""
            yield f"logs/task_{rank:05d}.log", LINE
        else:
            lines = 1_600_000 if rank < 10 * huge else 50
            yield f"logs/task_{rank:05d}.log", as_of_rank(LINE * lines + samples[rank // 10 % len(samples)], rank)


def as_of_rank(log, rank):
    """Give a log the times, input files and addresses of one rank, so that no two logs are the same."""
    head, end = log[:-200_000], log[-200_000:]
    end = re.sub(rb"(?<=\d\d:\d\d:\d\d\.)\d{3}", lambda found: b"%03d" % ((rank // 10 + found.start()) % 1000), end)
    end = re.sub(rb"(?<=rank=)\d+|(?<= at 0x7f)[0-9a-f]+", b"%d" % rank, end)
    return head + re.sub(rb"(?=\.(?:jsonl|parquet|warc|gz)\b)", b"-%d" % rank, end)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=10_000)
    parser.add_argument("--huge", type=int, default=0, help="how many failed ranks have a log of 200 MB")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with minio() as (folder, url):
        client, port = store(url), free_port()
        list(concurrently(lambda file: client.put(f"logs/{file[0]}", file[1]), files(options.ranks, options.huge), 8))
        near = f"http://127.0.0.1:{port}"
        proxy = [sys.executable, "-m", "benchmarks.delay", port, url.rpartition(":")[2], 0.03]
        with serving(proxy, folder / "proxy.log", f"{near}/minio/health/live"):
            env, logs = {"AWS_ENDPOINT_URL": near}, f"s3://{BUCKET}/logs"
            ours = [measure(*RANKMEDIC, "diagnose", logs, "--json", env=env, statuses=(1,)) for _ in range(3)]
            (stage,) = json.loads(ours[0].out)["stages"]
            assert sum(len(group["ranks"]) for group in stage["groups"]) == options.ranks // 10
            seconds = statistics.median(each.seconds for each in ours)
            print(f"rankmedic diagnose: {seconds:.2f} s, {max(each.megabytes for each in ours):.0f} MB")
            if not options.no_peer:
                peer = measure(sys.executable, "-c", PEER, logs, env=env)
                print(f"failed_logs' reads: {peer.seconds:.1f} s, {peer.seconds / seconds:.1f} times as long")


if __name__ == "__main__":
    main()
