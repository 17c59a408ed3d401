"""Reads off an exception what its traceback does not show."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from rankmedic.model.verdict import Raised
from rankmedic.text.redact import redact

MAX_EXCEPTIONS = 20
_TOO_GENERAL = (object, BaseException, Exception)


def facts_of_chain(error: BaseException) -> Iterator[Raised]:
    for each in islice(_chain(error), MAX_EXCEPTIONS):
        with suppress(Exception):  # any attribute may be a property that raises
            bases = tuple(cls.__name__ for cls in type(each).__mro__[1:] if cls not in _TOO_GENERAL)
            errno = getattr(each, "errno", None)
            yield Raised(
                name=type(each).__name__,
                bases=bases,
                errno=errno if type(errno) is int else None,
                status=_status_of(each),
                request=_request_of(each),
                library=_library_of(each),
            )


def _chain(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for each in found:
        yield each
        cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
        if cause:
            found.append(cause)
        if isinstance(each, BaseExceptionGroup):
            found += each.exceptions


def _status_of(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "http_status"):
            value = getattr(holder, name, None)
            if isinstance(value, int) and 400 <= value <= 599:
                return int(value)
    return None


def _request_of(error: BaseException) -> str | None:
    """requests and httpx keep the request on the error, aiohttp its `request_info`, and urllib only the URL."""
    with suppress(Exception):
        for holder in (getattr(error, "request", None), getattr(error, "request_info", None), error):
            if url := getattr(holder, "url", None):
                method = getattr(holder, "method", None) or ""
                return redact(f"{method} {str(url).partition('?')[0]}".strip())[:300]
    return None


def _library_of(error: BaseException) -> str | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or "-packages" not in frames[-1].f_code.co_filename:
        return None
    name = str(frames[-1].f_globals.get("__name__", "")).partition(".")[0]
    try:
        from importlib.metadata import version

        return f"{name} {version(name)}"
    except Exception:  # its distribution has another name
        return f"{name} {getattr(sys.modules.get(name), '__version__', '')}".strip()
