"""All that a rank depends on: the files that it names, shared files, its code, and a dataset on the Hub."""

import os

import pytest

from tests.nights.test_night_after_night import ran
from tests.support.each import Each
from tests.support.hub import NAME, hub_server
from tests.support.samples import check_five_days


@pytest.fixture
def run(each, player):
    each.add("ran", b"")
    return lambda *words: player("each", "logs", "--backoff=0.05", "--json", "--workers=1", *words, cwd=each.home)


def noting(work, *words):
    return "--output=out/{name}", "--", "sh", "-c", f'echo "$1" >> ran; out=$0; {work}', "{output}", "{name}", *words


@pytest.mark.parametrize(
    ("option", "text", "word"),
    [
        ("--inputs-table", "name,reads\nA,in/A 1.fq\nB,in/B 1.fq\n", "--in={reads}"),
        ("--inputs-from", "A\nB\n", "in/{input} 1.fq"),
    ],
)
def test_a_file_that_a_row_names_is_an_input(each, run, option, text, word):
    each.add("sheet", text.encode()).add("in/A 1.fq", b"a").add("in/B 1.fq", b"b")
    words = option, "sheet", *noting('cp "${2#--in=}" "$out"', word)
    assert (run(*words).alerts, ran(each)) == ({}, ["A", "B"])
    each.add("in/A 1.fq", b"new")
    assert each.other("verify", "logs", "--json").alerts == {"input_changed": False}
    (each.home / "in/B 1.fq").unlink()
    assert (run(*words).alerts, ran(each), each.files()) == ({}, ["A"], {"A": b"new", "B": b"b"})
    assert "would lack" in run("--redo=all", *words).refusal()


@pytest.mark.parametrize("cell", ["-Iin/a.fq", "in/*.fq", "in/late.bed"])
def test_a_file_is_found_behind_an_option_or_a_glob_and_when_it_comes_late(each, run, cell):
    words = "--inputs-table=sheet", *noting('echo > "$out"', "{file}")
    each.add("sheet", f"name,file\nA,{cell}\nB,b\n".encode()).add("in/a.fq"), run(*words), ran(each)
    assert (each.add("in/a.fq", b"new").add("in/late.bed") and run(*words).alerts, ran(each)) == ({}, ["A"])


def test_a_row_is_known_by_what_names_its_output_wherever_it_stands(each, run):
    words = "--inputs-table=sheet", *noting('echo > "$out"')
    each.add("sheet", b"lane,name\n1,a\n1,b\n1,c\n"), run(*words), ran(each)
    result = each.add("sheet", b"name,lane\nb,1\nd,1\nc,1\n") and run(*words)
    assert (result.alerts, "--drop-input=a" in result.alert_text, ran(each)) == ({"input_removed": False}, True, ["d"])
    assert (run("--drop-input=a", *words).alerts, sorted(each.files())) == ({}, [*"bcd"])


SHARED_SHEET = """
from rankmedic import Command
script = 'echo same > "$1"; cp "$0" "$2"'
outputs = {"txt": "mid/{sample}.txt", "idx": "mid/{sample}.idx"}
first = Command(
    ["sh", "-c", script, "{reads}", "{output.txt}", "{output.idx}"],
    logging_dir="logs/1", inputs_table="sheet", output=outputs,
)
second = Command(
    ["sh", "-c", 'cat "${0%.txt}.idx"', "mid/{sample}.txt"],
    logging_dir="logs/2", inputs_table="sheet", output="out/{sample}", stdout=True, depends=first,
)
"""


def test_two_steps_that_share_a_sheet(each, player):
    def run():
        return player("run", "chain.py:second", "--no-prefect", "--json", cwd=each.home)

    each.add("chain.py", SHARED_SHEET.encode()).add("sheet", b"sample,reads\na,1\nb,2\n").add("1").add("2"), run()
    assert (each.add("1", b"new") and run().alerts, each.files()) == ({}, {"a": b"new", "b": b"2"})
    result = each.add("sheet", b"sample,reads\nz,1\nb,2\n") and run()
    assert (result.status, result.alerts, each.files()["z"]) == (0, {"input_removed": False}, b"new")
    for intermediate in each.home.glob("mid/*.txt"):
        intermediate.unlink()
    assert run().alerts == {"input_removed": False}


@pytest.mark.system
def test_a_file_on_s3_that_a_list_names_is_an_input(each, bucket):
    each.remote(bucket, {"a": b"a", "b": b"b"})
    words = "--inputs-from=list", *noting('echo > "$out"', "{input}")
    each.add("list", f"{bucket}/a\n{bucket}/b\n".encode())(*words), ran(each)
    each.remote(bucket, {"b": b"new"})
    assert (each(*words).alerts, ran(each)) == ({}, ["b"])


@pytest.mark.parametrize("inputs", ["--inputs=in/*", "--inputs-from=list"])
def test_what_the_command_changes_itself_does_not_run_it_again(each, run, inputs):
    each.add("list", b"in/a\nin/b\n").add("in/a").add("in/b").add("tool.log")
    words = inputs, *noting('echo seen | tee -a "$2" "$3" "$4" > "$out"', "{input}", "tool.log", "made.log")
    assert (run(*words).alerts, ran(each)) == ({}, ["a", "b"])
    assert (run(*words).alerts, ran(each)) == ({}, [])
    assert (each.add("in/a", b"new") and run(*words).alerts, ran(each)) == ({}, ["a"])


def test_a_change_in_one_rank_alone_may_come_from_outside(each, run):
    each.add("list", b"in/a\nin/b\n").add("in/a").add("in/b")
    words = "--inputs-from=list", *noting('cp "$2" "$out"; [ $1 = a ] || echo more >> "$2"', "{input}")
    (alert,) = run(*words).json["alerts"]
    assert (alert["kind"], alert["redo"], "in/b" in alert["text"]) == ("input_changed", "1", True)


@pytest.mark.parametrize("how", [("--", "ref/genome"), ("--", "--ref=ref/genome"), ("--include=ref", "x")])
def test_a_file_that_all_ranks_share(each, run, how):
    each.add("ref/genome", b"1").add("in/a")
    words = *how[: how[0] != "--"], "--inputs=in/*", *noting('cp ref/* "$out"', how[1])
    assert run(*words).alerts == {}
    assert (each.add("ref/genome", b"1") and run(*words).alerts, ran(each)) == ({}, ["a"])
    result = each.add("ref/genome", b"2").add("in/b") and run(*words)
    assert (result.alerts, ran(each), f"file {each.home}/ref" in result.alert_text) == (
        {"setup_changed": False},
        ["b"],
        True,
    )
    assert (run("--redo", result.json["alerts"][0]["redo"], *words).alerts, ran(each)) == ({}, ["a"])
    assert "no such file" in run("--include=nowhere", *words).refusal()


def test_a_script_that_is_edited_while_ranks_wait(each, run):
    each.add("work.sh", b"echo v1; [ $1 != 1 ] || mv new work.sh").add("new", b"echo v2")
    words = "--tasks=4", "--output=out/{rank}", "--stdout", "--strict", "--", "sh", "work.sh", "{rank}"
    result = run(*words)
    assert (result.status, result.json["alerts"][0]["redo"]) == (1, "0-1")
    assert "versions of the code of work.sh (rank 0; rank 1; ranks 2-3)" in result.alert_text
    assert each.other("verify", "logs", "--strict").status == 1
    assert (run("--redo=0-1", *words).status, set(each.files().values())) == (0, {b"v2\n"})


SALTED = """
from datatrove.pipeline.base import PipelineStep
SALT, STARTED, seen = {salt}, time.time(), 0
def hashed(text):
    return SALT + text
class Hash(PipelineStep):
    def run(self, data, rank, world_size):
        global seen
        time.sleep(0.2)
        for document in data:
            seen += 1
            document.metadata["hash"] = hashed(document.id)
            yield document
if __name__ == "__main__":
    stage(JsonlReader(f"{{ROOT}}/in"), Hash(), JsonlWriter(f"{{ROOT}}/out"), tasks=4).run()
"""


@pytest.mark.parametrize(("salt", "alerts"), [("uuid.uuid4().hex", {"setup_changed": False}), ("'fixed'", {})])
def test_a_value_that_each_process_draws_anew(script, player, salt, alerts):
    result = script.add_input().write(SALTED.format(salt=salt)).play(player, name=None)
    assert (result.alerts, "2 versions of `SALT`" in result.alert_text) == (alerts, bool(alerts))


def test_a_retry_that_imports_a_newer_module(script, player):
    (script.home / "rules.py").write_text("LEAST = 1\ndef keeps(document): return True\n")
    script.add_input().write("""
        import rules
        def pull(data, rank, world_size):
            if rank == 3:
                (HOME / "rules.py").write_text("def keeps(document): return document.id.endswith('1')")
            yield from filter(rules.keeps, data)
        if __name__ == "__main__":
            faults = trouble(3), trouble(3, flag="again")  # which end both workers
            stage(JsonlReader(f"{ROOT}/in"), pull, *faults, JsonlWriter(f"{ROOT}/out"), tasks=4).run()
    """)
    result = script.play(player, name=None)
    assert "2 versions of the code of rules.py (ranks 0-2; rank 3)" in result.alert_text


def test_a_script_may_include_a_file(script, player):
    script.add_input().write('executor = stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"))')
    (script.home / "lists").mkdir()
    (script.home / "lists/linked").symlink_to(elsewhere := script.home / "elsewhere")
    elsewhere.mkdir()
    for content, options in (("a", ["--include=lists"]), ("a", []), ("b", [])):
        (elsewhere / "blocklist").write_text(content)
        assert script.play(player, *options).alerts == ({"setup_changed": False} if content == "b" else {})


@pytest.mark.system
@pytest.mark.parametrize("streaming", [False, True])
def test_a_dataset_on_the_hub_stays_at_its_commit_until_a_redo(script, streaming):
    script.bug().write(f"""
        from datatrove.pipeline.readers import HuggingFaceDatasetReader
        reader = HuggingFaceDatasetReader({NAME!r}, {{"split": "train"}}, streaming={streaming})
        executor = stage(reader, trouble(1, 1, "bug"), JsonlWriter(f"{{ROOT}}/out"))
    """)
    with hub_server() as hub:
        script.env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(script.home / "hf"), "HF_HUB_OFFLINE": "0"}
        script.env |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1"}
        hub.push("abcdef")
        result = script.run()
        assert (result.status, result.stage["completed"]) == (1, 1), result.out
        hub.push("zabcdef")
        assert (script.bug(False).run().alerts, script.ids()) == ({}, [*"abcdef"])
        assert (script.run("--redo=all").alerts, script.ids()) == ({}, [*"abcdefz"])


@pytest.mark.parametrize(
    "failure",
    [
        "echo x > /dev/full",
        "echo 'tool: close: Disk quota exceeded'",
        "echo 'sort: read failed: a: Input/output error'",
    ],
)
def test_a_disks_error_under_exit_status_0_is_a_doubt(run, failure):
    assert run("--tasks=1", "--", "bash", "-c", f"{failure}; echo finished").alerts == {"error_in_log": False}


def test_a_users_spec_may_add_words_for_a_full_disk(each, run):
    each.add(
        "spec.yaml", b"entries: [{code: 1001, phrase: POOL_FULL, needs: disk, pattern: {log: 'pool \\w+ is full'}}]"
    )
    assert "pool a is full" in run("--spec=spec.yaml", "--tasks=1", "--", "echo", "pool a is full").alert_text


@pytest.mark.parametrize("pattern", ["in", "in/*", "in/**"])
def test_an_empty_folder_is_not_the_input_that_was_waited_for(each, run, pattern):
    os.makedirs(each.home / "in/today")
    words = f"--wait-for={pattern}", "--wait-timeout=0.1", "--tasks=1", "--", "true"
    assert run(*words).status == 2
    assert (each.add("in/today/a") and run(*words).status) == 0


@pytest.mark.system
def test_a_chain_from_a_sample_sheet_over_five_days(tmp_path):
    check_five_days(Each(tmp_path / "lab"), {"workers": 1})
