"""The verdict and the decision on a failed attempt, and the breaker that watches them. Pure."""

import re
import signal
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

from rankmedic.journal.attempts import Attempt
from rankmedic.model.events import Ended, Judged, Result
from rankmedic.model.kinds import Reaction
from rankmedic.model.messages import State, StepStatus
from rankmedic.model.verdict import Evidence, Verdict
from rankmedic.supervision.rules.policy import at_same_point
from rankmedic.text.names import shown_name
from rankmedic.verdicts.classify.verdict import as_kind, classify
from rankmedic.verdicts.spec.model import Spec

_KILLED = 128 + signal.SIGKILL
_COMMON_SHARE = 0.75
_FILE_NAME = re.compile(r"""(?<=[\s'"`])[\w./~-]*\w\.[a-z]\w{0,7}(?=[\s'":,)]|$)""")
_OF_A_DOCUMENT = re.compile(r"(?:JSONDecode|UnicodeDecode|XMLSyntax|Parser?|UnidentifiedImage)Error")


def verdict_on(evidence: Evidence, attempts: Sequence[Attempt], spec: Spec, readers: Container[int]) -> Verdict:
    """Classify the last attempt, using also what its log does not show.

    `readers` are the places of the steps whose input is pinned.
    """
    *earlier, last = (attempt.ended for attempt in attempts if attempt.ended and attempt.result is Result.FAILED)
    if last.exit_code == _KILLED and not (last.state or attempts[-1].made_progress):
        kills = (other for other in earlier if other.exit_code == _KILLED and not other.state)
        if any(at_same_point(other.progress, last.progress) for other in kills):
            evidence = replace(evidence, state=State.KILLED_AT_SAME_POINT)
    verdict = classify(evidence, spec)
    if verdict.phrase != "CORRUPT_INPUT" or verdict.phrase in spec.own:
        return verdict
    if _is_of_another_file(verdict.line, last, readers) and (other := spec.find("DAMAGED_FILE")):
        return as_kind(verdict, other)
    return verdict


def _is_of_another_file(line: str, ended: Ended, readers: Container[int]) -> bool:
    """Say whether what was found damaged is known to be no pinned input, and no document of it."""
    if ended.failed_inputs:
        named = {PurePath(name).name for name in _FILE_NAME.findall(line)}
        stems = [PurePath(str(shown_name(name))).name.partition(".")[0] for name in ended.failed_inputs]
        return bool(named) and not any(re.search(rf"\b{re.escape(stem)}\b", " ".join(named)) for stem in stems)
    steps = ended.progress.steps if ended.progress else ()
    failing = next((place for place, step in enumerate(steps) if step.status is StepStatus.ERROR), 0)
    return failing > 0 and failing not in readers and not _OF_A_DOCUMENT.search(line)


class Breaker:
    """Trips when most of the ranks that failed for good share one permanent cause, and no rank has ever succeeded."""

    def __init__(self, threshold: int, judged: Iterable[Judged] = ()) -> None:
        self._threshold = threshold
        self._causes: Counter[str] = Counter()
        self._failures = 0
        self._armed = threshold > 0
        self.cause: str | None = None
        """The phrase of the common cause while the breaker is tripped, and otherwise None."""
        for each in judged:
            self.failed(each)

    def succeeded(self) -> None:
        self._armed = False
        self.cause = None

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
