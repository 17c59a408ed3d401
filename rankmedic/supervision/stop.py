"""Requests to stop. They are noted, and acted on between two steps, so that the journal is never left half-way."""

import signal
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
    CALLER_DIED = "by the death of the program that started it"
    ERROR = "by an error"

    @property
    def is_deliberate(self) -> bool:
        """Such a stop ends the run. After any other, the same command resumes it."""
        return self not in (Stop.SIGNAL, Stop.CRASH, Stop.CALLER_DIED, Stop.ERROR)


_REASONS: dict[int, Stop] = {signal.SIGINT: Stop.INTERRUPT, signal.SIGUSR1: Stop.CANCELLED}
"""An orchestrator such as Airflow cancels by SIGUSR1, since SIGTERM may mean that the machine is shutting down."""


@dataclass
class StopRequest:
    reason: Stop | None = None

    def ask(self, reason: Stop) -> None:
        self.reason = self.reason or reason


@contextmanager
def signals_noted(ask: Callable[[Stop], object]) -> Iterator[None]:
    """Turn signals into requests to stop, in a process that is our own. A second Ctrl-C interrupts at once."""
    heard = False

    def note(number: int, _frame: object) -> None:
        nonlocal heard
        if number == signal.SIGINT and heard:
            raise KeyboardInterrupt
        heard = True
        ask(_REASONS.get(number, Stop.SIGNAL))

    wanted = [*_REASONS, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup, an ignored one stays ignored
        wanted.append(signal.SIGHUP)
    before = {number: signal.signal(number, note) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
