import pytest

from benchmarks.learning import calibration, compare_policies
from rankmedic.analysis.history.learning import learned_budget
from rankmedic.analysis.history.record import History
from rankmedic.journal.outcomes import Outcomes, Tally
from tests.support.night import rankmedic


def record(*nights):
    tallies = (Tally("UNKNOWN", "x", failed=tried, retried=tried, recovered=good) for good, tried in nights)
    return History(Outcomes((tally,)) for tally in tallies).variants["x"]


@pytest.mark.system
def test_real_nights_are_added_up_and_learned_from(make_night, tmp_path):
    make_night().script(6, {"*": ["unknown"], 0: ["reset", "reset"], 1: "bug", 2: "reset"}).run("--max-retries", 2)
    kinds = {kind["phrase"]: kind for kind in rankmedic("history", tmp_path, "--json").json["kinds"]}
    facts = {phrase: (kind["retried"], kind["recovered"], kind["mean_retries"]) for phrase, kind in kinds.items()}
    assert facts == {"UNKNOWN": (3, 3, 1), "CONNECTION_FAILED": (2, 1, 2), "CODE_BUG": (0, 0, None)}
    assert "Always fatal: CODE_BUG." in rankmedic("history", tmp_path).out

    second = make_night().script(2, {0: ["unknown"] * 3, 1: "reset"})
    result = second.run("--history", tmp_path, "--max-retries", 3)
    assert result.stage["recovered"] == [0]
    assert any("Learned from history: it recovered 3 of 3" in each["reason"] for each in result.stage["rank_decisions"])
    assert result.stage["groups"][0]["history"] == "recovered 1 of 2 times before"
    assert second.diagnose("--history", tmp_path).stage["groups"][0]["history"] == "recovered 1 of 2 times before"

    rule = tmp_path / "mine.yaml"
    rule.write_text("- {code: 900, phrase: UNKNOWN, reaction: RETRY_TO_MAX}")
    third = make_night().script(1, {0: ["unknown"] * 3})
    assert third.run("--history", tmp_path, "--spec", rule).status == 1
    assert third.attempts() == [2]


@pytest.mark.parametrize(
    ("nights", "chance", "budget"),
    [
        ([(0, 5)] * 3, 0.5, 0),
        ([(0, 5)] * 3, 0.05, 1),
        ([(0, 500)], 0.5, None),
        ([(0, 5), (0, 5), (1, 5)], 0.5, None),
        ([(4, 5), (5, 5)], 0.5, 5),
    ],
)
def test_lessons(nights, chance, budget):
    learned = learned_budget(record(*nights), 1, 5, chance)
    assert (learned and learned.budget) == budget


def test_one_outage_does_not_pass_for_hundreds_of_trials():
    steady, outage = record(*[(50, 100)] * 10), record(*[(100, 100), (0, 100)] * 5)
    assert (round(steady.low, 2), round(outage.low, 2)) == (0.47, 0.24)


def test_simulated_nights_are_calibrated_and_learning_pays():
    assert calibration(kinds=300, spread=0)[0] > 0.92
    fixed, learned = compare_policies(seed=0, nights=40)
    assert learned.wasted < fixed.wasted
    assert learned.recovered >= fixed.recovered
