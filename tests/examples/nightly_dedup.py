"""One night that is deduplicated against an index of the nights before: ROOT DATE exact|minhash|sentence [SHAPE].

SHAPE may hold `chain` for one run() over `depends`, `reread` for a last stage that reads the raw files again,
`folders` for an index folder of each night's own, `copied` for an index that is built apart and then copied in,
`guarded` for a script that builds no index if it has one, and `one-name` for an index that every night names alike.
"""

import os
import shutil
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import exact_dedup as exact
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.dedup import sentence_dedup as sentence
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.hashing import HashConfig
from datatrove.utils.word_tokenizers import WordTokenizer

HASH = HashConfig(hash_fc="sha1")


class Words(WordTokenizer):
    def word_tokenize(self, text):
        return text.split()

    def sent_tokenize(self, text):
        return [text]

    def span_tokenize(self, text):
        return [(0, len(text))]


def text_of(document) -> str:
    return document.text


def bug_in(day, stage):
    def check(data, rank, world_size):
        yield from data or ()
        if rank == world_size - 1 and os.path.exists(f"bug-{day}-{stage}"):
            raise KeyError("language")

    return check


def exact_steps(work, index, own_index, day):
    config = exact.ExactDedupConfig(text_of, hash_config=HASH, only_dedup_in_index=False)
    dups = f"{work.removeprefix('s3://')}/dups"  # on a disk, since the filter asks for a path that MinIO refuses
    return [
        exact.ExactDedupSignature(f"{work}/sig", config),
        exact.ExactFindDedups(f"{work}/sig", dups, config, index_folder=index),
        exact.ExactDedupBuildIndex(f"{work}/sig", own_index, day, config),
        exact.ExactDedupFilter(dups, config),
    ]


def minhash_steps(work, index, own_index, day):
    config = minhash.MinhashConfig(n_grams=1, num_buckets=1, hash_config=HASH)
    options = {"index_folder": index, "config": config, "only_dedup_in_index": False, "create_index_name": day}
    return [
        minhash.MinhashDedupSignature(f"{work}/sig", config, language=Words()),
        minhash.MinhashDedupBuckets(f"{work}/sig", f"{work}/dups", **options),
        minhash.MinhashDedupCluster(f"{work}/dups", f"{work}/remove", config),
        minhash.MinhashDedupFilter(f"{work}/remove"),
    ]


def sentence_steps(work, index, own_index, day):
    config = sentence.SentDedupConfig(n_sentences=1, min_doc_words=1, min_num_sentences=1, hash_config=HASH)
    return [
        sentence.SentenceDedupSignature(f"{work}/sig", config=config, language=Words()),
        sentence.SentenceFindDedups(f"{work}/sig", f"{work}/dups", index_folder=index, config=config),
        sentence.SentenceDedupBuildIndex(f"{work}/sig", own_index, day, config),
        sentence.SentenceDedupFilter(f"{work}/dups", config, language=Words()),
    ]


def main(root, day, kind, shape=""):
    work, raw = f"{root}/work/{day}", f"{root}/raw"
    own_index = f"{root}/index/{day}" if "folders" in shape else f"{root}/index"
    own_index = f"{work}/index" if "copied" in shape else own_index
    steps = {"exact": exact_steps, "minhash": minhash_steps, "sentence": sentence_steps}[kind]
    sign, find, build, drop = steps(work, f"{root}/index", own_index, "all" if "one-name" in shape else day)
    again = JsonlReader(raw if "reread" in shape else f"{work}/docs")
    # In plain datatrove, the other two fail to build an index if a rank has had no document.
    tasks = 2 if kind == "minhash" or "two-tasks" in shape else 1
    stages = [
        ([JsonlReader(raw), bug_in(day, 1), JsonlWriter(f"{work}/docs"), sign], tasks),
        ([find, bug_in(day, 2)], 1),
        ([build, bug_in(day, 3)], 1),
        ([again, drop, bug_in(day, 4), JsonlWriter(f"{root}/out/{day}")], tasks),
    ]
    executor = None
    for number, (pipeline, size) in enumerate(stages, 1):
        if number == 3 and "guarded" in shape and os.path.exists(f"{own_index}/{day}.c4_index"):
            continue
        depends = executor if "chain" in shape else None
        logs = f"{root}/logs/{day}/{number}"
        executor = LocalPipelineExecutor(pipeline, tasks=size, workers=1, logging_dir=logs, depends=depends)
        if "chain" not in shape or number == len(stages):
            executor.run()
        if number == 3 and "copied" in shape:
            shutil.copytree(own_index, f"{root}/index", dirs_exist_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
