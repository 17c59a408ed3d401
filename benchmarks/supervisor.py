"""The supervisor's own memory and storage requests. The ranks do no work, and reach MinIO past the counting proxy."""

import argparse
import time

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader

from benchmarks.rig import BUCKET, measure, minio, store
from rankmedic.demo.proxy import FaultyProxy
from rankmedic.storage.threads import concurrently


class Idle(LocalPipelineExecutor):
    def _run_for_rank(self, rank, local_rank=0, node_rank=-1):
        time.sleep(self.seconds)
        client = store(self.url)
        for name, data in ((f"stats/{rank:05d}.json", b"[]"), (f"completions/{rank:05d}", b"")):
            client.put(f"{self.name}/logs/{name}", data)


def build(url, name, tasks: int, seconds: float):
    root = f"s3://{BUCKET}/{name}"
    executor = Idle([JsonlReader(f"{root}/in")], tasks=tasks, workers=32, logging_dir=f"{root}/logs")
    executor.url, executor.name, executor.seconds = url, name, seconds
    return executor


def main():
    from tests.support.night import RANKMEDIC

    argparse.ArgumentParser(description=__doc__).parse_args()
    with minio() as (_, url), FaultyProxy(url) as proxy:
        client = store(url)
        for tasks in (1000, 10_000):
            list(concurrently(lambda n, name=tasks: client.put(f"{name}/in/{n}.jsonl", b""), range(tasks), 8))
            for seconds, limit in ((3600, 60), (0, 0)):
                times = []
                proxy.rule = lambda *_, times=times: times.append(time.monotonic())
                flags = [f"--param={pair}" for pair in (f"url={url}", f"name={tasks}", f"tasks={tasks}")]
                flags += [f"--param=seconds={seconds}", "--no-prefect", f"--run-timeout={limit}"]
                env = {"AWS_ENDPOINT_URL": proxy.url}
                run = measure(*RANKMEDIC, "run", f"{__file__}:build", *flags, env=env, statuses=(int(bool(limit)),))
                if limit:
                    steady = 2 * sum(times[0] + 25 <= at < times[0] + 55 for at in times)
                    print(f"{tasks:,} ranks, while none ends: {steady} requests a minute", flush=True)
                else:
                    rate = f"{len(times) / tasks:.2f} requests a rank, {len(times) / run.seconds * 60:,.0f} a minute"
                    print(f"{tasks:,} ranks that end at once: {run.seconds:.0f} s, {run.megabytes:.0f} MB, {rate}")


if __name__ == "__main__":
    main()
