"""Output that only a listing of `--output-dir` shows: no good file is moved, and no stale one is verified."""

import os
import sys
import tarfile
import time

import pytest

import rankmedic as library
from rankmedic.audit.periods import CLOCK_SLACK
from tests.support.night import finish
from tests.support.script import Script
from tests.support.servers import until

pytestmark = pytest.mark.system

ALONE = "--workers=1", "--output-dir=out"
SET_ASIDE = "--leftovers=set-aside"
SPLIT = b"""
mkdir -p out; number=0
while read line; do echo $line > out/$(basename $1)-$number; number=$((number + 1)); done < $1
"""
WRITES_AT_ITS_END = """
mkdir -p out; echo > out/$RANK-$ATTEMPT
[ $RANK-$ATTEMPT != 1-1 ] || kill -9 $$
"""


def test_the_last_file_of_the_rank_before_is_not_taken_for_a_failed_attempts(each):
    each.add("w.sh", WRITES_AT_ITS_END.encode())
    result = each("--tasks=3", "--workers=1", "--output-dir=out", "--leftovers=set-aside", "--", "sh", "w.sh")
    assert (result.alerts, result.stage["verified"]) == ({}, True)
    assert set(each.files()) == {"0-1", "1-2", "2-1"}


def test_a_redo_of_one_rank_leaves_the_files_of_the_next(each):
    each.add("w.sh", b"mkdir -p out; echo > out/$RANK-$ATTEMPT")
    options = "--tasks=3", "--workers=1", "--output-dir=out", "--leftovers=set-aside"
    assert each(*options, "--", "sh", "w.sh").stage["verified"]
    assert each(*options, "--redo=1", "--", "sh", "w.sh").stage["verified"]
    assert set(each.files()) == {"0-1", "1-2", "2-1"}


def test_a_store_that_gives_whole_seconds_keeps_the_file_of_the_rank_before(each, bucket):
    upload = f"""
import os, fsspec
name = os.environ["RANK"] + "-" + os.environ["ATTEMPT"]
with fsspec.open("{bucket}/out/" + name, "wb") as file:
    file.write(b"text")
if name == "1-1":
    os.kill(os.getpid(), 9)
"""
    each.add("upload.py", upload.encode())
    options = "--tasks=2", "--workers=1", f"--output-dir={bucket}/out", "--leftovers=set-aside"
    result = each(*options, "--", sys.executable, "upload.py")
    files = set(each.remote(f"{bucket}/out"))
    assert files >= {"0-1", "1-2"}
    assert result.stage["verified"] == ("1-1" not in files)


def test_a_retry_that_uploads_the_same_bytes_keeps_them(each, bucket):
    upload = f"""
import os, time, fsspec
for part in range(3):
    with fsspec.open("{bucket}/out/" + str(part), "wb") as file:
        file.write(b"text")
    if part == 1 and os.environ["ATTEMPT"] == "1":
        time.sleep(3)
        os.kill(os.getpid(), 9)
"""
    each.add("upload.py", upload.encode())
    words = "--tasks=1", f"--output-dir={bucket}/out", SET_ASIDE, "--", sys.executable, "upload.py"
    for each.logs in ("logs", "other logs"):
        result = each(*words)
        assert (result.alerts, result.stage["verified"]) == ({}, True)
        assert len(each.remote(f"{bucket}/out")) == len(library.manifest(str(each.home / each.logs))) == 3


def test_a_file_that_is_written_again_with_its_old_time_is_not_moved(each):
    def unpack(*names):
        with tarfile.open(each.home / "all.tar", "w") as archive:
            for name in names:
                os.utime(each.add(name).home / name, (0, 1_000_000))
                archive.add(each.home / name, f"out/{name}")
        return each("--inputs=*.tar", *ALONE, SET_ASIDE, "--", "tar", "xf", "{input}")

    assert unpack("a").stage["verified"]
    assert "as `tar` and `cp -p` do, is good" in unpack("a", "b").alert_text
    assert set(each.files()) == {"a", "b"}


def test_a_file_that_two_earlier_attempts_wrote_is_still_left_over(each):
    work = b"mkdir -p out; [ $ATTEMPT = 3 ] || { seq $ATTEMPT > out/half; kill -9 $$; }; echo > out/whole"
    result = each.add("w.sh", work)("--tasks=1", *ALONE, SET_ASIDE, "--", "sh", "w.sh")
    assert (result.stage["verified"], set(each.files())) == (True, {"whole"})


@pytest.mark.parametrize("change", ["shortened", "dropped"])
def test_keeping_leftovers_does_not_verify_the_output_of_other_input(each, change):
    def split(*options):
        return each("--inputs=in/*", *ALONE, "--leftovers=keep", *options, "--", "sh", "split.sh", "{input}")

    each.add("split.sh", SPLIT).add("in/a", b"1\n").add("in/b", b"1\n2\n")
    assert split().stage["verified"]
    assert split("--redo=all").stage["verified"]
    if change == "shortened":
        each.add("in/b", b"3\n")
    result = split("--redo=all", "--drop-input=in/b") if change == "dropped" else split()
    assert (result.stage["verified"], "out/b-1" in result.alert_text) == (False, True)


FAILS_ON_BAD = b"""
mkdir -p out; number=0
while read line; do
    [ -e "skip" -a -e out/$(basename $1)-$number ] || echo $line > out/$(basename $1)-$number${UNIQUE:+-$$}
    [ $line != bad ] || exit 2
    number=$((number + 1))
done < $1
"""


@pytest.fixture
def run(each):
    each.add("w.sh", FAILS_ON_BAD).add("in/a", b"1\n2\n").add("in/b", b"1\n2\n")
    return lambda *options: each("--inputs=in/*", *ALONE, "--max-retries=0", *options, "--", "sh", "w.sh", "{input}")


@pytest.mark.parametrize("cure", [(), ("--drop-input=in/b",), ("--allow-failures=1",)])
def test_keeping_leftovers_does_not_verify_what_was_made_of_a_bad_input(each, run, cure):
    each.add("in/b", b"1\n2\nbad\n")
    assert run("--leftovers=keep").status == 1
    if not cure:
        each.add("in/b", b"1\n")
    result = run(*cure)
    assert (result.stage["verified"], "out/b-2" in result.alert_text) == (False, True)


def test_what_was_verified_with_keep_is_not_set_aside_later(each, run):
    each.add("skip")
    assert run("--leftovers=keep").stage["verified"]
    assert run("--redo=1").stage["verified"]
    assert "was verified with --leftovers keep" in run(SET_ASIDE).alert_text
    assert len(each.files()) == 4


def test_a_completed_ranks_files_are_checked_when_a_run_is_resumed(each, run):
    each.add("in/b", b"bad\n")
    assert run(SET_ASIDE).status == 1
    (each.home / "out/a-0").unlink()
    each.add("out/a-1", b"").add("in/b", b"1\n")
    for _ in range(2):
        assert run().alerts == {"output_missing": True, "output_changed": True}
    assert run("--redo=all").stage["verified"]
    assert each.files() == {"a-0": b"1\n", "a-1": b"2\n", "b-0": b"1\n"}


@pytest.mark.parametrize("has_failed", [False, True])
@pytest.mark.parametrize("change", [os.utime, lambda path: os.chmod(path, 0o600)], ids=["touch", "chmod"])
def test_files_that_get_new_times_between_runs_are_not_verified_beside_their_copies(each, run, has_failed, change):
    each.env["UNIQUE"] = "1"
    each.add("in/b", b"bad\n" if has_failed else b"1\n")
    assert run(SET_ASIDE).status == has_failed
    for path in (each.home / "out").iterdir():
        change(path)
    each.add("in/b", b"1\n")
    result = run() if has_failed else run("--redo=all")
    assert result.stage["verified"] == (len(each.files()) == 3)
    assert result.stage["verified"] or "output_left_over" in result.alerts


OWN_STEP_AND_A_READER = """
def write(data, rank, world_size):
    os.makedirs(f"{ROOT}/made", exist_ok=True)
    for document in data:
        row = json.dumps({"id": document.id, "text": document.text})
        Path(ROOT, "made", f"{uuid.uuid4().hex}.jsonl").write_text(row + "\\n")

first = stage(JsonlReader(f"{ROOT}/in"), write, logs="logs/1", workers=1)
executor = stage(JsonlReader(f"{ROOT}/made"), JsonlWriter(f"{ROOT}/out"), logs="logs/2", workers=1, depends=first)
"""


def test_a_chain_whose_own_step_names_its_files_anew_can_be_redone(tmp_path, player):
    script = Script(tmp_path).add_input(files=2, documents=2).write(OWN_STEP_AND_A_READER)
    expected = script.ids("in")
    for options in ([SET_ASIDE], ["--redo=1:0"], ["--redo=all"]):
        result = script.play(player, *options)
        assert (result.status, result.alerts, script.ids()) == (0, {}, expected)
    for path in script.files("made"):
        os.utime(path)
    assert "output_left_over" in script.play(player, "--redo=all").alerts


def test_a_folder_that_is_named_afterwards_is_searched_for_leftovers(each):
    # Afterwards, a file of the first two seconds of the retry could be a late one of the failed attempt.
    work = b"mkdir -p out; [ $ATTEMPT != 1 ] || { echo > out/1; sleep 0.1; kill -9 $$; }; sleep 2.5; echo > out/2"
    each.add("w.sh", work)
    assert each("--tasks=1", "--", "sh", "w.sh").alerts == {"output_unseen": False}
    assert each("--tasks=1", *ALONE, "--", "sh", "w.sh").alerts == {"output_left_over": False}
    assert each("--tasks=1", SET_ASIDE, "--", "sh", "w.sh").stage["verified"]
    assert set(each.files()) == {"2"}


def test_a_folder_that_is_named_afterwards_gives_no_file_that_came_after_the_stage(each):
    each.add("w.sh", b"mkdir -p out; echo > out/$RANK")
    assert not each("--tasks=2", "--", "sh", "w.sh").stage["verified"]
    time.sleep(CLOCK_SLACK + 0.1)
    each.add("out/of another job")
    time.sleep(CLOCK_SLACK + 0.1)
    for options in ((), ("--redo=all",)):
        stage = each("--tasks=2", *ALONE, SET_ASIDE, *options, "--", "sh", "w.sh").stage
        assert (stage["verified"], "out/of another job" in "".join(stage["warnings"])) == (True, True)
        assert [os.path.basename(file.url) for file in library.manifest(str(each.home / "logs"))] == ["0", "1"]
        assert set(each.files()) == {"0", "1", "of another job"}


def test_a_folder_that_is_named_afterwards_keeps_what_came_while_no_supervisor_watched(each):
    each.add("w.sh", b"mkdir -p out; echo > out/own; while [ -e held ]; do sleep 0.05; done").add("held")
    killed = each.start("--tasks=1", "--", "sh", "w.sh")
    until((each.home / "out/own").exists)
    killed.kill()
    finish(killed)
    (each.home / "held").unlink()
    each.add("out/of another job")
    time.sleep(0.1)
    assert each("--tasks=1", "--", "sh", "w.sh").status == 0
    result = each("--tasks=1", *ALONE, SET_ASIDE, "--", "sh", "w.sh")
    assert set(each.files()) == {"own", "of another job"}
    assert (result.stage["verified"], "out/of another job" in result.alert_text) == (False, True)


CHAIN = b"""
from rankmedic import Command
split = Command(["sh", "split.sh", "{input}"], logging_dir="logs/split", inputs="in/*", workers=1)
copy = Command(
    ["cp", "{input}", "{output}"], logging_dir="logs/copy", inputs="out/*", output="copies/{name}", depends=split
)
"""


@pytest.fixture
def chain(each):
    each.add("split.sh", SPLIT).add("chain.py", CHAIN).add("in/a", b"1\n2\n")
    return lambda *options: each.other("run", "chain.py:copy", "--no-prefect", "--json", *options)


@pytest.mark.parametrize("is_asked_at_once", [True, False])
def test_what_a_later_stage_made_of_a_file_goes_when_that_is_set_aside(each, chain, is_asked_at_once):
    assert chain("--output-dir=out").status == 0
    each.add("in/a", b"3\n")
    if not is_asked_at_once:
        assert "use --redo on the later stages" in chain().alert_text
    assert chain(SET_ASIDE).alerts == {}
    assert each.files("copies") == {"a-0": b"3\n"}


def test_a_stage_does_not_list_what_its_parent_has_written_again(each, chain):
    for options in (["--output-dir=out"], ["--redo=all"]):
        assert chain(*options).status == 0
        files = library.manifest(str(each.home / "logs/copy"))
        assert [os.path.relpath(file.url, each.home) for file in files] == ["copies/a-0", "copies/a-1"]


def test_a_command_may_depend_on_one_that_names_no_output(each):
    each.add(
        "chain.py",
        b"""
from rankmedic import Command
first = Command(["true"], logging_dir="logs/first", tasks=1)
last = Command(["touch", "{output}"], logging_dir="logs/last", tasks=1, output="out/done", depends=first)
""",
    )
    assert each.other("run", "chain.py:last", "--no-prefect").status == 0
    assert set(each.files()) == {"done"}
