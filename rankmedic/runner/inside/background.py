"""Finishes what a rank's steps began in the background, since a worker exits without Python's own shutdown."""

import atexit
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from multiprocessing import active_children
from multiprocessing.process import BaseProcess
from typing import Any
from weakref import WeakSet

from rankmedic.runner.inside import forking
from rankmedic.runner.inside.patches import around
from rankmedic.runner.shared import processes

JOIN_SECONDS = 30
"""A thread may be meant to run until the script stops it, so it is not awaited for ever."""
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class BackgroundWork:
    """What the steps have handed to pools, and the threads, processes and exit handlers of the user's own code."""

    def __init__(self, *, calls_exit_handlers: bool) -> None:
        self._pending: set[Future[Any]] = set()
        self._started: WeakSet[Any] = WeakSet()  # an ended process holds its pipes until it is dropped
        self._at_exit: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []
        self._before: set[object] = set()
        self._has_called_exit_handlers = False
        for pool in (ThreadPoolExecutor, ProcessPoolExecutor):
            around(pool, "submit")(self._submit)
        for kind in (threading.Thread, BaseProcess):
            around(kind, "start")(self._start)
        if calls_exit_handlers:
            around(atexit, "register")(self._register)
            around(atexit, "unregister")(self._unregister)

    def begin(self) -> None:
        """Note what is running before the rank, such as a thread that the script's import has started."""
        self._before = _at_work()
        self._has_called_exit_handlers = False

    def is_left_behind(self) -> bool:
        """Say whether the rank has left a thread or a process, or has called exit handlers."""
        return self._has_called_exit_handlers or bool(_at_work() - self._before)

    def finish(self) -> Iterator[str]:
        """Do as Python does at its exit, and yield a sentence on what did not end."""
        while pending := self._pending.copy():
            wait(pending)
        deadline = time.monotonic() + JOIN_SECONDS
        self._join(threading.enumerate(), deadline)
        while self._at_exit:
            function, args, kwargs = self._at_exit.pop()
            function(*args, **kwargs)
            self._has_called_exit_handlers = True
        self._join(active_children(), deadline)
        if any(each in self._started for each in (*threading.enumerate(), *active_children())):
            yield (
                f"A thread or process that a step started was still running {JOIN_SECONDS} s after the last document, "
                "and was ended. Join it in the step, or make it a daemon if its work does not matter."
            )

    def _join(self, workers: Sequence[Any], deadline: float) -> None:
        for worker in workers:
            if worker in self._started:
                worker.join(max(0, deadline - time.monotonic()))

    def _unregister(self, original: Any, function: Any) -> None:
        self._at_exit = [each for each in self._at_exit if each[0] != function]
        original(function)

    def _submit(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        future = original(*args, **kwargs)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def _start(self, original: Any, worker: Any) -> None:
        original(worker)
        if not worker.daemon and _is_called_by_user():
            self._started.add(worker)

    def _register(self, original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _is_called_by_user():
            self._at_exit.append((function, args, kwargs))
        return original(function, *args, **kwargs)


def _at_work() -> set[object]:
    return {*forking.busy_threads(), *filter(processes.memory_of, forking.children())}  # a dead child has no memory


def _is_called_by_user() -> bool:
    caller = sys._getframe(3).f_code.co_filename  # past the hook and its wrapper
    return not caller.startswith((*_LIBRARIES, "<frozen")) and "-packages" not in caller
