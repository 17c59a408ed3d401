"""Starts a fork server, and talks to it or to any other watcher."""

import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from rankmedic.model.messages import Exit, Heartbeat, Job, ScriptExit, Start, State

# A fresh interpreter, not multiprocessing, whose children import the parent's `__main__` (Airflow's, for one) again.
_BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv[2]); from {} import main; main()"
STOP_SECONDS = 10


def start_python(
    module: str, path: Sequence[str] = (), flags: Sequence[str] = (), **options: Any
) -> "tuple[subprocess.Popen[bytes], Connection[Any, Any]]":
    """Run `main()` of one of our modules. Its first argument is the other end of the connection."""
    ours, theirs = Pipe()
    words = [*flags, "-c", _BOOT.format(module), str(theirs.fileno()), json.dumps(list(map(str, path or sys.path)))]
    with theirs:
        # In a session of its own, since Ctrl-C is for the supervisor to act on.
        process = subprocess.Popen(
            [sys.executable, *words], pass_fds=[theirs.fileno()], start_new_session=True, **options
        )
    return process, ours


def without_unset(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value is not None}


class WatcherClient:
    def __init__(self, connection: "Connection[Any, Any]", on_news: Callable[[], object] | None = None) -> None:
        """`on_news` is called from another thread, when there is an exit to take."""
        self.alive = True
        self.script_exit: ScriptExit | None = None
        self._connection = connection
        self._on_news = on_news
        self._lock = threading.Lock()
        self._running: dict[int, Start] = {}
        self._beats: dict[int, Heartbeat] = {}
        self._exits: queue.SimpleQueue[Exit] = queue.SimpleQueue()
        # Always listening, so that a supervisor that waits for storage never holds up the ranks.
        self._listener = threading.Thread(target=self._listen, name="rankmedic-watcher", daemon=True)
        self._listener.start()

    def start(self, start: Start) -> None:
        with self._lock:
            self._running[start.rank] = start
        if self.script_exit is None:
            self.send(start)
        if self.script_exit or not self.alive:
            self._lose_running()

    def heartbeats(self) -> list[Heartbeat]:
        with self._lock:
            return list(self._beats.values())

    def exits(self, timeout: float) -> list[Exit]:
        """Take the exits that have come. Wait at most `timeout` for the first."""
        found = []
        with suppress(queue.Empty):
            found.append(self._exits.get(timeout=timeout))
            while True:
                found.append(self._exits.get_nowait())
        return found

    def stop(self) -> list[Exit]:
        """Kill the running attempts, and return every exit not yet taken."""
        self.send(None)
        found = []
        while self._running and (more := self.exits(STOP_SECONDS)):
            found += more
        with self._lock:
            return found + self.exits(0)

    def close(self) -> None:
        """Close the connection, which makes the watcher end."""
        if self._running:
            self.stop()
        with suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as channel:
            channel.shutdown(socket.SHUT_WR)
        self._listener.join(STOP_SECONDS)
        self._connection.close()

    def send(self, message: object) -> None:
        with suppress(OSError):  # the listener deals with a watcher that has died
            self._connection.send(message)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                message = self._connection.recv()
                with self._lock:
                    if isinstance(message, Heartbeat):
                        self._beats[message.rank] = message
                        continue
                    if isinstance(message, ScriptExit):
                        self.script_exit = message
                    else:
                        self._exits.put(message)
                        self._running.pop(message.rank, None)
                        self._beats.pop(message.rank, None)
                if self.script_exit:
                    self._lose_running()
                self._tell_of_news()
        self.alive = False
        self._lose_running()

    def _lose_running(self) -> None:
        with self._lock:
            for rank, start in self._running.items():
                heartbeat = self._beats.pop(rank, None)
                lost = Exit(rank=rank, attempt=start.attempt, state=State.LOST)
                if heartbeat:
                    with suppress(OSError):
                        os.killpg(heartbeat.progress.pid, signal.SIGKILL)
                    lost = replace(lost, progress=heartbeat.progress, log=heartbeat.log)
                self._exits.put(lost)
            self._running.clear()
        self._tell_of_news()

    def _tell_of_news(self) -> None:
        if self._on_news is not None:
            self._on_news()


class ServerClient(WatcherClient):
    """Has a fork server of its own, in a fresh interpreter."""

    def __init__(self, job: Job, on_news: Callable[[], object] | None = None) -> None:
        self.surroundings = _surroundings(job)
        variables, folder, path = self.surroundings
        self.idle_list: list[ServerClient] | None = None
        """Where it goes when its stage is over, if another may use it."""
        self._process, connection = start_python(
            "rankmedic.runner.watching.server",
            path,
            ["-u"],
            env=variables,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        super().__init__(connection, on_news)
        self.send(job)

    def close(self) -> None:
        if self.idle_list == [] and self.alive and not self._running:
            self.send(None)  # its workers hold what this stage has loaded
            self.idle_list.append(self)
            return
        if self._running:
            self.stop()
        self._process.kill()
        self._process.wait()
        super().close()


class Servers:
    """Keeps the last fork server for the next stage, since importing the libraries takes longer than a small stage."""

    def __init__(self, on_news: Callable[[], object]) -> None:
        self._on_news = on_news
        self._idle: list[ServerClient] = []
        self._has_started = False

    def start_ahead(self, job: Job) -> None:
        """Let the run's first server import its libraries while the supervisor reads the logging folder."""
        if not self._has_started:
            self._idle.append(self.take(job))

    def take(self, job: Job) -> ServerClient:
        self._has_started = True
        if job.forks and self._idle and self._idle[0].alive and self._idle[0].surroundings == _surroundings(job):
            server = self._idle.pop()
            server.send(job)
            return server
        self.close()
        server = ServerClient(job, self._on_news)
        server.idle_list = self._idle if job.forks else None
        return server

    def close(self) -> None:
        while self._idle:
            server = self._idle.pop()
            server.idle_list = None
            server.close()


def _surroundings(job: Job) -> tuple[dict[str, str], str | None, Sequence[str]]:
    variables = {**os.environ, "DATATROVE_COLORIZE_LOGS": "0", "PYTHONIOENCODING": "utf-8", **job.environment}
    folder = job.working_folder if os.path.isdir(job.working_folder or "") else None
    return without_unset(variables), folder, job.search_path
