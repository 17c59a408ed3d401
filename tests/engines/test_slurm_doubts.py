"""An array under a Slurm whose accounting lags or is down, or that holds a task. Small scripts stand in for it."""

import os

import pytest

SBATCH = """#!/bin/bash
for word; do [ -f "$word" ] && script=$word; [[ $word = --array=* ]] && tasks=${word#*=}; done
echo >> submitted; id=$(wc -l < submitted); cp "$script" spooled; chmod +x spooled
for task in ${tasks:-7 9}; do
  SLURM_ARRAY_JOB_ID=$id SLURM_ARRAY_TASK_ID=$task ./spooled > slurm-${id}_$task.out 2>&1; code=$?
  echo "${id}_$task|$([ $code = 0 ] && echo COMPLETED || echo FAILED)|$code:0|node1" >> ended
done
echo "Submitted batch job $id"
"""


def run(each, body, *options, sacct="cat ended", squeue=""):
    for name, text in {"sbatch": SBATCH, "sacct": sacct, "squeue": squeue, "scancel": "", "sinfo": ""}.items():
        each.add(f"bin/{name}", (text if text.startswith("#!") else f"#!/bin/sh\n{text}\n").encode())
        (each.home / "bin" / name).chmod(0o755)
    each.env["PATH"] = f"{each.home}/bin:{os.environ['PATH']}"
    each.add("job.sh", f"#!/bin/bash\n#SBATCH --array=7,9\n{body}\n".encode())
    return each("--sbatch=job.sh", "--leftovers=keep", *options)


def test_a_retry_has_the_exported_functions_and_goes_by_its_task_id(each):
    each.env["BASH_FUNC_module%%"] = "() { echo loaded >> ran; }"
    result = run(each, "module; [ $SLURM_ARRAY_TASK_ID$ATTEMPT != 91 ] || kill -9 $$")
    assert (result.status, (each.home / "ran").read_text()) == (0, "loaded\n" * 3), result.err
    assert "Rank 9 recovered" in result.err
    assert result.stage["recoveries"][0]["task_ids"] == [9]
    assert "Would reopen rank 9" in each.other("each", "logs", "--sbatch=job.sh", "--redo=9", "--dry-run").out
    assert "the ranks are 7, 9" in each("--sbatch=job.sh", "--redo=1").refusal()


@pytest.mark.parametrize("at_first", ["sed s/COMPLETED/RUNNING/ ended", "true", "exit 1"])
def test_a_task_is_not_run_again_while_the_accounting_lags(each, at_first):
    result = run(each, "echo >> ran", sacct=f"if mkdir asked; then {at_first}; else cat ended; fi")
    assert (result.status, (each.home / "ran").read_text()) == (0, "\n\n"), result.err


def test_nor_when_the_accounting_stays_down(each):
    result = run(each, "echo >> ran", "--scheduler-patience=0.5", sacct="exit 1")
    assert (result.groups, (each.home / "ran").read_text()) == ({"RESULT_UNKNOWN": [0, 1]}, "\n\n"), result.err
    assert each("--sbatch=job.sh", "--drop-input=7", "--drop-input=9").status == 0
    assert (each.home / "ran").read_text() == "\n\n"


def test_a_held_task_is_reported(each):
    queue = "[ -e submitted ] && echo '1|9|REQUEUE_HOLD||JobHeldUser|0|1|job.sh'; true"
    result = run(each, "true", "--scheduler-patience=0.5", squeue=queue)
    assert "Slurm holds 1_9 (REQUEUE_HOLD). To go on, run `scontrol release 1_9`." in result.json["warnings"][0]
    assert (result.stage["completed"], result.json["outcome"]) == (1, "stopped")
