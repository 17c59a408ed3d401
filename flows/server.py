"""Prefect's ephemeral server, for a command that was given no other."""

import logging
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.sorting import TaskRunSort
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, PREFECT_SERVER_EPHEMERAL_ENABLED, temporary_settings

from rankmedic.errors import RankmedicError, describe

START_SECONDS = 300
SETTLE_SECONDS = 10

# Ends the server when its standard input closes, which happens even if we are killed outright.
_WATCHDOG = "import os, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), 15)"

log = logging.getLogger(__name__)


@contextmanager
def prefect_server() -> Iterator[None]:
    """Left to itself, the ephemeral server dies of the user's Ctrl-C before the flow has ended, and outlives a kill."""
    if PREFECT_API_URL.value():
        yield
        return
    from prefect.server.api.server import SubprocessASGIServer

    log.info("Starting Prefect's temporary server. The first start takes about half a minute.")
    server = SubprocessASGIServer()

    def start() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # this thread's mask, which the server inherits
        server.start(START_SECONDS)

    with ExitStack() as stack:
        stack.enter_context(temporary_settings({PREFECT_SERVER_EPHEMERAL_ENABLED: True}))
        stack.callback(server.stop)
        starting = ThreadPoolExecutor(1).submit(start)
        watched, started = None, False
        while not started:
            started = bool(wait([starting], timeout=0.05).done)
            if (process := server.server_process) and process is not watched:
                command = [sys.executable, "-S", "-c", _WATCHDOG, str(process.pid)]
                quiet = subprocess.DEVNULL
                dog = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
                )
                stack.enter_context(dog)
                stack.callback(dog.kill)
                watched = process
        if error := starting.exception():
            raise RankmedicError(f"Prefect's temporary server did not start ({describe(error)}); try --no-prefect")
        # Prefect would go on sending logs and events at exit, and retry for a minute because the server is gone.
        stack.callback(_drain)
        yield


def _drain() -> None:
    with suppress(Exception):
        EventsWorker.drain_all(timeout=SETTLE_SECONDS)
        APILogWorker.drain_all(timeout=SETTLE_SECONDS)


def settle(flow_run: UUID) -> None:
    """Task runs are recorded in the background, and the last ones would be lost if the ephemeral server stopped now."""
    if PREFECT_API_URL.value():
        return
    deadline = time.monotonic() + SETTLE_SECONDS
    with suppress(Exception), get_client(sync_client=True) as client:
        _drain()
        own = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run]))
        while time.monotonic() < deadline:
            last = client.read_task_runs(flow_run_filter=own, sort=TaskRunSort.EXPECTED_START_TIME_DESC, limit=1)
            if last and last[0].name == "notify" and last[0].state and last[0].state.is_final():
                return
            time.sleep(0.1)
