"""Which attempts can have written a file, by its time."""

import random

import pytest

from rankmedic.audit.periods import DISK_SLACK, Period, Periods
from rankmedic.storage.lookup import Found


@pytest.mark.parametrize(
    ("url", "written", "may_be_held"),
    [
        ("/out/a", 100.49, True),
        ("/out/a", 100.45, False),
        ("/out/a", 110.55, False),
        ("/out/a", 100.0, True),  # a disk that rounds its times down to the second
        ("s3://bucket/a", 99.5, True),
        ("s3://bucket/a", 98.0, False),
        ("s3://bucket/a", 112.0, True),
        ("sftp://host/a", 0, True),  # no time is known
    ],
)
def test_a_time_is_only_as_exact_as_its_store(url, written, may_be_held):
    assert Periods([Period(100.5, 110.5)]).may_hold(Found(url, 1, "1:a", written)) == may_be_held


def test_overlapping_periods_are_searched_as_if_one_by_one():
    luck = random.Random(0)
    for _ in range(200):
        starts = [luck.uniform(1, 10) for _ in range(luck.randrange(5))]
        periods = [Period(start, start + luck.expovariate(1)) for start in starts]
        at = luck.uniform(1, 12)
        expected = any(start - DISK_SLACK <= at <= end + DISK_SLACK for start, end in periods)
        assert Periods(periods).may_hold(Found("/out/a", 1, "1:a", at)) == expected
