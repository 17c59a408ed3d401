"""Keeps one document for each URL."""

import argparse

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import ExactDedupConfig, ExactDedupFilter, ExactDedupSignature, ExactFindDedups
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def url_of(document: Document) -> str:
    return f"https://example.org/{document.text[:2]}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("root")
    root, config = parser.parse_args().root, ExactDedupConfig(content_getter=url_of)
    first = [JsonlReader(f"{root}/in"), ExactDedupSignature(f"{root}/sigs", config)]
    second = [ExactFindDedups(f"{root}/sigs", f"{root}/dups", config)]
    drop = ExactDedupFilter(f"{root}/dups", config, exclusion_writer=JsonlWriter(f"{root}/excluded"))
    third = [JsonlReader(f"{root}/in"), drop, JsonlWriter(f"{root}/out")]
    print(LocalPipelineExecutor(first, tasks=3, workers=2, logging_dir=f"{root}/logs/sigs").run())
    print(LocalPipelineExecutor(second, logging_dir=f"{root}/logs/dups").run())
    print(LocalPipelineExecutor(third, tasks=3, workers=1, logging_dir=f"{root}/logs/filter").run())


if __name__ == "__main__":
    main()
