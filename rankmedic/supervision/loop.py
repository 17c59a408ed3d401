"""The supervision of one stage: launch, then wait, diagnose and resubmit until nothing more can be done.

Each fact goes into the journal before anything acts on it, so a supervisor that dies is resumed from there.
"""

import random
import time
from collections.abc import Callable, Iterable

from rankmedic.engines.base import Engine, Submission
from rankmedic.journal.ledger import Attempt, failures, is_old_marker
from rankmedic.journal.store import Journal, evidence_name, stored_evidence
from rankmedic.model.events import Decided, Decision, Ended, Event, HostSeen, Judged, Resources, Result, Started
from rankmedic.model.kinds import Behavior
from rankmedic.model.messages import Exit, Start, State
from rankmedic.model.verdict import Verdict
from rankmedic.storage.files import modified
from rankmedic.storage.layout import marker_name
from rankmedic.supervision.hosts import Hosts
from rankmedic.supervision.inputs import Inputs
from rankmedic.supervision.judging import Breaker, verdict_on
from rankmedic.supervision.policy import decide
from rankmedic.supervision.resume import attempt_tag, exits_of
from rankmedic.supervision.schedule import Schedule
from rankmedic.supervision.settings import Settings
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import count

TICK_SECONDS = 0.25
PROMPT_ROUNDS = 20
MAX_ROUND_GAP = 60.0
"""After the prompt rounds, failures are gathered for longer and longer, so rounds do not grow with the ranks."""


class StageLoop:
    def __init__(
        self,
        journal: Journal,
        engine: Engine,
        inputs: Inputs,
        settings: Settings,
        markers: dict[int, float],
        completed: set[int],
        *,
        on_event: Callable[[Event], None],
        keep_going: Callable[[], bool],
    ) -> None:
        self.completed = completed
        self.rounds = 0
        self._journal, self._ledger, self._engine, self._inputs = journal, journal.ledger, engine, inputs
        self._settings, self._markers = settings, markers
        self._on_event, self._keep_going = on_event, keep_going
        self._schedule = Schedule((), engine.capacity, settings.policy.backoff)
        self._breaker = Breaker(0)
        self._hosts = Hosts()
        self._unjudged: list[int] = []
        self._retries: list[Judged] = []
        self._round_at = 0.0

    @property
    def running(self) -> int:
        return len(self._schedule.running)

    @property
    def halted(self) -> bool:
        return self._breaker.cause is not None

    def launch(self, ranks: Iterable[int]) -> None:
        """Take up these ranks where this run left them, and start the first."""
        run, policy, now = self._journal.run, self._settings.policy, time.monotonic()
        ranks = list(ranks)
        left_open = [last for rank in ranks if (last := self._ledger.last(rank)) and last.ended is None]
        adopted = self._engine.adopt(left_open)
        for left in exits_of(
            self._journal.folder, [a for a in left_open if a.started.rank not in adopted], self._markers
        ):
            self._record_exit(left, together=self._engine.capacity)

        history = {rank: self._ledger.of_run(rank, run) for rank in ranks if rank not in self.completed}
        fresh = [rank for rank, attempts in history.items() if not attempts and rank not in adopted]
        self._schedule = Schedule(fresh, self._engine.capacity, policy.backoff)
        self._unjudged = []
        for rank in adopted:
            self._schedule.adopt(rank, now)
        for rank in sorted(self.completed & self._ledger.attempts.keys()):
            self._weigh_hosts(rank)
        for rank, attempts in history.items():
            if rank in adopted or not attempts:
                continue
            if (last := attempts[-1]).result is not Result.FAILED:
                self._schedule.retry(rank, now, last.started.resources)
            elif last.judged is None:
                self._unjudged.append(rank)
            elif last.judged.decision.retry:
                self._retries.append(last.judged)
        if not self.completed:
            self._breaker = Breaker(policy.breaker, (each for own in history.values() for each in failures(own)))
        self.resubmit()

    def wait(self) -> bool:
        """Keep the engine full. True when there are failures to diagnose, false when the stage is over."""
        while self._keep_going():
            idle = not self.running and (self.halted or not self._schedule.queued)
            gap = min(MAX_ROUND_GAP, max(0, self.rounds - PROMPT_ROUNDS) * TICK_SECONDS)
            if self._unjudged and (idle or time.monotonic() - self._round_at >= gap):
                self._journal.flush()
                return True
            if idle:
                break
            self._start_what_is_due()
            self._take(self._engine.poll(min(TICK_SECONDS, self._schedule.sleep(time.monotonic()))))
        self._journal.flush()
        return False

    def diagnose(self) -> None:
        """Classify the attempts that have failed since the last round, and decide on each."""
        self.rounds, self._round_at = self.rounds + 1, time.monotonic()
        ranks, self._unjudged = self._unjudged, []
        for rank in ranks:
            attempts = self._ledger.of_run(rank, self._journal.run)
            last = attempts[-1]
            assert last.ended
            verdict = verdict_on(stored_evidence(self._journal.folder, last), attempts, self._settings.spec)
            decision = self._decide_on(verdict, attempts)
            judged = Judged(rank=rank, attempt=last.started.attempt, verdict=verdict, decision=decision)
            self._record(judged)
            if decision.retry:
                self._retries.append(judged)
            crowded = verdict.needs and decision.retry and decision.resources.together
            if verdict.behavior is Behavior.TRANSIENT_CONFLICT or crowded:
                self._ease_off(verdict.phrase, time.time() - last.started.at, last.ended.together)
            was_halted = self.halted
            self._breaker.failed(judged)
            if self.halted and not was_halted:
                self._take(self._engine.withdraw())
            if self.halted and not was_halted and self._schedule.queued:
                self._decide(
                    f"The first {self._settings.policy.breaker} ranks all failed with {self._breaker.cause} and none "
                    f"succeeded, so the breaker starts no more ({count(self._schedule.queued, 'rank')} held back)."
                )
        self._journal.flush()

    def resubmit(self) -> None:
        """Queue the retries that were decided, each for the end of its wait, and start what is due."""
        retries, self._retries = self._retries, []
        for judged in retries:
            ended = self._ledger.attempts[judged.rank][-1].ended
            assert ended
            left = min(judged.decision.wait, ended.at + judged.decision.wait - time.time())
            self._schedule.retry(judged.rank, time.monotonic() + left, judged.decision.resources)
        if self._keep_going():
            self._start_what_is_due()

    def stop(self, *, deliberate: bool) -> None:
        """End what still runs, unless it can outlive a supervisor that is not being stopped on purpose."""
        if deliberate or not self._engine.outlives_supervisor:
            self._take(self._engine.cancel())
        if self._unjudged:
            self.diagnose()
        self._journal.flush()

    def _decide_on(self, verdict: Verdict, attempts: list[Attempt]) -> Decision:
        policy, last = self._settings.policy, attempts[-1]
        history, is_users = self._settings.history, verdict.phrase in self._settings.spec.own
        record = history.of(verdict) if history and not is_users else None
        decision = decide(verdict, attempts, policy, self._engine.remedy, random.random(), record)
        is_open = not (decision.retry or is_users) and len(failures(attempts)) < policy.max_retries
        if is_open and self._hosts.may_be_at_fault(verdict, attempts) and self._engine.can_avoid(str(last.host)):
            reason = f"One retry on another node, since {last.host} has completed no rank and others have."
            return Decision(True, reason, 0, last.started.resources)
        return decision

    def _weigh_hosts(self, rank: int) -> None:
        attempts = self._ledger.of_run(rank, self._journal.run)
        for host, ranks in self._hosts.succeeded(attempts) if attempts else ():
            if self._engine.can_avoid(host):
                self._engine.exclude(host)
                self._decide(
                    f"{host} is excluded from here on: {name_ranks(ranks)} failed on it and succeeded elsewhere."
                )

    def _start_what_is_due(self) -> None:
        submissions = []
        for rank, resources in () if self.halted else self._schedule.take(time.monotonic()):
            submissions.append(self._order(rank, resources))
        self._journal.flush()
        if submissions:
            self._engine.submit(submissions)

    def _order(self, rank: int, resources: Resources) -> Submission:
        last = self._ledger.last(rank)
        number = last.started.attempt + 1 if last else 1
        self._record(Started(rank=rank, attempt=number, resources=resources, old_marker=self._markers.get(rank)))
        return Submission(
            Start(rank, number, attempt_tag(self._journal.run, number), self._inputs.shards(rank)), resources
        )

    def _take(self, exits: Iterable[Exit]) -> None:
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
        if ended.state == State.WITHDRAWN:
            result = Result.INTERRUPTED
        elif ended.succeeded or self._is_marked(rank):
            result = Result.SUCCEEDED
            self.completed.add(rank)
            if self.halted:
                self._decide(f"Rank {rank} succeeded, so the breaker lets the other ranks start.")
            self._breaker.succeeded()
        elif ended.state == State.STOPPED:
            result = Result.INTERRUPTED
        else:
            result = Result.FAILED
            self._journal.folder.write(evidence_name(rank, ended.attempt), ended.log.encode())
            self._unjudged.append(rank)
        self._record(
            Ended(
                rank=rank,
                attempt=ended.attempt,
                result=result,
                exit_code=ended.exit_code,
                state=ended.state,
                together=together,
                progress=ended.progress,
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
