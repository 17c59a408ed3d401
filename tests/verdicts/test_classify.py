"""Verdicts on labelled logs, and on the shapes that logs take."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from rankmedic.model.verdict import Evidence
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.load import load_spec
from tests.support.night import rankmedic

DATA = Path(__file__).parents[1].joinpath("data")
LABELLED = [
    (labels.parent, json.loads(line))
    for labels in sorted(DATA.glob("*failure-logs/labels.jsonl"))
    for line in labels.open()
]
# These logs get a class other than their label's, because they do not show the labelled cause: they hold a bare
# SIGKILL, or a name that only resolves inside one cloud. Each is retried, so the miss costs time and loses no rank.
RETRIED_MISSES = {
    "gcs-no-credentials-off-cloud.log": ("DNS_FAILURE", "ALWAYS_RETRY"),
    "gpu-darknet-no-algo.log": ("UNKNOWN", "RETRY_TO_MAX"),
    "gpu-deepspeed-minus9.log": ("KILLED", "ALWAYS_RETRY"),
    "gpu-torchrun-sigkill.log": ("KILLED", "ALWAYS_RETRY"),
}
# Here the labelled cause is in another thread, which the process could as well have survived.
STOPPED_MISS = "gpu-ort-vocal-split.log"
LABELS = {label["file"]: (folder / label["file"], label) for folder, label in LABELLED}


def verdict(log="", **evidence):
    return classify(Evidence(log, **evidence), load_spec())


def kind(found):
    if found.needs:
        return "resource"
    return {"NEVER_RETRY": "permanent", "RETRY_TO_MAX": "unknown"}.get(found.reaction, "transient")


def traceback(error, source="work()", path="/app/steps.py"):
    return f'Traceback (most recent call last):\n  File "{path}", line 3, in step\n    {source}\n{error}\n'


def record(level, message):
    return f"2026-01-05 03:00:00.000 | {level:<8} | module:function:1 - {message}\n"


CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
RESET = "ConnectionResetError: [Errno 104] Connection reset by peer"


@pytest.mark.parametrize("name", [name for name in LABELS if name not in {*RETRIED_MISSES, STOPPED_MISS}])
def test_labelled_logs(name):
    path, label = LABELS[name]
    found = verdict(path.read_text())
    assert kind(found) == label["verdict"], found.phrase
    assert label["key_line"] in found.excerpt
    assert len(found.excerpt.splitlines()) <= 30


@pytest.mark.parametrize("name", RETRIED_MISSES)
def test_a_log_that_hides_its_cause_is_retried_and_shows_its_key_line(name):
    path, label = LABELS[name]
    found = verdict(path.read_text())
    assert (found.phrase, found.reaction) == RETRIED_MISSES[name]
    assert label["key_line"] in found.excerpt
    assert kind(found) != label["verdict"], "this is a miss no longer: update docs/benchmarks.md"


def test_a_cause_in_another_thread_is_missed_for_the_main_threads_assertion():
    path, label = LABELS[STOPPED_MISS]
    found = verdict(path.read_text())
    assert (label["verdict"], found.phrase, found.reaction) == ("resource", "CODE_BUG", "NEVER_RETRY")
    assert "please reduce batch size" in found.excerpt
    assert label["key_line"] not in found.excerpt, "this is a miss no longer: update docs/benchmarks.md"


def test_no_two_labelled_logs_share_a_name():
    assert len(LABELS) == len(LABELLED)


@pytest.mark.parametrize(
    ("log", "phrase"),
    [
        (traceback(RESET) + CAUSED + traceback("ValueError: cannot load"), "CONNECTION_FAILED"),
        (traceback("KeyError: 'Connection reset by peer'"), "CODE_BUG"),
        (traceback("TypeError: no", source="retry_on('503 SlowDown', MemoryError)"), "CODE_BUG"),
        (
            record("WARNING", "retrying") + traceback(RESET) + record("INFO", "on") + traceback("KeyError: 1"),
            "CODE_BUG",
        ),
        (record("WARNING", "HTTP Error 429 thrown, retrying") + record("INFO", "on we go"), "UNKNOWN"),
        ("".join(f" 3: {line}\n" for line in traceback(RESET).splitlines()), "CONNECTION_FAILED"),
        (traceback("RuntimeError: something new"), "UNKNOWN"),
        (
            "  + Exception Group Traceback (most recent call last):\n"
            '  |   File "/app/a.py", line 1, in f\n  |     g()\n'
            "  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)\n"
            "  +-+---------------- 1 ----------------\n"
            + "".join(f"    | {line}\n" for line in traceback(RESET).splitlines())
            + "    +------------------------------------\n",
            "CONNECTION_FAILED",
        ),
        (
            f'multiprocess.pool.RemoteTraceback: \n"""\n{traceback("MemoryError")}"""\n'
            + CAUSED
            + traceback("RuntimeError: worker"),
            "OUT_OF_MEMORY",
        ),
    ],
)
def test_the_failure_that_ended_the_attempt_decides(log, phrase):
    assert verdict(log).phrase == phrase


WARNINGS = ["WARNING:root:slow disk\n", "Retrying in 8s [Retry 5/5].\n", record("WARNING", "slow disk")]


@pytest.mark.parametrize("warning", WARNINGS)
def test_an_uncaught_exception_is_no_part_of_the_warning_before_it(warning):
    caught = traceback("KeyError: 1")
    uncaught = caught.replace("in step", "in <module>")
    extended_by_loguru = uncaught.replace("KeyError", '> File "/app/a.py", line 1, in f\n    g()\nKeyError')
    at_import = uncaught.replace("/app/", "/env/site-packages/")
    assert verdict(warning + uncaught).phrase == "CODE_BUG"
    assert {verdict(warning + log).phrase for log in (caught, extended_by_loguru, at_import)} == {"UNKNOWN"}


def test_a_warning_of_pythons_own_carries_no_traceback():
    assert verdict("/app/a.py:1: UserWarning: slow disk\n" + traceback("KeyError: 1")).phrase == "CODE_BUG"


QUOTED_STACK = '\n\n    File "/app/train.py", line 9, in fit\n      model.fit(data)\n\n'


@pytest.mark.parametrize(
    ("head", "cause", "phrase"),
    [
        (
            "InternalError: Graph execution error:\n\nDetected at node Adam defined at (most recent call last):",
            "libdevice not found at ./libdevice.10.bc",
            "GPU_SETUP",
        ),
        ("ValueError: in user code:", "    ValueError: Shapes (1,) and (10,) differ", "CODE_BUG"),
    ],
)
def test_a_stack_that_a_message_quotes_hides_no_cause(head, cause, phrase):
    found = verdict(traceback(head + QUOTED_STACK + cause))
    assert found.phrase == phrase
    assert cause in found.excerpt


@pytest.mark.parametrize(
    ("error", "phrase"),
    [
        ("RuntimeError: running_mean should contain 64 elements not 32", "CODE_BUG"),
        ("RuntimeError: Expected hidden[0] size (2, 32, 64), got [2, 16, 64]", "CODE_BUG"),
        ("RuntimeError: expected 4096 bytes, got 12", "UNKNOWN"),
        ("RuntimeError: the index should be back later", "UNKNOWN"),
        ("RuntimeError: something new\nThe batch size must be even", "UNKNOWN"),
        ("F0309 12:00:00.1 12 net.cpp:757] Check failed: rows == 2\nAborted (core dumped)", "CODE_BUG"),
        ("F0309 12:00:00.1 12 rpc.cc:12] Check failed: reply.ok()\nAborted (core dumped)", "ABORTED"),
        ("HttpResponseError: Please retry.\nErrorCode:InternalError", "STORAGE_SERVER_ERROR"),
        ("HttpResponseError: No.\nErrorCode:ServerBusy", "STORAGE_THROTTLED"),
        ("HttpResponseError: No.\nErrorCode:AuthorizationPermissionMismatch", "ACCESS_DENIED"),
        ("_csv.Error: field larger than field limit (131072)", "DATA_OVER_LIMIT"),
        ("RuntimeError: Out of memory error on GPU 0. Cannot allocate 80MB", "GPU_OUT_OF_MEMORY"),
        ("TerminatedWorkerError: This could be caused by a segmentation fault. Exit codes: {SIGKILL(-9)}", "KILLED"),
    ],
)
def test_like_words_of_different_causes(error, phrase):
    assert verdict(traceback(error) if "Error" in error else error).phrase == phrase


@pytest.mark.parametrize("complaint", ["module: command not found", "/etc/site.sh: No such file or directory"])
def test_a_shells_complaint_counts_only_where_nothing_else_explains_the_end(complaint):
    line = f"job.sh: line 3: {complaint}\n"
    assert verdict(line + "srun: error: n1: task 0: Exited with exit code 1\n").phrase == "COMMAND_FAILED"
    assert verdict(line, exit_code=137).phrase == "KILLED"
    assert verdict(line + traceback("KeyError: 1")).phrase == "CODE_BUG"


def test_an_unknown_error_stays_in_the_excerpt_above_a_long_foreign_stack():
    stack = "".join(f" [{depth}] step(x)\n" for depth in range(40))
    assert "something new" in verdict(f"ERROR: something new\nStacktrace:\n{stack}").excerpt


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's checks of the heap")
def test_a_real_double_free():
    code = "from ctypes import *; c = CDLL(None); c.malloc.restype = c_void_p; p = c_void_p(c.malloc(9)); "
    code += "c.free(p); c.free(p)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert verdict(done.stderr, exit_code=done.returncode).phrase == "MEMORY_CORRUPTION"


@pytest.mark.parametrize(
    ("codes", "reaction"),
    [((130, 137, 143, -9), "ALWAYS_RETRY"), ((132, 135, 136, 139, 141), "NEVER_RETRY"), ((134, 3), "RETRY_TO_MAX")],
)
def test_signals_follow_openpai(codes, reaction):
    assert {verdict(exit_code=code).reaction for code in codes} == {reaction}


def test_a_log_that_says_more_outweighs_the_signal():
    log = "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\n"
    assert verdict(log, exit_code=134).needs == "memory"


def test_ranks_fail_alike_whatever_ids_paths_and_numbers_differ():
    def signature(message):
        return verdict(traceback(message)).signature

    assert signature("ValueError: bad row 12 of /a/x.jsonl, id 3fa9c1") == signature(
        "ValueError: bad row 7 of /b/y.jsonl, id 77be02"
    )
    assert signature("KeyError: 'url'") != signature("KeyError: 'language'")


def test_the_command_answers_in_argument_order(data):
    logs = [data / "failure-logs" / name for name in ("s3-no-such-bucket.log", "minhash-enfile.log")]
    answer = rankmedic("classify", *logs, "--json").json
    assert [(each["file"], each["needs"]) for each in answer] == [(str(logs[0]), None), (str(logs[1]), "file_handles")]
    assert "does not exist" in rankmedic("classify", "missing.log").refusal()
