"""Verdicts on the logs of programs other than datatrove."""

import json
import re

import pytest

from rankmedic.model.verdict import Evidence
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.load import load_spec
from tests.support.night import rankmedic
from tests.verdicts.test_classify import CAUSED, DATA, RESET, kind, record, traceback, verdict

LOGS = [
    pytest.param(DATA / folder / label["file"], label, id=label["file"])
    for folder in ("tool-logs", "other-tool-logs")
    for label in map(json.loads, (DATA / folder / "labels.jsonl").open())
]
LIBRARY_LOGS = [
    pytest.param(DATA / folder / label["file"], label, id=label["file"])
    for folder in ("library-logs", "http-logs")
    for label in map(json.loads, (DATA / folder / "labels.jsonl").open())
]
BARE_KILLS = ("nextflow-137.log", "mpirun-killed.log")
HANDLED = "\nDuring handling of the above exception, another exception occurred:\n\n"


@pytest.mark.parametrize(("path", "label"), LOGS)
def test_labelled_logs(path, label):
    found = verdict(path.read_text(), exit_code=label.get("exit_code", 1))
    assert kind(found) == ("transient" if path.name in BARE_KILLS else label["verdict"]), found.phrase
    assert re.search(label.get("key") or re.escape(label["key_line"]), found.excerpt)


@pytest.mark.parametrize(("path", "label"), LIBRARY_LOGS)
def test_a_log_of_a_library_gets_its_class_or_is_called_unknown(path, label):
    found = verdict(path.read_text(), exit_code=label["exit_code"])
    is_of_a_dead_worker = found.phrase == "WORKER_DIED"
    assert kind(found) in (label["verdict"], "unknown") or is_of_a_dead_worker, found.phrase


@pytest.mark.parametrize(
    ("log", "phrase"),
    [
        (traceback("KeyError: 'cached'") + HANDLED + traceback("RuntimeError: no quorum"), "UNKNOWN"),
        (traceback("KeyError: 'id'") + CAUSED + traceback("RuntimeError: no quorum"), "CODE_BUG"),
        (traceback("HTTPError: 404 Client Error") + HANDLED + traceback("RuntimeError: no quorum"), "UNKNOWN"),
        (traceback("KeyError: 1") + "part 1 done\ncurl: (28) slow\n", "NETWORK_TIMEOUT"),
        (traceback("json.decoder.JSONDecodeError: Expecting value", "reply.json()"), "BAD_RESPONSE"),
        (traceback("json.decoder.JSONDecodeError: Expecting value", "json.loads(line)"), "CORRUPT_INPUT"),
        ("thread 'main' panicked at a.rs:1:1:\ncalled `Result::unwrap()` on an `Err` value: NoQuorum\n", "UNKNOWN"),
        (
            "A worker died or was killed while executing a task. There are some potential root causes. (1) The process"
            " is killed by SIGKILL by OOM killer. (3) The worker is crashed unexpectedly due to SIGSEGV.\n",
            "WORKER_DIED",
        ),
        (
            "Unhandled exception. System.AggregateException: One or more errors occurred.\n"
            " ---> System.Net.Http.HttpRequestException: Response status code does not indicate success: 503 (Busy).\n"
            "   at System.Net.Http.HttpResponseMessage.EnsureSuccessStatusCode()\n",
            "SERVER_ERROR",
        ),
        ("ERROR: could not go on (SQLSTATE 40001)\n", "DATABASE_BUSY"),
        ("ERROR 1146 (42S02) at line 1: no luck\n", "BAD_QUERY"),
        ("rankmedic: curl exited with status 18\n", "TRUNCATED_DOWNLOAD"),
        ("curl: (56) Connection reset by peer\npart 1 done\ntally: error: ledger is frozen\n", "UNKNOWN"),
        (traceback("ftplib.error_temp: 421 Too many connections from your address"), "SERVICE_BUSY"),
        (traceback("openai.RateLimitError: Error code: 429 - {'code': 'insufficient_quota'}"), "QUOTA_EXHAUSTED"),
        (traceback("elasticsearch.ApiError: ApiError(429, 'circuit_breaking_exception')"), "RATE_LIMITED"),
        (traceback("app.Failed: call ended with status=503"), "SERVER_ERROR"),
        (traceback("sqlite3.OperationalError: database is locked"), "DATABASE_BUSY"),
        ("copied 503 rows\nrow 404 is odd\n", "UNKNOWN"),
    ],
)
def test_the_error_that_ended_the_job_decides(log, phrase):
    assert verdict(log, exit_code=1).phrase == phrase


@pytest.mark.parametrize(
    "log", [traceback("app.QuorumLost: 2 of 5 nodes (shard 7)"), "tally: ledger [b] is frozen, 17\n"]
)
def test_an_unknown_failure_comes_with_an_entry_that_matches_its_like(log, tmp_path):
    (file := tmp_path / "spec.yaml").write_text(verdict(log, exit_code=1).spec_entry)
    assert classify(Evidence(log.replace("7", "9"), 1), load_spec(str(file))).reaction == "ALWAYS_RETRY"


@pytest.mark.parametrize("size", [140_000, 20_000_000])
def test_an_enormous_message_hides_no_failure(size, tmp_path):
    log = record("ERROR", "x" * size) + traceback(f"{RESET} {'語' * (size // 3)}")
    (tmp_path / "task.log").write_text(log)
    (found,) = rankmedic("classify", tmp_path / "task.log", "--json").json
    assert found["phrase"] == "CONNECTION_FAILED"


@pytest.mark.system
def test_the_runner_tells_what_a_traceback_does_not_show(script):
    script.write("""
        class Gone(ConnectionError): pass
        class Refused(Exception):
            status_code = 429

        def step(data, rank, world_size):
            for number in range(9000):
                print("line", number)
            raise [Gone("ledger"), Refused(), KeyError("x" * 140_000)][rank]

        executor = stage(step, tasks=3)
    """)
    assert script.run("--max-retries", 0).groups == {"CONNECTION_FAILED": [0], "RATE_LIMITED": [1], "CODE_BUG": [2]}
