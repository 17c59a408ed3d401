"""Computes summary statistics, merges them, and writes a table of its own from the result."""

import json
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.stats import DocStats, LineStats, StatsMerger

if __name__ == "__main__":
    root = sys.argv[1]
    steps = [kind(f"{root}/stats", groups_to_compute=["summary"]) for kind in (DocStats, LineStats)]
    compute = LocalPipelineExecutor([JsonlReader(f"{root}/in"), *steps], 3, 1, logging_dir=f"{root}/logs/compute")
    merger = StatsMerger(f"{root}/stats", f"{root}/merged", remove_input=False)
    LocalPipelineExecutor([merger], 2, 1, logging_dir=f"{root}/logs/merge", depends=compute).run()
    Path(root, "out").mkdir(exist_ok=True)
    with Path(root, "out", "table.jsonl").open("w") as table:
        for file in sorted(Path(root, "merged").rglob("*.json")):
            print(json.dumps({"id": file.parent.name, "text": file.read_text()}), file=table)
