"""Weeks of drawn trouble, through the real planner, state machine and datatrove steps. `WEEKS=200` draws more."""

import os

import pytest

from tests.support.weeks import Weeks

SEEDS = range(int(os.environ.get("WEEKS", "8")))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.system) for seed in SEEDS[1:])])
def test_the_dataset_is_that_of_undisturbed_nights_in_their_order(tmp_path, player, seed):
    weeks = Weeks(tmp_path, player, seed)
    weeks.play(14)
    assert weeks.checks >= 2
