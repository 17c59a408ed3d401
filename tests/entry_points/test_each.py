"""`rankmedic each` and `rankmedic.Command`, on the local engine."""

import gzip
import hashlib
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from s3fs import S3FileSystem

from tests.support.each import CommandContract
from tests.support.night import finish
from tests.support.servers import ROOT, is_gone, until

COPY = ("--inputs", "in/*", "--output", "out/{name}", "--", "cp", "{input}", "{output}")


def shell(script, *words):
    return "--", "sh", "-c", script, "sh", *words


class TestContract(CommandContract):
    pass


def test_any_file_name_stays_one_word_and_the_folder_is_an_ordinary_one(each, slack):
    each.env["SLACK_WEBHOOK_URL"] = slack.url
    for name in ("two words", 'it\'s "quoted"', "$(touch pwned)", "{output}", "-rf", "line\nbreak", "é*"):
        each.add(f"in/{name}")
    result = each(*COPY)
    assert (result.status, each.files()) == (0, each.files("in")), result.err
    assert result.stage["files"] == {"read": 7, "written": 7}
    assert "7 inputs done, 7 files written" in str(slack.messages)
    (each.home / "out/-rf").unlink()
    assert each.add("in/late").other("verify", "logs", "--json").alerts == {"output_missing": True, "input_late": False}
    assert (each("--redo", "all", *COPY).status, each.files()) == (0, each.files("in"))


def test_output_is_whole_or_absent_and_success_without_it_is_a_failure(each):
    script = 'case $1 in 0) echo whole > "$2";; 1) echo half > "$2"; exit 3;; esac; echo "$RANK/$WORLD_SIZE ${2##*.}"'
    result = each("--tasks", 3, "--output", "out/{rank}.txt", *shell(script, "{rank}", "{output}"))
    assert (result.groups, each.files()) == ({"UNKNOWN": [1], "NO_OUTPUT": [2]}, {"0.txt": b"whole\n"})
    assert each.other("logs", "logs", 0).out == "0/3 txt\n"
    assert each.files("logs/rankmedic/drafts") == {}


def test_a_folder_in_batches_loses_what_only_a_failed_attempt_wrote(each):
    for name in "abc":
        each.add(f"in/{name}")
    script = 'cp "$1" "$2/try$ATTEMPT"; [ ${1##*/}$ATTEMPT != c1 ] || kill -9 $$'
    result = each("--inputs", "in/*", "--batch", 2, "--output", "out/{stem}/", *shell(script, "{input}", "{output}"))
    assert (result.status, result.stage["world_size"], result.alerts) == (0, 2, {}), result.err
    assert each.files() == {"a/try1": b"in/a", "b/try1": b"in/b", "c/try2": b"in/c"}


@pytest.mark.system
def test_s3_input_is_fetched_and_standard_output_uploaded(each, bucket):
    fs = S3FileSystem(skip_instance_cache=True)
    fs.pipe({f"{bucket}/raw/{name}.txt": b"words" for name in ("a", "deep/a")})
    words = [
        "--inputs",
        f"{bucket}/raw/**/*.txt",
        "--fetch",
        "--stdout",
        "--output",
        f"{bucket}/gz/{{folder}}/{{stem}}.gz",
    ]
    result = each.other("each", f"{bucket}/logs", *words, "--", "gzip", "-c", "{input}")
    assert result.status == 0, result.err
    assert [gzip.decompress(fs.cat(f"{bucket}/gz/{name}.gz")) for name in ("a", "deep/a")] == [b"words"] * 2
    assert each.other("verify", f"{bucket}/logs", "--json").stage["checked"] == 2


@pytest.mark.system
def test_a_list_is_pinned_and_an_input_can_be_dropped(each):
    words = ("--inputs-from", "-", "--batch", 2, "--stdout", "--output", "out/{rank}", "--", "cat", "{inputs}")

    def run(lines, *more):
        process = each.start(*more, *words, stdin=subprocess.PIPE)
        process.stdin.write(lines)
        return finish(process)

    each.add("a").add("b").add("-n").add("new")
    assert run("a\r\nb\n\ngone\n-n\n").groups == {"MISSING_INPUT": [0]}
    result = run("new\na\nb\ngone\n-n\n", "--drop-input", "gone")
    assert (result.status, each.files(), result.alerts) == (0, {"0": b"a", "1": b"b-n"}, {})
    assert "left for the next run after this one is complete: new" in result.warnings


@pytest.mark.system
def test_a_stalled_command_is_ended_with_its_whole_tree_and_a_late_writer_is_waited_for(each):
    script = """
        [ $ATTEMPT = 1 ] && { setsid sh -c 'echo $$ > escaped; exec sleep 600' & sleep 600; }
        (exec > "$1"; sleep 0.3; echo late) &
    """
    result = each("--tasks", 1, "--stall-timeout", 1, "--output", "out/x", *shell(script, "{output}"))
    assert (result.status, result.stage["recoveries"][0]["phrase"], each.files()) == (0, "STALLED", {"x": b"late\n"})
    assert is_gone(int((each.home / "escaped").read_text()))


@pytest.mark.system
def test_a_killed_supervisor_takes_its_commands_along_and_is_resumed(each):
    script = "echo $RANK >> ran; [ $RANK$ATTEMPT != 11 ] || { echo $$ > pid; exec sleep 600; }"
    words = ("--tasks", 3, "--workers", 1, *shell(script))
    process = each.start(*words)
    pid = int(until(lambda: (each.home / "pid").exists() and (each.home / "pid").read_text()))
    process.kill()
    finish(process)
    until(lambda: is_gone(pid), 10)
    assert (each(*words).status, (each.home / "ran").read_text().split()) == (0, ["0", "1", "1", "2"])


@pytest.mark.system
def test_a_memory_limit_is_retried_alone_and_the_breaker_holds(each):
    greedy = 'ulimit -v 500000; exec "$1" -c "bytearray(1 << 30)"'
    assert each("--tasks", 2, "--workers", 2, *shell(greedy, sys.executable)).groups == {"OUT_OF_MEMORY": [0, 1]}
    halted = each.other(
        "each", "other", "--json", "--tasks", 50, "--breaker", 3, "--workers", 1, "--", "cat", "nothing"
    )
    assert len(halted.stage["never_started"]) >= 45


def test_a_dry_run_prints_the_commands_and_writes_nothing(each):
    result = each.add("in/a b")("--dry-run", *COPY, as_json=False)
    assert f"cp '{each.home}/in/a b' '{each.home}/out/a b'" in result.out
    assert sorted(path.name for path in each.home.iterdir()) == ["in"]


@pytest.mark.system
def test_another_input_on_a_complete_folder_is_refused(each):
    assert each.add("in/a").add("more/a")(*COPY).status == 0
    assert "input folder has changed" in each("--inputs", "more/*", *COPY[2:]).refusal()


def test_a_terminal_gets_a_progress_bar(each):
    ours, theirs = pty.openpty()
    each.env["TERM"], shown = "xterm", b""
    process = each.start("--tasks", 4, "--workers", 1, "--", "sleep", 0.2, stderr=theirs)
    os.close(theirs)
    with suppress(OSError):
        while more := os.read(ours, 65536):
            shown += more
    assert (finish(process).status, b"remaining" in shown, b"0:00:0" in shown) == (0, True, True)


def test_an_array_script_sees_its_own_task_ids(each):
    script = '#!/bin/bash\n#SBATCH -a 3-7:2,10%2 -o "old logs/%a.out" # why\n'
    script += "echo $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT $1\n"
    each.add("job.sh", f"{script}[ $SLURM_ARRAY_TASK_ID$ATTEMPT != 51 ] || kill -9 $$\n".encode())
    result = each("--sbatch", "job.sh", "--engine", "local", "--", "x")
    assert (result.status, result.stage["recovered"]) == (0, [1]), result.err
    assert each.files("old logs") == {f"{n}.out": f"{n} of 4 x\n".encode() for n in (3, 5, 7, 10)}


def test_the_out_files_of_an_array_are_diagnosed_without_slurm(each):
    each.env["PATH"] = ""
    logs = {
        "7_1": "done",
        "7_2": "slurmstepd: error: *** JOB 9 ON n CANCELLED AT 2026-01-05T01:00:00 DUE TO TIME LIMIT ***",
    }
    for name, text in (logs | {"7_3": "KeyError: 'x'", "7_5": "MemoryError", "12_3": "done"}).items():
        each.add(f"old/slurm-{name}.out", text.encode())
    result = each.other("diagnose", "old", "--json")
    assert (result.status, result.groups) == (1, {"TIME_LIMIT": [2], "OUT_OF_MEMORY": [5]})
    assert result.json["command"] == "sbatch --array=2,5 SCRIPT"
    assert "no file of 4" in result.alert_text


def test_the_example_of_two_commands_imports_no_datatrove(each):
    each.add("raw/2026-01-05/a").add("raw/2026-01-05/b").add("hidden/datatrove/__init__.py", b"raise SystemExit(9)")
    each.env["PYTHONPATH"] = os.pathsep.join([str(each.home / "hidden"), str(ROOT)])
    words = [f"--param=root={each.home}", "--scheduled-date=2026-01-05", "--no-prefect", "--json"]
    result = each.other("run", f"{ROOT}/deployments/commands.py:build", *words)
    assert (result.status, [stage["completed"] for stage in result.json["stages"]]) == (0, [2, 2]), result.err
    digest = hashlib.sha256(each.files("compressed")["2026-01-05/a.gz"]).hexdigest()
    assert each.files("checksums")["2026-01-05/a.gz.sha256"].startswith(digest.encode())


@pytest.mark.system
def test_commands_go_before_and_after_a_datatrove_stage(script):
    script.add_input().write("""
        import rankmedic
        options = {"stdout": True, "logging_dir": f"{ROOT}/logs/1", "output": f"{ROOT}/heads/{{name}}"}
        heads = rankmedic.Command("head -n 2 {input}", inputs=f"{ROOT}/in/*", **options)
        middle = stage(JsonlReader(f"{ROOT}/heads"), trouble(at=1, how="bug"), JsonlWriter(f"{ROOT}/middle"),
                       logs="logs/2", depends=heads)
        options |= {"logging_dir": f"{ROOT}/logs/3", "output": f"{ROOT}/out/{{stem}}"}
        executor = rankmedic.Command(["zcat", "{input}"], inputs=f"{ROOT}/middle/*", depends=middle, **options)
        if __name__ == "__main__":
            executor.run()
    """)
    failed = script.bug().run()
    assert (failed.status, [stage["completed"] for stage in failed.json["stages"]]) == (1, [4, 1]), failed.err
    assert script.verify("logs/1", command="diagnose").status == 1
    script.bug(False)
    assert subprocess.run([sys.executable, script.file], check=False).returncode == 0
    assert len(script.ids()) == 8
    assert script.as_main().status == 0


@pytest.mark.system
def test_the_other_commands_read_its_folder_and_speak_of_no_documents(each):
    each.add("in/a").add("in/b")
    each("--inputs", "in/*", *shell('[ "${1##*/}" = a ] || { echo "KeyError: 1"; exit 1; }', "{input}"))
    for words in (
        ["diagnose", "--html", "page.html"],
        ["verify"],
        ["watch", "--once"],
        ["triage"],
        ["explain"],
        ["history"],
    ):
        result = each.other(words[0], "logs", *words[1:])
        assert result.status in (0, 1), result.err
        assert "document" not in result.out.lower()
    assert "CODE_BUG" in (each.home / "page.html").read_text()


def test_files_that_a_command_writes_beside_its_output_are_kept(each):
    script = 'mkdir "$1"; cp "$0" "$1/copy"; ln -s nowhere "$1/broken"; echo sum > "$1.md5"; echo > "$1/../index"'
    result = each.add("in/a")(
        "--inputs", "in/*", "--output", "out/{name}", "--", "sh", "-c", script, "{input}", "{output}"
    )
    assert (result.status, each.files()) == (0, {"a/copy": b"in/a", "a.md5": b"sum\n"})
    assert (result.alerts, list(each.files("logs/set_aside"))) == ({"side_effect_lost": False}, ["00000.1/a/index"])


def test_a_variable_reaches_the_ranks_and_its_value_is_stored_nowhere(each):
    words = (
        "--tasks=2",
        "--output=out/{rank}",
        "--stdout",
        "--",
        "sh",
        "-c",
        'printf %s "$REGION"; exit $RANKMEDIC_RANK',
    )
    result = each("--env=REGION=north=east", "--max-retries=0", *words)
    assert (result.status, each.files()) == (1, {"0": b"north=east"})
    assert b"north" not in b"".join(each.files("logs/rankmedic/events").values()) + result.out.encode()
    assert "give --env REGION=VALUE" in each.shell(result.json["command"]).refusal()
