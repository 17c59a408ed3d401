"""An attempt that was told to end has not succeeded, since it may have saved only a part of its work."""

import os
import signal
import threading
from collections.abc import Iterable
from contextlib import suppress

STORE_SIGNAL = signal.SIGRTMIN + 1
"""Makes a rank store its checkpoint, and then kill itself."""


class ToldToEnd(Exception):
    def __init__(self, number: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"rankmedic: the job got {name} during this attempt, so its output is not committed")
        self.signal = number


class SignalLog:
    """The signals that this process has got. Any thread sees one at once, where a handler would wait for its turn."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self._numbers = set(numbers)
        self._received: list[int] = []
        self._lock = threading.Lock()
        self._pipe, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in self._numbers:
            signal.signal(number, lambda *_: None)

    def received(self) -> list[int]:
        with self._lock:
            with suppress(BlockingIOError):
                self._received += (each for each in os.read(self._pipe, 4096) if each in self._numbers)
            return list(self._received)
