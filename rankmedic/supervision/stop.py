"""Requests to stop. They are noted, and acted on between two steps, so that the journal is never left half-way."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum


class Stop(Enum):
    """Each value completes the words "stopped ..."."""

    INTERRUPT = "by Ctrl-C"
    CANCELLED = "by cancellation"
    TIME_LIMIT = "at the run's time limit"
    SIGNAL = "by a signal to end"
    CRASH = "by the death of its supervisor"
    ERROR = "by an error"

    @property
    def is_deliberate(self) -> bool:
        """Such a stop ends the run. After any other, the same command resumes it."""
        return self not in (Stop.SIGNAL, Stop.CRASH, Stop.ERROR)


_REASONS: dict[int, Stop] = {signal.SIGINT: Stop.INTERRUPT, signal.SIGUSR1: Stop.CANCELLED}


@dataclass
class StopRequest:
    reason: Stop | None = None

    def ask(self, reason: Stop) -> None:
        self.reason = self.reason or reason


@contextmanager
def signals_noted(request: StopRequest, then: Callable[[], None] | None = None) -> Iterator[None]:
    """Turn signals into requests to stop, and call `then` after each. A second Ctrl-C interrupts at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    supervisor = os.getpid()

    def note(number: int, _frame: object) -> None:
        if os.getpid() != supervisor:  # a script's process pool ends its workers by a signal
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if number == signal.SIGINT and request.reason:
            raise KeyboardInterrupt
        request.ask(_REASONS.get(number, Stop.SIGNAL))
        if then:
            then()

    wanted = [
        *_REASONS,
        signal.SIGTERM,
        *([] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]),
    ]
    before = {number: signal.signal(number, note) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
