"""Starts a fork server and talks to it."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import Pipe

from rankmedic.model.messages import Exit, Heartbeat, Job, Start, State

# A fresh interpreter, not multiprocessing, whose children import the parent's `__main__` (Airflow's, for one) again.
_BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv[2]); from rankmedic.runner.server import main; main()"
STOP_SECONDS = 10


class ForkServer:
    def __init__(self, job: Job) -> None:
        variables = {**os.environ, "DATATROVE_COLORIZE_LOGS": "0", "PYTHONIOENCODING": "utf-8", **job.environment}
        self._connection, theirs = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOT, str(theirs.fileno()), json.dumps(list(map(str, sys.path)))],
            env={name: value for name, value in variables.items() if value is not None},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the supervisor to act on
        )
        theirs.close()
        self.alive = True
        self._lock = threading.Lock()
        self._running: dict[int, Start] = {}
        self._beats: dict[int, Heartbeat] = {}
        self._exits: queue.SimpleQueue[Exit] = queue.SimpleQueue()
        # Always listening, so that a supervisor that waits for storage never holds up the ranks.
        self._listener = threading.Thread(target=self._listen, name="rankmedic-server", daemon=True)
        self._listener.start()
        self._send(job)

    def start(self, start: Start) -> None:
        with self._lock:
            self._running[start.rank] = start
        self._send(start)
        if not self.alive:
            self._lose_running()

    def heartbeats(self) -> list[Heartbeat]:
        with self._lock:
            return list(self._beats.values())

    def exits(self, timeout: float) -> list[Exit]:
        """Waits at most `timeout` for the first."""
        found = []
        with suppress(queue.Empty):
            found.append(self._exits.get(timeout=timeout))
            while True:
                found.append(self._exits.get_nowait())
        return found

    def stop(self) -> list[Exit]:
        """Kill the running attempts, and return every exit not yet taken."""
        self._send(None)
        found = []
        while self._running and (more := self.exits(STOP_SECONDS)):
            found += more
        with self._lock:
            return found + self.exits(0)

    def close(self) -> None:
        if self._running:
            self.stop()
        self._process.kill()
        self._process.wait()
        self._listener.join()
        self._connection.close()

    def _send(self, message: Job | Start | None) -> None:
        with suppress(OSError):  # the listener deals with a server that has died
            self._connection.send(message)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                message = self._connection.recv()
                with self._lock:
                    if isinstance(message, Heartbeat):
                        self._beats[message.rank] = message
                    else:
                        self._exits.put(message)
                        self._running.pop(message.rank, None)
                        self._beats.pop(message.rank, None)
        self.alive = False
        self._lose_running()

    def _lose_running(self) -> None:
        with self._lock:
            for rank, start in self._running.items():
                heartbeat = self._beats.pop(rank, None)
                if heartbeat:
                    with suppress(OSError):
                        os.killpg(heartbeat.progress.pid, signal.SIGKILL)
                progress, log = (heartbeat.progress, heartbeat.log) if heartbeat else (None, "")
                self._exits.put(Exit(rank=rank, attempt=start.attempt, state=State.LOST, progress=progress, log=log))
            self._running.clear()
