"""The supervisor's end of its link to the script: it starts the script's process, and takes its launches."""

import io
import os
import pickle
import queue
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError, Pipe
from multiprocessing.connection import Connection, Listener
from typing import Any

from rankmedic.errors import PipelineError, describe
from rankmedic.model.messages import EndScript, Job
from rankmedic.runner.watching.client import Servers, WatcherClient, start_python
from rankmedic.text.words import exit_words
from rankmedic.workloads.launches import Answer, ForkRequest, Launch, Pipeline, Refusal, ScriptEnd

_POLL_SECONDS = 0.25
_KILLED = 137
"""The exit status that is assumed for a script whose keeper died without reporting one."""


@dataclass(frozen=True)
class Waiting:
    """A launch that waits for its answer."""

    launch: Launch
    connection: "Connection[Any, Any] | None" = None

    def answer(self, answer: Answer) -> None:
        if self.connection:
            with suppress(OSError), self.connection:
                self.connection.send(answer)

    def fork_server(self, key: str, job: Job, on_news: Callable[[], object]) -> WatcherClient:
        assert self.connection
        ours, theirs = Pipe()
        with theirs, suppress(OSError), socket.socket(fileno=os.dup(self.connection.fileno())) as channel:
            self.connection.send(ForkRequest(key, job))
            socket.send_fds(channel, [b"."], [theirs.fileno()])
        return WatcherClient(ours, on_news)


class Launches:
    """Where launches come from. By itself it listens for a caller of `rankmedic.run`."""

    def __init__(self) -> None:
        self.news = threading.Event()
        """It is set whenever there is something for the supervisor to take, from here or from an engine."""
        self.servers = Servers(self.news.set)
        self.address = f"\0rankmedic-{secrets.token_hex(8)}"
        self.key = secrets.token_bytes(16)
        self.keeper: WatcherClient | None = None
        self._listener = Listener(self.address, "AF_UNIX", 128, self.key)
        self._arrived: queue.SimpleQueue[tuple[bytes, Connection[Any, Any]]] = queue.SimpleQueue()
        self._open: list[Connection[Any, Any]] = []
        self._end: ScriptEnd | None = None
        self._given: Waiting | None = None
        self._is_over = False
        threading.Thread(target=self._accept, name="rankmedic-launches", daemon=True).start()

    def start_script(self, pipeline: Pipeline) -> None:
        self._process, connection = start_python("rankmedic.workloads.loading.load")
        connection.send((pipeline, self.address, self.key))
        self.keeper = WatcherClient(connection, self.news.set)

    def submit(self, launch: Launch) -> None:
        """Make this the only launch. There is no script."""
        self._given = Waiting(launch)
        self._end = ScriptEnd()

    def take(self) -> Waiting | ScriptEnd | None:
        """Return the next launch or, one time only, the end of the script. Raise if the pipeline was refused."""
        if given := self._given:
            self._given = None
            return given
        while not self._arrived.empty():
            data, connection = self._arrived.get()
            self._open = [each for each in (*self._open, connection) if not each.closed]
            message = _unpickled(data)
            if isinstance(message, Launch):
                return Waiting(message, connection)
            if isinstance(message, Refusal):
                raise PipelineError(message.message)
            self._end = message
            connection.send(None)
        if self._is_over:
            return None
        code = self._exit_status()
        if code is None:
            return None
        self._is_over = True
        if code and not (self._end and self._end.problem):
            return ScriptEnd(f"The script's process {exit_words(code)}.", is_own_error=True)
        return self._end or ScriptEnd()

    def _exit_status(self) -> int | None:
        """Return the script's exit status, or None while it is running."""
        keeper = self.keeper
        if not keeper:
            return 0 if self._end else None
        # A script is over only when its process is, since its threads and exit handlers may still write.
        if not keeper.script_exit and keeper.alive:
            return None
        return keeper.script_exit.code if keeper.script_exit else _KILLED

    def wait(self, gives_up: Callable[[], object] | None = None) -> Waiting | ScriptEnd | None:
        """Wait until `take` has something to return. Return None if `gives_up` says so first."""
        while (message := self.take()) is None and not (gives_up and gives_up()):
            self.news.wait(_POLL_SECONDS)
            self.news.clear()
        return message

    def end_script(self) -> None:
        """No more of the script runs, not even its `finally` blocks."""
        self._is_over = True
        if self.keeper:
            self.keeper.send(EndScript())
        else:
            self._hang_up()

    def close(self) -> None:
        self.servers.close()
        if self.keeper:
            self.keeper.close()
            self._process.wait()
        self._hang_up()

    def _hang_up(self) -> None:
        """Shut each socket down, since closing it does nothing while a thread or a fork still has it."""
        self._listener.close()
        while not self._arrived.empty():
            self._open.append(self._arrived.get()[1])
        for connection in self._open:
            if connection.closed:
                continue
            with suppress(OSError), connection, socket.socket(fileno=os.dup(connection.fileno())) as channel:
                channel.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            try:
                connection = self._listener.accept()
                self._arrived.put((connection.recv_bytes(), connection))
                self.news.set()
            except (AuthenticationError, EOFError, ConnectionError):
                continue
            except OSError:
                return


def _unpickled(data: bytes) -> Launch | ScriptEnd | Refusal:
    """Take over the script's environment first, since a storage client reads it as it is made."""
    stream = io.BytesIO(data)
    for name, value in pickle.load(stream).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    try:
        message: Launch | ScriptEnd | Refusal = pickle.load(stream)
    except Exception as error:
        raise PipelineError(f"another process cannot reach the pipeline's folders: {describe(error)}") from None
    return message
