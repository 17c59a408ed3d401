"""Nothing of a failed attempt reaches the output, and nothing that a retry builds on is taken from it."""

import psutil
import pytest

from tests.support.night import finish
from tests.support.script import Script
from tests.support.servers import is_gone, until

CHILD = 'executor = stage(JsonlReader(f"{ROOT}/mid"), JsonlWriter(f"{ROOT}/out"), logs="logs2", depends=first)'


@pytest.mark.system
@pytest.mark.parametrize("on_s3", [False, True])
def test_names_that_differ_by_attempt_survive_the_supervisors_death_and_any_number(tmp_path, bucket, on_s3):
    script = Script(tmp_path, bucket if on_s3 else None).add_input(2, 8 if on_s3 else 600)
    writer = 'JsonlWriter(f"{ROOT}/mid", "${rank}-${tag}.jsonl", compression=None, max_file_size=1)'
    at = 6 if on_s3 else 550
    script.write(f'first = stage(JsonlReader(f"{{ROOT}}/in"), tag, trouble(at={at}, how="hang"), {writer})\n{CHILD}')
    process = script.start()
    until(
        lambda: (script.home / "struck").exists() and script.files("logs/completions")
    )  # the other rank has committed
    process.kill()
    finish(process)
    result = script.run()
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("in")), result.err
    assert script.files("logs/set_aside") == script.files("logs/rankmedic/drafts") == []


@pytest.mark.system
@pytest.mark.parametrize("kills_supervisor", [False, True])
def test_a_process_in_a_session_of_its_own_ends_before_the_retry(script, kills_supervisor):
    script.add_input(1).write(f"""
        def helper(data, rank, world_size):
            if (HOME / "pids").exists():
                import psutil
                alive = [pid for pid in map(int, (HOME / "pids").read_text().split()) if psutil.pid_exists(pid)]
                assert all(psutil.Process(pid).status() == "zombie" for pid in alive)
            else:
                env = None if {kills_supervisor} else {{}}
                program = subprocess.Popen(["sleep", "600"], start_new_session=True, env=env)
                if (forked := os.fork()) == 0:
                    os.setsid()
                    time.sleep(600)
                    os._exit(0)
                (HOME / "pids").write_text(f"{{program.pid}} {{forked}}")
            yield from data
        fault = trouble(how={"hang" if kills_supervisor else "kill"!r})
        executor = stage(JsonlReader(f"{{ROOT}}/in"), helper, fault, tasks=1)
    """)
    process = script.start()
    until((script.home / "struck").exists)
    pids = list(map(int, (script.home / "pids").read_text().split()))
    if kills_supervisor:  # and the fork server with it, so that nothing is left to clean up
        server = psutil.Process(pids[0]).parent().parent()
        server.suspend()
        process.kill()
        server.kill()
        process.wait()
        process = script.start()
    result = finish(process)
    assert result.status == 0, result.err
    assert all(map(is_gone, pids))


@pytest.mark.system
def test_a_file_that_was_there_before_is_never_moved(script):
    script.add_input(2).add_input(1, folder="out", prefix="old").fs.pipe_file(script.url("out/00000.jsonl.gz"), b"old")
    script.bug().write(
        'executor = stage(JsonlReader(f"{ROOT}/in"), trouble(how="bug"), JsonlWriter(f"{ROOT}/out"))'
    ).run()
    result = script.run("--drop-input", "part0.jsonl")
    assert (result.status, result.alerts, result.stage["verified"]) == (0, {"output_older": False}, False)
    assert (len(script.files("out")), script.fs.cat_file(script.url("out/00000.jsonl.gz"))) == (3, b"old")
    script.fs.rm(script.url("out/00000.jsonl.gz"))
    assert script.run().stage["verified"]


OWN_WRITERS = {
    "a name by the time, with open": """
        with open(f"{ROOT}/out/{rank}-{time.time_ns()}.jsonl", "w") as file:
            for document in data:
                file.write(line(document))
    """,
    "appending to the rank's own file": """
        for document in data:
            with open(f"{ROOT}/out/{rank}.jsonl", "a") as file:
                file.write(line(document))
    """,
    "skipping the parts that exist": """
        for name, documents in itertools.groupby(data, lambda document: document.id.split("/")[1]):
            if not os.path.exists(path := f"{ROOT}/out/{name}.jsonl"):
                with fsspec.open(path, "wt") as file:
                    for document in documents:
                        file.write(line(document))
    """,
    "resuming from a checkpoint": """
        checkpoint = HOME / f"checkpoint{rank}"
        done = int(checkpoint.read_text()) if checkpoint.exists() else 0
        data = itertools.islice(data, done, None)
        while batch := list(itertools.islice(data, 4)):
            Path(ROOT, "out", f"{uuid.uuid4().hex}.jsonl").write_text("".join(map(line, batch)))
            checkpoint.write_text(str(done := done + len(batch)))
    """,
    "a temporary file beside the final one": """
        import tempfile
        with tempfile.NamedTemporaryFile("w", dir=f"{ROOT}/out", delete=False) as file:
            file.writelines(map(line, data))
        os.replace(file.name, f"{ROOT}/out/{rank}.jsonl")
    """,
    "renaming whole batches into place": """
        while batch := list(itertools.islice(data, 4)):
            (HOME / f"draft{rank}").write_text("".join(map(line, batch)))
            os.replace(HOME / f"draft{rank}", f"{ROOT}/out/{uuid.uuid4().hex}.jsonl")
    """,
}


@pytest.mark.system
@pytest.mark.parametrize("way", OWN_WRITERS)
@pytest.mark.parametrize("is_told", [False, True])
def test_a_users_own_writer(script, way, is_told):
    script.add_input().write(f"""
import itertools
def line(document):
    return json.dumps({{"id": document.id, "text": document.text}}) + "\\n"
def write(data, rank, world_size):
        os.makedirs(f"{{ROOT}}/out", exist_ok=True){OWN_WRITERS[way]}
executor = stage(JsonlReader(f"{{ROOT}}/in"), trouble(at=15), write)
""")
    choice = "keep" if "checkpoint" in way else "set-aside"
    result = script.run(*["--leftovers", choice] * is_told)
    if is_told:
        assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("in")), result.out
        assert (result.stage["verified"], bool(result.stage["moved"])) == (True, choice == "set-aside")
    else:
        assert (result.status, len(result.alerts), result.stage["verified"]) == (0, 1, False), result.out
        assert ("--leftovers" in result.alert_text, script.files("logs/set_aside")) == (True, [])


@pytest.mark.system
def test_appending_to_a_file_that_ranks_share_is_a_certain_alert_whose_advice_repairs_it(script):
    result = (
        script.add_input()
        .write("""
        class Appending(JsonlWriter):
            def __init__(self, *arguments):
                super().__init__(*arguments, compression=None)
                self.output_mg.mode = "ab"
        executor = stage(JsonlReader(f"{ROOT}/in"), trouble(1), Appending(f"{ROOT}/out", "all.jsonl"), workers=1)
    """)
        .run()
    )
    assert (result.status, result.alerts, len(script.ids())) == (1, {"output_appended": True}, 45)
    script.fs.rm(script.url("out/all.jsonl"))
    result = script.run("--redo", "all")
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("in"))


@pytest.mark.system
def test_without_skip_completed_the_output_of_earlier_runs_stays(script):
    script.add_input(2).write("""
        writer = JsonlWriter(f"{ROOT}/out", "${rank}-${tag}.jsonl")
        executor = stage(JsonlReader(f"{ROOT}/in"), tag, writer, skip_completed=False)
    """).run()
    result = script.add_input(3).run()
    assert (result.status, result.alerts, len(script.ids())) == (0, {}, 50)


HUB = """
from datatrove.pipeline.writers import huggingface as hub
# datatrove's own writers, with each of their calls to the Hub left out.
for call in ("create_repo", "preupload_lfs_files", "create_commit", "create_bucket", "batch_bucket_files"):
    setattr(hub, call, lambda *arguments, **options: None)
hub.list_bucket_tree = lambda *arguments, **options: []
writer = hub.%s, local_working_dir=str(HOME / "work"))
executor = stage(JsonlReader(f"{ROOT}/in"), tag, trouble(), writer)
"""


@pytest.mark.system
@pytest.mark.parametrize(
    ("writer", "alerts"),
    [
        ('HuggingFaceDatasetWriter("team/corpus"', {}),
        (
            'HuggingFaceDatasetWriter("team/corpus", output_filename="${rank}-${tag}.parquet"',
            {"output_left_over": False},
        ),
        ('HuggingFaceBucketWriter("team/corpus", overwrite=True', {"documents_lost": True}),
    ],
)
def test_a_hub_writer_whose_repeat_cannot_be_made_safe_is_an_alert(script, writer, alerts):
    result = script.add_input().write(HUB % writer).run()
    assert (result.alerts, result.stage["recovered"]) == (alerts, [0]), result.err
