"""Chooses the engine for a stage."""

import shutil
from collections.abc import Callable, Mapping
from importlib.util import find_spec

from rankmedic.engines.base import EngineMaker
from rankmedic.engines.local import LocalEngine
from rankmedic.errors import PipelineError
from rankmedic.model.engines import EngineConfig, LocalConfig, SlurmConfig
from rankmedic.model.policy import Policy


def engine_for(
    config: EngineConfig, policy: Policy, credentials: Callable[[], Mapping[str, str | None]]
) -> EngineMaker:
    """Refuse at once what cannot be run on this machine, but start nothing."""
    if isinstance(config, LocalConfig):
        return lambda job, journal: LocalEngine(job, config.workers)
    if isinstance(config, SlurmConfig):
        if not shutil.which("sbatch"):
            raise PipelineError("the executor is Slurm's, and this machine has no `sbatch`: run on a login node")
        from rankmedic.engines.slurm.engine import SlurmEngine

        return lambda job, journal: SlurmEngine(config, job, journal, policy)
    if not find_spec("ray"):
        raise PipelineError("the executor is Ray's, which needs rankmedic's `ray` extra")
    from rankmedic.engines.ray.engine import RayEngine

    return lambda job, journal: RayEngine(config, job, policy, credentials)
