"""The manifest, the audit in both directions, and what a stage's own code does out of sight."""

import fnmatch
import json
import os
import shutil

import pytest

import rankmedic
from rankmedic.demo.receiver import as_plain_text
from tests.support.night import finish
from tests.support.night import rankmedic as command
from tests.support.script import Script
from tests.support.servers import until

SIMPLE = 'executor = stage(JsonlReader(f"{ROOT}/in"), trouble(how="bug"), JsonlWriter(f"{ROOT}/out"))'
NATIVE = """
import pyarrow.parquet
from datatrove.utils.batching import batched
def save(data, rank, world_size):
    os.makedirs(f"{{ROOT}}/out", exist_ok=True)
    for number, batch in enumerate(batched(data, 4)):
        table = pyarrow.table({{"id": [each.id for each in batch]}})
        pyarrow.parquet.write_table(table, f"{{ROOT}}/out/{name}.parquet")
executor = stage(JsonlReader(f"{{ROOT}}/in"), trouble(at=9), save, workers=1)
"""


def test_the_documents_that_a_filter_rejected_are_handed_out_only_on_request(script):
    script.add_input().write("""
        odd = LambdaFilter(lambda each: int(each.id[-1]) % 2, exclusion_writer=JsonlWriter(f"{ROOT}/out/rejected"))
        executor = stage(JsonlReader(f"{ROOT}/in"), odd, JsonlWriter(f"{ROOT}/out"), tasks=1, workers=1)
    """).run()
    assert script.manifest() == [script.url("out/00000.jsonl.gz")]
    assert command("manifest", script.url("logs"), "--with-excluded").out.split() == script.files("out")


@pytest.mark.system
def test_only_a_complete_and_verified_stage_hands_out_its_files(script):
    script.add_input().write(SIMPLE).bug().run("--success-file")
    refused = command("manifest", script.url("logs"))
    assert (refused.status, refused.out, "1 of 2 ranks" in refused.err) == (1, "", True)
    assert script.files("out") == [script.url("out/00001.jsonl.gz")]
    stage = script.bug(False).run("--success-file").stage
    files = rankmedic.manifest(script.url("logs"))
    assert [(each.url, each.size, each.rank) for each in files] == [
        (path, os.path.getsize(path), rank) for rank, path in enumerate(script.files("out")[:2])
    ]
    assert (script.manifest(), script.files("out")[2]) == ([each.url for each in files], script.url("out/_SUCCESS"))
    stored = json.loads(script.fs.cat_file(stage["manifest"]))
    assert (stage["verified"], stored["verified"], len(stored["inputs"]), len(stored["outputs"])) == (True, True, 4, 2)
    journal = [os.path.basename(path) for path in script.files("logs/rankmedic") if "/reports/" not in path]
    assert not fnmatch.filter(journal, "*.json*")
    os.remove(files[0].url)
    with pytest.raises(rankmedic.NotVerified, match="missing"):
        rankmedic.manifest(script.url("logs"))
    assert (script.run().stage["verified"], script.files("out")) == (False, [files[1].url])


@pytest.mark.system
def test_the_success_file_goes_before_a_rank_runs_again_and_is_no_input(script):
    script.add_input().write("""
        from datatrove.pipeline.readers import ParquetReader
        from datatrove.pipeline.writers import ParquetWriter
        first = stage(JsonlReader(f"{ROOT}/in"), trouble(how="hang"), ParquetWriter(f"{ROOT}/mid"), logs="logs/1")
        executor = stage(ParquetReader(f"{ROOT}/mid"), JsonlWriter(f"{ROOT}/out"), logs="logs/2", depends=first)
    """)
    (script.home / "struck").touch()
    result = script.run("--success-file")
    assert (result.status, result.alerts, script.verify().alerts) == (0, {}, {}), result.out
    assert all(script.fs.exists(script.url(f"{folder}/_SUCCESS")) for folder in ("mid", "out"))
    (script.home / "struck").unlink()
    process = script.start("--redo", "1:0")
    until((script.home / "struck").exists)
    assert not script.fs.exists(script.url("mid/_SUCCESS"))
    assert command("manifest", script.url("logs/1")).status == 1
    process.terminate()
    finish(process)


@pytest.mark.system
def test_an_etag_shows_a_change_that_keeps_the_size(tmp_path, bucket):
    script = Script(tmp_path, bucket).add_input().write(SIMPLE)
    assert script.run().stage["verified"]
    path = script.files("out")[0]
    script.fs.pipe_file(path, script.fs.cat_file(path)[::-1])
    assert script.verify().alerts == {"output_changed": True}


@pytest.mark.system
def test_older_files_are_an_alert_only_under_the_writers_own_names(script):
    script.add_input().write("""
        def executor(night, prefix="", tasks=4):
            writer = JsonlWriter(f"{ROOT}/out", prefix + "${rank}.jsonl")
            return stage(JsonlReader(f"{ROOT}/in"), writer, logs=f"logs/{night}", tasks=tasks)
    """)
    assert script.run("--param=night=1").alerts == {}
    assert script.run("--param=night=2", "--param=prefix=20260105_").alerts == {}
    first = script.verify("logs/1", "--strict")
    assert (first.status, "Not in the manifest: 4 files" in first.warnings) == (0, True)
    fewer = script.run("--param=night=3", "--param=tasks=2")
    assert (fewer.alerts, fewer.stage["verified"]) == ({"output_older": False}, False)
    assert "00002.jsonl.gz, " in fewer.alert_text


@pytest.mark.system
def test_output_that_cannot_be_seen_is_not_verified_in_any_output(script, slack):
    script.env["SLACK_WEBHOOK_URL"] = slack.url
    (script.home / "struck").touch()
    result = script.add_input().write(NATIVE.format(name="{rank}-{number}")).run(as_json=False)
    assert (result.status, "No action needed" in result.out) == (0, False)
    page = script.fs.cat_file(script.fs.glob(script.url("logs/rankmedic/reports/*.html"))[0]).decode()
    assert all("omplete, not verified" in text for text in (result.out, as_plain_text(slack.messages[0]), page))
    assert (script.verify().status, script.verify("logs", "--strict").status, script.manifest()) == (0, 1, [])
    assert script.run("--output-dir", script.url("out")).stage["verified"]
    assert script.manifest() == script.files("out")
    shutil.rmtree(script.url("out"))
    assert script.verify().alerts == {"output_missing": True}


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "options", "alerts", "files"),
    [
        ("{uuid.uuid4()}", [], ["output_unseen"], 12),
        ("{uuid.uuid4()}", ["--output-dir=store/out"], ["output_left_over"], 12),
        ("{uuid.uuid4()}", ["--output-dir=store/out", "--leftovers=set-aside"], [], 10),
        ("{rank}-{number}", ["--output-dir=store/out"], [], 10),
        ("{rank}-{number}", ["--leftovers=keep"], [], 10),
    ],
)
def test_a_retry_of_a_native_writer(script, slack, name, options, alerts, files):
    script.env["SLACK_WEBHOOK_URL"] = slack.url
    script.add_input().add_input(1, folder="out", prefix="yesterday")
    result = script.write(NATIVE.format(name=name)).run(*options)
    assert (list(result.alerts), len(script.files("out")) - 1) == (alerts, files), result.out
    assert list(script.verify().alerts) == alerts
    if result.stage["verified"]:
        assert script.manifest() == [path for path in script.files("out") if "yesterday" not in path]
    assert ("Moved 2 files" in as_plain_text(slack.messages[0])) == ("--leftovers=set-aside" in options)


@pytest.mark.system
@pytest.mark.parametrize(("redirect", "alerts"), [(">", {}), (">>", {"output_appended": False})])
def test_a_command_that_appends_out_of_sight(each, redirect, alerts):
    (each.home / "out").mkdir()
    text = f"seq 100 {redirect} out/$0; mkdir failed-$0 2>/dev/null && kill -9 $$; seq 101 200 >> out/$0"
    result = command(
        "each",
        "logs",
        "--tasks=1",
        "--output-dir=out",
        "--backoff=0",
        "--json",
        "--",
        "sh",
        "-c",
        text,
        "{rank}",
        cwd=each.home,
    )
    assert (result.alerts, result.stage["verified"]) == (alerts, not alerts)


@pytest.mark.system
def test_a_copy_of_a_project_never_moves_the_originals_output(tmp_path):
    (original := tmp_path / "a").mkdir()
    script = (
        Script(original)
        .add_input()
        .write("""
        writer = JsonlWriter("store/out", "${rank}-${tag}.jsonl")
        LocalPipelineExecutor([JsonlReader("store/in"), tag, writer], logging_dir="logs").run()
    """)
    )
    before = (script.as_main(), script.files("out"))[1]
    copy = shutil.copytree(original, tmp_path / "b")
    assert command("run", "pipeline.py", "--redo", "all", "--leftovers", "set-aside", cwd=copy).status == 0
    assert script.files("out") == before
    assert (script.as_main("--redo", "all").stage["moved"], script.ids()) == (1, script.ids("in"))


def test_redo_all_asks_what_to_do_about_an_input_that_was_archived(tmp_path):
    (inbox := tmp_path / "in").mkdir()

    def copy(*options):
        words = ["each", "logs", "--inputs", "in/*", "--output", "out/{name}", *options]
        return command(*words, "--", "cp", "{input}", "{output}", cwd=tmp_path)

    (inbox / "monday").touch()
    copy()
    (inbox / "monday").rename(inbox / "tuesday")
    refusal = copy("--redo", "all").refusal()
    assert ("Restore it" in refusal, os.listdir(tmp_path / "out")) == (True, ["monday"])
    assert (copy().status, sorted(os.listdir(tmp_path / "out"))) == (0, ["monday", "tuesday"])
    assert (copy("--redo", "all", refusal.split("`")[1]).status, os.listdir(tmp_path / "out")) == (0, ["tuesday"])


@pytest.mark.system
@pytest.mark.parametrize(
    ("steps", "certain"),
    [
        ('JsonlReader(f"{ROOT}/in"), trouble(at=15), unseen_documents', False),
        ("unseen_files, trouble(at=35)", True),
        ("unseen_files, trouble(at=15)", False),
    ],
)
def test_a_retry_that_does_less_because_a_step_remembers(script, steps, certain):
    script.add_input().write(f"""
        from datatrove.io import get_datafolder
        def is_new(name):
            if not (marker := HOME / "seen" / name).exists():
                marker.mkdir(parents=True)
                return True
        def unseen_documents(data, rank, world_size):
            yield from (document for document in data if is_new(document.id))
        def unseen_files(data, rank, world_size):
            folder = get_datafolder(f"{{ROOT}}/in")
            for name in filter(is_new, folder.list_files()):
                yield from (Document(**json.loads(line)) for line in folder.cat_file(name).splitlines())
        executor = stage({steps}, JsonlWriter(f"{{ROOT}}/out"), tasks=1)
    """)
    result = script.run()
    assert (result.alerts["retry_did_less"], result.stage["verified"]) == (certain, False), result.out
    assert len(script.ids()) < 40


@pytest.mark.system
@pytest.mark.parametrize(("slow", "alerts"), [(1, {}), (4, {"documents_dropped": False})])
def test_what_a_step_drops_through_time_outs_is_shown(script, slow, alerts):
    script.add_input().write(f"""
        from datatrove.pipeline.extractors.base import BaseExtractor
        class Slow(BaseExtractor):
            def __init__(self):
                super().__init__(timeout=0.5)
            def extract(self, text):
                time.sleep(5 * any(text.endswith(f"part0/{{n}}") for n in range({slow})))
                return text
        executor = stage(JsonlReader(f"{{ROOT}}/in"), Slow(), JsonlWriter(f"{{ROOT}}/out"), tasks=1)
    """)
    result = script.run()
    assert (result.alerts, result.stage["dropped"][0]["causes"]) == (alerts, {"timeout": slow})
    assert f"dropped {slow} of 40 documents" in command("diagnose", script.url("logs")).out
