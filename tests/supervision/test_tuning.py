"""The order of ranks, the advice for the next night, and the time remaining."""

import pytest

from rankmedic.diagnosis.view import StageView, tempo
from rankmedic.journal.ledger import Ledger
from rankmedic.model.engines import JobRequest
from rankmedic.model.events import Ended, Result, Started
from rankmedic.model.messages import Progress
from rankmedic.model.pins import Pin
from rankmedic.model.report import StageReport
from rankmedic.supervision.rules.tuning import RankTotals, advice, starting_order

SIZES = [30, 0, 90, 10, 50, 70]


@pytest.mark.parametrize(
    ("sizes", "workers", "per_job", "expected"),
    [
        (SIZES, 2, 1, [3, 2, 5, 4, 0, 1]),
        (SIZES, 1, 1, [0, 1, 2, 3, 4, 5]),
        (SIZES, 2, 2, [2, 0, 5, 3, 4, 1]),
        ([100, 101, 99, 103, 100, 100], 2, 1, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_the_largest_ranks_start_first_but_for_one_small_one(sizes, workers, per_job, expected):
    assert list(starting_order(range(6), sizes, workers, per_job)) == expected


def test_a_real_run_follows_that_order(each):
    for name, size in zip("abcdef", SIZES, strict=True):
        each.add(f"in/{name}", b"x" * size)
    assert each("--inputs", "in/*", "--workers", 2, "--", "wc", "{input}").status == 0
    journal = b"".join(each.files("logs/rankmedic/events").values()).decode()
    starts = [line.split('"rank":')[1][0] for line in journal.splitlines() if '"event":"started"' in line]
    assert starts == list("325401")


def took(seconds, memory=0):
    return Progress(host="here", pid=1, started=0, seconds=seconds, peak_memory=memory)


@pytest.mark.parametrize(
    ("sizes", "seconds", "asked", "words"),
    [
        ([1, 1, 1, 20], [60, 60, 60, 1200], None, "f3 kept rank 3 busy for 20 min. Split it into 4 files"),
        ([1, 1], [60, 60, *[1] * 8], None, "8 of 10 ranks had no input file. On a new night, set tasks=2."),
        ([1] * 4, [60] * 4, (16, None), "asked for 32 GB, and no rank used over 1.0 GB. Set memory=0.75."),
        ([1] * 4, [60] * 4, (1, 600), "Set the time to 5 minutes"),
        ([1, 1, 1, 1], [60, 60, 60, 1200], (1, 60), None),
    ],
)
def test_advice_comes_only_for_a_large_gain_and_gives_the_figure(sizes, seconds, asked, words):
    usage, pin = RankTotals(), Pin("in", {f"f{number}": f"{size}:" for number, size in enumerate(sizes)})
    for rank, each in enumerate(seconds):
        usage.add(rank, took(each, 1 << 30))
    request = asked and JobRequest(2, asked[0], "memory={:g}".format, asked[1])
    found = advice(usage, [pin], 4, request, has_tasks=True)
    assert words in found if words else found is None


def test_the_advice_reaches_the_report_and_the_diagnosis(night):
    assert "set tasks=2" in night.script(8, files=2).run().stage["advice"]
    assert "set tasks=2" in night.diagnose().stage["advice"]


def test_the_time_remaining_follows_bytes():
    ledger = Ledger()
    for rank, seconds in enumerate([1010, 510]):
        ledger.apply("run", "one", Started(rank=rank, attempt=1))
        ledger.apply("run", "one", Ended(rank=rank, attempt=1, result=Result.SUCCEEDED, progress=took(seconds)))
    report = StageReport(logging_dir="logs", world_size=4, completed=2, running=(2,), waiting=(3,))
    view = StageView(report, ledger, set(), {0: 1010, 1: 1520}, input_bytes=[1000, 500, 20, 10])
    assert tempo(view, 1520).seconds_remaining == 50


def test_small_stages_share_a_fork_server_until_the_script_changes_their_surroundings(script):
    script.add_input().write("""
        def parent(data, rank, world_size):
            note(f"{os.getppid()} {os.environ.get('FLAVOUR')}")
            yield from data

        if __name__ == "__main__":
            for number in range(3):
                if number == 2:
                    os.environ["FLAVOUR"] = "salty"
                steps = JsonlReader(f"{ROOT}/in"), parent, JsonlWriter(f"{ROOT}/out/{number}")
                stage(*steps, logs=f"logs/{number}").run()
    """)
    assert script.as_main().status == 0
    first, second, third = script.notes()[::2]
    assert (first == second, first.split()[0] == third.split()[0], third.split()[1]) == (True, False, "salty")
