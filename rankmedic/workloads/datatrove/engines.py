"""Turns each of datatrove's executors into the configuration of an engine."""

import os
import sys
from signal import Signals
from typing import Any

import cloudpickle
import psutil
from datatrove.executor import LocalPipelineExecutor, RayPipelineExecutor, SlurmPipelineExecutor

from rankmedic.errors import PipelineError
from rankmedic.model.engines import EngineConfig, LocalConfig, RayConfig, SlurmConfig

# datatrove hands `ray_remote_kwargs` to an actor. These mean nothing to a task, or would repeat it behind our back.
_NOT_FOR_TASKS = {"max_restarts", "max_task_retries", "max_concurrency", "max_pending_calls", "lifetime", "namespace"}


def config_of(executor: Any) -> EngineConfig:
    if isinstance(executor, LocalPipelineExecutor):
        return LocalConfig(executor.world_size if executor.workers == -1 else executor.workers)
    if not isinstance(executor, SlurmPipelineExecutor | RayPipelineExecutor):
        raise PipelineError(
            f"rankmedic has no engine for a {type(executor).__name__}. Run it as it is, and read its folder with "
            "`rankmedic diagnose`."
        )
    if not isinstance(executor.tasks_per_job, int) or executor.tasks_per_job < 1:
        raise PipelineError(f"`tasks_per_job` must be 1 or more, not {executor.tasks_per_job!r}")
    return _slurm(executor) if isinstance(executor, SlurmPipelineExecutor) else _ray(executor)


def _slurm(executor: Any) -> SlurmConfig:
    logs = os.path.abspath(executor.slurm_logs_folder)
    sbatch = {key: _unquoted(value) for key, value in executor.get_sbatch_args().items()}
    for stream in ("output", "error"):
        if sbatch[stream] == os.path.join(executor.slurm_logs_folder, "%A_%a.out"):
            sbatch[stream] = os.path.join(logs.replace("%", "%%"), "%A_%a.out")
    array_size = executor.max_array_size if executor.max_array_size > 0 else executor.tasks
    workers = executor.workers
    if workers == -1:
        workers = executor.tasks if executor.max_array_launch_parallel else array_size
    srun = None
    if executor.with_srun:
        srun = {key: _unquoted(value) for key, value in (executor.srun_args or {}).items()}
    dependency = None
    if executor.depends_job_id:
        after = "afterany" if executor.run_on_dependency_fail else "afterok"
        dependency = f"{after}:{executor.depends_job_id}"
    return SlurmConfig(
        workers=workers,
        array_size=array_size,
        sbatch=sbatch,
        logs=logs,
        ranks_per_job=executor.tasks_per_job,
        nodes_per_rank=executor.nodes_per_task,
        srun=srun,
        setup=executor.env_command,
        conda=executor.condaenv,
        venv=executor.venv_path,
        dependency=dependency,
        seconds_between_arrays=executor.stagger_max_array_jobs if executor.max_array_launch_parallel else 0,
        requeue_signals=tuple(Signals[name].value for name in executor.requeue_signals or ()),
        environment=dict(os.environ),
        working_folder=os.getcwd(),
        job_id_reader=cloudpickle.dumps(executor.job_id_retriever),
    )


def _ray(executor: Any) -> RayConfig:
    ray = sys.modules.get("ray")
    connection = {}
    if ray and ray.is_initialized():
        job = ray.get_runtime_context()
        connection = {"address": job.gcs_address, "namespace": job.namespace, "runtime_env": dict(job.runtime_env)}
    return RayConfig(
        connection=connection,
        is_fixed=any(child.name() == "gcs_server" for child in psutil.Process().children()),
        workers=executor.workers,
        cpus=executor.cpus_per_task,
        gpus=executor.gpus_per_task,
        memory_gb=executor.mem_per_cpu_gb,
        seconds=executor.time,
        ranks_per_job=executor.tasks_per_job,
        nodes_per_rank=executor.nodes_per_task,
        remote_options={k: v for k, v in (executor.ray_remote_kwargs or {}).items() if k not in _NOT_FOR_TASKS},
    )


def _unquoted(value: object) -> str:
    """In datatrove's script a value with spaces needs quotes, which an argument must not keep."""
    text = str(value) if value and value is not True else ""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
