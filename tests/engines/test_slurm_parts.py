"""The parts of the Slurm engine that need no cluster."""

import pytest

from benchmarks.scheduler_calls import simulate
from rankmedic.engines.slurm.commands import Answer, Listed, Refusal, Slurm, job_id, own_environment
from rankmedic.engines.slurm.options import parse_gigabytes, parse_minutes
from rankmedic.engines.slurm.outcome import exits_of_job
from rankmedic.engines.slurm.spool import Record, Spool
from rankmedic.model.messages import Exit, Start


@pytest.mark.system
def test_calls_to_the_scheduler_are_bounded_and_workers_is_kept(tmp_path):
    controller = simulate(tmp_path, ranks=3000, workers=1500)
    assert max(controller.calls.values()) <= 3 * (20 + 12)
    assert controller.most_jobs == 1500


def test_a_job_that_was_withdrawn_stays_so_and_one_that_began_cannot_be(tmp_path):
    spool = Spool(tmp_path)
    (tmp_path / "1.1.exits").write_text('"5"\n')
    assert [spool.withdraw(1, index) for index in (0, 0, 1)] == [True, True, False]


def test_times_and_sizes_are_read_as_sbatch_reads_them():
    times = {
        "90": 90,
        "1:30": 2,
        "2:00:00": 120,
        "1-2": 1560,
        "1-0:30": 1470,
        "0-0:0:61": 2,
        "0": None,
        "infinite": None,
    }
    assert {text: parse_minutes(text) for text in times} == times
    assert list(map(parse_gigabytes, ("2G", "512", "1.5g", "1T", "0"))) == [2, 0.5, 1.5, 1024, None]


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("sbatch: error: AssocMaxSubmitJobLimit\nsbatch: error: Job violates accounting/QOS policy", Refusal.QUOTA),
        ("sbatch: error: QOSMaxWallDurationPerJobLimit\nsbatch: error: Job violates accounting/QOS", Refusal.REJECTED),
        ("Batch job submission failed: Unable to contact slurm controller (connect failure)", Refusal.UNCERTAIN),
        ("Batch job submission failed: Invalid job array specification", Refusal.ARRAY_TOO_LARGE),
    ],
)
def test_refusals(text, refusal):
    assert Answer(False, text).refusal is refusal


def test_a_surrounding_job_does_not_leak():
    given = {"SLURM_JOB_ID": "1", "SLURM_CONF": "c", "CUDA_VISIBLE_DEVICES": "0", "SBATCH_ACCOUNT": "a"}
    assert own_environment(given) == {"SLURM_CONF": "c", "SBATCH_ACCOUNT": "a"}


def test_a_jobs_ending_is_charged_only_to_the_rank_that_it_struck():
    recorded = (Exit(rank=0, attempt=1, exit_code=137, log="a"), Exit(rank=1, attempt=1, exit_code=143, log="b"))
    out = "slurmstepd: error: *** JOB 5 ON n1 CANCELLED AT 2026-01-05T03:00:00 DUE TO TIME LIMIT ***"
    starts = [Start(rank, 1, "") for rank in range(3)]
    exits = exits_of_job(starts, Record("5", recorded), [], Listed("5", 0, "TIMEOUT"), out)
    assert [(each.state, out in each.log) for each in exits[:2]] == [(None, False), ("TIMEOUT", True)]
    assert exits[2].state == "WITHDRAWN"


@pytest.mark.parametrize(("printed", "code"), [("768", 3), ("9", 137), ("3:0", 3), ("0:9", 137), ("N/A", 0)])
def test_both_spellings_of_an_exit_code(printed, code):
    (job,) = Slurm(lambda _: Answer(True, f"5|0|FAILED|n1|None|{printed}|0|/spool/1.sh")).queue()
    assert job.exit_code == code


@pytest.mark.parametrize("printed", ["Submitted batch job 123 on cluster gpu\n", "123;gpu\n", "quota 7\nyour job: 123"])
def test_the_id_of_a_job(printed):
    assert job_id(printed, None) == "123"
