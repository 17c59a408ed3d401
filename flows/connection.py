"""Connects a run to its flow run: its log lines and its events go to Prefect, and a cancellation there stops it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from uuid import UUID

from prefect import get_run_logger, runtime
from prefect.client.orchestration import get_client

from rankmedic.flows.events import PrefectEvents
from rankmedic.supervision.run import Run
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.stop import Stop

POLL_SECONDS = 3


class _ToFlowRun(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._logger = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.log(record.levelno, "%s", record.getMessage())


@contextmanager
def connected_to_prefect(run: Run) -> Iterator[PrefectEvents]:
    flow_run, over = UUID(runtime.flow_run.id), threading.Event()
    events = PrefectEvents(run)

    def is_cancelled() -> bool:
        with suppress(Exception), get_client(sync_client=True) as client:  # Prefect being down stops no rank
            state = client.read_flow_run(flow_run).state
            return bool(state and (state.is_cancelling() or state.is_cancelled()))
        return False

    def watch() -> None:
        """Without a worker, nothing else acts on a cancellation."""
        while not over.wait(POLL_SECONDS):
            events.show_progress()
            if is_cancelled():
                run.stop.ask(Stop.CANCELLED)

    def explain_signal(_: Stage) -> None:
        """A worker cancels by SIGTERM, which must not be taken for a machine that is shutting down."""
        if run.stop.reason is Stop.SIGNAL and is_cancelled():
            run.stop.reason = Stop.CANCELLED

    logger, handler = logging.getLogger("rankmedic"), _ToFlowRun()
    level, propagate = logger.level, logger.propagate
    logger.setLevel(min(level or logging.INFO, logging.INFO))
    logger.propagate = False  # or Prefect's root handler would print each line again
    logger.addHandler(handler)
    run.tick_listeners.append(explain_signal)
    run.event_listeners.append(events.on_event)
    watcher = threading.Thread(target=copy_context().run, args=(watch,), name="rankmedic-prefect", daemon=True)
    watcher.start()
    try:
        yield events
    finally:
        over.set()
        watcher.join(POLL_SECONDS)
        if not watcher.is_alive():
            events.show_progress()
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
