"""Says whether a fork of this process would be whole, and mends what a fork is known to break."""

import gc
import multiprocessing
import os
import queue
import re
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from rankmedic.runner.shared import processes

_MADE_AGAIN = ("fsspecIO", "tqdm_monitor")
"""The threads that their libraries start anew, or do without."""
_HOLDS_NO_DATA = ("rankmedic-meter", "/dev/shm/sem.", "-shm", "anon_inode:")
"""In the names of the shared memory of our meter, of locks, of SQLite's index and of the kernel's queues."""

_old_clients: list[dict[str, Any]] = []
"""They are never finalised, since their connections still belong to the parent."""


fork_servers: set[int] = set()
"""Our own children, for which the script never waits."""


def obstacle_to_spare() -> str | None:
    """A spare could not wait for this process's children, and would see what the attempt wrote to shared memory."""
    for pid in children():
        with suppress(OSError):
            return f"a child process ({Path(f'/proc/{pid}/comm').read_text(errors='replace').strip()})"
    for name in re.findall(r" rw.s \S+ \S+ \d+ +(.*)", Path("/proc/self/maps").read_text(errors="replace")):
        if not any(part in name for part in _HOLDS_NO_DATA):
            return f"memory that it shares with a file or a process ({name})"
    return obstacle()


def children() -> set[int]:
    """Return the children that the user's code has started, and has not yet waited for."""
    tracker = getattr(sys.modules.get("multiprocessing.resource_tracker"), "_resource_tracker", None)
    return set(processes.children_of(os.getpid())) - fork_servers - {getattr(tracker, "_pid", None)}


def busy_threads() -> list[threading.Thread]:
    """Return the other threads, less those that only wait for work."""
    frames = sys._current_frames()
    own = threading.current_thread()
    found = []
    for thread in threading.enumerate():
        frame = frames.get(thread.ident or 0)
        is_idle_worker = frame and frame.f_globals.get("__name__") == "concurrent.futures.thread"
        if not (thread is own or is_idle_worker or thread.name in _MADE_AGAIN or type(thread).__name__ == "TMonitor"):
            found.append(thread)
    return found


def obstacle() -> str | None:
    """Return what this process has that a fork would lack."""
    if threads := busy_threads():
        return f"a running thread ({threads[0].name})"
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith(("/dev/nvidia", "/dev/kfd")):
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


def renew_abandoned_locks() -> None:
    """In a spare, replace each lock of `multiprocessing` that the failed attempt held when it died.

    A fork shares such a lock, and nothing releases it. Every progress bar of tqdm takes one.
    """
    synchronize = sys.modules.get("multiprocessing.synchronize")
    if synchronize is None:
        return
    for each in gc.get_objects():
        if type(each) not in (synchronize.Lock, synchronize.RLock) or each._semlock._is_mine():
            continue
        if each.acquire(block=False):
            each.release()
        else:
            type(each).__init__(each, ctx=multiprocessing.get_context("fork"))


def _reconnect(fs: Any, asyn: Any) -> None:
    _old_clients.append(dict(vars(fs)))
    if "fs" in vars(fs):  # it only passes calls on
        vars(fs).update(_pid=os.getpid(), _loop=fs._loop and asyn.get_loop())
    else:
        vars(fs).update(vars(type(fs)(*fs.storage_args, skip_instance_cache=True, **fs.storage_options)))
