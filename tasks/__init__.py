"""Prefect tasks, for a flow of your own."""

import os

# Prefect reads its settings on import, and its 20 s default is less than the first start of its ephemeral server.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "300")

from rankmedic.tasks.reporting import diagnose, notify, verify
from rankmedic.tasks.supervising import supervise

__all__ = ["diagnose", "notify", "supervise", "verify"]
