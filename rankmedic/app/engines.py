"""Chooses the engine for a stage."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec

from rankmedic.app.request import Request
from rankmedic.engines.base import Engine, EngineMaker
from rankmedic.engines.local import LocalEngine, ScriptEngine
from rankmedic.errors import PipelineError
from rankmedic.model.engines import ArrayConfig, EngineConfig, KubernetesConfig, LocalConfig, RankProcess, SlurmConfig
from rankmedic.model.messages import Job
from rankmedic.model.policy import Policy
from rankmedic.runner.watching.client import WatcherClient, without_unset
from rankmedic.storage.access import variables_in_force
from rankmedic.workloads.base import Workload
from rankmedic.workloads.loading.process import Launches, Waiting
from rankmedic.workloads.pod_files import read_files
from rankmedic.workloads.shared_files import included

_ALWAYS_PASSED = re.compile(
    r"(?:AWS|FSSPEC|AZURE_STORAGE)(?!.*_(?:FILE|PROFILE|BUNDLE|PATH|DIR|ROLE_ARN)$|_CONTAINER_)_\w+|HF_TOKEN|TZ"
)


def engine_for(
    config: EngineConfig,
    waiting: Waiting,
    launches: Launches,
    policy: Policy,
    credentials: Callable[[], Mapping[str, str | None]],
    request: Request,
) -> EngineMaker:
    """Refuse at once what cannot be run on this machine, but start nothing."""
    if isinstance(config, LocalConfig):
        first = waiting.launch.stages[0].work
        if isinstance(first, Workload) and first.config is config and config.process is RankProcess.FRESH:
            launches.servers.start_ahead(first.job)
        return lambda job, journal: _local_engine(config, job, waiting, launches)
    if isinstance(config, SlurmConfig | ArrayConfig) and not shutil.which("sbatch"):
        raise PipelineError("the stage is for Slurm, and this machine has no `sbatch`: run on a login node")
    if isinstance(config, ArrayConfig):
        from rankmedic.engines.slurm.array import ArrayEngine

        return lambda job, journal: ArrayEngine(config, journal, policy)
    if isinstance(config, SlurmConfig):
        from rankmedic.engines.slurm.engine import SlurmEngine

        environment = config.environment and without_unset({**config.environment, **variables_in_force()})
        return lambda job, journal: SlurmEngine(replace(config, environment=environment), job, journal, policy)
    if isinstance(config, KubernetesConfig):
        return _pod_engine(config, policy, credentials, request)
    if not find_spec("ray"):
        raise PipelineError("the executor is Ray's, which needs rankmedic's `ray` extra")
    from rankmedic.engines.ray.engine import RayEngine

    def variables() -> dict[str, str | None]:
        return {**{name: os.environ.get(name) for name in request.env_names}, **credentials()}

    return lambda job, journal: RayEngine(config, job, policy, variables)


def _pod_engine(
    config: KubernetesConfig, policy: Policy, credentials: Callable[[], Mapping[str, str | None]], request: Request
) -> EngineMaker:
    from rankmedic.engines.kubernetes.api import Api
    from rankmedic.engines.kubernetes.engine import KubernetesEngine

    config = replace(config, files=read_files(config, map(included, request.filled(request.include))))

    def variables() -> dict[str, str]:
        """The time zone and those for storage go unasked, less any that name a file or an identity of this machine."""
        here = without_unset({**os.environ, **credentials()})
        return {
            name: value for name, value in here.items() if name in request.env_names or _ALWAYS_PASSED.fullmatch(name)
        }

    connect = cache(partial(Api.connect, config.namespace))
    if not request.is_dry_run:
        connect()
    return lambda job, journal: KubernetesEngine(connect(), config, job, journal, policy, variables)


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
    return LocalEngine(job, config.workers, launches.servers.take)
