"""Recognises an outage by who fails and when, and probes for its end. Pure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failures
from rankmedic.model.kinds import Reaction
from rankmedic.model.messages import State
from rankmedic.model.policy import Policy
from rankmedic.model.verdict import Verdict
from rankmedic.supervision.rules.repeats import MAX_UNKNOWN_ATTEMPTS
from rankmedic.text.words import clock, count

WITNESSES = 3
"""So many ranks must fail alike, with no success between them."""
_NOT_A_SERVICE = ("NODE", "SCHEDULER", "PERSON")
_SHORTEST_INTERVAL = 0.25
_LONGEST_INTERVAL = 16
"""The longest interval between probes, as a multiple of the first."""


@dataclass(eq=False)
class Outage:
    """While it lasts, only probes start. Its times are by the wall clock, as those of attempts are."""

    verdict: Verdict
    began: float
    first_interval: float
    probe_at: float
    held: set[int] = field(default_factory=set)
    parked: list[int] = field(default_factory=list)
    """The held ranks that have no attempt left to probe with."""
    signatures: set[str] = field(default_factory=set)
    probes: set[int] = field(default_factory=set)
    """The ranks that are running as probes."""
    failed_probes: int = 0
    seconds_to_fail: float = 0
    ended: float = 0

    @property
    def is_still_failing(self) -> bool:
        return bool(self.failed_probes) and not self.probes

    def probes_due(self, now: float) -> int:
        """Return how many probes to start.

        A rank may take hours, so probes that have outlived the last failed one are joined by as many again.
        """
        return max(1, len(self.probes)) if now >= self.probe_at else 0

    def probing_with(self, ranks: Sequence[int], now: float) -> None:
        self.probes.update(ranks)
        self.probe_at = now + max(self.first_interval, 2 * self.seconds_to_fail)

    def failed(self, attempt: Attempt, verdict: Verdict, now: float) -> None:
        self.held.add(attempt.started.rank)
        self.signatures.add(verdict.signature)
        if attempt.started.rank in self.probes:
            self.failed_probes += 1
            self.seconds_to_fail = now - attempt.started.at
            growth = 2 ** min(self.failed_probes, math.log2(_LONGEST_INTERVAL))
            self.probe_at = now + self.first_interval * growth

    def describe(self) -> str:
        return (
            f"There was an outage from {clock(self.began)} to {clock(self.ended)}: {self.verdict.phrase} "
            f"({self.verdict.line:.160}). It cost the {count(len(self.held), 'rank')} that met it no retries."
        )


class OutageWatch:
    def __init__(self) -> None:
        self.current: Outage | None = None
        self.dismissed: set[str] = set()
        """The signatures of failures that waiting did not cure. They are charged like any other."""
        self._streaks: dict[str, list[Attempt]] = defaultdict(list)
        self._unproven: list[Outage] = []

    def may_be_outage(self, verdict: Verdict, attempts: Sequence[Attempt], policy: Policy) -> bool:
        """Say whether a failure could be part of an outage, under a policy that retries it at all."""
        ended = attempts[-1].ended
        is_of_a_service = verdict.reaction is not Reaction.NEVER_RETRY and verdict.causer not in _NOT_A_SERVICE
        is_retried = policy.max_retries and (
            policy.max_unknown_retries or verdict.reaction is not Reaction.RETRY_TO_MAX
        )
        is_excluded = verdict.signature in self.dismissed or (ended and ended.state == State.STALLED)
        return bool(policy.outage_patience and is_of_a_service and is_retried and not is_excluded)

    def note_failure(self, verdict: Verdict, attempts: Sequence[Attempt], policy: Policy, hosts: int) -> list[Attempt]:
        """Note a failure. If an outage begins with it, return the failed attempts that show that."""
        if any(each.verdict.signature == verdict.signature for each in failures(attempts[-2:-1])):
            return []  # a rank that fails again says nothing of the others
        streak = self._streaks[verdict.signature]
        last = attempts[-1]
        streak.append(last)
        is_of_one_host = hosts > 1 and len({each.host for each in streak}) == 1
        if len(streak) < WITNESSES or is_of_one_host:
            return []
        assert streak[0].ended
        assert last.ended
        interval = max(policy.backoff, _SHORTEST_INTERVAL)
        self.current = Outage(
            verdict, began=streak[0].ended.at, first_interval=interval, probe_at=last.ended.at + interval
        )
        self.current.held.update(each.started.rank for each in streak)
        self._streaks.clear()
        return streak

    def succeeded(self, attempt: Attempt) -> Outage | None:
        """Return the outage that this success ends."""
        self._streaks.clear()
        outage = self.current
        if outage is None or attempt.started.rank not in outage.probes:
            return None
        self.current = None
        outage.ended = attempt.started.at
        if outage.failed_probes:
            self._unproven.append(outage)
        return outage

    def proven_by(self, rank: int) -> list[Outage]:
        """Return the outages that the success of this rank confirms.

        Ranks with bad input can fail in a row too. It was an outage only if one of them then succeeds.
        """
        proven = [each for each in self._unproven if rank in each.held]
        self._unproven = [each for each in self._unproven if each not in proven]
        return proven

    def dismiss(self) -> Outage:
        outage, self.current = self.current, None
        assert outage
        self.dismissed |= outage.signatures
        return outage


def may_probe(verdict: Verdict, attempts: Sequence[Attempt], policy: Policy) -> bool:
    """Say whether the rank has an attempt left to probe with.

    If it is no outage after all, the rank must not have had more attempts than it would have had anyway.
    """
    allowed = policy.max_retries + 1
    if verdict.reaction is Reaction.RETRY_TO_MAX:
        allowed = min(allowed, max(MAX_UNKNOWN_ATTEMPTS, policy.max_unknown_retries + 1))
    return len(failures(attempts[:-1])) + 1 < allowed
