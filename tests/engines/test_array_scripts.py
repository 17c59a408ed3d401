"""Array scripts, in the styles that university clusters teach. The oracle is plain `sbatch`."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.each import Each
from tests.support.night import finish
from tests.support.servers import until

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("slurm")]

STYLES = {
    "a line of a list": """
        #SBATCH --array=1-3%2
        #SBATCH -o logs_%a.out
        #SBATCH -e logs_%a.err
        sample=$(sed -n "${SLURM_ARRAY_TASK_ID}p" samples.txt)
        echo "result of $sample"; echo "working on $sample" >&2
    """,
    "standard input and an abbreviation": """
        #SBATCH -a 0-4:2 --inp=samples.txt --out=count_%2a.txt --open-mode=append -J count
        wc -l; echo $SLURM_JOB_NAME $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_STEP "$@"
    """,
    "a folder for the array, and its environment": """
        #SBATCH --array=1,5 --chdir=work -c 1
        mkdir -p res/$SLURM_ARRAY_JOB_ID; cd res/$SLURM_ARRAY_JOB_ID
        env | grep -E '^(SLURM|RANK=|WORLD_SIZE|PYTHON)' | cut -d= -f1 | sort > $SLURM_ARRAY_TASK_ID
    """,
    "a trap before the time limit": """
        #SBATCH --array=1 -t 2 --signal=B:USR1@115 -o /dev/null
        trap 'echo saved > checkpoint; exit 0' USR1
        sleep 100 & wait
    """,
}


def job(each, body, slurm):
    lines = ["#!/bin/bash", "#SBATCH -p main --mem=100M", *(line.strip() for line in body.strip().splitlines())]
    each.env |= slurm.env
    return each.add("job.sh", "\n".join([*lines, ""]).encode()).add("samples.txt", b"a\nb\nc\n").add("work/keep")


def files_of(each):
    found = {name: data for name, data in each.files("").items() if not name.startswith("logs/")}
    ids = {number for name in found for number in re.findall(r"(?<=res/)\d+|(?<=slurm-)\d+", name)}
    return len(ids), {re.sub(r"(?<=res/)\d+|(?<=slurm-)\d+", "ID", name): data for name, data in found.items()}


def test_the_files_and_the_environment_are_those_of_sbatch(slurm, tmp_path):
    runs = []
    for number, body in enumerate(STYLES.values()):
        plain, ours = (job(Each(tmp_path / f"{name}{number}"), body, slurm) for name in ("plain", "ours"))
        theirs = subprocess.Popen(["sbatch", "-W", "job.sh", "x"], cwd=plain.home, env=os.environ | slurm.env)
        runs.append((plain, ours, theirs, ours.start("--sbatch", "job.sh", "--", "x")))
    for style, (plain, ours, theirs, process) in zip(STYLES, runs, strict=True):
        result = finish(process)
        assert (theirs.wait(), result.status, result.alerts) == (0, 0, {}), result.err
        assert files_of(ours) == files_of(plain), style
    assert (ours.home / "checkpoint").exists()


def test_aftercorr_holds_each_task_for_its_own_parent(slurm, each):
    slow = "n=$SLURM_ARRAY_TASK_ID; echo half > part$n; sleep $((3 * n)); echo whole > part$n"
    options = ["--parsable", "-p", "main", "--mem=50M", "-a", "1-2", "-o", os.devnull, "-D", each.home]
    parent = slurm("sbatch", *options, "--wrap", slow).strip()
    body = f"#SBATCH --array=1-2 --dependency=aftercorr:{parent}\ncat part$SLURM_ARRAY_TASK_ID >> copies"
    body += "\n[ $SLURM_ARRAY_TASK_ID$RANKMEDIC_ATTEMPT != 11 ] || kill -9 $$"
    assert job(each, body, slurm)("--sbatch", "job.sh").stage["recovered"] == [0]
    assert (each.home / "copies").read_text().split() == ["whole"] * 3


def test_a_retry_gets_more_memory_its_own_task_id_and_the_whole_arrays_size(slurm, each):
    eat = f"{sys.executable} -c 'import time; held = b\"x\" * (140 << 20); time.sleep(4)'"
    body = f"""
        #SBATCH --array=1 -o job_%j.log
        [ $SLURM_ARRAY_TASK_ID = 4 ] || {eat}
        echo $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT, $SLURM_MEM_PER_NODE $SLURM_JOB_NAME | tee -a done
    """
    result = job(each, body, slurm)("--sbatch", "job.sh", "--array", "4,8%1")
    assert [(r["phrase"], r["setting"]) for r in result.stage["recoveries"]] == [("OUT_OF_MEMORY_KILL", "--mem=200M")]
    assert (each.home / "done").read_text().splitlines() == ["4 of 2, 100 job.sh", "8 of 2, 200 job.sh"]
    assert each.other("logs", "logs", 8).out.startswith("8 of 2, 200")


@pytest.mark.parametrize(("option", "began"), [("", ["began1"]), ("--begin=now+1hour", [])])
def test_a_cancelled_array_stays_cancelled(slurm, each, option, began):
    """A first task that ignores SIGTERM is still ending when the others are gone."""
    body = f"#SBATCH --array=1-4%1 -J cancelled {option}\ntrap '' TERM; touch began$SLURM_ARRAY_TASK_ID; sleep 8"
    process = job(each, body, slurm).start("--sbatch", "job.sh")
    until((each.home / "began1").exists if began else slurm.queue)
    slurm("scancel", "--name=cancelled")
    assert finish(process).groups == {"STOPPED_BY_USER": [0, 1, 2, 3]}
    assert [path.name for path in each.home.glob("began*")] == began


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_its_jobs_are_adopted_after_a_kill_and_cancelled_by_ctrl_c(slurm, each, number):
    body = "#SBATCH --array=1-2%1\necho $SLURM_ARRAY_TASK_ID >> ran; until [ -e gate ]; do sleep 0.2; done"
    process = job(each, body, slurm).start("--sbatch", "job.sh")
    until((each.home / "ran").exists)
    process.send_signal(number)
    finish(process)
    assert bool(slurm.queue()) == (number == signal.SIGKILL)
    assert each.add("gate")("--sbatch", "job.sh").status == 0
    assert (each.home / "ran").read_text().split() == ["1"] * (1 + (number == signal.SIGINT)) + ["2"]


def test_a_hidden_failure_is_a_doubt_and_an_allowed_one_is_listed(slurm, each):
    body = "#SBATCH --array=1-3\ncase $SLURM_ARRAY_TASK_ID in 2) no-such-tool;; 3) exec no-such-tool;; esac; echo done"
    result = job(each, body, slurm)("--sbatch", "job.sh", "--allow-failures", 1)
    assert (result.status, result.alerts) == (0, {"error_in_log": False, "inputs_failed": False}), result.err
    assert 'array task 2: "' in result.alert_text
    assert (each.home / "logs/failed_inputs.list").read_text() == "3\n"


def test_a_later_array_of_another_name_hides_no_failed_task(slurm, each):
    def submit(name, tasks, script):
        options = ["-W", "-p", "main", "--mem=50M", "-a", tasks, "-J", name, "--wrap", script]
        subprocess.run(["sbatch", *options], cwd=each.home, env=os.environ | slurm.env, check=False)

    each.env |= slurm.env
    submit("align", "1-3", "exit $((SLURM_ARRAY_TASK_ID == 3 ? 9 : 0))")
    submit("qc", "3", "true")
    result = each.other("diagnose", ".", "--json")
    assert (result.status, result.json["command"], result.alerts) == (1, "sbatch --array=3 SCRIPT", {})
    submit("align", "3", "true")
    assert each.other("diagnose", ".").status == 0
