"""Chooses the engine for a stage."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.util import find_spec

from rankmedic.engines.base import Engine, EngineMaker
from rankmedic.engines.local import LocalEngine, ScriptEngine
from rankmedic.errors import PipelineError
from rankmedic.model.engines import ArrayConfig, EngineConfig, LocalConfig, RankProcess, SlurmConfig
from rankmedic.model.messages import Job
from rankmedic.model.policy import Policy
from rankmedic.runner.client import ServerClient, WatcherClient, without_unset
from rankmedic.storage.access import variables_in_force
from rankmedic.workloads.loading.process import Launches, Waiting


def engine_for(
    config: EngineConfig,
    waiting: Waiting,
    launches: Launches,
    policy: Policy,
    credentials: Callable[[], Mapping[str, str | None]],
) -> EngineMaker:
    """Refuse at once what cannot be run on this machine, but start nothing."""
    if isinstance(config, LocalConfig):
        return lambda job, journal: _local_engine(config, job, waiting, launches)
    if isinstance(config, SlurmConfig | ArrayConfig) and not shutil.which("sbatch"):
        raise PipelineError("the stage is for Slurm, and this machine has no `sbatch`: run on a login node")
    if isinstance(config, ArrayConfig):
        from rankmedic.engines.slurm.array import ArrayEngine

        return lambda job, journal: ArrayEngine(config, journal, policy)
    if isinstance(config, SlurmConfig):
        from rankmedic.engines.slurm.engine import SlurmEngine

        variables = config.environment and without_unset({**config.environment, **variables_in_force()})
        return lambda job, journal: SlurmEngine(replace(config, environment=variables), job, journal, policy)
    if not find_spec("ray"):
        raise PipelineError("the executor is Ray's, which needs rankmedic's `ray` extra")
    from rankmedic.engines.ray.engine import RayEngine

    return lambda job, journal: RayEngine(config, job, policy, credentials)


def _local_engine(config: LocalConfig, job: Job, waiting: Waiting, launches: Launches) -> Engine:
    def keeper(job: Job) -> WatcherClient:
        assert launches.keeper
        launches.keeper.send(job)
        return launches.keeper

    def fork_server(job: Job) -> WatcherClient:
        return waiting.fork_server(str(job.payload), replace(job, environment=variables_in_force()), launches.news.set)

    if config.process is RankProcess.SCRIPT:
        return ScriptEngine(job, 1, keeper)
    if config.process is RankProcess.FORK:
        return LocalEngine(job, config.workers, fork_server)
    return LocalEngine(job, config.workers, lambda job: ServerClient(job, launches.news.set))
