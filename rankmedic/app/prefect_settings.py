"""What can be known of Prefect without importing it, which takes seconds."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rankmedic.text.redact import redact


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


def is_in_prefect_run() -> bool:
    context = sys.modules.get("prefect.context")
    return bool(context and (context.FlowRunContext.get() or context.TaskRunContext.get()))


def uses_a_server(log: Callable[[str], object]) -> bool:
    if url := configured_server():
        log(f"This is a Prefect flow run, on {redact(url)}.")
    return bool(url)
