"""Draws scripts with steps as strangers write them, and holds a supervised night with faults against plain Python."""

import gzip
import json
import os
import random
import socketserver
import sys
import threading
import uuid
import zipfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import pyarrow.parquet

from tests.support.night import finish, start
from tests.support.servers import serving, until

HEADER = """
import glob, itertools, json, logging, os, shutil, signal, sys, time, uuid, zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import fsspec
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter, ParquetWriter
from datatrove.pipeline.writers.disk_base import DiskWriter
from datatrove.utils.batching import batched

def finally_():
    pass

def line(document):
    return json.dumps({"id": document.id, "text": document.text}) + "\\n"

def documents(path):
    with open(path) as file:
        yield from (Document(**json.loads(row)) for row in file)

def trouble(data, rank, world_size):
    for number, document in enumerate(data):
        for fault in glob.glob(f"armed/{rank}-{number}-*"):
            os.rmdir(fault)
            if fault.endswith("hang"):
                time.sleep(600)
            if fault.endswith("kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            raise ConnectionResetError(104, "Connection reset by peer")
        yield document
"""
SOURCES = {
    "reader": 'source = JsonlReader("in")',
    "glob": """
def source(data, rank, world_size):
    for path in sorted(glob.glob("in/*.jsonl"))[rank::world_size]:
        yield from documents(path)
""",
    "unzip cache": """
def source(data, rank, world_size):
    for archive in sorted(Path("zips").glob("*.zip"))[rank::world_size]:
        if not (folder := Path("unzipped", archive.stem)).exists():
            zipfile.ZipFile(archive).extractall(folder)
        for path in sorted(folder.glob("*.jsonl")):
            yield from documents(path)
""",
    "download with markers": """
def source(data, rank, world_size):
    os.makedirs("downloads", exist_ok=True)
    for name in sorted(os.listdir("in"))[rank::world_size]:
        if not os.path.exists(f"downloads/{name}.done"):
            shutil.copy(f"in/{name}", f"downloads/{name}")
            Path(f"downloads/{name}.done").write_text("ok")
        yield from documents(f"downloads/{name}")
""",
}
MIDDLES = {
    "nothing": "middle = LambdaFilter(lambda document: not document.id.endswith('7'))",
    "memo": """
def middle(data, rank, world_size):
    os.makedirs("memo", exist_ok=True)
    for document in data:
        if not (path := Path("memo", document.id.replace("/", "_"))).exists():
            path.write_text(document.text.upper())
        document.text = path.read_text()
        yield document
""",
    "side file": """
def middle(data, rank, world_size):
    with open(f"lengths-{rank}.txt", "w") as file:
        for document in data:
            print(len(document.text), file=file)
            yield document
""",
    "log file": """
def middle(data, rank, world_size):
    logging.basicConfig(filename="steps.txt", level=logging.INFO)
    for document in data:
        logging.info("saw %s", document.id)
        yield document
""",
    "thread pool": """
def middle(data, rank, world_size):
    with ThreadPoolExecutor(2) as pool:
        for batch in batched(data, 4):
            yield from pool.map(lambda document: document, batch)
""",
    "program": """
import subprocess
def middle(data, rank, world_size):
    for batch in batched(data, 10):
        subprocess.run(["true"], check=True)
        yield from batch
""",
    "a child of the script": """
import subprocess
if __name__ == "__main__":
    fetch = subprocess.Popen(["sh", "-c", "exit 3"])
def middle(data, rank, world_size):
    yield from data
def finally_():
    assert fetch.wait() == 3
""",
    "a service": """
import socket
def connect():
    (client := socket.socket(socket.AF_UNIX)).connect(os.environ["ECHO"].replace("@", "\\0"))
    return client.makefile("rw")
service = connect()
def ask(text):
    global service
    try:
        print(text, file=service, flush=True)
    except OSError:
        print(text, file=(service := connect()), flush=True)
def middle(data, rank, world_size):
    waiting = []
    for document in data:
        ask(document.text)
        for earlier in waiting:
            earlier.text = service.readline().strip()
            yield earlier
        waiting = [document]
    for earlier in waiting:
        earlier.text = service.readline().strip()
        yield earlier
""",
    "a shared ledger": """
ledger = open("ledger.txt", "a", buffering=1)
def middle(data, rank, world_size):
    yield from data
    print("rank", rank, "is done", file=ledger)
""",
    "seen in sqlite": """
import sqlite3
def middle(data, rank, world_size):
    database = sqlite3.connect(f"seen-{rank}.db", isolation_level=None)
    database.executescript("pragma synchronous = off; create table if not exists seen (id primary key)")
    yield from (each for each in data if database.execute("insert or ignore into seen values (?)", [each.id]).rowcount)
""",
    "seen in a file": """
def middle(data, rank, world_size):
    seen = set(path.read_text().split()) if (path := Path(f"seen-{rank}.txt")).exists() else set()
    with path.open("a", buffering=1) as file:
        for document in (each for each in data if each.id not in seen):
            print(document.id, file=file)
            yield document
""",
}
_OWN = """
def sink(data, rank, world_size):
    os.makedirs("out", exist_ok=True)
"""
_PROGRAM = f"""import subprocess{_OWN}
    with subprocess.Popen(f"cat %s out/{{rank}}.jsonl", shell=True, stdin=subprocess.PIPE, text=True, bufsize=1) as cat:
        for document in data:
            cat.stdin.write(line(document))
"""
_NATIVE = f"""import pyarrow.parquet{_OWN}
    for number, batch in enumerate(batched(data, 8)):
        table = pyarrow.Table.from_pylist([{{"id": each.id, "text": each.text}} for each in batch])
        pyarrow.parquet.write_table(table, f"out/%s.parquet")
"""
SINKS = {
    "gzip": 'sink = JsonlWriter("out")',
    "parts": 'sink = JsonlWriter("out", "${rank}-" + uuid.uuid4().hex + ".jsonl", None, max_file_size=500)',
    "parquet": 'sink = ParquetWriter("out", batch_size=4)',
    "subclass": """
class Lines(DiskWriter):
    default_output_filename = "${rank}.jsonl"
    def _write(self, document, file, name):
        print(json.dumps(document), file=file)
sink = Lines("out")
""",
    "native, by the handle": """
import pyarrow.parquet
class Tables(DiskWriter):
    rows = ()
    def _write(self, document, file, name):
        self.rows, self.path = [*self.rows, {"id": document["id"], "text": document["text"]}], file.name
    def close(self):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(self.rows), self.path)
        super().close()
sink = Tables("out", "${rank}.parquet", None, mode="wb")
""",
    "compressed by the handle": """
import subprocess
class Compressing(JsonlWriter):
    def close(self):
        paths = [file.name for file in self.output_mg.get_open_files().values()]
        super().close()
        subprocess.run(["gzip", "-f", *paths], check=True)
sink = Compressing("out", compression=None)
""",
    "writer in a step": f"""{_OWN}
    with JsonlWriter("out", f"${{{{rank}}}}-{{uuid.uuid4().hex}}.jsonl") as writer:
        for document in data:
            writer.write(document, rank)
""",
    "open": f"""{_OWN}
    with open(f"out/{{rank}}.jsonl", "w") as file:
        file.writelines(map(line, data))
""",
    "fsspec": f"""{_OWN}
    with fsspec.open(f"out/{{rank}}.jsonl.gz", "wt", compression="gzip") as file:
        file.writelines(map(line, data))
""",
    "rename": f"""{_OWN}
    with open(f"out/{{rank}}.partial", "w") as file:
        file.writelines(map(line, data))
    os.replace(f"out/{{rank}}.partial", f"out/{{rank}}.jsonl")
""",
    "fresh names": f"""{_OWN}
    for batch in batched(data, 8):
        Path("out", f"{{uuid.uuid4().hex}}.jsonl").write_text("".join(map(line, batch)))
""",
    "next free number": f"""{_OWN}
    for batch in batched(data, 8):
        path = next(p for n in itertools.count() if not (p := Path(f"out/{{rank}}-{{n}}.jsonl")).exists())
        path.write_text("".join(map(line, batch)))
""",
    "skip whole parts": f"""{_OWN}
    for number, batch in enumerate(batched(data, 8)):
        if not (path := Path(f"out/{{rank}}-{{number}}.jsonl")).exists():
            path.write_text("".join(map(line, batch)))
""",
    "skip streamed parts": f"""{_OWN}
    for name, group in itertools.groupby(data, lambda document: document.id.partition("/")[0]):
        if not os.path.exists(path := f"out/{{name}}.jsonl"):
            with open(path, "w") as file:
                file.writelines(map(line, group))
""",
    "append": f"""{_OWN}
    for document in data:
        with open(f"out/{{rank}}.jsonl", "a") as file:
            file.write(line(document))
""",
    "pool": f"""{_OWN}
    with ThreadPoolExecutor(2) as pool:
        for document in data:
            pool.submit(Path("out", document.id.replace("/", "_") + ".jsonl").write_text, line(document))
""",
    "native": _NATIVE % "{rank}-{number}",
    "native, fresh names": _NATIVE % "{uuid.uuid4().hex}",
    "program": _PROGRAM % ">",
    "program that appends": _PROGRAM % ">>",
}
DOCUMENTS = 20


@dataclass(frozen=True)
class Draw:
    source: str
    middle: str
    sink: str
    tasks: int
    workers: int
    shares_folder: bool
    faults: tuple[str, ...]

    @classmethod
    def of(cls, seed):
        luck = random.Random(seed)
        tasks, parts = luck.randint(1, 3), [luck.choice(list(each)) for each in (SOURCES, MIDDLES, SINKS)]
        kinds = [luck.choice(("reset", "reset", "kill", "kill", "hang")), "reset"][: luck.randint(1, 2)]
        places = luck.sample(range(9, 2 * DOCUMENTS - 5), 2)
        faults = tuple(f"{luck.randrange(tasks)}-{at}-{kind}" for at, kind in zip(places, kinds, strict=False))
        return cls(*parts, tasks, luck.randint(1, min(2, tasks)), luck.random() < 0.3, faults)

    @property
    def advised_options(self):
        """What the report asks for after any night of such a script, with or without a fault."""
        is_unseen = self.sink.startswith(("native", "program")) and "handle" not in self.sink
        return ["--output-dir=out"] * is_unseen

    def set_up(self, home, *, faults, workers=None):
        for folder in ("in", "zips", "out", *(f"armed/{fault}" for fault in faults)):
            (home / folder).mkdir(parents=True)
        for file in range(6):
            rows = (json.dumps({"id": f"f{file}/{n}", "text": f"text {file} {n}"}) + "\n" for n in range(DOCUMENTS))
            (path := home / f"in/f{file}.jsonl").write_text("".join(rows))
            with zipfile.ZipFile(home / f"zips/f{file}.zip", "w") as archive:
                archive.write(path, path.name)
                archive.writestr("README", "A crawl.")
        if self.shares_folder:
            (home / "out/yesterday-00000.jsonl").write_text('{"id": "yesterday", "text": "old"}\n')
        options = f'tasks={self.tasks}, workers={workers or self.workers}, logging_dir="logs"'
        run = f"LocalPipelineExecutor([source, trouble, middle, sink], {options}).run()"
        launch = f"if __name__ == '__main__':\n    {run}\n    finally_()"
        parts = HEADER, SOURCES[self.source], MIDDLES[self.middle], SINKS[self.sink], launch
        (home / "p.py").write_text("\n".join(parts))
        return home


@dataclass(frozen=True)
class Result:
    is_right: bool
    is_verified: bool
    is_worse_than_a_rerun: bool
    alerts: tuple[str, ...]


class _Echo(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            for line in self.rfile:
                self.wfile.write(line)


@cache
def _start_service():
    server = socketserver.ThreadingUnixStreamServer(f"\0echo-{uuid.uuid4().hex}", _Echo)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["ECHO"] = os.fsdecode(server.server_address).replace("\0", "@")


def try_draw(draw, home, *options):
    """A rank that hangs has its supervisor killed, and the night is then resumed. So is one that asks for that."""
    _start_service()
    expected = _plain(draw.set_up(home / "plain", faults=(), workers=1))
    ours, words = draw.set_up(home / "ours", faults=draw.faults), ["run", "p.py", "--json", "--backoff=0.05", *options]
    process = start(*words, cwd=ours)
    if hang := next((fault for fault in draw.faults if fault.endswith("hang")), None):
        until(lambda: not (ours / "armed" / hang).exists() or process.poll() is not None)
        process.kill()
        finish(process)
        process = start(*words, cwd=ours)
    result = finish(process)
    while "Run the same command again to resume" in result.err:
        result = finish(start(*words, cwd=ours))
    assert result.stage["completed"] == draw.tasks, (draw, result.err)
    harm, is_worse = _harm(expected, _output(ours)), False
    if any(harm):
        faults = [fault.replace("hang", "kill") for fault in draw.faults]
        of_rerun = _harm(expected, _plain(draw.set_up(home / "rerun", faults=faults, workers=1)))
        is_worse = any(own > theirs for own, theirs in zip(harm, of_rerun, strict=True))
    return Result(not any(harm), result.stage["verified"], is_worse, tuple(result.alerts))


def _plain(home):
    def run():
        with serving([sys.executable, "p.py"], home / "printed", cwd=home) as process:  # a kill orphans its manager
            return process.wait(120)

    assert any(run() == 0 for _ in range(3))
    return _output(home)


def _harm(expected, found):
    """How many documents are lost, and how many doubled."""
    return (expected - found).total(), (found - expected).total()


def _output(home):
    found = Counter()
    for path in (home / "out").iterdir():
        try:
            if path.suffix == ".parquet":
                rows = pyarrow.parquet.read_table(path).to_pylist()
            else:
                data = path.read_bytes()
                rows = list(map(json.loads, (gzip.decompress(data) if path.suffix == ".gz" else data).splitlines()))
        except (ValueError, EOFError, OSError):
            rows = [{"id": path.name, "text": "cut short"}]
        found.update((row["id"], row["text"]) for row in rows)
    return found
