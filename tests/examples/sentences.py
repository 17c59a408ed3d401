"""Sentence deduplication: three launches in a row, and no `depends`."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import SentDedupConfig, SentenceDedupFilter, SentenceDedupSignature, SentenceFindDedups
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from tests.support.drawn import Words

config = SentDedupConfig(n_sentences=2, min_doc_words=1, min_num_sentences=1)


def run_example(root):
    sign = SentenceDedupSignature(f"{root}/sigs", config=config, language=Words())
    drop = SentenceDedupFilter(f"{root}/dups", config, language=Words())
    pipelines = [
        ([JsonlReader(f"{root}/in"), JsonlWriter(f"{root}/intermediate"), sign], 3),
        ([SentenceFindDedups(f"{root}/sigs", f"{root}/dups", config=config)], 1),
        ([JsonlReader(f"{root}/intermediate"), drop, JsonlWriter(f"{root}/out")], 3),
    ]
    for number, (steps, tasks) in enumerate(pipelines):
        print(LocalPipelineExecutor(steps, tasks=tasks, workers=1, logging_dir=f"{root}/logs/{number}").run())


if __name__ == "__main__":
    run_example(sys.argv[1])
