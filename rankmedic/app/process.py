"""A supervisor in a process of its own, so that it changes nothing in its caller's, and outlives that."""

import logging
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from types import ModuleType, TracebackType
from typing import Any, Self, TypeVar

from rankmedic.app.notices import Begun, Ending, Listening, Logged, Notice, RanksEnded
from rankmedic.app.order import Order
from rankmedic.errors import RankmedicError, describe
from rankmedic.outputs.notify.notifier import Notifier
from rankmedic.runner.watching.client import start_python
from rankmedic.storage.access import S3Access
from rankmedic.supervision.stop import Stop, StopRequest, signals_noted
from rankmedic.text.redact import redact
from rankmedic.text.secrets import remember_secrets, told_secrets
from rankmedic.text.words import exit_words
from rankmedic.workloads.loading.link import SupervisorGone, SupervisorLink
from rankmedic.workloads.loading.named import GivenPipeline

N = TypeVar("N")

POLL_SECONDS = 0.2
ACCESS_SECONDS = 300
"""How long the supervisor waits for its caller to read the storage block."""


class _AccessWanted:
    pass


def reason_for(error: BaseException) -> Stop:
    return Stop.INTERRUPT if isinstance(error, KeyboardInterrupt) else Stop.SIGNAL


class SupervisorProcess:
    """The caller's end. An exception inside `with` stops the run, and goes on once the run has been reported."""

    def __init__(
        self,
        order: Order,
        on_notice: Callable[[Notice], object],
        stop_for: Callable[[BaseException], Stop] = reason_for,
    ) -> None:
        self._order, self._on_notice, self._stop_for = order, on_notice, stop_for
        self._latest: dict[type, Any] = {}

    def __enter__(self) -> Self:
        self._process, self._connection = start_python(__name__)
        order = self._order
        self._connection.send(
            (replace(order, fetch_access=None), bool(order.fetch_access), told_secrets(), os.getpid())
        )
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if error:
                self.stop(self._stop_for(error))
            self.until(Ending)
            self._process.wait()
        finally:
            self._connection.close()

    @property
    def ending(self) -> Ending:
        ending = self.until(Ending)
        assert ending
        return ending

    def launch(self, work: Any, caller: ModuleType) -> None:
        """Hand over an executor or a command, and return once its ranks have ended."""
        while self._until_any(Listening, RanksEnded) is Listening:
            listening = self._latest.pop(Listening)
            link = SupervisorLink(listening.address, listening.key, self._order.request.pods())
            link.meanwhile[self._connection] = self._receive
            with suppress(SupervisorGone):
                GivenPipeline(caller, link).supervise(work)

    def stop(self, reason: Stop) -> None:
        """It may be called from any thread, and from a signal handler."""
        self._send(reason)

    def until(self, kind: type[N]) -> N | None:
        """Pass notices on until one of this kind has come. Return None if the run has ended without it."""
        self._until_any(kind)
        return self._latest.get(kind)

    def _until_any(self, *kinds: type) -> type:
        while True:
            for kind in (*kinds, Ending):
                if kind in self._latest:
                    return kind
            if self._connection.poll(POLL_SECONDS):  # a caller may end this thread by raising an exception in it
                self._receive()

    def _receive(self) -> None:
        try:
            message = self._connection.recv()
        except (EOFError, ConnectionError):
            if Ending in self._latest:
                return
            message = self._after_its_death()
        self._latest[type(message)] = message
        if isinstance(message, _AccessWanted):
            self._send(self._access())
        elif not isinstance(message, Listening):
            self._on_notice(message)

    def _after_its_death(self) -> Ending:
        code, order = self._process.wait(), self._order
        problem = f"the supervisor's process {exit_words(128 - code if code < 0 else code)}. Run it again to resume"
        if order.recipients:
            name = self._latest[Begun].name if Begun in self._latest else order.request.title
            Notifier(order.recipients).send_one_line(
                name, "lost its supervisor", order.orchestration.link, problem, order.request.dates
            )
        return Ending(None, RankmedicError(problem), Stop.CRASH)

    def _access(self) -> S3Access | RankmedicError:
        assert self._order.fetch_access
        try:
            return self._order.fetch_access()
        except RankmedicError as error:
            return error

    def _send(self, message: object) -> None:
        with suppress(OSError):
            self._connection.send(message)


class _Caller(logging.Handler):
    """The supervisor's end. A caller that is slow to listen holds up no rank."""

    def __init__(self, connection: "Connection[Any, Any]", pid: int) -> None:
        super().__init__()
        self.stop = StopRequest()
        self._connection, self._pid = connection, pid
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[S3Access | RankmedicError] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send, name="rankmedic-notices", daemon=True)
        self._sender.start()
        threading.Thread(target=self._listen, name="rankmedic-caller", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(Logged(record.levelno, record.getMessage(), record.name.endswith(".ranks")))

    def tell(self, message: object) -> None:
        self._outbox.put(message)

    def finish(self, ending: Ending) -> None:
        self.tell(ending)
        while self._sender.is_alive() and os.getppid() == self._pid:
            self._sender.join(POLL_SECONDS)

    def fetch_access(self) -> S3Access:
        self.tell(_AccessWanted())
        try:
            answer = self._answers.get(timeout=ACCESS_SECONDS)
        except queue.Empty:
            raise RankmedicError("the program that started this run did not read the storage block") from None
        if isinstance(answer, RankmedicError):
            raise answer
        return replace(answer)  # which tells this process of its secrets

    def _send(self) -> None:
        message = None
        while not isinstance(message, Ending):
            message = self._outbox.get()
            with suppress(OSError):
                self._connection.send(message)

    def _listen(self) -> None:
        # A fork of the caller may keep the connection open after the caller's death.
        with suppress(EOFError, OSError):
            while os.getppid() == self._pid:
                if self._connection.poll(POLL_SECONDS):
                    message = self._connection.recv()
                    self.stop.ask(message) if isinstance(message, Stop) else self._answers.put(message)
        self.stop.ask(Stop.CALLER_DIED)
        self._answers.put(RankmedicError("the program that started this run has died"))


def main() -> None:
    from rankmedic.app.supervise import supervised

    connection: Connection[Any, Any] = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    order, has_access, secrets, pid = connection.recv()
    remember_secrets(secrets)
    caller, logger = _Caller(connection, pid), logging.getLogger("rankmedic")
    logger.addHandler(caller)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    order = replace(order, fetch_access=caller.fetch_access if has_access else None)
    try:
        with signals_noted(caller.stop.ask), supervised(order, caller.stop, caller.tell) as ending:
            pass
    except Exception as error:
        logger.error("%s", redact(traceback.format_exc()))
        ending = Ending(None, RankmedicError(f"internal error: {describe(error)}"), Stop.ERROR)
    caller.finish(ending)
