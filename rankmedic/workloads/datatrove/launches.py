"""Lets the `run()` of datatrove's executors be intercepted."""

from functools import cache
from typing import Any

from datatrove.executor.base import PipelineExecutor

from rankmedic.runner.inside.patches import around
from rankmedic.workloads.source import interceptor


@cache
def hook_executors() -> None:
    """Outside `launches_intercepted`, the executors go on working as they always do."""

    def launch(original: Any, executor: Any) -> object:
        return (interceptor() or original)(executor)

    for cls in PipelineExecutor.__subclasses__():
        if not cls.__module__.startswith("datatrove."):
            continue
        for method in {"run", "launch_job"} & vars(cls).keys():
            around(cls, method)(launch)
