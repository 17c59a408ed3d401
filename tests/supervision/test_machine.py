from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from rankmedic.audit.check import Findings
from rankmedic.errors import RankmedicError, StorageError
from rankmedic.journal.ledger import failures
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.messages import Exit
from rankmedic.supervision.machine import actions as do
from rankmedic.supervision.machine import events as on
from rankmedic.supervision.stop import Stop
from rankmedic.workloads.launches import LaunchResult
from tests.support.world import World


def kinds(actions):
    return [type(each).__name__ for each in actions if not isinstance(each, do.MarkFolders)]


def reply(world):
    (answer,) = (each for each in world.done if isinstance(each, do.Reply))
    return answer.result


def test_a_child_starts_only_after_the_audit_of_its_parent():
    world = World([1, 1])
    assert kinds(world.settle()) == ["MakePlan", "Revise", "Prepare", "Submit"]
    world.end(1, 0)
    assert kinds(world.settle()) == ["Close", "Audit", "Release", "MakePlan", "Revise", "Prepare", "Submit"]
    world.end(2, 0)
    world.settle()
    assert (reply(world), world.run.is_over) == (LaunchResult.COMPLETED, True)


def test_wrong_output_blocks_every_later_stage():
    world = World([1, 1, 1])
    alert = Alert(kind=AlertKind.OUTPUT_MISSING, text="gone", certain=True, logging_dir="/logs1")
    world.findings[1] = Findings(alerts=(alert,))
    world.settle()
    world.end(1, 0)
    world.settle()
    assert world.started == [(1, 0)]
    assert world.stages[1].blocked == "Not started, because the output of /logs1 is wrong."
    assert reply(world) is LaunchResult.FAILED


def test_a_rank_that_is_killed_after_its_marker_is_not_run_again():
    world = World([1])
    world.settle()
    world.tell(on.Exited(world.stages[0], Exit(rank=0, attempt=1, exit_code=137), is_complete=True))
    assert "Submit" not in kinds(world.settle(1000))
    assert reply(world) is LaunchResult.COMPLETED


def test_a_failure_just_before_a_stop_gets_its_verdict_and_no_retry():
    world = World([2], backoff=0)
    world.settle()
    world.end(1, 0, "reset")
    world.tell(on.StopAsked(Stop.INTERRUPT))
    assert kinds(world.settle()) == ["Cancel", "StopScript", "Classify", "Close", "Release", "Audit"]
    assert (world.running, world.run.is_over) == ({}, True)


@pytest.mark.parametrize(("reason", "left"), [(Stop.SIGNAL, 2), (Stop.CALLER_DIED, 2), (Stop.CANCELLED, 0)])
def test_only_a_deliberate_stop_ends_jobs_that_outlive_the_supervisor(reason, left):
    world = World([2], outlives=True)
    world.settle()
    world.tell(on.StopAsked(reason))
    world.settle()
    assert (len(world.running), world.run.is_over) == (left, True)


def test_a_storage_error_that_a_stop_caused_is_not_reported():
    world = World([1])
    world.tell(on.StopAsked(Stop.INTERRUPT))
    world.tell(on.StopAsked(Stop.ERROR, StorageError("gave up")))
    assert (world.run.stop, world.run.error) == (Stop.INTERRUPT, None)
    world.tell(on.StopAsked(Stop.ERROR, error := RankmedicError("another")))
    assert (world.run.stop, world.run.error) == (Stop.INTERRUPT, error)


def test_a_backoff_goes_on_across_a_kill():
    world = World([1], backoff=100)
    world.settle()
    world.end(1, 0, "reset")
    world.settle()
    world.time += 60
    world.boot()
    assert "Submit" not in kinds(world.settle(39))
    assert "Submit" in kinds(world.settle(2))


def test_in_the_scripts_process_a_rank_waits_for_the_retry_of_the_one_before():
    world = World([2], workers=1, in_order=True)
    world.settle()
    world.end(1, 0, "reset")
    world.settle()
    world.settle(20)
    assert world.started == [(1, 0), (1, 0)]


def test_nothing_runs_on_a_state_that_could_not_be_kept():
    world = World([2], workers=1, in_order=True)
    world.settle()
    world.end(1, 0, "reset", halts="it has a GPU context")
    world.settle(1000)
    assert world.started == [(1, 0)]
    assert "a GPU context. Run the same command again" in world.stages[0].ledger.last(0).judged.decision.reason


@pytest.mark.parametrize("is_finished", [True, False])
def test_another_machines_share_is_waited_for_while_it_is_at_work(is_finished):
    world = World([2, 1], share=range(1), parent_grace=60)
    world.settle()
    world.end(1, 0)
    for _ in range(5):
        world.settle(50)
        world.tell(on.OthersSeen(world.stages[1]))
    assert world.stages[1].blocked is None
    if is_finished:
        world.markers[1][1] = world.time
    world.settle(61)
    assert ((2, 0) in world.started, bool(world.stages[1].blocked)) == (is_finished, not is_finished)


class KilledAtAnyPoint(RuleBasedStateMachine):
    """`World` itself asserts that no rank runs twice at once, after its marker, or before the journal has it."""

    @initialize(
        sizes=st.lists(st.integers(1, 4), min_size=1, max_size=3), workers=st.integers(1, 3), outlives=st.booleans()
    )
    def begin(self, sizes, workers, outlives):
        self.world = World(sizes, workers=workers, outlives=outlives, max_retries=2, breaker=0)
        self.faults = Counter()

    @rule(steps=st.integers(1, 6))
    def act(self, steps):
        for _ in range(steps):
            self.world.step()

    @rule(seconds=st.sampled_from([1, 15, 100]))
    def wait(self, seconds):
        self.world.time += seconds

    def watched(self):
        return [key for key in self.world.running if self.world.stages[key[0] - 1].queue]

    @precondition(lambda self: self.watched())
    @rule(data=st.data(), how=st.sampled_from(["success", "success", "reset", "bug"]))
    def end(self, data, how):
        key = data.draw(st.sampled_from(self.watched()))
        self.faults[key] += {"success": 0, "reset": 1, "bug": 3}[how]
        self.world.end(*key, how)

    @rule()
    def kill(self):
        self.world.boot()

    @rule()
    def terminate(self):
        self.world.tell(on.StopAsked(Stop.SIGNAL))
        self.world.settle()
        assert self.world.run.is_over
        self.world.boot()

    @invariant()
    def budgets_and_order_hold(self):
        world = self.world
        for stage in world.stages:
            assert all(len(failures(own)) <= 3 for own in stage.ledger.attempts.values())
            assert set(stage.completed) == set(world.markers[stage.number])
            assert sum(number == stage.number for number, _ in world.running) <= world.workers
        assert all(len(world.markers[n - 1]) == world.sizes[n - 2] for n, _ in world.started if n > 1)

    def teardown(self):
        """Left in peace, it finishes every rank that has not used up its budget."""
        world = self.world
        for _ in range(40):
            world.settle(1000)
            for key in self.watched():
                world.end(*key)
        assert world.run.is_over
        for stage in (stage for stage in world.stages if not stage.blocked):
            assert all(rank in stage.completed or self.faults[stage.number, rank] > 2 for rank in stage.selected)


TestKilledAtAnyPoint = KilledAtAnyPoint.TestCase
TestKilledAtAnyPoint.settings = settings(max_examples=150, stateful_step_count=40)
