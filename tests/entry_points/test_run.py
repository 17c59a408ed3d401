"""`rankmedic run` on one machine."""

import json
import socket
import textwrap

import pytest

from rankmedic.demo.receiver import as_plain_text
from tests.conftest import require
from tests.support.night import documents_of, rankmedic
from tests.support.servers import MINIO

HEADER = """\
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.writers import JsonlWriter
"""


def run_file(folder, source, *arguments, name="executor"):
    (folder / "pipeline.py").write_text(HEADER + textwrap.dedent(source))
    return rankmedic("run", f"pipeline.py:{name}", "--no-prefect", "--backoff", 0, *arguments, cwd=folder)


@pytest.mark.system
def test_each_kind_of_failure_gets_its_own_budget(night):
    faults = {0: "reset", 1: "unknown", 2: "bug", 3: ["exit:0"], 4: "signal:11", 5: ["signal:15", "unknown"]}
    result = night.script(7, faults).run("--max-retries", 3)
    assert result.status == 1
    assert night.attempts() == [4, 3, 1, 2, 1, 3, 1]
    assert result.groups == {"CONNECTION_FAILED": [0], "UNKNOWN": [1], "CODE_BUG": [2], "SEGMENTATION_FAULT": [4]}
    assert result.stage["recovered"] == [3, 5]
    assert night.diagnose().groups == result.groups
    assert night.output(ranks={3, 5, 6}) == documents_of({3, 5, 6})


@pytest.mark.system
def test_a_killed_retry_is_not_judged_by_the_log_before_it(s3_night):
    result = s3_night.script(1, {0: ["reset", "kill"]}).run("--max-retries", 1)
    assert result.groups == {"KILLED": [0]}
    assert "part-000.jsonl" in result.stage["groups"][0]["excerpt"]
    assert b"ConnectionResetError" in s3_night.read("logs0/rankmedic/evidence/00000.1.log")


def test_a_retry_starts_while_other_ranks_run(night):
    process = night.script(2, {0: "gate", 1: ["reset"]}).start()
    night.await_attempt(1, 2)
    night.open_gate()
    assert process.wait(60) == 0


def test_a_script_with_steps_of_its_own_launches_nothing_by_itself(tmp_path):
    result = run_file(
        tmp_path,
        """
        import os, threading
        print("loading")
        LOCK = threading.Lock()

        class Counting(PipelineStep):
            seen = 0
            def run(self, data, rank=0, world_size=1):
                for document in data:
                    with LOCK:
                        self.seen += 1
                    yield Document(document.text, f"{rank}-{self.seen}")
                if rank == 1 and not os.path.exists("once"):
                    open("once", "w").close()
                    raise ConnectionResetError(104, "Connection reset by peer")

        def source(data, rank, world_size):
            yield from (Document("a", "x"), Document("b", "y"))

        steps = [source, lambda data, *_: (d for d in data), Counting(), JsonlWriter("out", compression=None)]
        executor = LocalPipelineExecutor(steps, tasks=2, workers=1, logging_dir="logs")
        executor.run()
        open("after", "w").close()
        """,
        "--json",
    )
    assert result.status == 0, result.err
    assert result.stage["recovered"] == [1]
    assert [json.loads(line)["id"] for line in (tmp_path / "out/00001.jsonl").open()] == ["1-1", "1-2"]
    assert not (tmp_path / "after").exists()


def test_a_factory_gets_its_parameters_in_the_types_that_it_declares(tmp_path):
    source = """
        import datetime
        def make(day: datetime.date, tasks=1):
            return LocalPipelineExecutor([[Document("a", "1")]], tasks=tasks, logging_dir=f"logs/{day:%Y%m%d}")
    """
    result = run_file(tmp_path, source, "--json", "--param", "day=2026-01-31", "--param", "tasks=3", name="make")
    assert (result.stage["logging_dir"], result.stage["completed"]) == (f"{tmp_path}/logs/20260131", 3)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import no_such_module", "No module named 'no_such_module' (line 5)"),
        ("from datetime import datetime as executor", "is not an executor"),
        ("executor = LocalPipelineExecutor(JsonlWriter('out'), logging_dir='logs')", "must be a list of steps"),
        ("executor = 3", "is a int, not an executor"),
        ("other = LocalPipelineExecutor([], logging_dir='logs')", "its executors are other"),
        (
            """
            from datatrove.executor.base import PipelineExecutor
            class Mine(PipelineExecutor):
                world_size = 1
                def __init__(self): super().__init__([], "logs")
                def run(self): pass
                def get_distributed_env(self): pass
            executor = Mine()
            """,
            "no engine for a Mine",
        ),
    ],
)
def test_a_pipeline_that_cannot_run_is_refused_in_one_line(tmp_path, source, words):
    assert words in run_file(tmp_path, source).refusal()


@pytest.mark.system
def test_wrong_credentials_are_not_read_as_no_ranks_completed(s3_night):
    require(MINIO, "MinIO")
    s3_night.script(2).env["AWS_SECRET_ACCESS_KEY"] = "not-the-secret"
    assert "SignatureDoesNotMatch" in s3_night.run().refusal()
    assert "SignatureDoesNotMatch" in rankmedic("diagnose", s3_night.logs, env=s3_night.env).refusal()
    assert s3_night.attempts() == [0, 0]


def test_an_unreachable_endpoint_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        assert "Could not connect to the endpoint" in rankmedic("diagnose", "s3://bucket/logs", env=env).refusal()


@pytest.mark.system
def test_slack_is_retried_and_its_failure_changes_no_result(make_night, slack):
    first, second = make_night().script(1), make_night().script(1)
    first.env = second.env = {"SLACK_WEBHOOK_URL": slack.url}
    slack.refusals += [(429, "rate_limited", {"Retry-After": "0"}), (503, "", {"Retry-After": "0"})]
    assert first.run().status == 0
    assert "1 of 1 rank complete" in as_plain_text(slack.messages[0])
    slack.refusals.append((404, "no_service", {}))
    result = second.run()
    assert result.status == 0
    assert "the webhook was revoked" in result.json["warnings"][0]
    assert slack.url not in result.out + result.err + second.journal_text()


@pytest.mark.system
def test_dry_run_writes_nothing_and_ranks_runs_only_those(night):
    preview = night.script(4).run("--dry-run", "--ranks", "1-2")
    assert (preview.status, preview.stage["would_run"]) == (0, [1, 2])
    assert not night.fs.find(night.path("logs0"))
    result = night.run("--ranks", "1-2")
    assert (result.status, night.attempts(), result.stage["not_selected"]) == (1, [0, 1, 1, 0], [0, 3])
