"""Runs each step of a supervised run as a Prefect task. Their number grows with diagnosis rounds, not with ranks."""

from collections.abc import Callable
from typing import Any, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE

from rankmedic.model.report import Report
from rankmedic.outputs import phrasing

T = TypeVar("T")


class RanksIncomplete(Exception):
    """Fails a task or a flow whose ranks did not all complete, or whose output is wrong. `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return phrasing.headline(self.report)

    def __repr__(self) -> str:
        return f"RanksIncomplete({str(self)!r})"


def as_task(kind: str, title: str, step: Callable[..., T], *arguments: Any) -> T:
    """Run a step as a task. The one that returns the report fails if the night did, and the flow goes on to notify."""

    def run_step(*records: Any) -> T:
        result = step(*records)
        if isinstance(result, Report) and not result.ok:
            raise RanksIncomplete(result)
        return result

    name = title.replace("{", "(").replace("}", ")")  # Prefect formats a run's name
    try:
        return task(name=kind, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)(run_step)(*arguments)
    except RanksIncomplete as error:
        return error.report  # type: ignore[return-value]
