"""Removes secrets from text. Every pattern takes linear time, and redacting twice changes nothing."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

from rankmedic.text.secrets import is_secret, secrets_among, spellings

MASK = "[redacted]"
_SHORT = 300

_NAME = (
    r"(?:secret(?:[_-]?(?:access[_-]?)?key)?|passw(?:or)?d|passphrase|pwd|[_-]pass|[_-]pw|token|credentials?"
    r"|(?:api|access|account|private|secret)[_-]?key(?:[_-]?id)?|signature)"
)

# Each pair is a word that the text must hold in lower case, and a pattern whose group `s` is the secret.
_PATTERNS = tuple(
    (words.split(), pattern)
    for words, pattern in (
        ("private", r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<s>.+?)(?=-----END|\Z)"),
        ("akia asia abia acca", r"(?<![A-Z0-9])(?P<s>(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16})"),
        ("hf_ api_org_", r"(?<![A-Za-z0-9])(?P<s>(?:hf|hf_oauth|api_org)_[A-Za-z0-9]{20,})"),
        ("xox xapp-", r"(?P<s>(?:xox[a-z]|xapp)-[A-Za-z0-9-]{8,})"),
        ("hooks.slack", r"hooks\.slack(?:-gov)?\.com/\w{1,20}/(?P<s>[\w/-]+)"),
        ("/services/t", r"/services/(?P<s>T[A-Z0-9]{1,20}/B[A-Z0-9]{1,20}/\w+)"),
        ("/webhooks/", r"/api(?:/v\d{1,2})?/webhooks/\d{5,30}/(?P<s>[\w-]{20,})"),  # Discord
        ("bot", r"\bbot\d{5,16}(?::|%3A)(?P<s>[\w-]{30,})"),  # Telegram
        ("code=", r"(?:\.azurewebsites\.net|/api)/[^\s?'\"]{0,300}\?(?:[^\s'\"]{0,300}&)?code=(?P<s>[\w%+/=-]{20,})"),
        (
            "gsk_ xai- pplx- r8_ nvapi- tgp_v1_ fw_ csk- lsv2_ pcsk_ tvly- wandb_v1_",
            r"(?<![\w-])(?P<s>(?:gsk_|xai-|pplx-|r8_|nvapi-|tgp_v1_|fw_|csk-|lsv2_|pcsk_|tvly-|wandb_v1_)"
            r"(?=[\w-]{0,20}[A-Za-z0-9]{16})[\w-]{20,})",
        ),
        ("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"(?P<s>(?:gh[pousr]|github_pat)_\w{20,})"),
        ("sk- glpat- pnu_ pnb_", r"(?<![\w-])(?P<s>(?:sk-|glpat-|pn[ub]_)[\w-]{20,})"),
        ("aiza ya29.", r"(?P<s>AIza[\w-]{35}|ya29\.[\w.-]{20,})"),
        ("eyj", r"(?<![\w-])(?P<s>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
        ("bearer", r"(?i)\bbearer +(?!token|auth|scheme)(?P<s>[\w.~+/=-]{6,})"),
        ("authorization", r"(?i)authorization['\"]? ?[:=] ?b?['\"]?(?:basic|token|aws|sharedkey) +(?P<s>[\w.~+/=:-]+)"),
        ("@", r"://[^\s:/@]{0,200}:(?P<s>(?!\d{1,5}/)[^\s'\"]{1,300})@(?=[\w\[])"),
        ("sig= key= policy= key-pair-id=", r"(?i)[?&;](?:sig|key|policy|key-pair-id)=(?P<s>[^\s&'\"<>]+)"),
        (
            "secret pass pw token credential key signature",
            rf"(?i){_NAME}(?:\\?['\"])?(?: ?= ?|: ?| => )b?\\?(?P<q>['\"])(?P<s>(?:(?!\\?(?P=q))[^\n]){{1,3000}})",
        ),
        (
            "secret pass pw token credential key signature",
            # After a colon, prose is likelier than a value: "Invalid token: expected a name".
            rf"(?i){_NAME}(?: ?= ?|: (?=[^\s\d]{{0,99}}\d|\S{{16}})(?=\S{{6}}))"
            r"(?!None\b|True\b|False\b|b?\\?['\"]|=)(?P<s>(?:[^\s&'\",;)\[]|[;,](?![\w ]{1,30}=)(?=[^\s'\"]))+)",
        ),
        ("@", r"://(?!git@)(?P<s>[\w.~%+-]{16,300})@(?=[\w\[])(?![\w.]*\.core\.windows)"),
        ("@", r"://(?!localhost:)[^\s:/@.]{1,60}:(?P<s>\d{1,5}/[^\s'\"@/]{1,100})@(?=[\w\[])"),
        (
            "curl --user",
            r"(?:curl\b[^\n]{0,500}? '?-u|--(?:proxy-)?user)(?:', '| +|=)?['\"]?[^\s:'\"]{1,100}:(?P<s>[^\s'\"]+)",
        ),
        ("mysql maria", r"(?:mysql|maria)\w*\b[^\n]{0,500}?[ ']-p(?P<s>[^\s'\"]+)"),
        ("sshpass", r"sshpass(?:', '| )-p(?:', '| +)?['\"]?(?P<s>[^\s'\"]+)"),
        ("cookie", r"(?i)\bcookie['\"]?[:,] ?b?['\"]?(?=[\w.-]+=)(?P<s>[^\n'\"]{1,3000})"),
        ("auth", r"(?i)auth ?[=:(] ?\(?b?['\"][^'\"\n]{0,200}['\"], ?b?(?P<q>['\"])(?P<s>[^'\"\n]{1,300})(?P=q)"),
        (
            "key token secret passw authorization",
            rf"(?i)\(b?['\"][\w-]{{0,30}}(?:{_NAME}|authorization)['\"], ?b?['\"](?P<s>[^'\"\n]{{1,3000}})",
        ),
        (
            "npm_ pypi- dapi _live_ sg. dop_v1",
            r"(?<![\w-])(?P<s>(?:npm_|pypi-Ag|dapi|[sr]k_live_|SG\.|dop_v1_)[\w.-]{24,})",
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


_compiled = cache(re.compile)  # on first use, because every process imports this module and needs few of the patterns


def redact(text: str) -> str:
    """Mask the secrets that this process knows, and what looks like one."""
    return (_remembered if len(text) <= _SHORT else _redacted)(text, spellings())


def without_known_secrets(text: str) -> str:
    """Mask only the secrets that this process knows. That is quick, and changes nothing else."""
    return without(spellings(), text)


def without(secrets: Iterable[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def _redacted(text: str, secrets: tuple[str, ...]) -> str:
    text = without(secrets, text)
    lower = text.lower()
    for words, pattern in _PATTERNS:
        if not words or any(word in lower for word in words):
            text = _compiled(pattern).sub(_mask, text)
    return text


_remembered = lru_cache(maxsize=2048)(_redacted)  # the same folders are named again and again


def _mask(match: re.Match[str]) -> str:
    start, end = match.span("s")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def redact_words(words: Sequence[str]) -> list[str]:
    """Redact the words of a command, in which one word may be what marks the next as a secret."""
    secrets = sorted(filter(None, secrets_among(words)), key=len, reverse=True)
    is_mysql = any("mysql" in word for word in words[:1])
    return [f"-p{MASK}" if is_mysql and re.match("-p.", word) else _without(secrets, word) for word in words]


def redact_values(named: Mapping[str, object]) -> dict[str, str]:
    return {name: MASK if is_secret(name, str(value)) else redact(str(value)) for name, value in named.items()}


def _without(secrets: Iterable[str], word: str) -> str:
    ending = next((secret for secret in secrets if re.search(rf"(?:^|[=: ]){re.escape(secret)}$", word)), "")
    return redact(word.removesuffix(ending) + MASK * bool(ending))
