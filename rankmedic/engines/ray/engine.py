"""Runs each job as a Ray task with the stage's resources, and with Ray's own retries off."""

import logging
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rankmedic.engines.base import Engine, Submission
from rankmedic.engines.bundle import runner_bundle
from rankmedic.engines.jobs import Allowance, Backlog, memory_option_of, more_of
from rankmedic.engines.ray import task
from rankmedic.engines.ray.job import NodeTask, RayJob
from rankmedic.errors import RankmedicError, describe
from rankmedic.journal.attempts import Attempt
from rankmedic.model.engines import JobRequest, RayConfig
from rankmedic.model.events import Resources
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Job, State
from rankmedic.model.policy import Policy

_GIB = 1 << 30
_CHECK_SECONDS = 5


class RayEngine(Engine):
    name = "Ray"

    def __init__(
        self, config: RayConfig, job: Job, policy: Policy, environment: Callable[[], Mapping[str, str | None]]
    ) -> None:
        """`environment` gives `--env` and the current storage credentials, which other nodes do not inherit."""
        self._config, self._job, self._policy, self._environment = config, job, policy, environment
        self._workers = config.workers
        self.capacity = config.workers * config.ranks_per_job
        if config.ranks_per_job == 1 and "memory" not in config.remote_options:
            self.request = JobRequest(config.cpus, config.memory_gb, memory_option_of(job))
        self._backlog = Backlog(config.ranks_per_job)
        self._jobs: list[RayJob] = []
        self._checked = 0.0
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            _connect(config.connection)
        # A cluster that was started by this process has no autoscaler to wait for.
        self._is_fixed = config.is_fixed or any(child.name() == "gcs_server" for child in psutil.Process().children())
        ray.cloudpickle.register_pickle_by_value(task)
        self._remote: Any = ray.remote(task.run_job)
        self._runner = ray.put(runner_bundle())
        self._options: dict[str, Any] = {
            "num_cpus": config.cpus,
            "num_gpus": config.gpus,
            "memory": int(config.memory_gb * config.cpus * _GIB),
        } | dict(config.remote_options)

    def submit(self, submissions: Sequence[Submission]) -> None:
        self._backlog.submissions += submissions

    def poll(self, timeout: float) -> list[Exit]:
        exits = self._launch() + self._reject_what_cannot_fit()
        for job in self._jobs:
            if job.group and not job.tasks and ray.wait([job.group.ready()], timeout=0.05)[0]:
                self._start_tasks(job)
        streams = {each.stream: each for job in self._jobs for each in job.tasks if not each.is_over}
        if not streams:
            time.sleep(0 if exits else timeout)
        elif ray.wait(list(streams), timeout=0 if exits else timeout)[0]:
            for stream in ray.wait(list(streams), num_returns=len(streams), timeout=0)[0]:
                streams[stream].read()
            for job in list(self._jobs):
                if (ended := job.finish()) is not None:
                    self._jobs.remove(job)
                    exits += ended
        return exits

    def withdraw(self) -> list[Exit]:
        return self._backlog.withdraw()

    def cancel(self) -> list[Exit]:
        jobs, self._jobs = self._jobs, []
        return self.withdraw() + [ended for job in jobs for ended in job.end(State.STOPPED)]

    def close(self) -> None:
        self.cancel()
        if self._connected_here:
            ray.shutdown()

    def heartbeats(self) -> list[Heartbeat]:
        return [heartbeat for job in list(self._jobs) for heartbeat in list(job.heartbeats.values())]

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        """Ray only counts memory, so a larger reservation is what keeps other work off the rank's node."""
        per_cpu = _GIB * (self._options["num_cpus"] or 1)
        asked = Allowance(self._options["memory"] / per_cpu, self._config.seconds and self._config.seconds / 60)
        largest = max((node.get("memory", 0) for node in _nodes()), default=0)
        most = Allowance(int(largest / per_cpu * 100) / 100, None)
        more = more_of(need, attempts, asked, most, self._policy, memory_option_of(self._job), last_try=last_try)
        return more or super().remedy(need, attempts, last_try=last_try)

    def _launch(self) -> list[Exit]:
        refused = []
        while jobs := self._backlog.take(self._workers - len(self._jobs)):
            for submissions in jobs:
                given, options = submissions[0].resources, dict(self._options)
                if given.memory_gb:
                    options["memory"] = int(given.memory_gb * (options["num_cpus"] or 1) * _GIB)
                limit = given.minutes * 60 if given.minutes else self._config.seconds
                job = RayJob(
                    [replace(submission.start, timeout=limit) for submission in submissions], options, time.monotonic()
                )
                try:
                    if self._config.nodes_per_rank > 1:
                        job.group = ray.util.placement_group([_demand(options)] * self._config.nodes_per_rank)
                    else:
                        self._start_tasks(job)
                    self._jobs.append(job)
                except (ValueError, TypeError) as error:
                    refused += job.end(State.REJECTED, describe(error))
        return refused

    def _start_tasks(self, job: RayJob) -> None:
        options = job.options | {"max_retries": 0, "retry_exceptions": False, "num_returns": "streaming"}
        shared = replace(self._job, environment=self._environment())
        if job.group is None:
            submissions = pickle.dumps((shared, job.starts))
            job.tasks.append(NodeTask(self._remote.options(**options).remote(self._runner, submissions, {})))
            return
        addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
        placed = ray.util.placement_group_table(job.group)["bundles_to_node_id"]
        for node in sorted(placed):
            strategy = PlacementGroupSchedulingStrategy(job.group, node)
            submissions = pickle.dumps((shared, [replace(start, node_rank=node) for start in job.starts]))
            variables = {
                "RAY_NODELIST": ",".join(addresses[placed[n]] for n in sorted(placed)),
                "RAY_NODEID": str(node),
            }
            remote = self._remote.options(**options | {"scheduling_strategy": strategy})
            job.tasks.append(NodeTask(remote.remote(self._runner, submissions, variables)))

    def _reject_what_cannot_fit(self) -> list[Exit]:
        """Ray would keep such a task waiting for ever."""
        now, exits = time.monotonic(), []
        waiting = [job for job in self._jobs if not job.heartbeats]
        if not waiting or now - self._checked < _CHECK_SECONDS:
            return []
        self._checked, nodes = now, _nodes()
        for job in waiting:
            demand = _demand(job.options)
            room = sum(min((node.get(name, 0) // size for name, size in demand.items()), default=1) for node in nodes)
            if room >= self._config.nodes_per_rank:
                job.since = now
            elif self._is_fixed or now - job.since > self._policy.scheduler_patience:
                self._jobs.remove(job)
                exits += job.end(State.REJECTED, f"No node of the Ray cluster has {demand}.")
        return exits


def _connect(connection: Mapping[str, Any]) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR, **connection)
    except Exception as error:
        raise RankmedicError(f"cannot reach or start Ray: {describe(error)}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)  # Ray's own handler would exit without a summary


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _demand(options: dict[str, Any]) -> dict[str, float]:
    wanted = {"CPU": options["num_cpus"], "GPU": options["num_gpus"], "memory": options["memory"]}
    return {name: size for name, size in (wanted | (options.get("resources") or {})).items() if size}
