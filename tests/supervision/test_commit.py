"""Only a successful attempt's files appear, and whoever may read a closed file without us still can."""

import gzip
import os
import stat

import pytest

from rankmedic.journal.store import read_ledger
from rankmedic.storage.folder import Folder
from rankmedic.supervision.files.settling import fence
from tests.support.night import finish
from tests.support.script import Script
from tests.support.servers import until

ON_BOTH = pytest.mark.parametrize("on_s3", [False, pytest.param(True, marks=pytest.mark.system)])
TAGGED = 'JsonlWriter(f"{ROOT}/out", "${rank}-${tag}.jsonl", compression=None, max_file_size=300)'


@pytest.fixture
def script(tmp_path, request):
    on_s3 = getattr(request.node, "callspec", None) and request.node.callspec.params.get("on_s3")
    return Script(tmp_path, request.getfixturevalue("bucket") if on_s3 else None)


def pending_uploads(script):
    return script.fs.call_s3("list_multipart_uploads", Bucket=script.root[5:]).get("Uploads", [])


@ON_BOTH
def test_a_reader_that_polls_never_sees_a_file_of_a_failed_attempt(script, on_s3):
    script.add_input(6).write(f"""
        excluded = JsonlWriter(f"{{ROOT}}/out/excluded", "${{rank}}-${{tag}}.jsonl")
        keep = LambdaFilter(lambda document: not document.id.endswith("3"), excluded)
        def at_the_end(data, rank, world_size):
            yield from data
            if rank == 2 and not (HOME / "ended").exists():
                (HOME / "ended").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        faults = trouble(0, 15, "kill", "a"), trouble(1, 12, "reset", "b"), trouble(1, 17, "kill", "c")
        executor = stage(JsonlReader(f"{{ROOT}}/in"), tag, keep, {TAGGED}, *faults, at_the_end, tasks=3)
    """)
    seen, process = set(), script.start()
    while process.poll() is None:
        # s3fs gives the folder itself if the first file appears between two of its requests.
        seen.update(path for path in script.files("out") if not path.endswith("/out"))
    result = finish(process)
    assert (result.status, result.alerts, result.stage["recovered"]) == (0, {}, [0, 1, 2]), result.err
    assert (seen - set(script.files("out")), script.ids()) == (set(), script.ids("in"))
    assert script.files("logs/set_aside") == script.files("logs/rankmedic/drafts") == []


def test_a_committed_file_is_what_plain_datatrove_writes(script):
    script.add_input().write(
        'executor = stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"), workers=1)'
    ).plain()
    path = script.files("out")[0]
    plain, mode = script.fs.cat_file(path), os.stat(path).st_mode
    for folder in ("logs", "out"):
        script.fs.rm(script.url(folder), recursive=True)
    assert script.run().status == 0
    assert script.fs.cat_file(path)[8:] == plain[8:]  # gzip's header begins with the time
    assert stat.S_IMODE(os.stat(path).st_mode) == stat.S_IMODE(mode)


READERS = {
    "open": 'len(gzip.open(f"{ROOT}/mid/00000.jsonl.gz").readlines())',
    "glob": 'sum(len(gzip.open(path).readlines()) for path in Path(ROOT, "mid").glob("*"))',
    "a program": 'int(subprocess.check_output(f"zcat {ROOT}/mid/* | wc -l", shell=True))',
    "a native library": "__import__('pyarrow.json').json.read_json(f'{ROOT}/mid/00000.jsonl.gz').num_rows",
    "fsspec": 'len(fsspec.open(f"{ROOT}/mid/00000.jsonl.gz", compression="gzip").open().readlines())',
    "a reader": 'len(list(JsonlReader(f"{ROOT}/mid")()))',
}


@pytest.mark.system
@pytest.mark.parametrize(("way", "on_s3"), [*((way, False) for way in READERS), ("fsspec", True), ("a reader", True)])
def test_a_later_step_may_read_a_closed_file(script, way, on_s3):
    script.add_input(1).write(f"""
        import gzip{", pyarrow" * ("pyarrow" in READERS[way])}
        def count(data, rank, world_size):
            for document in data:
                pass
            note({READERS[way]})
        executor = stage(JsonlReader(f"{{ROOT}}/in"), JsonlWriter(f"{{ROOT}}/mid"), count, tasks=1)
    """)
    result = script.run()
    assert (result.status, result.alerts, script.notes()) == (0, {}, ["10"]), result.out


@pytest.mark.system
def test_a_writer_may_rework_its_closed_files_with_a_program(script):
    script.add_input().write("""
        class Compressing(JsonlWriter):
            def close(self):
                names = list(self.output_mg.get_open_files())
                super().close()
                subprocess.run(["gzip", *self.output_folder.resolve_paths(names)], check=True)
        executor = stage(JsonlReader(f"{ROOT}/in"), Compressing(f"{ROOT}/out", compression=None))
    """)
    result = script.run()
    assert (result.alerts, result.stage["verified"], script.ids()) == ({}, True, script.ids("in")), result.out
    assert script.manifest() == script.files("out")


@pytest.mark.system
@pytest.mark.parametrize("on_s3", [True])
def test_a_large_file_is_uploaded_as_it_grows_and_a_killed_upload_is_aborted(script, on_s3, proxy):
    script.add_input(1).write("""
        def pad(data, rank, world_size):
            for document in data:
                document.text = "x" * (2 << 20)
                yield document
        writer = JsonlWriter((f"{ROOT}/out", {"default_block_size": 5 << 20}), compression=None)
        executor = stage(JsonlReader(f"{ROOT}/in"), pad, writer, trouble(at=6, how="hang"), tasks=1)
    """)
    process = script.start()
    until((script.home / "struck").exists)
    assert (len(pending_uploads(script)), script.files("out")) == (1, [])
    process.kill()
    finish(process)
    result = script.run()
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("in"))
    assert pending_uploads(script) == []


@ON_BOTH
@pytest.mark.parametrize("published", [2, 99])
def test_a_kill_in_the_middle_of_a_commit_is_undone_and_one_after_it_is_finished(script, on_s3, published):
    script.add_input(1).write(f"""
        def sabotage(data, rank, world_size):
            from rankmedic.runner.inside.receipts import ReceiptWriter
            def dying(writer, *arguments, plain=ReceiptWriter.check_fence, calls=[]):
                calls.append(plain(writer))
                if len(calls) == {published} + 2 and not (HOME / "struck").exists():
                    (HOME / "struck").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
            ReceiptWriter.check_fence = dying
            if {published} == 99:
                LocalPipelineExecutor.mark_rank_as_completed = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            return data
        executor = stage(JsonlReader(f"{{ROOT}}/in"), tag, sabotage, {TAGGED}, tasks=1, workers=2)
    """)
    result = script.run()
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("in")), result.out
    assert (result.stage["moved"], result.stage["recovered"]) == ((2, [0]) if published == 2 else (0, []))


@ON_BOTH
def test_an_attempt_that_was_given_up_cannot_commit(script, on_s3):
    script.add_input(1).write(f"""
        def wait(data, rank, world_size):
            yield from data
            (HOME / "waiting").touch()
            while not (HOME / "go").exists():
                time.sleep(0.05)
        executor = stage(JsonlReader(f"{{ROOT}}/in"), tag, wait, {TAGGED}, tasks=1)
    """)
    process = script.start("--max-retries", 0)
    until((script.home / "waiting").exists)
    folder = Folder.open(script.url("logs"))
    fence(folder, read_ledger(folder).last(0))  # as the next supervisor does, to an attempt on a lost machine
    (script.home / "go").touch()
    result = finish(process)
    assert (result.status, script.files("out"), script.files("logs/completions")) == (1, [], [])
    assert "given up for lost" in result.stage["groups"][0]["excerpt"]


@pytest.mark.system
def test_drafts_stay_out_of_the_output_when_the_logs_are_on_another_store(tmp_path, bucket):
    script = Script(tmp_path, bucket).add_input()
    result = script.write("""
        steps = JsonlReader(f"{ROOT}/in"), JsonlWriter(str(HOME / "out")), trouble(how="kill")
        executor = stage(*steps)
    """).run()
    assert (result.status, result.stage["verified"]) == (0, True)
    files = sorted((tmp_path / "out").iterdir())
    assert [len(gzip.decompress(file.read_bytes()).splitlines()) for file in files] == [20, 20]
