"""The secret values that this process knows: those of its environment, and those that it was told of."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cache, lru_cache
from urllib.parse import quote, quote_plus, unquote

MIN_SECRET = 6
"""Masking a shorter value wherever it stands would garble the text."""

NOTIFY_URL = "RANKMEDIC_NOTIFY_URL"

_TELLING = re.compile(
    r"(?:^|_)(?:[a-z0-9]*(?:secret|passw(?:or)?d|passphrase|token|apikey)|pass|pw|pwd|credentials?|webhook|cookie"
    r"|auth(?:orization)?|(?:api|access|account|private|signing|encryption|license|master|sas|subscription)_key)"
    r"\d*(?=_|$)"
)
_STILL_THE_SECRET = re.compile(r"(?:_(?:key|url|string|header|value))?(?:_?\d+|_(?:prod|dev|old|new|ro|rw|b64))?")
_OTHER_KEY = re.compile(r"(?:^|_)key\d*(?:_|$)")
_NOT_SECRET = re.compile(
    r"^(?:old)?pwd$|_(?:id|file|path|dir|name|sock|endpoint|uri|host|model|type|method|mode|column|field|pattern)$"
    r"|(?:^|_)(?:eos|bos|pad|unk|sep|cls|mask|stop|max|min|num|per)_token(?:_|$)"
)
_PLAIN_VALUE = re.compile(
    r"(?i)true|false|none|null|enabled|disabled|default|password|required|optional|<[\w|/]+>|\[[a-z]+\]"
)
_WORD_OR_NUMBER = re.compile(r"[a-z_-]{1,15}|[\d.]+")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{16,}")
_DATED = re.compile(r"20\d\d[-/_]\d\d")
_SCHEME = re.compile(r"(?i)^(?:bearer|basic|token) +")
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:(?!\d+/)([^\s@]+)@")

_told: set[str] = set()


class _Kind(Enum):
    SECRET = auto()
    LIKELY = auto()
    """Another word follows the telling one, as in `API_TOKEN_EU` and `TOKEN_LIMIT`."""
    KEY = auto()


def remember_secrets(values: Iterable[str | None]) -> None:
    _told.update(value for value in values if value)


def told_secrets() -> tuple[str, ...]:
    return tuple(sorted(_told))


def is_secret(name: str, value: str) -> bool:
    """Judge a variable, a parameter or an option by its name and, where that could be either, by its value."""
    kind, value = _kind_of(name), value.strip()
    if kind is None or not value or _PLAIN_VALUE.fullmatch(value) or (value[0] == "/" and os.path.exists(value)):
        return False
    if kind is _Kind.KEY:
        return bool(_RANDOM.fullmatch(value) and not _DATED.search(value))
    return kind is _Kind.SECRET or not _WORD_OR_NUMBER.fullmatch(value)


def secrets_in(named: Mapping[str, object]) -> tuple[str, ...]:
    texts = [(name, str(value)) for name, value in named.items()]
    passwords = (unquote(found) for _, text in texts if "@" in text for found in _URL_PASSWORD.findall(text))
    values = (_SCHEME.sub("", text.strip()) for name, text in texts if is_secret(name, text))
    return (*values, *passwords, *secrets_of_notify_urls(str(named.get(NOTIFY_URL, ""))))


def secrets_of_notify_urls(urls: str) -> list[str]:
    """Return each URL, and those of its parts that look like tokens, since an error may quote one alone."""
    parts = re.split(r"[\s/:@?&=]+", unquote(urls))
    return [*urls.split(), *(part for part in parts if _RANDOM.fullmatch(part))]


def secrets_among(words: Sequence[str]) -> tuple[str, ...]:
    """Return the secrets of a command line: the values of options such as `--token`, and what curl and mysql take."""
    found: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        option = before if before.startswith("-") and "=" not in before and not word.startswith("-") else ""
        found += secrets_in({name.lstrip("-") if equals else "": value, option.lstrip("-"): word})
        if option in ("-u", "--user", "--proxy-user") or (option in ("-H", "--header") and is_secret_header(word)):
            found.append(word.partition(":")[2].strip().rpartition(" ")[2])
    return tuple(found)


def is_secret_header(header: str) -> bool:
    name, _, value = header.partition(":")
    return is_secret(name, value)


def spellings() -> tuple[str, ...]:
    """Return every known secret in each way that a log may spell it, the longest first."""
    # Decoding the whole environment for each call would be most of the cost of redacting a short text.
    return _spellings(tuple(getattr(os.environ, "_data", os.environ).items()), len(_told))


@lru_cache(maxsize=1)
def _spellings(*_state: object) -> tuple[str, ...]:
    return spellings_of((*secrets_in(os.environ), *_told))


def spellings_of(secrets: Iterable[str]) -> tuple[str, ...]:
    known = (secret for secret in secrets if not _PLAIN_VALUE.fullmatch(secret))
    found = {form for secret in known if len(secret) >= MIN_SECRET for form in _forms(secret)}
    return tuple(sorted(found, key=len, reverse=True))


def _forms(secret: str) -> Iterator[str]:
    data = os.fsencode(secret)
    yield from (
        secret,
        quote(data, safe=""),
        quote(data),
        quote_plus(data),
        repr(secret)[1:-1],
        json.dumps(secret)[1:-1],
    )
    yield base64.b64encode(data).decode().rstrip("=")
    yield from (line for line in secret.splitlines() if len(line) >= 16 and not line.startswith("-----"))


@cache
def _kind_of(name: str) -> _Kind | None:
    plain = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if _NOT_SECRET.search(plain):
        return None
    if telling := list(_TELLING.finditer(plain)):
        word, rest = telling[-1][0], plain[telling[-1].end() :]
        is_plain = _STILL_THE_SECRET.fullmatch(rest) or word.endswith("key") or "passw" in word
        return _Kind.SECRET if is_plain else _Kind.LIKELY
    return _Kind.KEY if _OTHER_KEY.search(plain) else None
