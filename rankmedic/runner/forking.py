"""Says whether a fork of this process would be whole, and mends what a fork is known to break."""

import gc
import os
import queue
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

_MADE_AGAIN = ("fsspecIO", "tqdm_monitor")
"""The threads that their libraries start anew, or do without."""

_old_clients: list[dict[str, Any]] = []
"""They are never finalised, since their connections still belong to the parent."""


def obstacle() -> str | None:
    """Return what this process has that a fork would lack."""
    frames, own = sys._current_frames(), threading.current_thread()
    for thread in threading.enumerate():
        frame = frames.get(thread.ident or 0)
        is_idle_worker = frame and frame.f_globals.get("__name__") == "concurrent.futures.thread"
        if not (thread is own or is_idle_worker or thread.name in _MADE_AGAIN or type(thread).__name__ == "TMonitor"):
            return f"a running thread ({thread.name})"
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if os.readlink(link).startswith(("/dev/nvidia", "/dev/kfd")):
                return "a GPU context"
    return None


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # on the threads that `take_over` makes again
        return os.fork()


def take_over() -> None:
    """In a fork, give each thread pool and each fsspec client what it needs to go on."""
    asyn = sys.modules.get("fsspec.asyn")
    gc.unfreeze()
    for each in gc.get_objects():
        if issubclass(type(each), ThreadPoolExecutor):
            vars(each).update(_threads=set(), _idle_semaphore=threading.Semaphore(0), _work_queue=queue.SimpleQueue())
        elif asyn and issubclass(type(each), asyn.AsyncFileSystem) and vars(each).get("_pid") != os.getpid():
            with suppress(Exception):  # its first use then names the problem
                _reconnect(each, asyn)


def _reconnect(fs: Any, asyn: Any) -> None:
    _old_clients.append(dict(vars(fs)))
    if "fs" in vars(fs):  # it only passes calls on
        vars(fs).update(_pid=os.getpid(), _loop=fs._loop and asyn.get_loop())
    else:
        vars(fs).update(vars(type(fs)(*fs.storage_args, skip_instance_cache=True, **fs.storage_options)))
