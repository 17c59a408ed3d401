"""A drawn pipeline, with drawn faults, writes what plain datatrove writes when nothing disturbs it."""

import pytest

from tests.support.oracle import CHAINS, Trial, check, draw

QUICK = len(CHAINS)


@pytest.mark.parametrize("seed", range(QUICK))
def test_one_of_each_chain(seed, tmp_path):
    check(Trial(draw(seed), tmp_path))


@pytest.mark.system
@pytest.mark.parametrize("seed", range(QUICK, 5 * QUICK))
def test_more_of_them_on_a_disk_and_on_s3(seed, tmp_path, bucket):
    recipe = draw(seed)
    # Plain datatrove cannot finish these two chains on MinIO, which refuses a key that their filters ask about.
    on_s3 = seed % 2 and recipe["chain"] not in ("exact", "sentence")
    check(Trial(recipe, tmp_path, bucket if on_s3 else None))
