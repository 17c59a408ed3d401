"""Supervises one stage: it launches, then waits, diagnoses and resubmits until nothing more can be done.

Each fact goes into the journal before anything acts on it, so a supervisor that dies is resumed from there.
"""

import random
import time
from collections.abc import Callable, Iterable, Sequence, Set

from rankmedic.audit.records import StageRecords
from rankmedic.diagnosis.state import Phase, phase_of
from rankmedic.engines.base import Engine, Submission
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failures, is_old_marker
from rankmedic.journal.skips import suspects_of
from rankmedic.journal.store import stored_evidence
from rankmedic.model.events import Decided, Decision, Ended, Event, HostSeen, Judged, Resources, Result, Started
from rankmedic.model.kinds import Behavior, Need
from rankmedic.model.layout import evidence_name
from rankmedic.model.messages import Exit, Start, State
from rankmedic.model.verdict import Verdict
from rankmedic.storage.files import modified
from rankmedic.storage.layout import marker_name
from rankmedic.storage.lookup import FileLookup
from rankmedic.supervision import settling
from rankmedic.supervision.hosts import Hosts
from rankmedic.supervision.judging import Breaker, verdict_on
from rankmedic.supervision.policy import decide
from rankmedic.supervision.resume import exits_of
from rankmedic.supervision.run_skips import RunSkips
from rankmedic.supervision.schedule import Schedule
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.skipping import narrowed, reconsider, since_last_skip, spans_to_try
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.turns import Turns
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import count

TICK_SECONDS = 0.25
PROMPT_ROUNDS = 20
MAX_ROUND_GAP = 60.0
"""After the first rounds, failures are diagnosed in batches, since each round adds tasks to a Prefect flow run."""


class StageLoop:
    def __init__(
        self,
        stage: Stage,
        engine: Engine,
        settings: Settings,
        lookup: FileLookup,
        *,
        on_event: Callable[[Event], None],
        keep_going: Callable[[], bool],
        turns: Turns,
        skips: RunSkips,
    ) -> None:
        self.completed = stage.completed
        self.rounds = 0
        self._journal, self._ledger, self._engine = stage.open_journal(), stage.ledger, engine
        self._stage, self._settings, self._lookup, self._markers = stage, settings, lookup, stage.markers
        self._on_event, self._keep_going, self._turns = on_event, keep_going, turns
        self._schedule = Schedule((), engine.capacity, settings.policy.backoff)
        self._breaker = Breaker(0)
        self._hosts, self._skips = Hosts(), skips
        self._unjudged: list[int] = []
        self._ended_earlier: set[int] = set()
        """The ranks that failed under an earlier supervisor of this run, and have not run since."""
        self._round_at = 0.0

    @property
    def running(self) -> int:
        return len(self._schedule.running)

    @property
    def halted(self) -> bool:
        return self._breaker.cause is not None

    def launch(self, ranks: Set[int]) -> None:
        """Take up these ranks where this run left them, and start the first."""
        run, policy, now = self._journal.run, self._settings.policy, time.monotonic()
        left_open = [last for rank in ranks if (last := self._ledger.last(rank)) and last.ended is None]
        adopted = self._engine.adopt(left_open)
        for left in exits_of(
            self._journal.folder, [a for a in left_open if a.started.rank not in adopted], self._markers
        ):
            self._record_exit(left, together=self._engine.capacity)

        self._settle(
            [
                rank
                for rank in ranks
                if rank in self._ledger.attempts and rank not in adopted and rank not in self.completed
            ]
        )
        phases = [
            (rank, phase_of(self._ledger.of_run(rank, run)))
            for rank in ranks
            if rank in self._ledger.attempts and rank not in self.completed and rank not in adopted
        ]
        begun = {rank for rank, phase in phases if phase is not Phase.NEW} | adopted
        fresh = (rank for rank in ranks if rank not in begun and rank not in self.completed)
        self._schedule = Schedule(fresh, self._engine.capacity, policy.backoff)
        self._unjudged = [rank for rank, phase in phases if phase is Phase.UNJUDGED]
        self._unjudged += (rank for rank, phase in phases if phase is Phase.GIVEN_UP and self._lacked_disk(rank))
        self._ended_earlier = set(self._unjudged)
        for rank in adopted:
            self._schedule.adopt(rank, now)
        for rank in self.completed:
            self._weigh_hosts(rank)
        for rank in (rank for rank, phase in phases if phase is Phase.INTERRUPTED):
            self._schedule.retry(rank, now, self._ledger.attempts[rank][-1].started.resources)
        if not self.completed:
            judged = (
                each
                for rank in sorted(begun - self._ended_earlier)
                for each in failures(self._ledger.of_run(rank, run))
            )
            self._breaker = Breaker(policy.breaker, judged)
        self.resubmit([rank for rank, phase in phases if phase is Phase.RETRY_DUE])

    def wait(self) -> list[int]:
        """Keep the engine full until there are failed ranks to diagnose. With none, the stage is over."""
        failed: list[int] = []
        while self._keep_going():
            idle = not self.running and (self.halted or not self._schedule.queued)
            gap = min(MAX_ROUND_GAP, max(0, self.rounds - PROMPT_ROUNDS) * TICK_SECONDS)
            if idle or (self._unjudged and time.monotonic() - self._round_at >= gap):
                failed = list(self._unjudged)
                break
            self._start_what_is_due()
            with self._turns.given_up():
                exits = self._engine.poll(min(TICK_SECONDS, self._schedule.sleep(time.monotonic())))
            self._take(exits)
        self._journal.flush()
        return failed

    def diagnose(self, ranks: Sequence[int]) -> list[Judged]:
        """Classify the last attempt of each of these failed ranks, and decide on it."""
        self.rounds, self._round_at = self.rounds + 1, time.monotonic()
        self._unjudged = sorted(set(self._unjudged) - set(ranks))
        verdicts = list(map(self._judge, ranks))
        self._journal.flush()
        return verdicts

    def resubmit(self, ranks: Iterable[int]) -> None:
        """Queue a retry of each of these ranks for the end of its wait, and start what is due."""
        for rank in ranks:
            last = self._ledger.attempts[rank][-1]
            assert last.ended
            assert last.judged
            decision = last.judged.decision
            left = min(decision.wait, last.ended.at + decision.wait - time.time())
            self._schedule.retry(rank, time.monotonic() + left, decision.resources)
        if self._keep_going():
            self._start_what_is_due()

    def stop(self, *, deliberate: bool) -> None:
        """End what still runs, unless it can outlive a supervisor that is not being stopped on purpose."""
        if deliberate or not self._engine.outlives_supervisor:
            with self._turns.given_up():
                exits = self._engine.cancel()
            self._take(exits)
        if self._unjudged:
            self.diagnose(self._unjudged)
        self._journal.flush()

    def _judge(self, rank: int) -> Judged:
        attempts = since_last_skip(self._ledger.of_run(rank, self._journal.run))
        last = attempts[-1]
        assert last.ended
        verdict = verdict_on(stored_evidence(self._journal.folder, last), attempts, self._settings.spec)
        decision = self._decide_on(verdict, attempts)
        decision = reconsider(decision, verdict, attempts, self._skips.allowance(), others_passed=bool(self.completed))
        judged = Judged(rank=rank, attempt=last.started.attempt, verdict=verdict, decision=decision)
        self._record(judged)
        crowded = verdict.needs and decision.retry and decision.resources.together
        if verdict.behavior is Behavior.TRANSIENT_CONFLICT or crowded:
            self._ease_off(verdict.phrase, time.time() - last.started.at, last.ended.together)
        was_halted = self.halted
        self._breaker.failed(judged)
        if self.halted and not was_halted:
            self._take(self._engine.withdraw())
            if self._schedule.queued:
                self._decide(
                    f"{count(self._settings.policy.breaker, 'rank')} failed with {self._breaker.cause} and none "
                    f"succeeded, so the breaker starts no more ({count(self._schedule.queued, 'rank')} held back)."
                )
        return judged

    def _decide_on(self, verdict: Verdict, attempts: Sequence[Attempt]) -> Decision:
        policy, last = self._settings.policy, attempts[-1]
        if last.started.rank in self._ended_earlier:
            self._ended_earlier.remove(last.started.rank)
            if verdict.needs == Need.DISK:
                return Decision(True, "The run was resumed, and the disk may have room now.", 0, last.started.resources)
        is_users = verdict.phrase in self._settings.spec.own
        history = None if is_users else self._settings.history
        decision = decide(verdict, attempts, policy, self._engine.remedy, random.random(), history)
        is_open = not (decision.retry or is_users) and len(failures(attempts)) < policy.max_retries
        if is_open and self._hosts.may_be_at_fault(verdict, attempts) and self._engine.can_avoid(str(last.host)):
            reason = f"One retry on another node, since {last.host} has completed no rank and others have."
            return Decision(True, reason, 0, last.started.resources)
        return decision

    def _lacked_disk(self, rank: int) -> bool:
        judged = self._ledger.attempts[rank][-1].judged
        return judged is not None and judged.verdict.needs == Need.DISK

    def _weigh_hosts(self, rank: int) -> None:
        attempts = self._ledger.of_run(rank, self._journal.run)
        for host, ranks in self._hosts.succeeded(attempts) if attempts else ():
            if self._engine.can_avoid(host):
                self._engine.exclude(host)
                self._decide(
                    f"{host} is excluded from here on: {name_ranks(ranks)} failed on it and succeeded elsewhere."
                )

    def _start_what_is_due(self) -> None:
        due = () if self.halted else self._schedule.take(time.monotonic())
        submissions = [self._next_attempt(rank, resources) for rank, resources in due]
        self._journal.flush()
        if submissions:
            self._engine.submit(submissions)

    def _next_attempt(self, rank: int, resources: Resources) -> Submission:
        last = self._ledger.last(rank)
        number = last.started.attempt + 1 if last else 1
        is_redone = any(each.request for each in self._ledger.reopened_since(rank, last))
        keeps = not (self._stage.workload.skips_completed or is_redone)
        old_marker = self._markers.get(rank)
        self._record(Started(rank=rank, attempt=number, resources=resources, old_marker=old_marker, keeps_output=keeps))
        earlier = settling.furthest_reach(self._records(), rank) if last else None
        tag = settling.attempt_tag(self._journal.run, number)
        (skips, scouts), trial = self._skips.of_rank(rank), None
        if last and last.run == self._journal.run and last.judged and last.judged.decision.narrows:
            suspect = suspects_of(last)[0]
            trial = suspect.step, spans_to_try(suspect, skips)
        items = self._stage.items_of(rank)
        start = Start(rank, number, tag, earlier, items=items, skips=skips, scouts=scouts, trial=trial)
        return Submission(start, resources)

    def _records(self) -> StageRecords:
        return StageRecords(self._journal.folder, self._stage.world_size, self._ledger, {}, set(), self._stage.receipts)

    def _settle(self, ranks: Sequence[int]) -> None:
        if not self._stage.workload.skips_completed:
            ranks = [
                r
                for r in ranks
                if self._ledger.attempts[r][-1].result is not Result.SUCCEEDED
                or self._ledger.reopened_since(r, self._ledger.last(r))
            ]
        for step in (settling.inspect, settling.clear_the_way) if ranks else ():
            for event in step(self._records(), ranks, self._lookup):
                self._record(event)

    def _take(self, exits: Sequence[Exit]) -> None:
        self._take_exits(exits)
        self._settle([e.rank for e in exits if e.rank not in self.completed and e.state != State.WITHDRAWN])

    def _take_exits(self, exits: Iterable[Exit]) -> None:
        for ended in exits:
            together = self._schedule.end(ended.rank, time.monotonic(), succeeded=ended.succeeded)
            resources = self._ledger.attempts[ended.rank][-1].started.resources
            if self._record_exit(ended, together) is Result.INTERRUPTED:
                self._schedule.retry(ended.rank, time.monotonic(), resources)
            elif ended.rank in self.completed:
                self._weigh_hosts(ended.rank)

    def _record_exit(self, ended: Exit, together: int) -> Result:
        rank = ended.rank
        if ended.progress and ended.machine and self._ledger.hosts.get(ended.progress.host) != ended.machine:
            self._record(HostSeen(host=ended.progress.host, machine=dict(ended.machine)))
        if not ended.succeeded and ended.state != State.WITHDRAWN:
            settling.fence(self._journal.folder, self._ledger.attempts[rank][-1])
        if ended.node_rank:  # the first node marks the rank complete without asking the others
            self._journal.folder.remove(marker_name(rank))
        if ended.state == State.WITHDRAWN:
            result = Result.INTERRUPTED
        elif (
            ended.succeeded
            or self._is_marked(rank)
            or (not ended.node_rank and settling.finish_commit(self._records(), self._ledger.attempts[rank][-1]))
        ):
            result = Result.SUCCEEDED
            self.completed.add(rank)
            if self.halted:
                self._decide(f"Rank {rank} succeeded, so the breaker lets the other ranks start.")
            self._breaker.succeeded()
        elif ended.state in (State.STOPPED, State.TRIAL_PASSED):
            result = Result.INTERRUPTED
        else:
            result = Result.FAILED
            self._unjudged.append(rank)
        if result is Result.FAILED or (ended.log and ended.state != State.WITHDRAWN):
            self._journal.folder.write(evidence_name(rank, ended.attempt), ended.log.encode())
        self._record(
            Ended(
                rank=rank,
                attempt=ended.attempt,
                result=result,
                exit_code=ended.exit_code,
                state=ended.state,
                together=together,
                progress=narrowed(ended.progress, self._ledger.of_run(rank, self._journal.run)),
            )
        )
        return result

    def _is_marked(self, rank: int) -> bool:
        """A rank can be killed after it wrote its marker, and the marker is the truth."""
        marker = self._journal.folder.info(marker_name(rank))
        return marker is not None and not is_old_marker(self._ledger.attempts[rank][-1].started, modified(marker))

    def _ease_off(self, phrase: str, age: float, together: int) -> None:
        if self._schedule.ease_off(time.monotonic(), age, together):
            self._decide(
                f"After {phrase}, run {count(self._schedule.window, 'rank')} at once in place of "
                f"{self._engine.capacity:,}, with staggered starts, until it eases."
            )

    def _decide(self, text: str) -> None:
        self._record(Decided(text=text))

    def _record(self, event: Event) -> None:
        self._journal.record(event)
        self._on_event(event)
