"""`rankmedic.run`, which is a task inside a flow, a flow run where there is a server, and otherwise neither."""

import logging
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from types import FrameType, ModuleType
from typing import Any

from rankmedic.app.assignment import Assignment
from rankmedic.app.notices import Ending, Logged, Notice, RanksIncomplete
from rankmedic.app.order import Blocks, order_of
from rankmedic.app.prefect_settings import is_in_prefect_run, uses_a_server
from rankmedic.app.process import SupervisorProcess
from rankmedic.model.report import Report

log = logging.getLogger("rankmedic")


def run(work: Any, caller: ModuleType, options: Mapping[str, Any], *, check: bool) -> Report:
    given = dict(options)
    prefect = given.pop("prefect", False if given.pop("no_prefect", False) else None)
    assignment = Assignment.of(work, given, caller)
    if prefect is not False and is_in_prefect_run():
        from rankmedic.tasks import supervise

        with suppress(RanksIncomplete):
            supervise(assignment)
        assert assignment.ending
        return assignment.ending.result(check=check)
    assignment.request = replace(assignment.request, scheduled_date=assignment.request.day)
    if prefect or (prefect is None and uses_a_server(_show)):
        from rankmedic.flows.pipeline import as_flow_run
        from rankmedic.flows.server import prefect_server

        with prefect_server():
            return as_flow_run(assignment).result(check=check)
    return _without_a_flow(assignment, check=check)


def module_of(frame: FrameType) -> ModuleType:
    return sys.modules.get(frame.f_globals.get("__name__", ""), sys.modules["__main__"])


def _without_a_flow(assignment: Assignment, *, check: bool) -> Report:
    with ExitStack() as stack:
        blocks: Blocks | None = None
        if assignment.request.uses_blocks:
            from rankmedic.blocks import settings
            from rankmedic.flows.server import prefect_server

            stack.enter_context(prefect_server())
            blocks = settings
        supervisor = SupervisorProcess(order_of(assignment.request, blocks), _show_logged)
        with suppress(*() if check else (KeyboardInterrupt,)), supervisor:
            if assignment.caller:
                supervisor.launch(assignment.work, assignment.caller)
            supervisor.until(Ending)
        return supervisor.ending.result(check=check)


def _show_logged(notice: Notice) -> None:
    if isinstance(notice, Logged):
        _show(notice.text, notice.level)


def _show(text: str, level: int = logging.INFO) -> None:
    """Print the run's progress, unless the program has set up logging of its own."""
    if log.hasHandlers():
        log.log(level, "%s", text)
    else:
        print(time.strftime("%H:%M:%S"), text, file=sys.stderr)
