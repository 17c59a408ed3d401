"""The pure core of supervision: waits, the schedule and ranges."""

from hypothesis import given
from hypothesis import strategies as st

from rankmedic.app.ranks import parse_ranks
from rankmedic.journal.attempts import Attempt
from rankmedic.model.events import Judged, Resources, Started
from rankmedic.model.policy import Policy
from rankmedic.model.verdict import Evidence
from rankmedic.supervision.rules.policy import Remedies, decide
from rankmedic.supervision.rules.schedule import Schedule
from rankmedic.text.ranges import format_ranks
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.load import load_spec


def decisions(verdict, policy, chance=0.0):
    """What a rank that always fails in this way is told, until it is given up."""
    attempts, made = [], []
    while not made or made[-1].retry:
        started = Started(rank=0, attempt=len(made) + 1)
        made.append(decide(verdict, [*attempts, Attempt("r", "i", started)], policy, Remedies("no", "no"), chance))
        attempts.append(
            Attempt("r", "i", started, judged=Judged(rank=0, attempt=1, verdict=verdict, decision=made[-1]))
        )
    return made


def test_waits_double_up_to_the_cap():
    killed = classify(Evidence(exit_code=137), load_spec())
    assert [each.wait for each in decisions(killed, Policy())] == [30, 60, 120, 240, 480, 0]
    assert max(each.wait for each in decisions(killed, Policy(max_retries=20), chance=1)) == 900


@given(st.sets(st.integers(0, 300), min_size=1))
def test_ranges_read_back(ranks):
    assert parse_ranks(format_ranks(ranks)) == ranks


@given(st.integers(1, 6), st.lists(st.sampled_from(["ok", "retry", "alone", "throttle"]), max_size=40))
def test_the_schedule_runs_every_rank_to_its_end_within_its_limits(capacity, outcomes):
    schedule, now, done, alone = Schedule(range(12), capacity, backoff=1), 0.0, [], set()
    while schedule.queued or schedule.running:
        now += 0.5
        assert now < 1000
        schedule.take(now)
        assert len(schedule.running) <= (1 if alone & schedule.running.keys() else capacity)
        for rank in list(schedule.running)[:1]:
            outcome = outcomes.pop() if outcomes else "ok"
            together = schedule.end(rank, now, succeeded=outcome == "ok")
            alone.discard(rank)
            if outcome == "ok":
                done.append(rank)
                continue
            if outcome == "alone":
                alone.add(rank)
            elif outcome == "throttle":
                schedule.halve_window(now, 0.1, together)
            schedule.retry(rank, now + 1, Resources(together=1 if outcome == "alone" else None))
    assert sorted(done) == list(range(12))
