"""A run as the command line or a program hands it to a flow or a task."""

import sys
from collections.abc import Callable, Mapping
from os import PathLike
from types import ModuleType
from typing import Any

from rankmedic.app.notices import Ending, Notice
from rankmedic.app.request import Request


class Assignment:
    """It is no dataclass, since Prefect would take one apart and copy it."""

    def __init__(self, request: Request, work: Any = None, caller: ModuleType | None = None) -> None:
        self.request, self.work, self.caller = request, work, caller
        self.on_notice: Callable[[Notice], object] = bool
        self.owns_process = False
        """The calling process is ours, so we may handle its signals."""
        self.has_hooks = False
        self.ending: Ending | None = None

    @classmethod
    def of(cls, work: Any, options: Mapping[str, Any], caller: ModuleType | None = None) -> "Assignment":
        """`work` is an executor, a command, or the name of a pipeline. `caller` is the module that made it."""
        if isinstance(work, Assignment):
            return work
        if isinstance(work, str | PathLike):
            return cls(Request.of(str(work), options))
        caller = caller or sys.modules["__main__"]
        request = Request.of(getattr(caller, "__file__", None) or "pipeline", options, is_given=True)
        return cls(request, work, caller)
