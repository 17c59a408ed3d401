"""Extracts what patterns can match in one exception: its names, errno, HTTP status and message."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus

from rankmedic.model.verdict import Raised
from rankmedic.verdicts.classify.errnos import errnos_named_in
from rankmedic.verdicts.logs.tracebacks import Frame, LoggedException

# The messages of these quote the program's data, and never describe the platform.
_ABOUT_DATA = frozenset(
    {"AssertionError", "AttributeError", "IndexError", "KeyError", "NameError", "TypeError", "UnboundLocalError"}
)
_QUOTES_DATA = frozenset({"ValueError", "ValidationError", "UnicodeEncodeError", "FileNotFoundError"})
_QUOTED = re.compile(r"""(?<![\w(])b?(?:'[^'\n]*'|"[^"\n]*")""")
_ERRNO = re.compile(r"\[Errno (-?\d{1,4})\]|\(os error (\d{1,3})\)|\b\w+Error\((\d{1,3}), ['\"]|\[errno (\d{1,3})\]")
_PHRASES = {str(each.value): each.phrase.lower() for each in HTTPStatus}
_BEFORE_WORDS = re.compile(r"\b([45]\d\d)(?=\W{1,3}(\w.{0,40}))")
_STATUS = re.compile(
    r"\b([1-5]\d\d) (?:Client|Server) Error"  # requests
    r"|(?:Client|Server) error '([45]\d\d) "  # httpx
    r"|\bHTTP(?:/[\d.]+| Error| error| [Ss]tatus(?: code)?)?[ :=]+\(?([45]\d\d)\b"  # urllib and others
    r"|\b(?:[Ss]tatus(?:[ _]?[Cc]ode)?|[Ee]rror code|[Rr]esponse(?: code)?)['\"]?[ :=(]+([45]\d\d)\b"
    r"|An error occurred \(([45]\d\d)\)"  # botocore, for a response with no body
    r"|^([45]\d\d)(?:, message=| (?:GET|POST|PUT|PATCH|DELETE|HEAD) | (?:Forbidden|Unauthorized|Too Many|Service Unav))"
    r"|^\w*(?:Error|Exception)\(([45]\d\d)[,)]|^\(([45]\d\d)\)$|^\[([45]\d\d)\] "  # elasticsearch, kubernetes
    r"|\b(?:[Uu]nexpected [Rr]esponse|[Cc]ode|http_?status)['\"]?[:=] ?([45]\d\d)\b(?![.:]\w)"
    r"|<title>(?:Error )?([45]\d\d) "  # an error page
    r"|too many ([45]\d\d) error responses"  # urllib3
    r"|returned error: ([45]\d\d)\b|\bERROR ([45]\d\d): "  # curl and git, and wget
    r"|(?i:status was|respon(?:ded|se)(?: with)?|(?:server|service|request) returned|success)\W{1,4}([45]\d\d)\b"
    r"|HTTP status (?:client|server) error \(([45]\d\d)",  # reqwest
    re.MULTILINE,
)
_OF_A_REQUEST = re.compile(
    r"(?i:http|status|respon[sd]|request|server|service|upstream|gateway|endpoint|registry|remote|handshake|\bapi"
    r"|\burl\b|returned|replied|answered|failed [\[(]|download|upload|fetch)|\b(?:GET|PUT|POST|HEAD|PATCH|DELETE)\b"
)
_RESPONSE_OBJECT = re.compile(r"<Response \[([45]\d\d)\b")
_URL = re.compile(r"""\w+://[^\s'"]*[^\s'":,)]""")
_ALONE = re.compile(r"(?<![\w./-])(?<!\w[:,])[45]\d\d(?![\w/%-]|[.:,]\d)|(?<=[\"e]:)[45]\d\d\b")
_MEASURE_BEFORE = re.compile(
    r"(?i)(?<![a-z])(?:line|port|row|record|col(?:umn)?|char|size|length|limit|max\w*|min\w*|count|index|offset"
    r"|position|rank|step|pid|id|batch|page|shard|part|time_?out|expected|of|than|exceeds?|after|at|most|least|only)"
    r"\W{0,3}(?:is )?$"
)
_UNIT = re.compile(r"(?i) ?(?:m?s|sec|min|[kmgt]i?b|of|(?!status|error|response|access|is\b|was\b|has\b)[a-z]+s)\b")
# The exit status of a program, with its name where the line gives it.
_EXITS = re.compile(
    r"\b(curl)(?:: \(|Code: )(\d+)|^(rsync) error: .*\(code (\d+)\)"
    r"|(?:Command '\[?'?|Command failed: |^rankmedic: )(?:\S*/)?([\w.-]+)\b.*(?:exit|exited with) (?:status|code) (\d+)"
    r"|()(?:exit(?:ed with)?(?: exit)? (?:status|code)\W{1,3}|\*\*\* .* Error )(\d+)\b",
    re.MULTILINE,
)
_SQLSTATE = re.compile(
    r"(?i:sql ?state)\W{1,4}(\d[0-9A-Z])[0-9A-Z]{3}\b|\bERROR: +(\d[0-9A-Z])[0-9A-Z]{3}:|\bERROR \d+ \((\d\w)\w{3}\)"
)
_HTTP_CLIENTS = re.compile(r"-packages/(?:requests|httpx2?|aiohttp|urllib3)/")
_READS_A_RESPONSE = re.compile(r"\.json\(\)|urlopen|\bresp(?:onse)?\b")
# A class of the user's own often says in its name what it is.
_NAMED_AS = {
    "TimeoutError": "Time[Oo]ut(?:Error|Exception)$",
    "ConnectionError": "(?:Connect(?:ion)?|Socket|Network)(?:Lost|Failed|Closed|Reset)?(?:Error|Exception)$",
    "RateLimitError": "RateLimit|Throttl|TooManyRequests",
    "OverloadedError": "Overload|Busy(?:Error|Exception)?$",
    "TransientError": "Transient|Temporar|(?<!Non)(?<!Not)Retr[yi]able|ServiceUnavailable",
}
_GCS_STATUS = re.compile(r", ([45]\d\d)$")


@dataclass(frozen=True, slots=True)
class ExceptionFacts:
    raised: LoggedException
    names: frozenset[str]  # its type with and without the module, and any error codes, in lower case
    errnos: frozenset[int]
    statuses: frozenset[int]
    prose: bytes  # the message without the program's data
    message: bytes


def facts_of(raised: LoggedException, seen: Raised | None = None, *, with_bases: bool = False) -> ExceptionFacts:
    """`seen` is what the runner read off the exception itself. `with_bases` counts it as its base classes too."""
    name = raised.type.rpartition(".")[2]
    prose, codes, errnos, statuses = _read_message(name, raised.message, bool(raised.frames))
    names = {raised.type, name, *codes} - {""}
    if name == "JSONDecodeError" and any(map(_is_of_a_response, raised.frames)):
        names.add("ResponseNotJson")
    if seen:
        statuses, errnos = statuses | {seen.status or 0} - {0}, errnos | {seen.errno or 0} - {0}
    if with_bases:
        names |= {base for base, pattern in _NAMED_AS.items() if re.search(pattern, name)} | {
            *(seen.bases if seen else ())
        }
    lowered = frozenset(map(str.lower, names))
    return ExceptionFacts(raised, lowered, errnos, statuses, prose.encode(), raised.message.encode())


@lru_cache(maxsize=128)  # many ranks fail with the same message
def _read_message(
    name: str, text: str, has_frames: bool
) -> tuple[str, tuple[str, ...], frozenset[int], frozenset[int]]:
    """Return a message without the program's data, and the error codes, errnos and HTTP statuses in it."""
    prose = "" if name in _ABOUT_DATA else _QUOTED.sub("''", text) if name in _QUOTES_DATA else text
    statuses = _numbers(_STATUS, prose) | (_numbers(_GCS_STATUS, prose) if name == "HttpError" else frozenset())
    statuses |= {int(n) for n, words in _BEFORE_WORDS.findall(prose) if words.lower().startswith(_PHRASES.get(n, ()))}
    statuses = statuses or _statuses_in_other_words(prose)
    if name == "AssertionError":  # as from `assert response.ok, response`
        statuses = _numbers(_RESPONSE_OBJECT, text)
    errnos = _numbers(_ERRNO, prose) | (frozenset() if has_frames else errnos_named_in(prose))
    return prose, tuple(_codes(prose)), errnos, statuses


def _statuses_in_other_words(text: str) -> frozenset[int]:
    """In a line about a request, a number that is an HTTP status is taken for one, unless it counts something."""
    found = set()
    for line in text.split("\n"):
        if not _OF_A_REQUEST.search(line):
            continue
        line = _URL.sub("URL", line)
        for number in _ALONE.finditer(line):
            is_known = number[0] in _PHRASES or number[0].startswith("52")
            is_a_quantity = _MEASURE_BEFORE.search(line[: number.start()][-30:]) or _UNIT.match(line, number.end())
            if is_known and not is_a_quantity:
                found.add(int(number[0]))
    return frozenset(found)


def _codes(text: str) -> Iterator[str]:
    """Yield the error codes of S3 and Azure, and names such as `curl_28`, `child_127` and `sqlstate_40`."""
    for found in re.findall(
        r"An error occurred \(([A-Za-z]\w+)\)|AWS Error ([A-Z_]+) |\b(?:ErrorCode:|api error |failed; code: )(\w+)",
        text,
    ):
        yield from found
    for match in _EXITS.finditer(text):
        last = match.lastindex or 0
        yield from (f"{match[last - 1]}_{match[last]}", f"child_{match[last]}")
    yield from (f"sqlstate_{match[match.lastindex or 0]}" for match in _SQLSTATE.finditer(text))


def _is_of_a_response(frame: Frame) -> bool:
    return bool(_HTTP_CLIENTS.search(frame.path) or _READS_A_RESPONSE.search(frame.source))


def _numbers(pattern: re.Pattern[str], text: str) -> frozenset[int]:
    return frozenset(int(match[match.lastindex or 0]) for match in pattern.finditer(text))
