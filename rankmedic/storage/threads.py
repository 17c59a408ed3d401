"""Makes many requests at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

CONCURRENT_READS = 64

T = TypeVar("T")
U = TypeVar("U")


def concurrently(work: Callable[[T], U], items: Iterable[T], width: int = CONCURRENT_READS) -> Iterator[U]:
    """`map` on threads, in order, with a bounded number of results in hand."""
    if width == 1:
        yield from map(work, items)
        return
    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(width)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= 4 * width:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
