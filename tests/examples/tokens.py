"""Tokenizes, merges, and removes the unmerged files."""

import shutil
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger

root = sys.argv[1]
tokenize = DocumentTokenizer(
    f"{root}/tokens", f"{root}/../../tokenizer.json", f"{root}/scratch", eos_token="end", seed=1
)
tokenized = LocalPipelineExecutor([JsonlReader(f"{root}/in"), tokenize], 3, 1, logging_dir=f"{root}/logs/tokenize")
tokenized.run()
merge = DocumentTokenizerMerger(f"{root}/tokens", f"{root}/out", "all", seed=1, progress=False)
LocalPipelineExecutor([merge], logging_dir=f"{root}/logs/merge", depends=tokenized).run()
shutil.rmtree(f"{root}/tokens", ignore_errors=True)
