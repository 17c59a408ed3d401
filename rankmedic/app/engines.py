"""The engine for an executor."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from signal import Signals
from typing import Any

from datatrove.executor import LocalPipelineExecutor, RayPipelineExecutor, SlurmPipelineExecutor

from rankmedic.engines.base import Engine
from rankmedic.engines.local import LocalEngine
from rankmedic.errors import PipelineError
from rankmedic.journal.store import Journal
from rankmedic.model.messages import Job
from rankmedic.supervision.settings import Settings

EngineMaker = Callable[[Job, Journal, Settings], Engine]


def engine_for(executor: Any) -> EngineMaker:
    """Refuses at once what cannot be run here, but starts nothing."""
    if isinstance(executor, LocalPipelineExecutor):
        workers = executor.world_size if executor.workers == -1 else executor.workers
        return lambda job, journal, settings: LocalEngine(job, workers)
    if not isinstance(executor, SlurmPipelineExecutor | RayPipelineExecutor):
        raise PipelineError(
            f"rankmedic has no engine for a {type(executor).__name__}. Run it as it is, and read its folder with "
            "`rankmedic diagnose`."
        )
    if not isinstance(executor.tasks_per_job, int) or executor.tasks_per_job < 1:
        raise PipelineError(f"`tasks_per_job` must be 1 or more, not {executor.tasks_per_job!r}")
    # As with datatrove, other nodes get the steps, and do not import the file that defined them.
    if isinstance(executor, SlurmPipelineExecutor):
        if not shutil.which("sbatch"):
            raise PipelineError("the executor is Slurm's, and this machine has no `sbatch`: run on a login node")
        from rankmedic.engines.slurm.engine import SlurmEngine

        signals = tuple(Signals[name].value for name in executor.requeue_signals or ())
        return lambda job, journal, settings: SlurmEngine(
            executor, replace(job, import_source=False, requeue_signals=signals), journal, settings.policy
        )
    if not find_spec("ray"):
        raise PipelineError("the executor is Ray's, which needs rankmedic's `ray` extra")
    from rankmedic.engines.ray.engine import RayEngine

    return lambda job, journal, settings: RayEngine(executor, replace(job, import_source=False), settings)
