"""The step table, and `rankmedic watch`."""

import json

import pytest
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from rankmedic.diagnosis.stages import Diagnosis, open_stages
from rankmedic.verdicts.spec.load import load_spec
from tests.entry_points.test_run import run_file
from tests.support.night import finish, rankmedic, start
from tests.support.servers import until


def watch(logs, *flags, **options):
    return rankmedic("watch", logs, "--once", *flags, **options)


def columns(stage, *names):
    return [tuple(step[name] for name in names) for step in stage["steps"]]


@pytest.mark.system
def test_a_plain_function_is_measured_apart_from_its_neighbours(tmp_path):
    source = """
        import time
        from datatrove.pipeline.filters import LambdaFilter
        def slow(data, rank, world_size):
            for document in data:
                time.sleep(0.05)
                yield document
        documents = [Document("words", str(number)) for number in range(10)]
        steps = [documents, slow, LambdaFilter(lambda d: int(d.id) < 4), JsonlWriter("out")]
        executor = LocalPipelineExecutor(steps, tasks=2, logging_dir="logs")
    """
    assert "Bottleneck: slow" in run_file(tmp_path, source).out
    stage = watch(tmp_path / "logs", "--json").stage
    assert columns(stage, "class", "received", "sent", "queued", "status", "bottleneck") == [
        ("list", 0, 20, None, "success", False),
        ("function", 20, 20, None, "success", True),
        ("LambdaFilter", 20, 8, None, "success", False),
        ("JsonlWriter", 8, 0, None, "success", False),
    ]
    assert stage["steps"][1]["seconds"] >= 1


@pytest.mark.system
def test_each_rank_counts_once_and_the_error_is_on_the_step_that_raised(night):
    night.script(3, {0: ["kill", "reset"], 2: "bug"}, files=6).run()
    assert columns(watch(night.logs, "--json").stage, "received", "sent", "queued", "status") == [
        (0, 27, 1, "success"),
        (27, 26, None, "error"),
        (26, 0, None, "success"),
    ]
    plain = watch(night.logs, env={"COLUMNS": "80", "NO_COLOR": "1"}).out
    assert "JsonlWriter" in plain
    assert "CODE_BUG: rank 2" in plain
    assert max(map(len, plain.splitlines())) <= 80
    assert "\x1b[31merror" in watch(night.logs, env={"FORCE_COLOR": "1", "TERM": "xterm"}).out


@pytest.mark.system
def test_a_live_run_shows_its_stragglers_and_is_cheap_to_read_again(s3_night, proxy):
    night = s3_night.script(4, {1: "gate"}, workers=1)
    process = night.start("--table-interval", 1)
    night.await_attempt(1)

    def with_stragglers():
        stage = watch(night.logs, "--json").stage
        return stage["stragglers"] and stage

    stage = until(with_stragglers, every=2)
    assert (stage["running"], stage["waiting"]) == ([1], [2, 3])
    assert [(each["rank"], each["input_file"]) for each in stage["stragglers"]] == [(1, "part-001.jsonl")]
    assert columns(stage, "queued", "status")[0] == (2, "running")
    assert stage["seconds_remaining"] > 0

    diagnosis = Diagnosis(*open_stages(night.logs, {"endpoint_url": proxy.url}), load_spec(), in_detail=True)
    diagnosis.read()
    asked = []
    proxy.rule = lambda _, path: asked.append(path)
    diagnosis.read()
    assert all("rankmedic" in path for path in asked)

    follower = start("watch", night.logs, "--json", "--interval", 0.5)
    night.open_gate()
    assert "Steps so far" in finish(process).err
    assert json.loads(finish(follower).out.splitlines()[-1])["outcome"] == "complete"


def test_a_folder_that_we_did_not_launch_gets_what_its_stats_allow(night):
    night.script(2)
    steps = [JsonlReader(night.path("in")), LambdaFilter(lambda d: d.id.endswith("0")), JsonlWriter(night.path("out"))]
    LocalPipelineExecutor(steps, tasks=2, workers=1, logging_dir=night.logs).run()
    result = watch(night.logs, "--json")
    assert columns(result.stage, "received", "sent", "queued") == [(0, 12, None), (12, 2, None), (2, 0, None)]
    assert "plain functions" in result.warnings
