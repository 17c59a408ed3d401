"""Holds a spec's patterns against the evidence of one attempt."""

from dataclasses import dataclass
from functools import cache

from rankmedic.model.verdict import Evidence
from rankmedic.verdicts.classify.facts import ExceptionFacts, facts_of
from rankmedic.verdicts.classify.shortlist import Feature, Shortlist
from rankmedic.verdicts.logs.ending import Ending
from rankmedic.verdicts.logs.tracebacks import LoggedException
from rankmedic.verdicts.spec.model import Entry, Pattern, compiled


@dataclass(frozen=True, slots=True)
class Match:
    """Records why a pattern held: the exception and the line that decided, where there are such."""

    raised: LoggedException | None = None
    line: str | None = None
    at: int | None = None


class Matcher:
    def __init__(self, evidence: Evidence, ending: Ending, *, with_bases: bool = False) -> None:
        self._evidence, self._ending = evidence, ending
        seen = {each.name: each for each in evidence.raised}
        self._exceptions = [
            facts_of(e, seen.get(e.type.rpartition(".")[2]), with_bases=with_bases) for e in ending.clues
        ]
        self._final_lines = "\n".join(ending.lines[index].text for index in ending.final_lines).encode()
        self._seconds = evidence.seconds if evidence.seconds is not None else ending.seconds
        # A death by signal also counts under the code that a shell would give it.
        self._exit_codes = {evidence.exit_code, evidence.signal + 128 if evidence.signal else None}

    def candidates(self, shortlist: Shortlist) -> list[Entry]:
        features: list[Feature] = [("signal", self._evidence.signal), ("scheduler_state", self._evidence.state)]
        features += (("exit_code", code) for code in self._exit_codes)
        texts = {self._final_lines}
        for facts in self._exceptions:
            texts |= {facts.message, facts.prose}
            for key, values in (("exception", facts.names), ("errno", facts.errnos), ("http_status", facts.statuses)):
                features += ((key, value) for value in values)
        return shortlist.entries(features, texts)

    def first(self, patterns: tuple[Pattern, ...]) -> Match | None:
        """Returns a match of one of the patterns, preferring one that points at a line."""
        found = None
        for pattern in patterns:
            match = self._match(pattern)
            if match and match.line:
                return match
            found = found or match
        return found

    def _match(self, pattern: Pattern) -> Match | None:
        if not self._exit_fits(pattern):
            return None
        matches: list[Match | None] = []
        if pattern.exception or pattern.errno or pattern.http_status or pattern.message:
            if not (match := next(filter(None, (self._fits(pattern, facts) for facts in self._exceptions)), None)):
                return None
            matches.append(match)
        if pattern.log:
            matches.append(self._logged(pattern.log))
        if pattern.any:
            matches.append(self.first(pattern.any))
        matches += map(self._match, pattern.all)
        if None in matches or (pattern.none and self.first(pattern.none)):
            return None
        return next((match for match in matches if match and match.line), Match())

    def _exit_fits(self, pattern: Pattern) -> bool:
        evidence = self._evidence
        return (
            (not pattern.exit_code or not self._exit_codes.isdisjoint(pattern.exit_code))
            and (not pattern.signal or evidence.signal in pattern.signal)
            and (not pattern.scheduler_state or evidence.state in pattern.scheduler_state)
            and (pattern.ran_for is None or self._seconds >= pattern.ran_for)
        )

    def _fits(self, pattern: Pattern, facts: ExceptionFacts) -> Match | None:
        if (
            (pattern.exception and facts.names.isdisjoint(_lowered(pattern.exception)))
            or (pattern.errno and facts.errnos.isdisjoint(pattern.errno))
            or (pattern.http_status and facts.statuses.isdisjoint(pattern.http_status))
        ):
            return None
        line = self._ending.lines[facts.raised.at].text
        if pattern.message:
            # A pattern that names the exception knows what its message holds.
            text = facts.message if pattern.exception else facts.prose
            if (number := _line_number(pattern.message, text)) is None:
                return None
            line = facts.raised.message.split("\n")[number] if number else line
        return Match(facts.raised, line, facts.raised.at)

    def _logged(self, regexes: tuple[str, ...]) -> Match | None:
        if (number := _line_number(regexes, self._final_lines)) is None:
            return None
        at = self._ending.final_lines[number]
        return Match(None, self._ending.lines[at].text, at)


@cache
def _lowered(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(str.lower, names))


def _line_number(regexes: tuple[str, ...], text: bytes) -> int | None:
    if text:
        for regex in regexes:
            if found := compiled(regex).search(text):
                return text.count(b"\n", 0, found.start())
    return None
