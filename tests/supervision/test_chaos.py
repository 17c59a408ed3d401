import pytest

from benchmarks.chaos import Chaos

pytestmark = pytest.mark.system


def test_a_small_chaos_night_recovers_all_and_loses_nothing(s3_night, proxy):
    chaos = Chaos(s3_night, proxy, ranks=30, seed=1)
    score = chaos.supervised()
    assert (score.recovered, score.complete, score.lost, score.doubled) == (score.recoverable, 29, 0, 0)
    assert chaos.permanent_retries() == 0
    assert chaos.result.groups == {"CODE_BUG": sorted(chaos.bugs)}
    assert "2 files arrived" in chaos.result.warnings
