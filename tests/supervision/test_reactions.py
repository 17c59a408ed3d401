"""Each cause gets the reaction that fits it, in real runs."""

import pytest

from tests.support.servers import until


def test_memory_is_retried_with_fewer_beside_it_until_it_fails_alone(night):
    result = night.script(4, {0: "memory", 1: ["memory"], "*": "sleep:0.5"}, workers=4).run()
    assert result.groups == {"OUT_OF_MEMORY": [0]}
    assert "no other rank beside it" in result.stage["groups"][0]["decision"]
    assert night.ledger().attempts[0][-1].ended.together == 1
    assert result.stage["recovered"] == [1]


def test_two_kills_at_one_point_are_not_bad_luck(night):
    result = night.script(2, {0: "same-kill", 1: ["kill", "kill"]}, workers=1).run()
    assert result.groups == {"KILLED_AT_SAME_POINT": [0]}
    assert night.attempts() == [2, 3]


@pytest.mark.system
def test_a_rank_that_hangs_or_spins_on_a_document_is_retried(night):
    result = night.script(2, {0: ["hang"], 1: ["spin:600"]}).run("--stall-timeout", 1.5)
    assert (result.status, night.attempts()) == (0, [2, 2])
    verdict = night.ledger().attempts[0][0].judged.verdict
    assert verdict.phrase == "STALLED"
    assert "in strike" in verdict.excerpt


@pytest.mark.system
def test_the_time_limits_of_a_rank_and_of_the_run(night):
    assert night.script(1, {0: "hang"}).run("--rank-timeout", 1).groups == {"TIME_LIMIT": [0]}
    result = night.run("--run-timeout", 2)
    assert (result.status, result.json["stopped_because"]) == (1, "at the run's time limit")


def test_the_breaker_holds_back_the_ranks_of_a_broken_pipeline_despite_one_odd_failure(night):
    result = night.script(40, {1: "full-disk", "*": "bug"}).run()
    assert 11 <= sum(night.attempts()) <= 13
    assert len(result.stage["never_started"]) == 40 - sum(night.attempts())
    assert "breaker" in result.stage["decisions"][0]


def test_throttling_narrows_the_window_and_the_report_says_so(night):
    result = night.script(8, {0: ["throttle"], "*": "sleep:0.3"}, workers=4).run()
    assert result.status == 0
    assert "2 ranks at once in place of 4" in result.stage["decisions"][0]


@pytest.mark.system
def test_a_resumed_run_tries_the_disk_again(night):
    process = night.script(2, {0: ["full-disk"], 1: ["gate"]}).start()
    assert any("DISK_FULL" in line for line in process.stderr)
    until(lambda: night.ledger().last(0).judged)
    process.kill()
    process.wait()
    night.open_gate()
    assert (night.run().status, night.attempts()[0]) == (0, 2)
