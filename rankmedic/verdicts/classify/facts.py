"""Extracts what patterns can match in one exception: its names, errno, HTTP status and message."""

import re
from dataclasses import dataclass

from rankmedic.verdicts.classify.errnos import errnos_named_in
from rankmedic.verdicts.logs.tracebacks import LoggedException

# The messages of these quote the program's data, and never describe the platform.
_ABOUT_DATA = frozenset(
    {"AssertionError", "AttributeError", "IndexError", "KeyError", "NameError", "TypeError", "UnboundLocalError"}
)
_QUOTES_DATA = frozenset({"ValueError", "ValidationError", "UnicodeEncodeError", "FileNotFoundError"})
_QUOTED = re.compile(r"""(?<![\w(])b?(?:'[^'\n]*'|"[^"\n]*")""")
_ERRNO = re.compile(r"\[Errno (-?\d{1,4})\]|\(os error (\d{1,3})\)|\b\w+Error\((\d{1,3}), ['\"]|\[errno (\d{1,3})\]")
_STATUS = re.compile(
    r"\b([1-5]\d\d) (?:Client|Server) Error"  # requests
    r"|(?:Client|Server) error '([45]\d\d) "  # httpx
    r"|\bHTTP(?:/[\d.]+| Error| error| [Ss]tatus(?: code)?)?[ :=]+\(?([45]\d\d)\b"  # urllib and others
    r"|\b(?:[Ss]tatus(?:[ _]?[Cc]ode)?|[Ee]rror code|[Rr]esponse(?: code)?)['\"]?[ :=(]+([45]\d\d)\b"
    r"|An error occurred \(([45]\d\d)\)"  # botocore, for a response with no body
    r"|^([45]\d\d)(?:, message=| (?:GET|POST|PUT|PATCH|DELETE|HEAD) | (?:Forbidden|Unauthorized|Too Many|Service Unav))"
    r"|<title>(?:Error )?([45]\d\d) "  # an error page
    r"|too many ([45]\d\d) error responses"  # urllib3
    r"|returned error: ([45]\d\d)\b|\bERROR ([45]\d\d): "  # curl and git, and wget
    r"|HTTP status (?:client|server) error \(([45]\d\d)",  # reqwest
    re.MULTILINE,
)
_GCS_STATUS = re.compile(r", ([45]\d\d)$")


@dataclass(frozen=True, slots=True)
class ExceptionFacts:
    raised: LoggedException
    names: frozenset[str]  # its type with and without the module, and any S3 or Azure code, in lower case
    errnos: frozenset[int]
    statuses: frozenset[int]
    prose: bytes  # the message without the program's data
    message: bytes


def facts_of(raised: LoggedException) -> ExceptionFacts:
    name = raised.type.rpartition(".")[2]
    prose = "" if name in _ABOUT_DATA else _QUOTED.sub("''", raised.message) if name in _QUOTES_DATA else raised.message
    statuses = _numbers(_STATUS, prose) | (_numbers(_GCS_STATUS, prose) if name == "HttpError" else frozenset())
    codes = re.findall(r"An error occurred \(([A-Za-z]\w+)\)|AWS Error ([A-Z_]+) |\bErrorCode:(\w+)", prose)
    names = {raised.type, name, *(code for found in codes for code in found)} - {""}
    return ExceptionFacts(
        raised,
        frozenset(map(str.lower, names)),
        _numbers(_ERRNO, prose) | (frozenset() if raised.type else errnos_named_in(prose)),
        statuses,
        prose.encode(),
        raised.message.encode(),
    )


def _numbers(pattern: re.Pattern[str], text: str) -> frozenset[int]:
    return frozenset(int(match[match.lastindex or 0]) for match in pattern.finditer(text))
