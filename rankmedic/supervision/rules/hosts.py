"""Tells a bad host from bad ranks, using retries as experiments. Pure."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failed_on
from rankmedic.model.events import Result
from rankmedic.model.verdict import Verdict

PROOFS = 3
"""So many ranks must fail on a host, and then succeed on another, before it is blamed."""


class Hosts:
    def __init__(self) -> None:
        self._successes: Counter[str] = Counter()
        self._proofs: dict[str, set[int]] = defaultdict(set)
        self._blamed: set[str] = set()

    def succeeded(self, attempts: Sequence[Attempt]) -> list[tuple[str, set[int]]]:
        """Take a rank's attempts, the last a success. Returns each newly blamed host, with the ranks that show it."""
        last = attempts[-1]
        if last.result is not Result.SUCCEEDED or last.host is None:
            return []
        self._successes[last.host] += 1
        found = []
        for host in sorted(set(failed_on(attempts)) - {last.host} - self._blamed):
            self._proofs[host].add(last.started.rank)
            # In a long run every host meets some bad luck. A bad one fails more ranks than it completes.
            if len(self._proofs[host]) >= max(PROOFS, self._successes[host] + 1):
                self._blamed.add(host)
                found.append((host, self._proofs[host]))
        return found

    def may_be_at_fault(self, verdict: Verdict, attempts: Sequence[Attempt]) -> bool:
        """Say whether a failure that looks permanent, such as a missing module, may be one host's alone."""
        host = attempts[-1].host
        is_local_matter = verdict.causer in ("ENVIRONMENT", "NODE") or verdict.needs == "disk"
        only_others_succeeded = host and self._successes and not self._successes[host]
        if not (is_local_matter and only_others_succeeded):
            return False
        return not any(each.judged and each.judged.verdict.phrase == verdict.phrase for each in attempts[:-1])
