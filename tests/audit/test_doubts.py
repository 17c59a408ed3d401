"""Alerts on counts that look wrong, and how seldom they are false."""

import math
import random

import numpy
import pytest

from rankmedic.analysis.history.volume import _within, check_night
from rankmedic.audit.outliers import far_from_siblings
from rankmedic.model.receipts import Documents
from tests.support.night import rankmedic


@pytest.mark.system
@pytest.mark.parametrize(
    ("steps", "kind"),
    [
        ('JsonlReader(f"{ROOT}/in", text_key="body")', "nothing_written"),
        ('JsonlReader(f"{ROOT}/in"), LambdaFilter(lambda document: False)', "nothing_written"),
        ('JsonlReader(f"{ROOT}/in"), LambdaFilter(lambda document: "part2" not in document.id)', "rank_outlier"),
    ],
)
def test_a_doubt_leads_the_headline_and_fails_only_a_strict_run(script, slack, steps, kind):
    script.env |= {"SLACK_WEBHOOK_URL": slack.url, "SLACK_WHEN": "trouble"}
    result = script.add_input().write(f'executor = stage({steps}, JsonlWriter(f"{{ROOT}}/out"), tasks=4)').run()
    assert (result.status, result.alerts) == (0, {kind: False})
    assert slack.messages[0]["text"].startswith(":warning: pipeline: ALERT, ")
    assert "No action needed" not in slack.messages[0]["text"]
    assert script.run("--strict").status == 1


@pytest.mark.system
def test_nights_far_from_their_history_are_alerts_and_the_counts_are_shown_everywhere(script):
    script.write("""
        def executor(night):
            steps = JsonlReader(f"{ROOT}/{night}"), JsonlWriter(f"{ROOT}/out/{night}")
            return stage(*steps, logs=f"logs/{night}", tasks=1)
    """)
    alerts = []
    for night, rows in zip("abcd", (1403, 1427, 703, 630), strict=True):
        script.add_input(1, rows, folder=night)
        alerts.append(script.run(f"--param=night={night}", "--history", script.url("logs")).alerts)
    assert alerts == [{}, {}, {"volume": False}, {"volume": False}]
    assert script.verify("logs/c", command="diagnose").alerts == {"volume": False}
    page = script.home / "page.html"
    shown = rankmedic("diagnose", script.url("logs/d"), "--history", script.url("logs"), "--html", page).out
    for text in (shown, page.read_text()):
        assert "630 read (-55% from usual), 630 written (-55% from usual)" in text
    assert "-50%" in rankmedic("history", script.url("logs")).out
    nights = rankmedic("history", script.url("logs"), "--json").json["nights"]
    assert [night["documents"]["written"] for night in nights] == [1403, 1427, 703, 630]


@pytest.mark.parametrize(
    ("t", "freedom", "chance"), [(31.821, 1, 0.98), (4.303, 2, 0.95), (4.032, 5, 0.99), (2.228, 10, 0.95)]
)
def test_students_distribution_agrees_with_its_table(t, freedom, chance):
    assert _within(t, freedom) == pytest.approx(chance, abs=1e-4)


def odd_ones(*counts):
    return far_from_siblings((rank, *each) for rank, each in enumerate(counts))


@pytest.mark.parametrize("spread", [0.02, 0.1, 0.3])
def test_at_most_one_ordinary_night_in_fifty_is_a_false_alarm(spread):
    """Each night has the three chances of one: its volume, its keep rate and its ranks."""
    luck, draw, alarms, nights = random.Random(1), numpy.random.default_rng(1), 0, 0
    for _ in range(40):
        earlier, ranks, keep = [], luck.choice((2, 4, 16, 100)), luck.uniform(-2, 3)
        for _ in range(25):
            size, odds = luck.lognormvariate(7, spread), luck.gauss(keep, spread)
            read = [int(size * luck.lognormvariate(0, spread)) for _ in range(ranks)]
            written = [int(draw.binomial(n, 1 / (1 + math.exp(-luck.gauss(odds, spread))))) for n in read]
            tonight = Documents(sum(read), sum(written))
            odd_ranks = odd_ones(*zip(read, written, strict=True))
            alarms, nights = alarms + bool(odd_ranks or list(check_night(tonight, earlier, ""))), nights + 1
            earlier.append(tonight)
    assert alarms / nights <= 0.02


def test_a_rank_stands_out_only_beyond_chance_and_its_siblings_own_spread():
    assert odd_ones((1000, 800), (1000, 790), (1000, 300), (1000, 810)) == [2]
    assert odd_ones((50, 50), (50, 0), (50, 50), (50, 0)) == [1, 3]
    assert odd_ones((5, 2), (5, 0), (5, 3), (5, 2)) == []
    assert odd_ones((1000, 900), (1000, 100), (1000, 500), (1000, 700), (1000, 300)) == []
