"""Drawn pipelines that mix logged steps with steps that keep state, and are killed at random points."""

import gzip
import json
import random

_STEPS = """
import numpy
from datatrove.pipeline.dedup import MinhashDedupSignature
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.extractors.base import BaseExtractor
from datatrove.pipeline.filters import *
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.pipeline.formatters import FTFYFormatter, PIIFormatter, SymbolLinesFormatter
from datatrove.pipeline.tokens import TokensCounter
from datatrove.utils.word_tokenizers import WordTokenizer

class Words(WordTokenizer):
    word_tokenize = sent_tokenize = span_tokenize = staticmethod(str.split)


class Tags(BaseExtractor):
    def __init__(self):
        super().__init__(timeout=30)
    def extract(self, text):
        return text.replace("<p>", "").replace("</p>", "\\n")

class Score(BaseFilter):
    def filter(self, document):
        return self.filter_batch([document])[0]
    def filter_batch(self, batch):
        for document in batch:
            self.stat_update("scored", value=len(document.text) % 3)
            document.metadata |= {"score": len(document.text) / 7, "pair": (1, "a")}
            document.text = document.text.upper() if len(document.text) % 2 else document.text
        return [numpy.bool_(True) if len(each.text) % 5 else (False, "low") for each in batch]

def keeps(document):
    return not document.id.endswith("7")

def numbered(data, rank, world_size):
    for number, document in enumerate(data):
        document.metadata["number"] = number
        yield document

def killer(data, rank, world_size):
    from rankmedic.runner.inside import checkpoint_files
    for number, document in enumerate(data):
        for at, how in KILLS if (HOME / "faulty").exists() else ():
            if number == at and not (flag := HOME / f"killed-{rank}-{at}").exists():
                flag.touch()
                if how == "while storing":
                    def cut_short(fs, path, data):
                        fs.pipe_file(path, data[: len(data) // 2])
                        os.kill(os.getpid(), signal.SIGKILL)
                    checkpoint_files.write_whole = cut_short
                else:
                    os.kill(os.getpid(), getattr(signal, how))
        time.sleep(0.001)
        yield document
"""
_EXTRACTORS = ("Tags()", "Trafilatura(timeout=30, deduplicate=False)")
_MIDDLE = (
    'Score(JsonlWriter(f"{ROOT}/out/low"), batch_size=BATCH)',
    "LambdaFilter(keeps)",
    'RegexFilter("(?i)word3 word4 word5", JsonlWriter(f"{ROOT}/out/regex"))',
    "C4QualityFilter(min_num_sentences=-1, filter_no_terminal_punct=False, min_words_per_line=2)",
    "FTFYFormatter()",
    "SymbolLinesFormatter()",
    'TokensCounter(str(HOME / "tokenizer.json"), batch_size=7)',
    "SamplerFilter(0.9, seed=3)",
    'PIIFormatter(email_replacement=("a@a.org", "b@b.org", "c@c.org"))',
    "numbered",
)
_DECLARED = ("Tags", "Score", "keeps")
DOCUMENTS = 120


def write_drawn(script, seed):
    """Return the options that the pipeline needs."""
    luck = random.Random(seed)
    steps = [luck.choice(_EXTRACTORS), *luck.sample(_MIDDLE, luck.randint(5, len(_MIDDLE)))]
    kills = [(at, luck.choice(["SIGKILL", "SIGTERM", "while storing"])) for at in luck.sample(range(8, 100), 3)]
    signatures = 'MinhashDedupSignature(f"{ROOT}/out/signatures", language=Words())'
    last = ['JsonlWriter(f"{ROOT}/out/kept", max_file_size=4000)', *[signatures] * luck.randint(0, 1)]
    listed = ", ".join(['JsonlReader(f"{ROOT}/in")', "killer", *steps, *last])
    launch = f'if __name__ == "__main__":\n    stage({listed}, tasks=2, workers={luck.randint(1, 2)}).run()'
    script.write(f"{_STEPS}\nKILLS, BATCH = {kills}, {luck.choice([1, 6])}\n{launch}")
    _add_input(script, random.Random(seed))
    return [f"--stateless={name}" for name in _DECLARED if name in listed]


def _add_input(script, luck):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(script.home / "tokenizer.json"))
    for file in range(2):
        lines = []
        for number in range(DOCUMENTS):
            words = [" ".join(f"word{luck.randrange(9)}" for _ in range(luck.randint(20, 60))) for _ in range(3)]
            paragraphs = f"<p>{words[0]} cafÃ©.</p><p>---</p><p>{words[1]} u{number}@mail.com.</p><p>{words[2]}.</p>"
            lines.append(json.dumps({"id": f"{file}/{number}", "text": f"<html><body>{paragraphs}</body></html>"}))
        script.fs.pipe_file(script.url(f"in/{file}.jsonl"), "\n".join(lines).encode())


def content_of(script):
    """Each output file's bytes, without gzip's timestamp, and the steps' counts."""
    files = {}
    for path in script.files("out"):
        data = script.fs.cat_file(path)
        data = gzip.decompress(data) if path.endswith(".gz") else data
        files[path.rpartition("/out/")[2]] = data
    stats = json.loads(script.fs.cat_file(script.url("logs/stats.json")))
    totals = [{k: v["total"] if isinstance(v, dict) else v for k, v in step["stats"].items()} for step in stats]
    return files, totals


LONG_RANK = """
from datatrove.executor import SlurmPipelineExecutor
def costly(document):
    time.sleep(1)
    return not document.id.endswith("3")
steps = [JsonlReader(f"{ROOT}/in"), LambdaFilter(costly), JsonlWriter(f"{ROOT}/out")]
"""
"""It takes a second for each document."""


def kept_of_long_rank(script):
    return [each for each in script.ids("in") if not each.endswith("3")]
