"""The script's end of its link to the supervisor. While a launch waits, its ranks may run here or in forks of here."""

import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import Client, Connection, wait
from typing import Any, NoReturn, Protocol

import cloudpickle

from rankmedic.errors import PipelineError, RankmedicError, describe
from rankmedic.model.engines import KubernetesConfig
from rankmedic.model.messages import Job, Start
from rankmedic.runner.inside import forking
from rankmedic.runner.inside.in_script import ScriptRanks
from rankmedic.runner.inside.orders import RankRunner
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.watching.server import ForkServer
from rankmedic.text.secrets import remember_secrets
from rankmedic.workloads.launches import Answer, ForkRequest, Launch, Refusal, ScriptEnd


class Link(Protocol):
    pods: KubernetesConfig | None = None
    """If it is set, the ranks of a local executor run on Kubernetes."""

    @property
    def can_run_ranks(self) -> bool:
        """Say whether ranks may run in this very process."""
        return False

    def launch(self, launch: Launch, runners: Mapping[str, RankRunner], works: Mapping[str, Any]) -> Answer: ...

    def end(self, end: ScriptEnd) -> None: ...

    def refuse(self, error: RankmedicError) -> NoReturn:
        """End the pipeline here. No `except` or `finally` of the script's may run."""


class SupervisorGone(RankmedicError):
    """The run ended before the launch did."""


class SupervisorLink:
    def __init__(
        self, address: str, key: bytes, pods: KubernetesConfig | None, keeper: "Connection[Any, Any] | None" = None
    ) -> None:
        """Without a `keeper`, this process is not the supervisor's to end, and its ranks run elsewhere."""
        self._address = address
        self._key = key
        self.pods = pods
        self._keeper = keeper
        self._environment = dict(os.environ)
        self._lock = threading.Lock()
        self._ranks = ScriptRanks(keeper) if keeper else None
        self.pid = os.getpid()
        """The process id of the script, as opposed to the children that it forks."""
        self.meanwhile: dict[Any, Callable[[], None]] = {}
        """Other connections to serve while a launch waits."""

    @property
    def can_run_ranks(self) -> bool:
        return bool(self._keeper) and os.getpid() == self.pid and threading.current_thread() is threading.main_thread()

    def launch(self, launch: Launch, runners: Mapping[str, RankRunner], works: Mapping[str, Any]) -> Answer:
        try:
            message = self._packed(replace(launch, working_folder=os.getcwd()))
        except Exception as error:
            self.refuse(PipelineError(f"the pipeline's folders cannot be given to another process: {describe(error)}"))
        try:
            with self._connect() as supervisor:
                supervisor.send_bytes(message)
                return self._wait(supervisor, runners)
        except (EOFError, ConnectionError):
            if self._keeper:
                os._exit(1)
            raise SupervisorGone("the run has ended") from None

    def end(self, end: ScriptEnd | Refusal) -> None:
        with suppress(EOFError, ConnectionError), self._connect() as supervisor:
            supervisor.send_bytes(self._packed(end))
            supervisor.recv()

    def refuse(self, error: RankmedicError) -> NoReturn:
        self.end(Refusal(str(error)))
        if self._keeper:
            os._exit(1)
        raise SupervisorGone("the run has ended")

    def _packed(self, message: object) -> bytes:
        """Pickle the variables that the script has set or removed since its last message, and then the message."""
        with self._lock:
            before = self._environment
            now = dict(os.environ)
            self._environment = now
        changed = {name: now.get(name) for name in {*before, *now} if before.get(name) != now.get(name)}
        return pickle.dumps(changed) + bytes(cloudpickle.dumps(message))

    def _connect(self) -> "Connection[Any, Any]":
        return Client(self._address, authkey=self._key)

    def _wait(self, supervisor: "Connection[Any, Any]", runners: Mapping[str, RankRunner]) -> Answer:
        others = dict(self.meanwhile)
        if self._keeper and self.can_run_ranks:
            others[self._keeper] = partial(self._run_rank, runners, [supervisor.fileno()])
        servers: list[int] = []
        try:
            while True:
                # The wait has a time limit, since a caller may end a thread by raising an exception in it.
                for ready in wait([*others, supervisor], 0.2):
                    if ready is not supervisor:
                        others[ready]()
                        continue
                    message = supervisor.recv()
                    if isinstance(message, ForkRequest):
                        servers.append(_fork_server(supervisor, message.job, runners[message.key], [*others]))
                    else:
                        assert isinstance(message, Answer)
                        return message
        finally:
            for pid in servers:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)

    def _run_rank(self, runners: Mapping[str, RankRunner], connections: list[int]) -> None:
        assert self._ranks
        self._ranks.serve_attempt(lambda job, start, meter: runners[str(job.payload)](job, start, meter), connections)
        self.pid = os.getpid()  # it may be the spare that has returned


def _fork_server(supervisor: "Connection[Any, Any]", job: Job, run: RankRunner, others: list[Any]) -> int:
    with socket.socket(fileno=os.dup(supervisor.fileno())) as channel:
        (descriptor,) = socket.recv_fds(channel, 1, 1)[1]
    os.set_inheritable(descriptor, False)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    if pid := forking.fork():
        os.close(descriptor)
        forking.fork_servers.add(pid)
        return pid
    try:
        os.setsid()
        for each in (supervisor, *others):
            each.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.environ.update({name: value for name, value in job.environment.items() if value is not None})
        for name, value in job.environment.items():
            if value is None:
                os.environ.pop(name, None)
        remember_secrets(job.secrets)
        sys.stderr = sys.__stderr__

        take_over = cache(forking.take_over)  # once in each worker

        def run_in_fork(job: Job, start: Start, meter: Meter) -> None:
            take_over()
            run(job, start, meter)

        ForkServer(Connection(descriptor), job, run_in_fork).serve()
    finally:
        os._exit(0)
