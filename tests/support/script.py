"""A pipeline file as a stranger writes it, run by the real command and by plain datatrove."""

import gzip
import json
import sys
import textwrap

from fsspec.core import url_to_fs

from tests.support.night import finish, rankmedic, start

HEADER = """
import json, os, shutil, signal, subprocess, sys, time, uuid
from pathlib import Path
import fsspec
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

ROOT = {root!r}
HOME = Path({home!r})


def stage(*steps, logs="logs", tasks=2, workers=2, **options):
    return LocalPipelineExecutor(list(steps), tasks=tasks, workers=workers, logging_dir=f"{{ROOT}}/{{logs}}", **options)


def trouble(rank_struck=0, at=5, how="reset", flag="struck"):
    "Fails once, or with how='bug' for as long as the file `bug` exists."

    def step(data, rank, world_size):
        for number, document in enumerate(data):
            if rank == rank_struck and number == at:
                if how == "bug" and (HOME / "bug").exists():
                    raise KeyError("language")
                if how != "bug" and not (HOME / flag).exists():
                    (HOME / flag).touch()
                    if how == "kill":
                        os.kill(os.getpid(), signal.SIGKILL)
                    if how == "hang":
                        time.sleep(3600)
                    raise ConnectionResetError(104, "Connection reset by peer")
            yield document

    return step


def note(text):
    with open(HOME / "notes", "a") as file:
        print(text, file=file)


def tag(data, rank, world_size):
    attempt = uuid.uuid4().hex[:8]
    for document in data:
        document.metadata["tag"] = attempt
        yield document

"""


class Script:
    def __init__(self, home, root=None):
        self.home, self.root, self.env = home, root or str(home / "store"), {}
        options = {"use_listings_cache": False} if root else {"auto_mkdir": True}
        self.fs = url_to_fs(self.root, skip_instance_cache=True, **options)[0]
        self.file = home / "pipeline.py"

    def write(self, body):
        self.file.write_text(HEADER.format(root=self.root, home=str(self.home)) + textwrap.dedent(body))
        return self

    def url(self, name):
        return f"{self.root}/{name}"

    def add_input(self, files=4, documents=10, folder="in", prefix="part"):
        for file in range(files):
            ids = (f"{folder}/{prefix}{file}/{number}" for number in range(documents))
            lines = (json.dumps({"id": each, "text": f"the text of {each}"}) + "\n" for each in ids)
            self.fs.pipe_file(self.url(f"{folder}/{prefix}{file}.jsonl"), "".join(lines).encode())
        return self

    def bug(self, present=True):
        (self.home / "bug").touch() if present else (self.home / "bug").unlink()
        return self

    def start(self, *arguments, name="executor", as_json=True):
        flags = ["--no-prefect", "--backoff=0.05", *["--json"] * as_json]
        return start(
            "run", f"{self.file}:{name}" if name else self.file, *flags, *arguments, env=self.env, cwd=self.home
        )

    def run(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def play(self, player, *arguments, name="executor"):
        """As `run`, but sooner, and without `env`."""
        target = f"{self.file}:{name}" if name else self.file
        return player("run", target, "--no-prefect", "--backoff=0.05", "--json", *arguments, cwd=self.home)

    def as_main(self, *arguments, **options):
        return self.run(*arguments, name=None, **options)

    def notes(self):
        return (self.home / "notes").read_text().splitlines() if (self.home / "notes").exists() else []

    def plain(self):
        program = "import pipeline; pipeline.executor.run()"
        result = rankmedic(command=[sys.executable, "-c", program], env=self.env, cwd=self.home)
        assert result.status == 0, result.err

    def verify(self, folder="logs", *arguments, command="verify"):
        return rankmedic(command, self.url(folder), "--json", *arguments, env=self.env)

    def files(self, folder):
        return sorted(self.fs.find(self.url(folder)))

    def ids(self, folder="out"):
        def lines(path):
            data = self.fs.cat_file(path)
            return (gzip.decompress(data) if ".gz" in path else data).splitlines()

        return sorted(json.loads(line)["id"] for path in self.files(folder) for line in lines(path))

    def manifest(self, folder="logs"):
        return rankmedic("manifest", self.url(folder), env=self.env).out.splitlines()
