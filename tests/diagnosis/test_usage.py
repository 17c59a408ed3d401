"""What a night used, and where the time of a slow one went."""

import pytest

from rankmedic.engines.allocation import allocation_of
from rankmedic.model.engines import SlurmConfig

ONE_FAILS = "--", "sh", "-c", "sleep 1; [ $RANKMEDIC_RANK = 0 ] || [ -e fixed ] || exit 127"


def test_usage_and_duration_cover_all_runs_of_the_night_and_no_other_night(each):
    first = each("--tasks=2", "--workers=2", "--max-retries=0", *ONE_FAILS).json
    each.add("fixed")
    second = each("--tasks=2", "--workers=2", *ONE_FAILS).json
    assert second["usage"] == second["stages"][0]["usage"] == each.other("diagnose", "logs", "--json").json["usage"]
    assert second["usage"]["core_seconds"] >= first["usage"]["core_seconds"] + 1 >= 3
    assert second["usage"]["lost_seconds"] == first["usage"]["lost_seconds"] >= 1
    assert (second["usage"]["gpu_seconds"], second["usage"]["queue_seconds"]) == (0, 0)
    assert second["seconds"] >= second["run_seconds"] + 1
    assert each("--tasks=2", "--scheduled-date=2020-01-01", *ONE_FAILS).json["usage"]["core_seconds"] == 0


@pytest.mark.system
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("[ $RANKMEDIC_RANK != 2 ] || sleep 7", "to a straggler, rank 2, which ran alone"),
        ("[ $RANKMEDIC_RANK$ATTEMPT != 21 ] || kill -9 $$", "to failed attempts and the waits for their retries"),
    ],
)
def test_a_slow_night_says_where_the_time_went(each, script, words):
    assert words in each("--tasks=4", "--workers=2", "--backoff=7", "--", "sh", "-c", script).json["time_spent"]


@pytest.mark.parametrize(
    ("options", "cpus", "gpus"),
    [
        ({}, 1, 0),
        ({"cpus-per-task": "8", "gres": "gpu:a100:2,shard:1"}, 8, 2),
        ({"cpus-per-task": "4", "nodes": "2", "gpus-per-node": "4"}, 8, 8),
        ({"gres": "gpu", "cpus-per-gpu": "6"}, 6, 1),
        ({"ntasks": "3", "gpus-per-task": "h100:1"}, 3, 3),
    ],
)
def test_what_slurm_gives_an_attempt(options, cpus, gpus):
    given = allocation_of(SlurmConfig(workers=1, array_size=1, sbatch=options, logs=""))
    assert (given.cpus, given.gpus) == (cpus, gpus)
