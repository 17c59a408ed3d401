"""What every engine must do. A test module inherits this, and gives it a `night` on its own engine."""

import signal
from itertools import pairwise

from tests.support.browser import check_page
from tests.support.night import CANARY, documents_of, finish
from tests.support.oracle import Trial, check, draw
from tests.support.servers import until


class EngineContract:
    def test_the_mixed_night(self, night):
        result = night.script(5, {1: ["reset"], 2: ["kill"], 3: "bug"}).run()
        assert (result.status, result.groups) == (1, {"CODE_BUG": [3]}), result.err
        assert night.attempts() == [1, 2, 2, 1, 1]
        assert {each["phrase"] for each in result.stage["recoveries"]} == {"CONNECTION_FAILED", "KILLED"}
        assert 'return row["language"]' in result.stage["groups"][0]["excerpt"]
        assert night.output(ranks={0, 1, 2, 4}) == documents_of({0, 1, 2, 4})
        assert night.ledger().attempts[2][0].ended.progress.input_file == "part-002.jsonl"
        assert CANARY not in night.journal_text()
        assert night.diagnose().groups == result.groups
        if night.engine != "local":  # the quick suite starts no browser
            check_page(result)

    def test_workers_caps_first_runs_and_retries_together_on_pinned_input(self, night):
        process = night.script(3, {0: ["reset", "sleep:1"], "*": "sleep:1"}, workers=1).start()
        night.await_attempt(0)
        night.add_input("aaa-late")
        assert finish(process).status == 0
        runs = [attempt.ended.progress for attempts in night.ledger().attempts.values() for attempt in attempts]
        runs.sort(key=lambda run: run.started)
        assert all(one.started + one.seconds <= after.started for one, after in pairwise(runs))
        assert night.output() == documents_of(range(3))

    def test_a_hang_is_ended_and_stages_run_in_order(self, night):
        result = night.script(2, {0: ["hang"]}, then=({}, {})).run("--stall-timeout", 4)
        assert result.status == 0, result.err
        assert result.json["stages"][0]["recoveries"][0]["phrase"] == "STALLED"
        assert night.output(1) == documents_of(range(2))

    def test_ctrl_c_ends_the_ranks(self, night):
        night.script(2, {0: "hang"}, workers=1)
        process = night.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        pid = night.await_attempt(0)[0]
        process.send_signal(signal.SIGINT)
        result = finish(process)
        assert (result.status, result.stage["interrupted"], result.stage["never_started"]) == (1, [0], [1]), result.err
        until(lambda: night.is_gone(pid), 20)


class ClusterContract(EngineContract):
    """What the quick suite shows of the local engine in more detail."""

    def test_a_chain_with_names_that_differ_by_attempt_equals_plain_datatrove(self, night):
        recipe = draw(3, chain="minhash", reader="jsonl", writer="gzip", name="${rank}-${tag}", tasks=2)
        faults = {"0-0": [("kill", 3)], "3-0": [("reset", 9)], "3-1": [("kill", 20)]}
        recipe |= {"engine": night.engine, "executor": night.defaults, "faults": faults, "kills_supervisor": True}
        trial = Trial(recipe, night.home / "trial", night.root)
        trial.env, trial.options = trial.env | night.env, night.options
        check(trial)
        trial.fs.rm(trial.fs.find(f"{trial.root}/ours/out")[0])
        assert trial.verify().alerts["output_missing"]
