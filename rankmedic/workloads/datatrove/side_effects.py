"""Inside a rank: finishes what the steps began in the background, and notices what cannot reach the script.

A rank is a process of its own, and exits without the shutdown in which Python waits for threads and flushes files.
"""

import atexit
import io
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from itertools import islice
from multiprocessing import active_children
from multiprocessing.process import BaseProcess
from types import FunctionType
from typing import Any
from weakref import WeakSet

from datatrove.data import Document

from rankmedic.runner.patches import around
from rankmedic.workloads.datatrove.settings import _variables as variables_of
from rankmedic.workloads.datatrove.unpacking import PackedExecutor

JOIN_SECONDS = 30
"""A thread may be meant to run until the script stops it, so it is not awaited for ever."""
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_SMALL = 10_000
_RESULTS = (str, bytes, int, float, tuple, list, dict, set, Document)


class SideEffects:
    """Made before the steps run."""

    def __init__(self, packed: PackedExecutor, functions: Sequence[FunctionType], world_size: int) -> None:
        self._packed, self._background = packed, _BackgroundWork(calls_exit_handlers=packed.calls_exit_handlers)
        shared = () if packed.read_by_script is None else functions
        self._variables = _SharedVariables(shared, packed.read_by_script or set(), has_other_ranks=world_size > 1)

    def finish(self) -> tuple[str, ...]:
        """Return a sentence on each effect that may be lost."""
        module = sys.modules.get(self._packed.source.name_in_rank)
        files = _flush_files(vars(module) if module else {}, were_reopened=not self._packed.import_source)
        return *self._background.finish(), *self._variables.changes(), *files


class _BackgroundWork:
    """What the steps have handed to pools, and the threads, processes and exit handlers of the user's own code."""

    def __init__(self, *, calls_exit_handlers: bool) -> None:
        self._pending: set[Future[Any]] = set()
        self._started: WeakSet[Any] = WeakSet()  # an ended process holds its pipes until it is dropped
        self._at_exit: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []
        for pool in (ThreadPoolExecutor, ProcessPoolExecutor):
            around(pool, "submit")(self._submit)
        for kind in (threading.Thread, BaseProcess):
            around(kind, "start")(self._start)
        if calls_exit_handlers:
            around(atexit, "register")(self._register)
            around(atexit, "unregister")(self._unregister)

    def finish(self) -> Iterator[str]:
        """Do as Python does at its exit, and yield a sentence on what did not end."""
        while pending := self._pending.copy():
            wait(pending)
        deadline = time.monotonic() + JOIN_SECONDS
        self._join(threading.enumerate(), deadline)
        while self._at_exit:
            function, args, kwargs = self._at_exit.pop()
            function(*args, **kwargs)
        self._join(active_children(), deadline)
        if any(each in self._started for each in (*threading.enumerate(), *active_children())):
            yield (
                f"A thread or process that a step started was still running {JOIN_SECONDS} s after the last document, "
                "and was ended. Join it in the step, or make it a daemon if its work does not matter."
            )

    def _join(self, workers: Sequence[Any], deadline: float) -> None:
        for each in (each for each in workers if each in self._started):
            each.join(max(0, deadline - time.monotonic()))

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


def _is_called_by_user() -> bool:
    caller = sys._getframe(3).f_code.co_filename  # past the hook and its wrapper
    return not caller.startswith((*_LIBRARIES, "<frozen")) and "-packages" not in caller


class _SharedVariables:
    """With one worker, datatrove runs every rank in the script's own process, where steps can change its variables."""

    def __init__(self, functions: Sequence[FunctionType], read_by_script: Set[str], *, has_other_ranks: bool) -> None:
        self._functions, self._read_by_script, self._has_other_ranks = functions, read_by_script, has_other_ranks
        self._before = self._states()

    def changes(self) -> Iterator[str]:
        after, self._functions = self._states(), ()  # a function may hold a file that only its destructor closes
        for name in sorted(
            name for name, state in after.items() if state is not None and self._before.get(name, state) != state
        ):
            yield (
                f"A step changed the script's variable `{name}`. Each rank has its own copy, so the script and the "
                "other ranks did not see the change, as they do in plain datatrove with workers=1. Use a file instead."
            )

    def _states(self) -> dict[str, object]:
        states = {}
        for function in self._functions:
            # A set that is filled one item at a time usually holds what all ranks have seen so far.
            remembers = self._has_other_ranks and "add" in function.__code__.co_names
            for name, value in variables_of(function).items():
                if name in self._read_by_script or (remembers and isinstance(value, set)):
                    states[name] = _state(value)
        return states


def _state(value: object) -> object:
    """Return None for what holds no results, such as a cache of models or compiled patterns."""
    if not isinstance(value, Mapping | list | set):
        return value if isinstance(value, int | float | str) else None
    values = list(islice(value.values() if isinstance(value, Mapping) else value, _SMALL))
    return (len(value), repr(values)) if all(isinstance(each, _RESULTS) for each in values) else None


def _flush_files(variables: Mapping[str, object], *, were_reopened: bool) -> Iterator[str]:
    """Flush the files that a script holds open, and yield a sentence on each that every rank has emptied."""
    for name, file in variables.items():
        if isinstance(file, io.IOBase) and not file.closed and file.writable():
            file.flush()
            if were_reopened and "w" in str(getattr(file, "mode", "")) and file not in (sys.stdout, sys.stderr):
                yield (
                    f"The script opens the file `{name}` for writing, and each rank opened it again, which empties "
                    "it. Open a file for each rank inside the step."
                )
