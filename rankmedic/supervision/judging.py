"""The verdict and the decision on a failed attempt, and the breaker that watches them. Pure."""

import signal
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rankmedic.journal.attempts import Attempt
from rankmedic.model.events import Judged, Result
from rankmedic.model.kinds import Reaction
from rankmedic.model.messages import State
from rankmedic.model.verdict import Evidence, Verdict
from rankmedic.supervision.policy import at_same_point
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.model import Spec

_KILLED = 128 + signal.SIGKILL
_COMMON_SHARE = 0.75


def verdict_on(evidence: Evidence, attempts: Sequence[Attempt], spec: Spec) -> Verdict:
    """As `classify`, but a rank killed twice at the same point is not taken for unlucky."""
    *earlier, last = (attempt.ended for attempt in attempts if attempt.ended and attempt.result is Result.FAILED)
    if last.exit_code == _KILLED and not last.state:
        kills = (other for other in earlier if other.exit_code == _KILLED and not other.state)
        if any(at_same_point(other.progress, last.progress) for other in kills):
            evidence = replace(evidence, state=State.KILLED_AT_SAME_POINT)
    return classify(evidence, spec)


class Breaker:
    """Trips when most of the ranks that failed for good share one permanent cause, and no rank has ever succeeded."""

    def __init__(self, threshold: int, judged: Iterable[Judged] = ()) -> None:
        self._threshold = threshold
        self._causes: Counter[str] = Counter()
        self._failures, self._armed = 0, threshold > 0
        self.cause: str | None = None
        """The phrase, while it is tripped."""
        for each in judged:
            self.failed(each)

    def succeeded(self) -> None:
        self._armed, self.cause = False, None

    def failed(self, judged: Judged) -> None:
        verdict = judged.verdict
        if not self._armed or self.cause or judged.decision.retry:
            return
        self._causes[verdict.signature] += 1
        self._failures += 1
        alike = self._causes[verdict.signature]
        is_common = alike >= max(self._threshold, _COMMON_SHARE * self._failures)
        if is_common and verdict.reaction is Reaction.NEVER_RETRY:
            self.cause = verdict.phrase
