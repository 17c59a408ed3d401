"""MinHash deduplication as one chain, of which only the last stage is launched."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import MinhashDedupCluster, MinhashDedupFilter, MinhashDedupSignature
from datatrove.pipeline.dedup.minhash import MinhashConfig, MinhashDedupBuckets
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from tests.support.drawn import Words

ROOT, CONFIG = sys.argv[1], MinhashConfig(num_buckets=2, hashes_per_bucket=4)
READER = JsonlReader(f"{ROOT}/in")
REMOVED = JsonlWriter(f"{ROOT}/excluded")

last = None
for name, tasks, steps in (
    ("signatures", 3, [READER, MinhashDedupSignature(f"{ROOT}/signatures", CONFIG, language=Words())]),
    ("buckets", 2, [MinhashDedupBuckets(f"{ROOT}/signatures", f"{ROOT}/buckets", config=CONFIG)]),
    ("cluster", 1, [MinhashDedupCluster(f"{ROOT}/buckets", f"{ROOT}/remove", CONFIG)]),
    ("filter", 3, [READER, MinhashDedupFilter(f"{ROOT}/remove", REMOVED), JsonlWriter(f"{ROOT}/out")]),
):
    last = LocalPipelineExecutor(steps, tasks=tasks, workers=1, logging_dir=f"{ROOT}/logs/{name}", depends=last)
last.run()
