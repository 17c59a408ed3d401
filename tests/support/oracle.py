"""Draws a pipeline and its faults, and holds the supervised output against an undisturbed run of plain datatrove."""

import csv
import gzip
import io
import json
import random
import sys
import time
from collections import Counter
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet
from fsspec.core import url_to_fs

from tests.support.night import finish, rankmedic, start
from tests.support.servers import ROOT

CHAINS = ("single", "two", "minhash", "exact", "sentence", "tokens", "bloom")
READERS = ("jsonl", "gzip", "parquet", "csv", "arrow", "every-nth", "function")
WRITERS = ("gzip", "plain", "zstd", "split", "parquet", "own")
NAMES = ("${rank}", "${rank}-${tag}", "${split}/${rank}", "${tag}/${split}_${rank}")
WORDS = [first + second for first in "bcdfgh" for second in "aeiouyrstn"]  # deduplication reads all digits as 0
_PLAIN = "import sys; from tests.support.drawn import build; build(sys.argv[1]).run()"


def draw(seed, **fixed):
    luck = random.Random(seed)
    recipe = {
        "seed": seed,
        "chain": CHAINS[seed % len(CHAINS)],
        "reader": luck.choice(READERS),
        "writer": luck.choice(WRITERS),
        "name": luck.choice(NAMES),
        "filter": luck.choice(("none", "lambda", "regex", "sample")),
        "tasks": luck.randint(2, 4),
        "files": luck.randint(4, 7),
        "kills_supervisor": luck.random() < 0.4,
        "engine": "local",
        "executor": {"workers": 2},
        **fixed,
    }
    options = [{}, {"limit": 17}, {"skip": 3}, {"glob_pattern": "*part*"}, {"paths_file": True}, {"recursive": False}]
    if recipe["chain"] in ("single", "two") and recipe["filter"] != "sample" and recipe["reader"] != "every-nth":
        options.append({"shuffle_files": True})
    recipe.setdefault("options", luck.choice(options))
    kinds = ("reset", "reset", "kill", "timer")
    struck = [f"{stage}-{rank}" for stage in range(4) for rank in range(4) if luck.random() < 0.35] or ["0-0"]
    # Two kills at one point would rightly be taken for a rank that needs more memory.
    faults = {key: [luck.choice(kinds), "reset"][: luck.choice((1, 1, 2))] for key in struck}
    return {"faults": {key: [(kind, luck.randint(1, 25)) for kind in own] for key, own in faults.items()}, **recipe}


class Trial:
    def __init__(self, recipe, home, root=None):
        self.recipe, self.home, self.root = recipe, Path(home), root or str(Path(home, "store"))
        self.env, self.options = {"PYTHONPATH": str(ROOT)}, []
        options = {"use_listings_cache": False} if root else {"auto_mkdir": True}
        self.fs = url_to_fs(self.root, skip_instance_cache=True, **options)[0]
        (self.home / "attempts").mkdir(parents=True)
        if recipe["chain"] == "tokens":
            _save_tokenizer(self.home / "tokenizer.json")

    def plain(self):
        file = self.prepare("plain", faults={}, engine="local", executor={"workers": 1})
        result = rankmedic(file, command=[sys.executable, "-c", _PLAIN], env=self.env)
        assert result.status == 0, result.err
        return self.output("plain")

    def supervised(self):
        """A file arrives once the first rank has begun, and the supervisor may be killed a moment later."""
        file, luck = self.prepare("ours"), random.Random(self.recipe["seed"])
        words = ["run", f"{Path(__file__).with_name('drawn.py')}:build", f"--param=recipe_file={file}"]
        words += [
            "--no-prefect",
            "--json",
            "--backoff=0.05",
            *self.options,
            *["--leftovers=set-aside"] * (self.recipe["writer"] == "own"),
        ]
        process = start(*words, env=self.env, cwd=self.home)
        try:
            while process.poll() is None and not self.fs.find(f"{self.root}/ours/logs/0/rankmedic/inputs"):
                time.sleep(0.05)
            if self.recipe["reader"] in ("every-nth", "function"):
                # These may fetch their own input, so a file that arrives just as they list it is taken for theirs.
                process = self._restarted_with_late_file(process, words)
            else:
                self._write_input("ours", ["a-late-part"], luck)
            if self.recipe["kills_supervisor"]:
                time.sleep(luck.uniform(0, 2))
                process.kill()
                finish(process)
                process = start(*words, env=self.env, cwd=self.home)
            return finish(process)
        finally:
            process.kill()

    def _restarted_with_late_file(self, process, words):
        process.kill()
        finish(process)
        time.sleep(0.3)
        self._write_input("ours", ["a-late-part"], random.Random(0))
        return start(*words, env=self.env, cwd=self.home)

    def verify(self):
        return rankmedic("verify", f"{self.root}/ours/logs", "--json", env=self.env)

    def output(self, which):
        found = Counter()
        for folder in ("out", "excluded"):
            for path in self.fs.find(f"{self.root}/{which}/{folder}"):
                found.update((folder, *document) for document in self._documents(path))
        return found

    def _documents(self, path):
        if path.endswith(".ds"):
            tokens = numpy.frombuffer(self.fs.cat_file(path), numpy.uint16)
            ends = numpy.frombuffer(self.fs.cat_file(f"{path}.index"), numpy.uint64).astype(int)
            return [(piece.tobytes(),) for piece in numpy.split(tokens, ends[:-1])]
        if ".ds." in path:
            return []
        if path.endswith(".parquet"):
            rows = pyarrow.parquet.read_table(io.BytesIO(self.fs.cat_file(path))).to_pylist()
        else:
            with self.fs.open(path, "rt", compression="infer") as file:
                rows = list(map(json.loads, file))
        return [(row["id"], row["text"]) for row in rows]

    def prepare(self, which, **changes):
        root, file = f"{self.root}/{which}", self.home / f"{which}.json"
        names = [f"part-{number}" for number in range(self.recipe["files"])]
        written = self._write_input(which, [*names, "deeper/part-x", "other"], random.Random(self.recipe["seed"]))
        self.fs.pipe_file(f"{root}/paths.txt", "".join(f"{name}\n" for name in written[:0:-1]).encode())
        file.write_text(json.dumps({**self.recipe, "root": root, "home": str(self.home), **changes}))
        return file

    def _write_input(self, which, names, luck):
        def text(source):
            return " ".join(" ".join(source.choices(WORDS, k=source.randint(5, 8))) + "." for _ in range(4))

        kind, written = self.recipe["reader"], []
        for name in names:
            sources = (
                random.Random(luck.randint(0, 9)) if luck.random() < 0.3 else luck for _ in range(luck.randint(9, 14))
            )
            rows = [{"id": f"{name}/{number}", "text": text(source)} for number, source in enumerate(sources)]
            written.append(f"{name}.{_SUFFIXES.get(kind, 'jsonl')}")
            self.fs.pipe_file(f"{self.root}/{which}/in/{written[-1]}", _encoded(kind, rows))
        return written


_SUFFIXES = {"gzip": "jsonl.gz", "parquet": "parquet", "csv": "csv", "arrow": "arrow"}


def _encoded(kind, rows):
    file, table = io.BytesIO(), pyarrow.Table.from_pylist(rows)
    if kind == "parquet":
        pyarrow.parquet.write_table(table, file)
    elif kind == "arrow":
        with pyarrow.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
    elif kind == "csv":
        csv.writer(text := io.StringIO()).writerows([("id", "text"), *(row.values() for row in rows)])
        return text.getvalue().encode()
    else:
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        return gzip.compress(lines) if kind == "gzip" else lines
    return file.getvalue()


def _save_tokenizer(path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["end", ".", *WORDS])}, unk_token="."))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(path))


def check(trial):
    expected, result = trial.plain(), trial.supervised()
    assert result.status == 0, (trial.recipe, result.err, result.out)
    assert expected.total() >= 10, "so little output would show nothing"
    found = trial.output("ours")
    assert not expected - found, ("lost", trial.recipe, result.err)
    assert not found - expected, ("doubled", trial.recipe, result.err)
    assert {alert["kind"] for alert in result.json["alerts"]} <= {"input_late"}, (trial.recipe, result.json["alerts"])
    verified = trial.verify()
    assert verified.status == 0, verified.out
    assert all(stage["verified"] for stage in verified.json["stages"])
    if trial.recipe["writer"] != "own" or trial.recipe["chain"] == "tokens":
        counted = result.json["stages"][0 if trial.recipe["chain"] == "tokens" else -1]["documents"]["written"]
        assert counted == sum(number for (folder, *_), number in expected.items() if folder == "out")
