"""A drawn pipeline, with drawn faults, writes what plain datatrove writes when nothing disturbs it."""

import os

import pytest

from tests.support.oracle import CHAINS, Trial, check, draw
from tests.support.strangers import Draw, try_draw


@pytest.mark.parametrize("seed", [0, pytest.param(2, marks=pytest.mark.system)])
def test_a_single_stage_and_a_minhash_chain(seed, tmp_path):
    check(Trial(draw(seed), tmp_path))


@pytest.mark.system
@pytest.mark.parametrize("seed", range(len(CHAINS), int(os.environ.get("DRAWN_PIPELINES", 2 * len(CHAINS)))))
def test_each_chain_on_a_disk_or_on_s3(seed, tmp_path, bucket):
    recipe = draw(seed)
    # Plain datatrove cannot finish these two chains on MinIO, which refuses a key that their filters ask about.
    on_s3 = seed % 2 and recipe["chain"] not in ("exact", "sentence")
    check(Trial(recipe, tmp_path, bucket if on_s3 else None))


@pytest.mark.system
def test_strangers_steps_are_right_or_get_an_alert_and_right_nights_are_quiet(tmp_path):
    draws = list(map(Draw.of, range(40)))
    results = {draw: try_draw(draw, tmp_path / str(n), *draw.advised_options) for n, draw in enumerate(draws)}
    assert [draw for draw, each in results.items() if not each.is_right and (each.is_verified or not each.alerts)] == []
    right = {draw: each.alerts for draw, each in results.items() if each.is_right}
    noisy = {draw: alerts for draw, alerts in right.items() if alerts}
    assert len(noisy) <= 0.05 * len(right), noisy
