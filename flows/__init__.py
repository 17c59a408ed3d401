"""Prefect flows. Import them as `rankmedic.flows`."""

import os

# Prefect reads its settings on import, and its 20 s default is less than the first start of its ephemeral server.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "300")

from rankmedic.app.notices import RanksIncomplete
from rankmedic.flows.diagnosis import diagnose_run
from rankmedic.flows.pipeline import run_pipeline
from rankmedic.flows.silent_runs import after_crash, check_silent_run

__all__ = ["RanksIncomplete", "after_crash", "check_silent_run", "diagnose_run", "run_pipeline"]
