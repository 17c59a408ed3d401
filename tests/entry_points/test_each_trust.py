"""What users of GNU parallel and of sample sheets expect of `rankmedic each`."""

import gzip
import sys

import pytest

from rankmedic.text.unnoticed import unnoticed_death
from rankmedic.workloads.command.engines import usable_cpus
from tests.support.successes import DEATHS, SURVIVED, log_of

UNZIP = ("--inputs", "in/*.gz", "--output", "out/{stem}", "--stdout", "--", "gzip", "-dc", "{input}")


def shell(script, *words):
    return "--", "bash", "-c", script, "sh", *words


def archives(each, good, bad):
    for name in good + bad:
        each.add(f"in/{name}.gz", gzip.compress(name.encode()) if name in good else b"junk")
    return each


def test_only_tasks_sets_the_bare_variables(each):
    script = 'echo "${RANK-none} $RANKMEDIC_RANK $RANKMEDIC_WORLD_SIZE $RANKMEDIC_ATTEMPT"\n'
    each.add("in/a").add("say.sh", script.encode())
    assert each("--inputs", "in/*", "--output", "out/{name}", "--stdout", "--", "sh", "say.sh", "{input}").status == 0
    assert each.files() == {"a": b"none 0 1 1\n"}


def test_a_death_under_exit_status_0_is_a_doubt_that_quotes_the_line(each):
    script = '[ "${1##*/}" = b ] && "$2" -c "raise KeyError(1)"; echo "finished $1"'
    result = each.add("in/a").add("in/b")("--inputs", "in/*", "--batch", 2, *shell(script, "{input}", sys.executable))
    assert (result.status, result.alerts, result.stage["verified"]) == (0, {"error_in_log": False}, False)
    assert 'for 1 of 2. b: "KeyError: 1".' in result.alert_text


@pytest.mark.parametrize("script", DEATHS)
def test_deaths_that_a_shell_goes_on_after(tmp_path, script):
    assert unnoticed_death(log_of(f"{script}\necho finished", tmp_path))


@pytest.mark.system
def test_errors_that_real_tools_survived_are_no_doubt(tmp_path):
    logs = {script: log_of(script, tmp_path) for script in SURVIVED}
    assert all(logs.values())
    assert {script: line for script, log in logs.items() if (line := unnoticed_death(log))} == {}


@pytest.mark.system
def test_an_empty_output_among_full_ones_is_a_doubt_unless_its_input_or_its_status_explains_it(each):
    for name, data in {"a": b"x", "b": b"x", "c": b"x", "d": b"", "e": b"y"}.items():
        each.add(f"in/{name}", data)
    search = ["--inputs", "in/*", "--output", "out/{name}", "--stdout", "--json", "--"]
    assert "empty for e, and not" in each.other("each", "sed", *search, "sed", "/y/d", "{input}").alert_text
    assert each.other("each", "grep", "--ok-exit=0,1", *search, "grep", "x", "{input}").alerts == {}


def test_a_spec_entry_may_call_an_exit_status_a_success(each):
    each.add("ok.yaml", b"entries: [{code: 1001, phrase: NO_MATCH, type: USER_SUCCESS, pattern: {exit_code: 1}}]")
    assert each("--spec=ok.yaml", "--tasks=1", "--", "false").status == 0


def test_repeated_globs_are_all_used_and_no_other_option_is_dropped(each):
    words = ["--inputs=a/*", "--inputs=b/deep/*", "--output=out/{folder}/{name}", "--", "cp", "{input}", "{output}"]
    assert (each.add("a/1").add("b/deep/2").add("b/3")(*words).alerts, set(each.files())) == ({}, {"a/1", "b/deep/2"})
    assert "--workers may be given only once" in each("--workers=1", "--workers=2", *words).refusal()


@pytest.mark.system
def test_a_sample_sheet_and_named_outputs_that_commit_together(each):
    def run(sheet):
        outputs = ["--output=sum=sums/{sample_id}.txt", "--output=log=notes/{Sample_ID}.txt"]
        script = 'echo "$1" >> ran; echo "$1 $2" > "$3"; [ "$2" = none ] || echo ok > "$4"'
        each.add("sheet.csv", sheet)
        return each(
            "--inputs-table=sheet.csv",
            *outputs,
            *shell(script, "{sample_id}", "{lane}", "{output.sum}", "{output.log}"),
        )

    first = run(b"Sample ID;Lane\n007;1\n008;none\n")
    assert (first.groups, first.stage["groups"][0]["input_files"]) == ({"NO_OUTPUT": [1]}, ["008"])
    assert (each.files("sums"), each.files("notes")) == ({"007.txt": b"007 1\n"}, {"007.txt": b"ok\n"})
    assert run(b"Sample ID;Lane\n007;1\n008;2\n").status == 0
    each.add("ran", b"")
    assert run(b"Sample ID;Lane\n006;1\n007;3\n008;2\n").status == 0
    assert (sorted(each.files("")["ran"].split()), each.files("sums")["007.txt"]) == ([b"006", b"007"], b"007 3\n")


@pytest.mark.system
def test_a_bad_input_does_not_stop_its_batch_and_is_listed_for_another_run(each):
    result = archives(each, "bcd", "ae")("--batch=5", *UNZIP)
    assert (result.status, sorted(each.files()), result.stage["groups"][0]["input_files"]) == (
        1,
        [*"bcd"],
        ["a.gz", "e.gz"],
    )
    assert "not in gzip format" in each.other("logs", "logs", "e.gz").out
    again = ["--inputs-from", result.stage["failed_inputs"], *UNZIP[2:]]
    assert (archives(each, "ae", "").other("each", "again", *again).status, len(each.files())) == (0, 5)


def test_a_batch_is_retried_for_an_input_that_can_recover(each):
    script = 'case ${1##*/}$ATTEMPT in a1) kill -9 $$;; b*) exec no-such-tool;; esac; cp "$1" "$2"'
    words = ["--inputs=in/*", "--output=out/{name}", "--batch=3", *shell(script, "{input}", "{output}")]
    result = each.add("in/a").add("in/b").add("in/c")(*words)
    assert (sorted(each.files()), result.stage["groups"][0]["input_files"]) == (["a", "c"], ["b"])


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.system
def test_allowed_failures_end_the_night_with_an_alert_and_stay_out_of_the_manifest(each, batch):
    archives(each, "abcd", "ef")
    assert each.other("each", "strict", "--allow-failures=1", f"--batch={batch}", *UNZIP).status == 1
    result = each("--allow-failures=2", f"--batch={batch}", *UNZIP)
    assert (result.status, result.alerts, result.stage["recovered"]) == (0, {"inputs_failed": False}, [])
    assert (len(each.other("manifest", "logs").out.split()), result.stage["files"]["read"]) == (4, 4)
    assert b"e.gz" not in each.files("logs")["rankmedic/manifest.journal"]
    assert sorted(each.files("logs")["failed_inputs.list"].split()) == [f"{each.home}/in/{n}.gz".encode() for n in "ef"]
    repaired = archives(each, "ef", "")("--allow-failures=2", f"--batch={batch}", *UNZIP)
    assert (repaired.alerts, len(each.files()), each.files("logs")["failed_inputs.list"]) == ({}, 6, b"")


def test_no_two_commands_have_the_same_slot_at_once(each):
    script = 'mkdir "busy$1" || exit 9; echo "$1" >> slots; sleep 0.05; rmdir "busy$1"'
    result = each("--tasks=12", "--workers=3", *shell(script, "{slot}"))
    assert (result.stage["rank_decisions"], set(each.files("")["slots"].split())) == ([], {b"0", b"1", b"2"})


@pytest.mark.parametrize(
    "files", [{"cpu.max": "50000 100000"}, {"cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "10"}]
)
def test_a_containers_quota_limits_the_workers(each, files):
    unlimited = usable_cpus(each.add("cpu.max", b"max 100000").home)
    for name, text in files.items():
        each.add(name, text.encode())
    assert usable_cpus(each.home) == 1 <= unlimited


def test_without_slurm_an_array_script_gets_its_streams_and_what_cannot_be_honoured_is_refused(each):
    lines = "#!/bin/sh\n#SBATCH -a 1-2 -i list -o out/%a -e err/%a\nwc -l; echo $SLURM_JOB_NAME $SLURM_ARRAY_JOB_ID >&2"
    each.add("list", b"a\nb\n").add("job.sh", lines.encode())("--sbatch=job.sh", "--engine=local")
    (error,) = set(each.files("err").values())
    assert (each.files(), error.split()[0]) == ({"1": b"2\n", "2": b"2\n"}, b"job.sh")
    each.add("job.sh", lines.replace("-a 1-2", "-a 1-2 --signal=USR1").encode())
    assert "has --signal, which only Slurm" in each("--sbatch=job.sh", "--engine=local").refusal()
