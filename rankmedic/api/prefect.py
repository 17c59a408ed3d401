"""Prefect, as the command line and `rankmedic.run` use it. It is imported only once it is known to be needed."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def configured_server() -> str | None:
    """Return the URL of the Prefect server that the settings name, if they name one."""
    if "PREFECT_API_URL" in os.environ:
        return os.environ["PREFECT_API_URL"] or None
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    files = (
        os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml",
        "prefect.toml",
        "pyproject.toml",
        ".env",
    )
    if not any(map(_may_name_a_server, map(Path, files))):
        return None
    from prefect.settings import PREFECT_API_URL

    return str(PREFECT_API_URL.value() or "") or None


def _may_name_a_server(file: Path) -> bool:
    with suppress(OSError):
        text = file.read_text(errors="replace").lower()
        return "prefect_api_url" in text or ("url" in text and (file.name == "prefect.toml" or "tool.prefect" in text))
    return False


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
