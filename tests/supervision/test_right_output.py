"""The ways in which a plain rerun exits 0 with wrong data."""

import json

import pytest

from rankmedic.demo.proxy import INTERNAL_ERROR
from tests.support.night import DOCUMENTS, documents_of, finish


@pytest.mark.system
def test_a_file_that_arrives_late_moves_no_other(s3_night):
    night = s3_night.script(3, {0: "gate", 1: "bug"}, files=6, workers=1)
    process = night.start()
    night.await_attempt(0)
    night.add_input("aaa-late")
    night.open_gate()
    assert "aaa-late.jsonl" in finish(process).warnings
    result = night.script(3).run()
    assert result.status == 0
    assert night.output() == documents_of(range(6))
    assert "aaa-late.jsonl" in result.warnings


@pytest.mark.system
def test_a_vanished_file_is_permanent_until_it_is_dropped(night):
    night.script(2, {1: ["bug"]}, files=4).run()
    night.fs.rm(night.path("in/part-003.jsonl"))
    result = night.run()
    assert result.groups == {"INPUT_VANISHED": [1]}
    assert "part-003.jsonl" in result.stage["groups"][0]["excerpt"]
    assert "is complete" in night.run("--drop-input", "part-000.jsonl").refusal()
    assert night.run("--drop-input", "part-003.jsonl").status == 0
    assert night.output() == documents_of(range(3))


@pytest.mark.system
def test_a_repair_is_taken_and_a_change_after_completion_is_a_warning(night):
    night.script(2, {1: ["bug"]}).run()
    night.add_input("part-000", documents=1)
    night.add_input("part-001", documents=2)
    result = night.run()
    assert len(night.output()) == DOCUMENTS + 2
    assert "part-000.jsonl" in result.warnings
    assert "part-001.jsonl" not in result.warnings


@pytest.mark.system
def test_an_upload_refused_inside_a_destructor_is_a_failed_attempt(s3_night, proxy):
    night = s3_night.script(2)

    def rule(method, path):
        return INTERNAL_ERROR if method != "GET" and "out0/00001" in path and len(night.records(1)) == 1 else None

    proxy.rule = rule
    result = night.run()
    assert (result.status, night.attempts()) == (0, [1, 2])
    assert result.stage["recoveries"][0]["phrase"] == "STORAGE_SERVER_ERROR"
    assert night.output() == documents_of(range(2))


def test_a_failed_rank_leaves_no_file_and_skipped_input_is_warned_of(night):
    night.script(2, {1: "bug"})
    night.write("in/part-000.jsonl", night.read("in/part-000.jsonl") + b"{not json\n")
    result = night.run()
    warnings = result.warnings
    assert night.fs.find(night.path("out0")) == [night.path("out0/00000.jsonl.gz")]
    assert result.stage["dropped"] == [{"step": "step 1 (JsonlReader)", "causes": {"unreadable lines": 1}, "of": 7}]
    assert "rank 0 completed without some documents: part-000.jsonl" in warnings


@pytest.mark.system
def test_a_complete_folder_warns_and_another_world_size_is_refused(night):
    night.script(2).run()
    assert "already complete" in night.run().warnings
    assert "world_size 2" in night.script(3).run().refusal()
    assert night.attempts() == [1, 1, 0]


@pytest.mark.system
def test_stats_cover_the_ranks_of_every_invocation(night):
    night.script(3, {0: ["bug"], 1: ["kill"]}).run()
    night.run()
    writer = json.loads(night.read("logs0/stats.json"))[-1]
    assert writer["stats"]["total"]["total"] == 3 * DOCUMENTS


@pytest.mark.system
def test_a_stage_waits_for_a_healed_parent_and_never_starts_on_a_broken_one(night):
    result = night.script(2, {0: ["reset"], 1: ["bug"]}, then=({0: ["kill"]}, {})).run()
    assert [stage["completed"] for stage in result.json["stages"]] == [1, 0]
    assert "Not started" in result.stage["decisions"][0]
    assert night.run().status == 0
    assert (night.attempts(0), night.attempts(1)) == ([2, 2], [2, 1])
    assert night.output(1) == documents_of(range(2))


@pytest.mark.system
def test_without_skip_completed_an_old_marker_proves_nothing(night):
    night.script(2).run()
    result = night.script(2, {1: "bug"}, skip_completed=False).run()
    assert (result.status, result.groups, night.attempts()) == (1, {"CODE_BUG": [1]}, [2, 2])
    assert night.diagnose().groups == {"CODE_BUG": [1]}


@pytest.mark.system
def test_a_drop_in_a_parent_does_not_pin_its_childs_input_too_soon(night):
    night.script(2, files=4, then=({}, {})).write("in/a-broken.jsonl.gz", b"not gzip")
    assert night.run().status == 1
    assert night.run("--drop-input", "a-broken.jsonl.gz").status == 0
    assert night.output(1) == documents_of(range(4))


@pytest.mark.system
def test_a_machine_that_is_early_does_not_pin_its_childs_input_too_soon(night):
    def machine(offset):
        share = {"local_tasks": 1, "local_rank_offset": offset}
        return night.script(2, then=({}, share), **share).run("--parent-grace", 0).status

    assert [machine(offset) for offset in (0, 0, 1, 0)] == [1, 1, 0, 0]
    assert night.output(1) == documents_of(range(2))
