"""Gives the verdict on one attempt, which is the first entry of the spec that its evidence matches."""

import hashlib
import re
import signal

from rankmedic.model.kinds import Behavior
from rankmedic.model.verdict import Evidence, Verdict
from rankmedic.text.redact import redact
from rankmedic.verdicts.classify.excerpt import excerpt, own_frame, shorten
from rankmedic.verdicts.classify.matching import Match, Matcher
from rankmedic.verdicts.classify.shortlist import shortlist_of
from rankmedic.verdicts.logs.ending import Ending, find_ending
from rankmedic.verdicts.spec.model import Entry, Spec

# No exception leads to these, so a traceback before one of them was survived.
_SUDDEN_DEATHS = (signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_PARTICULAR = re.compile(
    r"""(?<!\w)b?(?!'[A-Za-z_]{1,40}'|"[A-Za-z_]{1,40}")(?:'[^']*'|"[^"]*")"""  # quoted data, but not a quoted name
    r"|(?<!\S)(?=\S*[\d/\\]|\S*\w\.\w)\S+"  # a word that holds a number, a path or a file name
    r"|\b[a-f]{6,}\b"
)


def read_ending(evidence: Evidence) -> Ending:
    return find_ending(evidence.log, killed=evidence.signal in _SUDDEN_DEATHS)


def classify(evidence: Evidence, spec: Spec, ending: Ending | None = None) -> Verdict:
    ending = ending or read_ending(evidence)
    entry, match = _first_match(evidence, ending, spec)
    fallback = ending.lines[ending.clues[0].at].text if ending.clues and entry is spec.unknown else None
    return Verdict(
        code=entry.code,
        phrase=entry.phrase,
        type=entry.type,
        behavior=entry.behavior,
        reaction=entry.reaction,
        needs=entry.needs,
        causer=entry.causer,
        reason=entry.reason,
        solution=entry.solution,
        excerpt=excerpt(evidence, ending, match),
        line=shorten(redact(match.line or fallback or evidence.describe_exit() or "no line names a failure").strip()),
        signature=_signature(entry, ending, match),
    )


def _first_match(evidence: Evidence, ending: Ending, spec: Spec) -> tuple[Entry, Match]:
    if spec.catch_all and evidence.exit_code is not None:
        return spec.find(evidence.exit_code) or spec.unknown, Match()
    matcher = Matcher(evidence, ending)
    for entry in matcher.candidates(shortlist_of(spec)):
        if match := matcher.first(entry.pattern):
            return entry, match
    if ending.finished and not ending.clues and evidence.describe_exit() is None:
        return spec.find("SUCCEEDED") or spec.unknown, Match()
    return spec.unknown, Match()


def _signature(entry: Entry, ending: Ending, match: Match) -> str:
    """Names the group of ranks that one fix cures: a transient or resource kind, or else one error at one place."""
    raised = match.raised or (ending.clues[0] if ending.clues and match.line is None else None)
    if raised is None or entry.needs or entry.behavior in (Behavior.TRANSIENT_NORMAL, Behavior.TRANSIENT_CONFLICT):
        return entry.phrase
    frame = own_frame(ending)
    words = re.sub(r"(?:#\W*)+", "#", _PARTICULAR.sub("#", raised.message.partition("\n")[0][:300]))
    place = f"{frame.path.rpartition('/')[2]}:{frame.function}" if frame else ""
    digest = hashlib.sha256(f"{raised.type}\n{words}\n{place}".encode()).hexdigest()
    return f"{entry.phrase}:{digest[:12]}"
