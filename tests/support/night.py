"""One night of the faulty pipeline, run with the real command."""

import gzip
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fsspec.core import url_to_fs

from rankmedic.journal.store import read_ledger
from rankmedic.storage.folder import Folder
from tests.support.servers import is_gone, until

PIPELINE = f"{Path(__file__).with_name('faulty.py')}:build"
RANKMEDIC = [sys.executable, "-m", "rankmedic"]
DOCUMENTS = 6
CANARY = "local-value-canary"
"""The value of a local variable in the frame of the `bug` fault."""


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def stage(self):
        return self.json["stages"][-1]

    @property
    def groups(self):
        return {group["phrase"]: group["ranks"] for group in self.stage["groups"]}

    @property
    def warnings(self):
        return "\n".join(self.stage["warnings"])

    @property
    def alerts(self):
        """Whether each kind of alert is certain."""
        return {alert["kind"]: alert["certain"] for alert in self.json["alerts"]}

    @property
    def alert_text(self):
        return "\n".join(alert["text"] for alert in self.json["alerts"])

    def refusal(self):
        """The one line of a command that could not do its job."""
        assert self.status == 2, self.err
        assert self.out == ""
        (line,) = self.err.splitlines()
        return line


def start(*arguments, env=None, command=RANKMEDIC, **options):
    words, pipe = [*command, *map(str, arguments)], subprocess.PIPE
    options = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe} | options
    return subprocess.Popen(words, text=True, env=os.environ | (env or {}), **options)


def finish(process, seconds=300):
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return Finished(process.returncode, out, err)


def rankmedic(*arguments, **options):
    return finish(start(*arguments, **options))


def paste(command):
    """Run a command that a report gives."""
    program, *words = shlex.split(command)
    assert program == "rankmedic"
    return rankmedic(*words)


class Night:
    def __init__(self, home, root=None):
        self.home, self.root = home, root or str(home / "store")
        self.logs = f"{self.root}/logs0"
        self.env = {}
        self.fs, self._path = url_to_fs(self.root, skip_instance_cache=True, use_listings_cache=False)
        self.engine, self.defaults = "local", {"workers": 2}
        self.processes, self.options, self.is_gone = [], [], is_gone
        (home / "attempts").mkdir(parents=True)

    def script(self, tasks, faults=None, *, files=None, then=None, **options):
        """`then` is the faults and the options of a second stage."""
        if not self.fs.exists(self.path("in")):
            for number in range(tasks if files is None else files):
                self.add_input(f"part-{number:03d}")
        stages = [(faults or {}, options), *([then] if then else [])]
        listed = [{"faults": own, "options": {"tasks": tasks, **self.defaults, **more}} for own, more in stages]
        (self.home / "script.json").write_text(json.dumps({"root": self.root, "engine": self.engine, "stages": listed}))
        return self

    def path(self, name):
        return f"{self._path}/{name}"

    def write(self, name, data):
        self.fs.makedirs(self.path(name).rpartition("/")[0], exist_ok=True)
        self.fs.pipe_file(self.path(name), data)

    def read(self, name):
        return self.fs.cat_file(self.path(name))

    def add_input(self, name, documents=DOCUMENTS):
        lines = (json.dumps({"id": f"{name}/{number}", "text": "words"}) + "\n" for number in range(documents))
        self.write(f"in/{name}.jsonl", "".join(lines).encode())

    def start(self, *arguments, prefect=False, as_json=True, **options):
        flags = [*([] if prefect else ["--no-prefect"]), *(["--json"] if as_json else [])]
        words = [
            "run",
            PIPELINE,
            "--param",
            f"home={self.home}",
            "--backoff",
            "0.05",
            *flags,
            *self.options,
            *arguments,
        ]
        self.processes.append(start(*words, env=self.env, cwd=self.home, **options))
        return self.processes[-1]

    def run(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def diagnose(self, *arguments):
        return rankmedic("diagnose", self.logs, "--json", *arguments)

    def records(self, rank, stage=0):
        """The process id, time and node of each attempt."""
        file = self.home / "attempts" / f"{stage}-{rank}"
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []

    def attempts(self, stage=0):
        tasks = json.loads((self.home / "script.json").read_text())["stages"][stage]["options"]["tasks"]
        return [len(self.records(rank, stage)) for rank in range(tasks)]

    def await_attempt(self, rank, number=1, stage=0):
        return until(lambda: self.records(rank, stage)[number - 1 :], 180)[0]

    def open_gate(self):
        (self.home / "gate").touch()

    def ledger(self, stage=0):
        return read_ledger(Folder.open(f"{self.root}/logs{stage}"))

    def output(self, stage=0, ranks=None):
        """The ids of the documents that were written."""
        paths = [p for p in self.fs.find(self.path(f"out{stage}")) if ranks is None or int(p[-14:-9]) in ranks]
        lines = (line for path in paths for line in gzip.decompress(self.fs.cat_file(path)).splitlines())
        return sorted(json.loads(line)["id"] for line in lines)

    def journal_text(self):
        return "\n".join(self.fs.cat_file(path).decode() for path in self.fs.find(self.path("logs0/rankmedic")))


def documents_of(files):
    return sorted(f"part-{file:03d}/{number}" for file in files for number in range(DOCUMENTS))
