"""Stores a rank's log when a signal is about to end the rank."""

import os
import signal
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from rankmedic.runner.inside.call_log import CallLog
from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.shared.signals import STORE_SIGNAL


def store_on_signals(log: CallLog, numbers: Iterable[int], patches: Patches) -> None:
    """Each signal then has the effect that it would have had, which may be that of the user's own handler."""
    if threading.current_thread() is not threading.main_thread():  # Python lets no other thread handle signals
        return
    pid = os.getpid()
    earlier: dict[int, Any] = {}

    def handle(number: int, frame: Any) -> None:
        if os.getpid() == pid:  # and not a fork, such as an extractor's sandbox
            if log.is_busy:
                log.when_idle = log.when_idle or partial(handle, number, frame)
                return
            log.store()
        if number == STORE_SIGNAL:
            os.kill(os.getpid(), signal.SIGKILL)
        elif callable(earlier[number]):
            earlier[number](number, frame)
        elif earlier[number] != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    def restore(number: int) -> None:
        if signal.getsignal(number) is handle:
            signal.signal(number, signal.SIG_DFL if earlier[number] is None else earlier[number])

    for number in {signal.SIGTERM, STORE_SIGNAL, *numbers}:
        earlier[number] = signal.signal(number, handle)
        patches.callback(restore, number)
