"""Recovery by who fails and when: on a simulated clock, and then with real commands."""

import gzip
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankmedic.demo.receiver import as_plain_text
from rankmedic.model.kinds import Behavior
from tests.support.world import World

START = 1000


def service_down(begin, end, how, *, seconds=100, hopeless=()):
    def fate(rank, now):
        if rank in hopeless:
            return 20, "odd"
        if now < START + end and now + seconds > START + begin:
            return max(START + begin - now, 0) + 2, how
        return seconds, "success"

    return fate


def attempts_of(world):
    return Counter(rank for _, rank in world.started)


def decisions_of(stage):
    return stage.ledger.runs["run"].decisions


@pytest.mark.parametrize("how", ["odd", "reset"])
@pytest.mark.parametrize("minutes", [1, 5, 30])
def test_every_rank_survives_an_outage_which_is_told_of_once(how, minutes):
    world = World([100], workers=8, backoff=30)
    stage = world.play(service_down(250, 250 + 60 * minutes, how))
    assert stage.is_complete
    assert len(world.started) <= 100 + 8 + 8
    assert [text.startswith("There was an outage from ") for text in decisions_of(stage)] == [True]


def test_the_ranks_that_waited_keep_their_whole_budget():
    world, down = World([20], workers=4, backoff=30, max_retries=1), service_down(150, 900, "reset")
    unlucky = {5}

    def fate(rank, now):
        if now > START + 900 and rank in unlucky:
            unlucky.clear()
            return 2, "reset"
        return down(rank, now)

    assert world.play(fate).is_complete
    assert attempts_of(world)[5] == 3


def test_long_ranks_resume_without_waiting_for_the_probe_to_finish():
    world = World([64], workers=32, backoff=30)
    stage = world.play(service_down(7300, 7600, "odd", seconds=7200))
    assert stage.is_complete
    assert world.time - START < 7600 + 7200 + 900


def test_an_outage_past_the_patience_is_charged_and_said():
    world = World([30], workers=4, backoff=30, outage_patience=600)
    stage = world.play(service_down(150, 10**9, "odd"))
    assert len(stage.completed) == 4
    assert max(attempts_of(world).values()) == 3
    assert ["over --outage-patience" in text for text in decisions_of(stage)] == [True]


def test_bad_inputs_in_a_row_are_no_outage_and_are_permanent():
    world = World([30], workers=2, backoff=30)
    stage = world.play(service_down(0, 0, "odd", hopeless=range(10, 16)))
    assert len(stage.completed) == 24
    assert decisions_of(stage) == []
    for rank in range(10, 16):
        verdict = stage.ledger.last(rank).judged.verdict
        assert verdict.behavior is Behavior.NON_TRANSIENT
        assert "at the same input" in verdict.reason


def test_a_lone_unknown_failure_gets_a_last_attempt_after_all_others():
    world, tries = World([4], workers=4, backoff=30), Counter()

    def fate(rank, _now):
        tries[rank] += 1
        return (2, "odd") if rank == 0 and tries[0] < 3 else (900, "success")

    stage = world.play(fate)
    assert stage.is_complete
    assert stage.ledger.last(0).started.at >= START + 900


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 25), st.integers(1, 8), st.sets(st.integers(0, 24)), st.booleans())
def test_a_hopeless_rank_costs_at_most_three_attempts(size, workers, hopeless, in_order):
    world = World([size], workers=1 if in_order else workers, in_order=in_order, backoff=30)
    stage = world.play(service_down(0, 0, "odd", hopeless=hopeless))
    assert set(stage.completed) == set(range(size)) - hopeless
    assert max(attempts_of(world).values()) <= 3
    assert not any("There was an outage" in text for text in decisions_of(stage))


CLIENT = """
import os, sys, time
if sys.argv[1] == "4" and not os.path.exists("down"):
    open("down", "w").close()
if os.path.exists("down") and time.time() - os.path.getmtime("down") < 5:
    sys.exit("acme: error: the flux is not ready")
"""


def test_a_real_outage_in_unknown_words_reaches_slack_and_costs_no_rank(each, slack):
    each.add("client.py", CLIENT.encode()).env["SLACK_WEBHOOK_URL"] = slack.url
    result = each("--tasks", 12, "--workers", 2, "--", sys.executable, "client.py", "{rank}")
    assert (result.status, result.stage["completed"]) == (0, 12), result.err
    assert sum("an outage from" in text for text in result.stage["decisions"]) == 1
    notice, summary = map(as_plain_text, slack.messages)
    assert "every attempt has failed" in notice
    assert summary.count("an outage from") == 1


def test_a_status_that_repeats_is_a_stall_and_shows_the_error_before_it(each):
    script = (
        'echo "worker: error: no column 2" >&2; while :; do echo "$(date +%T) expecting 4 chunks" >&2; sleep .2; done'
    )
    result = each("--tasks", 1, "--stall-timeout", 1.5, "--max-retries", 0, "--", "sh", "-c", script)
    assert result.groups == {"STALLED": [0]}
    assert "Last error before the stall: worker: error: no column 2" in result.stage["groups"][0]["excerpt"]


def test_a_counter_is_progress(each):
    script = 'for n in 1 2 3 4 5 6 7 8; do echo "chunk $n" >&2; sleep .3; done'
    assert each("--tasks", 1, "--stall-timeout", 1, "--max-retries", 0, "--", "sh", "-c", script).status == 0


def test_a_damaged_file_that_is_no_input_is_retried_and_not_to_be_dropped(each):
    each.add("in/a").add("cache.gz", gzip.compress(b"x" * 999)[:-9])
    result = each("--inputs", "in/*", "--", "sh", "-c", 'gzip -t cache.gz && cat "$1"', "-", "{input}")
    (group,) = result.stage["groups"]
    assert (group["phrase"], group["attempts"], group["leave_out"]) == ("DAMAGED_FILE", 3, None)


@pytest.mark.system
def test_a_step_that_reads_a_half_written_download_recovers_and_its_key_stays_secret(script):
    script.write("""
        from datatrove.pipeline.base import PipelineStep
        import gzip
        class Enrich(PipelineStep):
            def __init__(self):
                super().__init__()
                self.clients = {"eu": {"headers": {"Authorization": "Bearer " + "Zq9x7Kp2"[::-1]}}}
            def run(self, data, rank, world_size):
                if rank:
                    raise PermissionError("refused: " + self.clients["eu"]["headers"]["Authorization"].split()[1])
                if not os.path.exists("seen"):
                    open("seen", "w").close()
                    gzip.decompress(gzip.compress(b"x" * 999)[:-9])
                yield from data

        executor = stage(JsonlReader(f"{ROOT}/in"), Enrich(), tasks=2, workers=1)
    """).add_input()
    result = script.run()
    assert [each["phrase"] for each in result.stage["recoveries"]] == ["DAMAGED_FILE"]
    assert "refused: [redacted]" in result.stage["groups"][0]["excerpt"]
    assert (
        "2pK7x9qZ"
        not in result.out + result.err + (script.home / "store/logs/rankmedic/evidence/00001.1.log").read_text()
    )
