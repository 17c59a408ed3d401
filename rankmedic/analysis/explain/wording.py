"""Renders an explanation as sentences, and as JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rankmedic.analysis.explain.records import BlamedWork, Condition, Counts, Explanation, Finding, Reason
from rankmedic.text.words import count, duration, some

CAVEAT = "A finding is an association, not proof of a cause."
NAMES = 5

_LEFT_OUT = {
    Reason.ID: "Left out as ids: {}.",
    Reason.OUTCOME: "Left out as part of the outcome: {}.",
    Reason.SEPARATES: "Left out for matching the outcome too well to be anything else: {}. "
    "If it is known before a job runs, it may be the cause: name it with --keep.",
    Reason.IGNORED: "Left out by --ignore: {}.",
}


def as_json(explanation: Explanation) -> dict[str, Any]:
    fields = asdict(explanation)
    for finding, record in zip(fields["findings"], explanation.findings, strict=True):
        finding.update(finding.pop("counts"), text=rule_line(record))
    return {"findings": fields.pop("findings"), **fields, "caveat": CAVEAT}


def headline(explanation: Explanation) -> str:
    has_retries = explanation.attempts > explanation.total
    retried = f" at least once, in {explanation.attempts:,} attempts" if has_retries else ""
    return f"{explanation.failed:,} of {count(explanation.total, explanation.noun)} failed{retried}."


def no_finding(explanation: Explanation) -> str:
    if not explanation.total:
        return f"No {explanation.noun} has failed or succeeded, so there is nothing to compare."
    if not explanation.failed:
        return "There is no failure to explain."
    if explanation.failed == explanation.total:
        return f"No {explanation.noun} succeeded at once, so there is nothing to compare the failures with."
    if not explanation.properties:
        return f"No property differs between the {explanation.noun}s, so there is nothing to compare."
    return f"No property goes with failure more than chance would allow. Compared: {some(explanation.properties, 20)}."


def rule_line(finding: Finding) -> str:
    return f"{' and '.join(map(_condition, finding.conditions))}: {_counts(finding.counts)}"


def detail_lines(finding: Finding, noun: str) -> Iterator[str]:
    if _differ(finding.counts, finding.unexplained):
        yield f"Without the {noun}s of better findings: {_counts(finding.unexplained)}."
    if finding.hosts > 1:
        yield f"These {noun}s ran on {finding.hosts:,} hosts."
    if finding.kinds:
        yield f"The failures: {some((f'{kind} ({number:,})' for kind, number in finding.kinds.items()), 3)}."
    if finding.alike:
        yield f"The same {noun}s, or nearly: {some(map(_condition, finding.alike), NAMES)}."


def retry_lines(explanation: Explanation) -> Iterator[str]:
    """Yields one sentence for each kind of evidence from retries, however many hosts or files it names."""
    noun, holes = explanation.noun, explanation.black_holes
    if holes:
        fastest, slowest = (duration(pick(hole.seconds for hole in holes)) for pick in (min, max))
        yield (
            f"{'Black hole' if len(holes) == 1 else 'Black holes'}: {some((hole.host for hole in holes), NAMES)} "
            f"failed {sum(hole.failed for hole in holes):,} of {count(sum(hole.total for hole in holes), noun)}, "
            f"typically after {fastest if fastest == slowest else f'{fastest} to {slowest}'}, "
            f"where a success takes {duration(holes[0].usual_seconds)}."
        )
    if hosts := explanation.blamed_hosts:
        yield (
            f"Retries blame the {'host' if len(hosts) == 1 else 'hosts'} {some((h.host for h in hosts), NAMES)}: "
            f"{count(sum(h.recovered_elsewhere for h in hosts), 'failure')} there ended in success on another host, "
            f"and {count(sum(h.succeeded_there for h in hosts), noun)} succeeded there."
        )
    if explanation.blamed_files:
        yield _blame("file", explanation.blamed_files)
    if explanation.blamed_jobs:
        yield _blame(noun, explanation.blamed_jobs)


def note_lines(explanation: Explanation) -> Iterator[str]:
    yield from explanation.notes
    for reason, template in _LEFT_OUT.items():
        if names := [name for name, why in explanation.left_out.items() if why is reason]:
            yield template.format(some(names))


def _blame(noun: str, blamed: Sequence[BlamedWork]) -> str:
    if len(blamed) == 1:
        hosts = some(blamed[0].hosts, NAMES)
        return f"Retries blame the {noun} {blamed[0].name}: it failed on {hosts}, where other work succeeds."
    names = some((work.name for work in blamed), NAMES)
    return f"Retries blame the {noun}s {names}: each failed on two or more hosts where other work succeeds."


def _condition(condition: Condition) -> str:
    value = condition.value
    bare = isinstance(value, str) and re.fullmatch(r"\S+", value)
    return f"{condition.property} {condition.op} {value if bare else json.dumps(value, ensure_ascii=False)}"


def _counts(counts: Counts) -> str:
    elsewhere = _percent(counts.failed_elsewhere, counts.total_elsewhere)
    return (
        f"{counts.failed:,} of {counts.total:,} failed, against {elsewhere} elsewhere "
        f"({counts.failed_elsewhere:,} of {counts.total_elsewhere:,})"
    )


def _differ(whole: Counts, part: Counts) -> bool:
    """Tells whether two counts differ by enough to change what a reader makes of the rule."""
    elsewhere = [counts.failed_elsewhere / counts.total_elsewhere for counts in (whole, part)]
    return part.failed < 0.8 * whole.failed or part.total < 0.8 * whole.total or elsewhere[0] - elsewhere[1] > 0.05


def _percent(part: int, whole: int) -> str:
    """Formats a percentage so that rounding never turns a few into none, nor most into all."""
    percent = 100 * part / whole
    if 0 < percent < 0.1:
        return "under 0.1%"
    if 99 < percent < 100:
        return "over 99%"
    return f"{percent:.1f}%" if 0 < percent < 0.95 else f"{percent:.0f}%"
