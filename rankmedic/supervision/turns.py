"""Lets the stages of a run, each on a thread of its own, take turns at the state that they share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """A thread keeps its turn except while it waits, for its engine, its parents or the script."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def taken(self) -> Iterator[None]:
        with self._lock:
            yield

    @contextmanager
    def given_up(self) -> Iterator[None]:
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
