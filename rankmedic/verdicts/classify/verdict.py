"""Gives the verdict on one attempt, which is the first entry of the spec that its evidence matches."""

import hashlib
import json
import re
import signal
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rankmedic.model.kinds import Behavior, ExitType, Reaction
from rankmedic.model.verdict import Evidence, Raised, Verdict
from rankmedic.text.redact import MASK, redact
from rankmedic.verdicts.classify.excerpt import excerpt, own_frame, shorten
from rankmedic.verdicts.classify.facts import facts_of
from rankmedic.verdicts.classify.matching import Match, Matcher
from rankmedic.verdicts.classify.shortlist import shortlist_of
from rankmedic.verdicts.logs.ending import Ending, find_ending
from rankmedic.verdicts.logs.tracebacks import LoggedException
from rankmedic.verdicts.spec.model import Entry, Spec

# No exception leads to these, so a traceback before one of them was survived.
_SUDDEN_DEATHS = (signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_INSTALLED = re.compile(r"-packages/(\w+)")
_URL = re.compile(r"""https?://[^\s'"?<>)]{1,300}""")
_PARTICULAR = re.compile(
    r"""(?<!\w)b?(?!'[A-Za-z_]{1,40}'|"[A-Za-z_]{1,40}")(?:'[^']*'|"[^"]*")"""  # quoted data, but not a quoted name
    r"|(?<!\S)(?=\S*[\d/\\]|\S*\w\.\w)\S+"  # a word that holds a number, a path or a file name
    r"|\b[a-f]{6,}\b"
)


def read_ending(evidence: Evidence) -> Ending:
    return find_ending(evidence.log, killed=evidence.signal in _SUDDEN_DEATHS)


def classify(
    evidence: Evidence, spec: Spec, ending: Ending | None = None, *, known: Mapping[str, Verdict] | None = None
) -> Verdict:
    """`known` holds verdicts by signature. A failure with one of these gets that verdict, and so its excerpt too."""
    ending = ending or read_ending(evidence)
    entry, match = _first_match(evidence, ending, spec)
    signature = _signature(entry, ending, match)
    if known and signature in known:
        return known[signature]
    clue = _likeliest_clue(ending) if entry is spec.unknown else None
    fallback = ending.lines[clue.at].text if clue else None
    return Verdict(
        **_kind_of(entry),
        excerpt=excerpt(evidence, ending, match),
        line=shorten(redact(match.line or fallback or evidence.describe_exit() or "no line names a failure").strip()),
        signature=signature,
        **_origin_of(match.raised, evidence),
        spec_entry=(_entry_for(clue) or None) if clue else None,
    )


def as_kind(verdict: Verdict, entry: Entry) -> Verdict:
    """Return the same failure under another entry."""
    return replace(verdict, **_kind_of(entry), signature=verdict.signature.replace(verdict.phrase, entry.phrase, 1))


def _kind_of(entry: Entry) -> dict[str, Any]:
    names = ("code", "phrase", "type", "behavior", "reaction", "needs", "causer", "reason", "solution")
    return {name: getattr(entry, name) for name in names}


def _origin_of(raised: LoggedException | None, evidence: Evidence) -> dict[str, Any]:
    """Return the library that raised the deciding exception, and the HTTP request that it tells of."""
    if raised is None:
        return {}
    name = raised.type.rpartition(".")[2]
    seen = next((each for each in evidence.raised if each.name == name), Raised(name))
    installed = _INSTALLED.search(raised.frames[-1].path) if raised.frames else None
    status = min(facts_of(raised, seen).statuses, default=None)
    url = _URL.search(raised.message)
    return {
        "library": redact(seen.library or installed[1]) if installed else None,
        "http_status": status,
        "request": (seen.request or (url and redact(url[0]))) if status else None,
    }


def _likeliest_clue(ending: Ending) -> LoggedException | None:
    return next((clue for clue in ending.clues if clue.is_error), ending.clues[0] if ending.clues else None)


def _first_match(evidence: Evidence, ending: Ending, spec: Spec) -> tuple[Entry, Match]:
    if spec.catch_all and evidence.exit_code is not None:
        return spec.find(evidence.exit_code) or spec.unknown, Match()
    plain = _matching(Matcher(evidence, ending), spec)
    if plain and (plain[0].reaction is not Reaction.RETRY_TO_MAX or plain[0].phrase in spec.own):
        return plain
    if not plain and ending.finished and not ending.has_error and evidence.describe_exit() is None:
        return spec.find("SUCCEEDED") or spec.unknown, Match()
    # Weaker evidence may earn a rank more retries, but it never costs it the one that an unknown failure gets.
    weaker = ending if ending.has_error else replace(ending, clues=(*ending.clues, *ending.survived))
    found = _matching(Matcher(evidence, weaker, with_bases=True), spec) if weaker.clues else None
    is_safe = found and (found[0].reaction is not Reaction.NEVER_RETRY or found[0].needs or found[0].phrase in spec.own)
    return found if found and is_safe else plain or (spec.unknown, Match())


def _matching(matcher: Matcher, spec: Spec) -> tuple[Entry, Match] | None:
    matches = ((entry, matcher.first(entry.pattern)) for entry in matcher.candidates(shortlist_of(spec)))
    return next(((entry, match) for entry, match in matches if match), None)


def _entry_for(clue: LoggedException) -> str:
    """Write an entry that matches this error, whatever file, number or quoted value it names."""
    if clue.message.startswith("rankmedic: "):  # our own line on the exit status, which any failure has
        return ""
    stretches = [part.strip() for part in _PARTICULAR.split(redact(clue.message.partition("\n")[0][:300]))]
    words = max((part for each in stretches for part in each.split(MASK)), key=len).strip()[:80]
    name = re.sub(r"\W", "", clue.type.rpartition(".")[2], flags=re.ASCII)
    keys = {"exception": name, "message": re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", words) if len(words) >= 6 else ""}
    pattern = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items() if value)
    phrase = "_".join(re.findall("[A-Z][a-z]+", name) or re.findall("[A-Za-z]{3,}", words)[:4]).upper()[:60]
    lines = [
        "entries:",
        f"  - code: {1000 + zlib.crc32(pattern.encode()) % 9000}",
        f"    phrase: {phrase or 'OWN_FAILURE'}",
        "    reaction: ALWAYS_RETRY  # or NEVER_RETRY, if a person must change something",
        f"    pattern: {{{pattern}}}",
    ]
    return "\n".join(lines) if pattern else ""


def _signature(entry: Entry, ending: Ending, match: Match) -> str:
    """Names the group of ranks that one fix cures: a transient or resource kind, or else one error at one place."""
    raised = match.raised or (ending.clues[0] if ending.has_error and match.line is None else None)
    is_transient = entry.behavior in (Behavior.TRANSIENT_NORMAL, Behavior.TRANSIENT_CONFLICT)
    if raised is None or entry.needs or is_transient or entry.type is ExitType.USER_STOP:
        return entry.phrase
    frame = own_frame(ending)
    words = re.sub(r"(?:#\W*)+", "#", _PARTICULAR.sub("#", raised.message.partition("\n")[0][:300]))
    place = f"{frame.path.rpartition('/')[2]}:{frame.function}" if frame else ""
    digest = hashlib.sha256(f"{raised.type}\n{words}\n{place}".encode()).hexdigest()
    return f"{entry.phrase}:{digest[:12]}"
