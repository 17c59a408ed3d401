"""A pin changes nothing in an undisturbed run, and holds for every stage that reads the input."""

import json
from pathlib import Path

import pytest

from tests.support.night import finish
from tests.support.servers import until

EXACT = """
from datatrove.pipeline.dedup import ExactDedupConfig, ExactDedupFilter, ExactDedupSignature, ExactFindDedups
def text_of(document: Document) -> str:
    return document.text
config = ExactDedupConfig(content_getter=text_of)
first = stage(JsonlReader(f"{ROOT}/in"), trouble(how="bug"), ExactDedupSignature(f"{ROOT}/sigs", config), logs="logs/1")
second = stage(ExactFindDedups(f"{ROOT}/sigs", f"{ROOT}/dups", config), logs="logs/2", tasks=1, depends=first)
last = [ExactDedupFilter(f"{ROOT}/dups", config), JsonlWriter(f"{ROOT}/out")]
executor = stage(JsonlReader(f"{ROOT}/in"), *last, logs="logs/3", depends=second)
"""


@pytest.mark.system
def test_a_reader_may_shard_in_its_own_way(script):
    script.add_input().write("""
        class EveryNth(JsonlReader):
            def run(self, data=None, rank=0, world_size=1):
                for number, document in enumerate(super().run(data, 0, 1)):
                    if number % world_size == rank:
                        yield document
        executor = stage(EveryNth(f"{ROOT}/in"), trouble(how="bug"), JsonlWriter(f"{ROOT}/out"), tasks=3)
    """)
    expected = script.ids("in")
    assert script.bug().run().status == 1
    result = script.bug(False).add_input(1, 7, prefix="a-late").run()
    assert (result.status, result.alerts, script.ids()) == (0, {"input_late": False}, expected)
    assert result.stage["documents"] == {"read": 40, "written": 40}


@pytest.mark.system
def test_folders_whose_names_are_redacted_alike_keep_their_own_pins_and_show_no_secret(script):
    folders = ("wikipedia-dump", "commoncrawl-dump", "english-corpus", "french-corpus")
    secrets = (*folders, "sk-output-of-the-night-2026")
    script.env |= {f"TOKEN_{number}": secret for number, secret in enumerate(secrets)}
    for number, folder in enumerate(folders, 1):
        script.add_input(number, folder=folder)
    result = script.write(f"""
        readers = [JsonlReader(f"{{ROOT}}/{{folder}}") for folder in {folders}]
        writer = JsonlWriter(f"{{ROOT}}/sk-output-of-the-night-2026/english-corpus", "${{rank}}-${{tag}}.jsonl")
        executor = stage(*readers, tag, trouble(), writer)
    """).run()
    assert (result.status, result.alerts) == (0, {}), result.err
    assert script.ids("sk-output-of-the-night-2026") == sorted(i for folder in folders for i in script.ids(folder))
    records = b"".join(map(script.fs.cat_file, script.files("logs/rankmedic"))).decode()
    assert not any(name in records + result.out + result.err for name in (*folders, "sk-output"))
    script.env.clear()
    script.fs.rm(script.files("sk-output-of-the-night-2026")[0])
    assert script.verify().alerts == {"output_missing": True}


@pytest.mark.system
@pytest.mark.parametrize(
    "fetch",
    [
        "for name in os.listdir(source): (target / name).exists() or shutil.copy(source / name, target / name)",
        "subprocess.run(['cp', '-n', *source.iterdir(), target])",
    ],
)
def test_a_step_may_fetch_the_input_of_the_reader_after_it(script, fetch):
    script.add_input(folder="remote").add_input(1, folder="in", prefix="there-before")
    result = script.write(f"""
        import shutil
        def fetch(data, rank, world_size):
            source, target = Path(ROOT, "remote"), Path(ROOT, "in")
            {fetch}
        executor = stage(fetch, JsonlReader(f"{{ROOT}}/in"), trouble(), JsonlWriter(f"{{ROOT}}/out"), workers=1)
    """).run(*["--leftovers=keep"] * ("subprocess" in fetch))
    assert (result.status, result.alerts) == (0, {}), result.err
    assert script.ids() == script.ids("in")
    assert len(script.ids()) == 50


@pytest.mark.system
def test_each_rank_may_fetch_a_share_of_its_own_into_one_folder(script):
    result = (
        script.add_input(folder="remote")
        .write("""
        import shutil
        class Fetching(JsonlReader):
            def run(self, data=None, rank=0, world_size=1):
                shutil.rmtree(f"{ROOT}/scratch", ignore_errors=True)
                os.makedirs(f"{ROOT}/scratch")
                for file in sorted(Path(ROOT, "remote").iterdir())[rank::world_size]:
                    shutil.copy(file, f"{ROOT}/scratch")
                yield from super().run(data, 0, 1)
        executor = stage(Fetching(f"{ROOT}/scratch"), JsonlWriter(f"{ROOT}/out"), workers=1)
    """)
        .run()
    )
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("remote"))


def duplicated(script):
    """Half of the documents are copies."""
    for file in range(4):
        rows = ({"id": f"{file}/{number}", "text": f"text {file // 2} {number}"} for number in range(10))
        script.fs.pipe_file(script.url(f"in/part{file}.jsonl"), "".join(json.dumps(r) + "\n" for r in rows).encode())
    return script


@pytest.mark.system
def test_deduplication_reads_the_same_files_in_its_first_and_last_stage(script):
    assert duplicated(script).write(EXACT).run(name="second").status == 0
    result = script.add_input(1, prefix="a-late").run()
    assert (result.status, result.alerts) == (0, {"input_late": False})
    assert (len(result.json["alerts"]), len(script.ids())) == (1, 20)
    again = script.run("--redo", "all")
    assert (again.status, again.alerts, len(script.ids())) == (0, {}, 30)


@pytest.mark.system
def test_a_drop_holds_for_every_stage_and_is_refused_once_any_has_read_the_file(script):
    duplicated(script).write(EXACT).fs.pipe_file(script.url("in/part0x.jsonl.gz"), b"not gzip")
    assert script.run().status == 1
    result = script.run("--drop-input", "part0x.jsonl.gz")
    assert (result.status, result.alerts, len(script.ids())) == (0, {}, 20), result.err
    assert "--redo all" in script.run("--drop-input", "part1.jsonl").refusal()


@pytest.mark.system
def test_deduplication_on_input_that_changed_between_its_stages_is_certainly_wrong(script):
    duplicated(script).write(EXACT).run(name="second")
    path = script.url("in/part0.jsonl")
    script.fs.pipe_file(path, b'{"id": "new", "text": "a new first line"}\n' + script.fs.cat_file(path))
    result = script.run()
    assert (result.status, result.alerts["positions_differ"]) == (1, True)


@pytest.mark.system
def test_so_is_deduplication_on_as_many_documents_in_another_order_whose_ids_are_positions(script):
    path = duplicated(script).write(EXACT).url("in/part0.jsonl")
    script.fs.pipe_file(path, b'{"text": "twice"}\n{"text": "twice"}\n{"text": "once"}\n')
    script.run(name="second")
    script.fs.pipe_file(path, b'{"text": "twice"}\n{"text": "once"}\n{"text": "twice"}\n')
    result = script.run()
    assert (result.status, result.alerts["positions_differ"]) == (1, True)
    assert (script.run("--redo=all").status, script.run().alerts) == (0, {})


@pytest.mark.system
def test_a_stage_sees_what_an_earlier_one_wrote_into_their_common_input(script):
    result = (
        script.add_input()
        .write("""
        first = stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/in/copies"), logs="logs/1")
        executor = stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"), logs="logs/2", depends=first)
    """)
        .run()
    )
    assert (result.status, result.alerts, len(script.ids())) == (0, {}, 80)


@pytest.mark.system
@pytest.mark.parametrize("options", ["", ", paths_file=f'{ROOT}/paths.txt'"])
def test_a_file_that_is_cut_short_between_attempts_is_an_alert(script, options):
    script.add_input().fs.pipe_file(script.url("paths.txt"), b"part0.jsonl\npart1.jsonl\n")
    script.write(
        f'executor = stage(JsonlReader(f"{{ROOT}}/in"{options}), trouble(how="hang"), JsonlWriter(f"{{ROOT}}/out"))'
    )
    process = script.start()
    until((script.home / "struck").exists)
    process.kill()
    finish(process)
    result = script.add_input(1, documents=3).run()
    assert (result.status, result.alerts) == (0, {"input_replaced": False})
    assert "part0.jsonl" in result.alert_text
    assert script.verify("logs", "--strict").status == 1


@pytest.mark.system
def test_another_input_or_output_folder_is_refused_and_another_argument_is_an_alert(script):
    def write(source="in", target="out", least=0):
        return script.write(f"""
            keep = LambdaFilter(lambda document: len(document.text) > {least})
            reader, writer = JsonlReader(f"{{ROOT}}/{source}"), JsonlWriter(f"{{ROOT}}/{target}")
            executor = stage(reader, trouble(how="bug"), keep, writer)
        """)

    script.add_input().add_input(folder="other").bug()
    assert write().run().status == 1
    assert "input folder has changed" in write(source="other").run().refusal()
    assert "output folder has changed" in write(target="elsewhere").run().refusal()
    result = write(least=1).bug(False).run()
    assert (result.status, result.alerts) == (0, {"setup_changed": False})
    assert "the code of pipeline.py" in result.alert_text
    result = write(source="other").run("--redo", "all")
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("other"))


@pytest.mark.system
def test_mending_the_code_of_a_step_is_a_doubt_on_the_ranks_that_ran_the_old_code(script):
    body = """
        from datatrove.pipeline.base import PipelineStep
        class Language(PipelineStep):
            def run(self, data, rank=0, world_size=1):
                for document in data:
                    rank or document.metadata%s
                    yield document
        executor = stage(JsonlReader(f"{ROOT}/in"), Language(), JsonlWriter(f"{ROOT}/out"))
    """
    assert script.add_input().write(body % '["language"]').run().status == 1
    result = script.write(body % '.get("language")').run()
    assert (result.status, result.stage["verified"]) == (0, True)
    assert [(each["kind"], each["redo"]) for each in result.json["alerts"]] == [("setup_changed", "1")]


@pytest.mark.system
def test_links_and_logging_folders_in_an_input_are_no_change_to_it(script):
    script.add_input(folder="blobs").fs.mkdirs(script.url("in"))
    for number, path in enumerate(script.files("blobs")):
        Path(script.url(f"in/{number}.jsonl")).symlink_to(path)
    script.write("""
        reader = JsonlReader(f"{ROOT}/in", glob_pattern="**/*.jsonl")
        first = stage(JsonlReader(f"{ROOT}/blobs"), logs="in/logs")
        executor = stage(reader, JsonlWriter(f"{ROOT}/out"), depends=first)
    """)
    assert (script.run().alerts, script.ids()) == ({}, script.ids("blobs"))


@pytest.mark.system
def test_a_line_that_is_added_to_a_list_of_paths_is_named_as_late(script):
    (paths := script.home / "paths.txt").write_text("part0.jsonl\npart1.jsonl\n")
    script.add_input().write("""executor = stage(JsonlReader(f"{ROOT}/in", paths_file="paths.txt"))""")
    assert script.run().alerts == {}
    paths.write_text("part0.jsonl\npart1.jsonl\npart2.jsonl\n")
    result = script.verify()
    assert (result.alerts, "part2.jsonl" in result.alert_text) == ({"input_late": False}, True)
