"""Reads off an exception what its traceback does not show."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from rankmedic.model.verdict import Raised

MAX_EXCEPTIONS = 20
_TOO_GENERAL = (object, BaseException, Exception)


def facts_of_chain(error: BaseException) -> Iterator[Raised]:
    for each in islice(_chain(error), MAX_EXCEPTIONS):
        with suppress(Exception):  # any attribute may be a property that raises
            bases = tuple(cls.__name__ for cls in type(each).__mro__[1:] if cls not in _TOO_GENERAL)
            errno = getattr(each, "errno", None)
            yield Raised(type(each).__name__, bases, errno if type(errno) is int else None, _status_of(each))


def _chain(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for each in found:
        yield each
        cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
        found += [*filter(None, [cause]), *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]


def _status_of(error: BaseException) -> int | None:
    holders = (error, getattr(error, "response", None))
    values = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "http_status"))
    return next((int(value) for value in values if isinstance(value, int) and 400 <= value <= 599), None)
