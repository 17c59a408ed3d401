"""A pipeline built from a recipe, out of what datatrove ships and what its users write."""

import json
import os
import random
import signal
import threading
import time
import uuid
from pathlib import Path

import fsspec
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor, RayPipelineExecutor, SlurmPipelineExecutor
from datatrove.io import get_datafolder
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.filters import LambdaFilter, RegexFilter, SamplerFilter
from datatrove.pipeline.readers import CSVReader, IpcReader, JsonlReader, ParquetReader
from datatrove.pipeline.writers import JsonlWriter, ParquetWriter
from datatrove.utils.word_tokenizers import WordTokenizer

EXECUTORS = {"local": LocalPipelineExecutor, "slurm": SlurmPipelineExecutor, "ray": RayPipelineExecutor}


class Trouble(PipelineStep):
    """Meets the fault that the recipe gives this attempt: at a document, or at the end if there are fewer."""

    name = "trouble"

    def __init__(self, home, stage, faults):
        super().__init__()
        self.home, self.stage, self.faults = home, stage, faults

    def run(self, data, rank=0, world_size=1):
        record = Path(self.home, "attempts", f"{self.stage}-{rank}")
        with record.open("a+") as file:
            file.seek(0)
            faults = self.faults.get(f"{self.stage}-{rank}", [])[len(file.read()) :]
            file.write(".")
        kind, at = faults[0] if faults else (None, -1)
        if kind == "timer":  # at any instruction, also in the middle of an upload
            threading.Timer(at / 1000, os.kill, (os.getpid(), signal.SIGKILL)).start()
        for number, document in enumerate(data or ()):
            if number == at:
                self.strike(kind)
            yield document
        self.strike(kind)

    def strike(self, kind):
        if kind == "reset":
            raise ConnectionResetError(104, "Connection reset by peer")
        if kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)


class EveryNthRow(JsonlReader):
    def run(self, data=None, rank=0, world_size=1):
        for number, document in enumerate(super().run(data, 0, 1)):
            if number % world_size == rank:
                yield document


def own_reader(url):
    def read(data, rank, world_size):
        folder = get_datafolder(url)
        for name in folder.list_files()[rank::world_size]:
            with folder.open(name, "rt") as file:
                yield from (Document(row["text"], row["id"]) for row in map(json.loads, file))

    return read


class Tag(PipelineStep):
    def run(self, data, rank=0, world_size=1):
        tag = uuid.uuid4().hex[:8]
        for document in data:
            document.metadata |= {"tag": tag, "split": random.SystemRandom().choice("abcde")}
            yield document


class OwnWriter(PipelineStep):
    def __init__(self, url):
        super().__init__()
        self.url = url

    def run(self, data, rank=0, world_size=1):
        with fsspec.open(f"{self.url}/{rank}-{time.time_ns()}.jsonl", "wt") as file:
            for document in data:
                file.write(json.dumps({"id": document.id, "text": document.text}) + "\n")
                yield document


class Words(WordTokenizer):
    def word_tokenize(self, text):
        return text.split()

    def sent_tokenize(self, text):
        return [text[start:end] for start, end in self.span_tokenize(text)]

    def span_tokenize(self, text):
        ends = [place + 1 for place, letter in enumerate(text) if letter == "."]
        return list(zip([0, *ends], ends, strict=False))


def reader(recipe, root):
    url, options = f"{root}/in", dict(recipe["options"])
    if options.pop("paths_file", None):
        options["paths_file"] = f"{root}/paths.txt"
    kinds = {"jsonl": JsonlReader, "gzip": JsonlReader, "parquet": ParquetReader, "csv": CSVReader, "arrow": IpcReader}
    if recipe["reader"] == "function":
        return own_reader(url)
    return kinds.get(recipe["reader"], EveryNthRow)(url, **options)


def writer(recipe, url):
    kind, name = recipe["writer"], recipe["name"]
    if kind == "own":
        return OwnWriter(url)
    if kind == "parquet":
        return ParquetWriter(url, output_filename=f"{name}.parquet", batch_size=3)
    size = 300 if kind == "split" else -1
    return JsonlWriter(url, f"{name}.jsonl", compression={"gzip": "gzip", "zstd": "zstd"}.get(kind), max_file_size=size)


def filters(recipe, root):
    excluded = JsonlWriter(f"{root}/excluded", f"{recipe['name']}.jsonl")
    return {
        "none": [],
        "lambda": [LambdaFilter(lambda document: len(document.text) % 4, exclusion_writer=excluded)],
        "regex": [RegexFilter("^b", exclusion_writer=excluded)],
        "sample": [SamplerFilter(0.7, seed=1)],
    }[recipe["filter"]]


def text_of(document: Document) -> str:
    return document.text


def stages_of(recipe, root):
    """Each stage's steps, and its number of tasks."""
    tasks, chain = recipe["tasks"], recipe["chain"]
    last = [Tag(), *filters(recipe, root), writer(recipe, f"{root}/out")]
    signatures, found = f"{root}/signatures", f"{root}/found"
    if chain == "single":
        return [([reader(recipe, root), *last], tasks)]
    if chain == "two":
        first = [reader(recipe, root), Tag(), JsonlWriter(f"{root}/middle", f"{recipe['name']}.jsonl")]
        last[1:-1] = [] if recipe["filter"] == "sample" else last[1:-1]  # random names give a random order
        return [(first, tasks), ([JsonlReader(f"{root}/middle"), *last], 2)]
    if chain == "tokens":
        from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger

        working = f"{recipe['home']}/scratch"
        tokenize = DocumentTokenizer(
            f"{root}/tokens", f"{recipe['home']}/tokenizer.json", working, eos_token="end", seed=1
        )
        merge = DocumentTokenizerMerger(f"{root}/tokens", f"{root}/out", "all", seed=1, progress=False)
        return [([reader(recipe, root), tokenize], tasks), ([merge], 1)]
    from datatrove.pipeline import dedup

    if chain == "bloom":
        config = dedup.bloom_filter.BloomFilterConfig(m_bytes=4095, k=3, expected_elements=500, n_grams=5)
        return [([reader(recipe, root), dedup.SingleBloomFilter(found, config, True, language=Words()), *last], tasks)]
    if chain == "minhash":
        config = dedup.MinhashConfig(num_buckets=2, hashes_per_bucket=4)
        sign = dedup.MinhashDedupSignature(signatures, config, language=Words())
        between = [
            ([dedup.MinhashDedupBuckets(signatures, f"{root}/buckets", config=config)], 2),
            ([dedup.MinhashDedupCluster(f"{root}/buckets", found, config)], 1),
        ]
        drop = dedup.MinhashDedupFilter(found)
    elif chain == "exact":
        config = dedup.ExactDedupConfig(content_getter=text_of)
        sign, drop = dedup.ExactDedupSignature(signatures, config), dedup.ExactDedupFilter(found, config)
        between = [([dedup.ExactFindDedups(signatures, found, config)], 1)]
    else:
        config = dedup.SentDedupConfig(n_sentences=2, min_doc_words=1, min_num_sentences=1)
        sign = dedup.SentenceDedupSignature(signatures, config=config, language=Words())
        between = [([dedup.SentenceFindDedups(signatures, found, config=config)], 1)]
        drop = dedup.SentenceDedupFilter(found, config, language=Words())
    return [([reader(recipe, root), sign], tasks), *between, ([reader(recipe, root), drop, *last], tasks)]


def build(recipe_file):
    recipe = json.loads(Path(recipe_file).read_text())
    root, executor = recipe["root"], None
    for number, (steps, tasks) in enumerate(stages_of(recipe, root)):
        if recipe["faults"]:
            consumes = type(steps[-1]).__name__.endswith(("Signature", "Tokenizer"))
            steps.insert(len(steps) - consumes, Trouble(recipe["home"], number, recipe["faults"]))
        options = {"tasks": tasks, "logging_dir": f"{root}/logs/{number}", "depends": executor, **recipe["executor"]}
        executor = EXECUTORS[recipe["engine"]](steps, **options)
    return executor
