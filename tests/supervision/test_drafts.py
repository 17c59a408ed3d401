"""A draft behaves as the file itself would, and replaces only what the attempt knows of."""

import os
import re
import sqlite3
import time

import pytest

from rankmedic.demo.proxy import SLOW_DOWN, Fault
from rankmedic.model.layout import FENCE, receipt_name
from rankmedic.model.messages import Start
from rankmedic.runner.inside.commit import Drafts
from rankmedic.runner.inside.receipts import ReceiptWriter, Superseded
from tests.support.script import Script

SQLITE = """
import sqlite3
from datatrove.pipeline.writers.disk_base import DiskWriter

class Rows(DiskWriter):
    databases = None

    def _write(self, document, file, name):
        self.databases = self.databases or {{}}
        if name not in self.databases:
            self.databases[name] = sqlite3.connect({path})
            self.databases[name].execute("create table if not exists rows (id)")
        self.databases[name].execute("insert into rows values (?)", [document["id"]])
        self.databases[name].commit()

executor = stage(JsonlReader(f"{{ROOT}}/in"), {fault}, Rows(f"{{ROOT}}/out", "${{rank}}.db", None, mode="wb"))
"""


def rows(script):
    return sorted(row for path in script.files("out") for (row,) in sqlite3.connect(path).execute("select * from rows"))


@pytest.mark.parametrize("path", ["file.name", "file.path", "os.readlink(f'/proc/self/fd/{file.fileno()}')"])
def test_a_native_library_reaches_the_draft_by_the_handle(script, player, path):
    script.add_input().write(SQLITE.format(path=path, fault="trouble(how='kill')"))
    result = script.play(player)
    assert (result.alerts, result.stage["verified"], rows(script)) == ({}, True, script.ids("in")), result.out


@pytest.mark.parametrize(("fault", "alerts"), [("trouble(-1)", {}), ("trouble()", {"output_shared": False})])
def test_a_writer_that_goes_round_its_handle_keeps_its_file(script, player, fault, alerts):
    script.add_input().write(SQLITE.format(path="self.output_folder.resolve_paths(name)", fault=fault))
    result = script.play(player)
    assert (result.alerts, set(rows(script))) == (alerts, set(script.ids("in")))
    assert result.stage["verified"] == (rows(script) == script.ids("in"))


@pytest.mark.parametrize(
    ("rework", "names"),
    [
        ('subprocess.run(["gzip", path], check=True)', ["00000.jsonl.gz"]),
        ('os.rename(path, path.replace("00000", "all"))', ["all.jsonl"]),
        ('os.renames(path, Path(path).parents[1] / "out/ready/0.jsonl")', ["ready"]),
        ('subprocess.run(["gzip", "-f", self.output_folder.resolve_paths("00000.jsonl")])', ["00000.jsonl.gz"]),
        ('Path(path + ".empty").touch()', ["00000.jsonl", "00000.jsonl.empty"]),
    ],
)
def test_a_writer_may_rework_a_file_under_its_handles_name(script, player, rework, names):
    script.fs.pipe_file(script.url("out/00000.jsonl"), b'{"id": "yesterday"}\n')
    script.add_input().write(f"""
        import numpy
        class Reworking(JsonlWriter):
            def close(self):
                paths = [file.name for file in self.output_mg.get_open_files().values()]
                super().close()
                for path in paths:
                    {rework}
        writer = Reworking(f"{{ROOT}}/out", compression=None)
        executor = stage(JsonlReader(f"{{ROOT}}/in"), trouble(), writer, tasks=1)
    """)
    result = script.play(player)
    assert (result.alerts, sorted(os.listdir(script.url("out"))), script.ids()) == ({}, names, script.ids("in"))
    assert script.manifest() == script.files("out")


def test_a_draft_that_has_vanished_fails_the_attempt(script, player):
    script.add_input(1).fs.pipe_file(script.url("out/00000.jsonl"), b'{"id": "yesterday"}\n')
    script.write("""
        def cleaner(data, rank, world_size):
            yield from data
            if not (HOME / "struck").exists():
                (HOME / "struck").touch()
                shutil.rmtree(f"{ROOT}/logs/rankmedic/drafts")
        executor = stage(JsonlReader(f"{ROOT}/in"), cleaner, JsonlWriter(f"{ROOT}/out", compression=None), tasks=1)
    """)
    result = script.play(player)
    assert ([each["phrase"] for each in result.stage["recoveries"]], script.ids()) == (
        ["DRAFT_VANISHED"],
        script.ids("in"),
    )


def test_links_among_a_commands_outputs_work_after_the_commit(each):
    links = """
        cd "$1" && mkdir run && echo data > run/a && echo index > "$2"
        ln -s "$1/run/a" absolute; ln -s run/a relative; ln -s "$1/run" latest; ln -sr "$2" index; ln -sr "$3" source
    """
    outputs = ["--output=all=out/{stem}/", "--output=index=indexes/{stem}"]
    each.add("in/x.txt", b"source\n")
    for options in ([], ["--redo=all"]):
        words = [
            "--inputs=in/*",
            *outputs,
            *options,
            "--",
            "sh",
            "-ec",
            links,
            "-",
            "{output.all}",
            "{output.index}",
            "{input}",
        ]
        result = each(*words)
        assert (result.alerts, result.stage["verified"]) == ({}, True), result.out
        names = ("absolute", "relative", "latest/a", "index", "source")
        assert [(each.home / "out/x" / name).read_text().strip() for name in names] == [
            *["data"] * 3,
            "index",
            "source",
        ]


class Attempt:
    def __init__(self, script, number, content):
        self.tag, self.script, self.number = f"attempt {number}", script, number
        start = Start(0, number, self.tag)
        self.receipts = ReceiptWriter(script.fs, script.url("logs"), start)
        self.drafts = Drafts(self.receipts, "stage", start, [script.url("out")])
        path = script.fs._strip_protocol(script.url("out/file"))
        with self.drafts.open(script.fs, path, "wb", "", block_size=5 << 20) as file:
            file.write(content)

    def freeze_after_the_fence(self, meanwhile):
        def give_up():
            self.script.fs.pipe_file(self.script.url(f"logs/{receipt_name(0, self.number, FENCE)}"), self.tag.encode())
            meanwhile()
            self.receipts._unfenced_until = time.time() + 60
            return ()

        try:
            self.drafts.commit(give_up)
        finally:
            self.drafts.discard()


@pytest.fixture(params=["disk", "s3"])
def store(tmp_path, request):
    return Script(tmp_path, request.getfixturevalue("bucket") if request.param == "s3" else None)


@pytest.mark.parametrize("size", [10, 6 << 20])
@pytest.mark.parametrize("has_older_file", [False, True])
def test_a_frozen_attempt_does_not_publish_over_its_replacement(store, size, has_older_file):
    if has_older_file:
        store.fs.pipe_file(store.url("out/file"), b"older")
    with pytest.raises(Superseded):
        Attempt(store, 1, b"1" * size).freeze_after_the_fence(lambda: Attempt(store, 3, b"second").drafts.commit())
    assert store.fs.cat_file(store.url("out/file")) == b"second"


@pytest.mark.parametrize("size", [10, 6 << 20])
def test_a_file_that_appears_meanwhile_is_kept_in_the_logging_folder(store, size):
    attempt = Attempt(store, 1, b"1" * size)
    store.fs.pipe_file(store.url("out/file"), b"another job's")
    attempt.drafts.commit()
    assert [store.fs.cat_file(path) for path in store.files("logs/set_aside")] == [b"another job's"]
    assert (store.fs.size(store.url("out/file")), len(attempt.drafts.contested)) == (size, 1)


@pytest.mark.system
def test_a_store_without_conditional_writes_gets_plain_ones(tmp_path, bucket, proxy):
    script, conditional = Script(tmp_path, bucket).add_input(), []
    script.env["AWS_ENDPOINT_URL"] = proxy.url
    proxy.on_headers = lambda headers: conditional.append("If-None-Match" in headers)
    refusal = Fault(501, "NotImplemented", "A header you provided implies functionality that is not implemented")
    proxy.rule = lambda method, path: refusal if conditional[-1] and method == "PUT" and "/out/" in path else None
    result = script.write('executor = stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"), tasks=1)').run()
    assert (result.alerts, result.stage["recovered"], script.ids()) == ({}, [], script.ids("in"))


@pytest.mark.system
def test_a_half_committed_upload_is_known_although_amazon_dates_it_from_its_start(tmp_path, bucket, proxy):
    script = Script(tmp_path, bucket)
    script.env["AWS_ENDPOINT_URL"] = proxy.url
    proxy.rule = lambda method, path: SLOW_DOWN if method == "PUT" and re.search(r"001_0+-1\.", path) else None
    script.write("""
        def source(data, rank, world_size):
            batch = 1 + (HOME / "tried").exists()
            (HOME / "tried").mkdir(exist_ok=True)
            yield from (Document("w" * (1 << 20), str(n), metadata={"batch": batch}) for n in range(7))
            time.sleep(4 * (batch == 1))
        out = (f"{ROOT}/out", {"default_block_size": 5 << 20})
        executor = stage(source, JsonlWriter(out, "${rank}-${batch}.jsonl", None, max_file_size=6 << 20), tasks=1)
    """)
    result = script.run()
    assert (result.alerts, result.stage["moved"], script.ids()) == ({}, 1, list("0123456"))
