"""Prefect, as the command line uses it. It is imported only once it is known to be needed."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def prefect_api() -> Iterator[None]:
    """Provide a Prefect API. Prefect's own log stays off the terminal, which already shows the same lines."""
    os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    from rankmedic.flows.server import prefect_server

    loggers = [logging.getLogger(name) for name in (None, *logging.root.manager.loggerDict)]
    for handler in (handler for logger in loggers for handler in logger.handlers):
        if type(handler).__name__ == "PrefectConsoleHandler":
            handler.setLevel(logging.CRITICAL)
    with prefect_server():
        yield


def storage_options(block: str | None) -> dict[str, Any] | None:
    if block is None:
        return None
    with prefect_api():
        from rankmedic.blocks.storage import s3_access

        return s3_access(block).storage_options()
