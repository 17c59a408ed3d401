"""Filters each dump of a crawl, and then removes its near-duplicates."""

import argparse
import os

from datatrove.executor import LocalPipelineExecutor, SlurmPipelineExecutor
from datatrove.pipeline.dedup import MinhashDedupCluster, MinhashDedupFilter, MinhashDedupSignature
from datatrove.pipeline.dedup.minhash import MinhashConfig, MinhashDedupBuckets
from datatrove.pipeline.filters import LambdaFilter, RegexFilter
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from tests.support.drawn import Words

parser = argparse.ArgumentParser()
parser.add_argument("root")
parser.add_argument("--dumps", nargs="+", default=["2026-01"])
parser.add_argument("--partition")
args = parser.parse_args()
config = MinhashConfig(num_buckets=2, hashes_per_bucket=4)


def executor(name, steps, tasks, **options):
    logs = f"{args.root}/logs/{dump}/{name}"
    if not args.partition:
        return LocalPipelineExecutor(steps, tasks=tasks, workers=1, logging_dir=logs, **options)
    resources = {"time": "5", "partition": args.partition, "mem_per_cpu_gb": 1, "qos": None}
    return SlurmPipelineExecutor(
        steps, tasks=tasks, job_name=f"{name}_{dump}", logging_dir=logs, **resources, **options
    )


def label(data, rank, world_size):
    for document in data:
        document.id = f"{os.environ['DUMP']}/{document.id}"
        yield document


for dump in args.dumps:
    os.environ["DUMP"], work = dump, f"{args.root}/work/{dump}"
    base = executor(
        "base",
        [
            JsonlReader(f"{args.root}/in"),
            label,
            RegexFilter("^b", exclusion_writer=JsonlWriter(f"{args.root}/excluded/{dump}")),
            LambdaFilter(lambda document: len(document.text) > 70),
            JsonlWriter(f"{work}/filtered"),
        ],
        tasks=2,
    )
    base.run()

    reader = JsonlReader(f"{work}/filtered")
    sign = MinhashDedupSignature(f"{work}/signatures", config, language=Words())
    stage1 = executor("signatures", [reader, sign], tasks=2, depends=base)
    buckets = MinhashDedupBuckets(f"{work}/signatures", f"{work}/buckets", config=config)
    stage2 = executor("buckets", [buckets], tasks=config.num_buckets, depends=stage1)
    stage3 = executor("cluster", [MinhashDedupCluster(f"{work}/buckets", f"{work}/remove", config)], 1, depends=stage2)
    steps = [reader, MinhashDedupFilter(f"{work}/remove"), PIIFormatter(), JsonlWriter(f"{args.root}/out/{dump}")]
    executor("filter", steps, tasks=2, depends=stage3).run()
