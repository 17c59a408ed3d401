"""Removes secrets from text. Every pattern takes linear time, and redacting twice changes nothing."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise

MASK = "[redacted]"
MIN_SECRET = 8
"""Shorter values of secret variables are words like `true`, which would garble a log."""

_NAME = (
    r"(?:secret(?:[_-]?(?:access[_-]?)?key)?|passw(?:or)?d|passphrase|pwd|token|credentials?"
    r"|(?:api|access|account|private|secret)[_-]?key(?:[_-]?id)?|signature)"
)
_SECRET_VARIABLE = re.compile(rf"(?i)(?:{_NAME}|webhook(?:_url)?|_key|_auth_string)$")

# Each pair is a word that the text must hold in lower case, and a pattern whose group `s` is the secret.
_PATTERNS = tuple(
    (words.split(), re.compile(pattern))
    for words, pattern in (
        ("private", r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<s>.+?)(?=-----END|\Z)"),
        ("akia asia abia acca", r"(?<![A-Z0-9])(?P<s>(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16})"),
        ("hf_ api_org_", r"(?<![A-Za-z0-9])(?P<s>(?:hf|hf_oauth|api_org)_[A-Za-z0-9]{20,})"),
        ("xox xapp-", r"(?P<s>(?:xox[a-z]|xapp)-[A-Za-z0-9-]{8,})"),
        ("hooks.slack", r"hooks\.slack(?:-gov)?\.com/\w{1,20}/(?P<s>[\w/-]+)"),
        ("/services/t", r"/services/(?P<s>T[A-Z0-9]{1,20}/B[A-Z0-9]{1,20}/\w+)"),
        ("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"(?P<s>(?:gh[pousr]|github_pat)_\w{20,})"),
        ("sk- glpat- pnu_ pnb_", r"(?<![\w-])(?P<s>(?:sk-|glpat-|pn[ub]_)[\w-]{20,})"),
        ("aiza ya29.", r"(?P<s>AIza[\w-]{35}|ya29\.[\w.-]{20,})"),
        ("eyj", r"(?<![\w-])(?P<s>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
        ("bearer", r"(?i)\bbearer +(?!token|auth|scheme)(?P<s>[\w.~+/=-]{6,})"),
        ("authorization", r"(?i)authorization['\"]? ?[:=] ?b?['\"]?(?:basic|token|aws|sharedkey) +(?P<s>[\w.~+/=:-]+)"),
        ("@", r"://[^\s:/@]{0,200}:(?P<s>(?!\d{1,5}/)[^\s'\"]{1,300})@(?=[\w\[])"),
        ("sig= key= policy= key-pair-id=", r"(?i)[?&;](?:sig|key|policy|key-pair-id)=(?P<s>[^\s&'\"<>]+)"),
        (
            "secret passw passphrase pwd token credential key signature",
            rf"(?i){_NAME}(?:\\?['\"])?(?: ?= ?|: ?| => )b?\\?(?P<q>['\"])(?P<s>(?:(?!\\?(?P=q))[^\n]){{1,3000}})",
        ),
        (
            "secret passw passphrase pwd token credential key signature",
            # After a colon, prose is likelier than a value: "Invalid token: expected a name".
            rf"(?i){_NAME}(?: ?= ?|: (?=[^\s\d]{{0,99}}\d|\S{{16}})(?=\S{{6}}))"
            r"(?!None\b|True\b|False\b|b?\\?['\"]|=)(?P<s>[^\s&'\",;)\[]+)",
        ),
        ("#[", r"#\d{5,12}#\d{1,9}#\[[^\]\n]{0,1000}\](?P<s>[0-9a-f]{16,})"),  # an HTCondor claim id
        ("passw", r"(?im)passw(?:or)?d: (?P<s>[^\s'\"\[]+)$"),
        ("--", rf"(?i)--[a-z-]{{0,20}}{_NAME}(?:', '| +)(?P<s>[^\s'\"\[-][^\s'\"]{{5,}})"),
        # An AWS secret key has no prefix: it is 40 characters of base64, in mixed case, standing alone.
        (
            "",
            r"(?<![\w/+.%-])(?P<s>(?=[\w/+]{40}(?![\w/+.=%-]))(?=(?:[a-z0-9/+]*[A-Z]){8})(?=(?:[A-Z0-9/+]*[a-z]){8})"
            r"(?=[A-Za-z]*[\d/+])[A-Za-z0-9/+]{40})",
        ),
    )
)


def secrets_in(environment: Mapping[str, str]) -> tuple[str, ...]:
    """The values of variables whose names say that they are secret."""
    return tuple(
        environment[name]
        for name in environment
        if name not in ("PWD", "OLDPWD") and _is_secret(name) and not environment[name].startswith("/")
    )


@cache
def _is_secret(name: str) -> bool:
    # An access key id is no secret by itself, and is often a plain word that also names a bucket or a user.
    return bool(_SECRET_VARIABLE.search(name)) and not name.upper().endswith("_ID")


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask what looks like a secret, the given `secrets`, and the secrets of this process's environment."""
    for secret in sorted({*secrets, *secrets_in(os.environ)}, key=len, reverse=True):
        if len(secret) >= MIN_SECRET:
            text = text.replace(secret, MASK)
    lower = text.lower()
    for words, pattern in _PATTERNS:
        if not words or any(word in lower for word in words):
            text = pattern.sub(_mask, text)
    return text


def _mask(match: re.Match[str]) -> str:
    start, end = match.span("s")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def redact_words(words: Iterable[str]) -> list[str]:
    """Redact the words of a command, in which an option's name may be what marks the next word as a secret."""
    pairs = ((before, redact(word)) for before, word in pairwise(["", *words]))
    return [MASK if b.startswith("-") and not redact(f"{b} {word}").endswith(word) else word for b, word in pairs]
