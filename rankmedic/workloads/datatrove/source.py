"""Imports the file that defines a pipeline, without letting it launch anything."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from datatrove.executor.base import PipelineExecutor


@dataclass(frozen=True, slots=True)
class PipelineSource:
    """Where a pipeline was defined."""

    module: str
    path: str
    name: str
    search_path: str
    """The folder that its own imports are found in."""


class _ReachedLaunch(BaseException):
    """Not an `Exception`, so that a `try` around `executor.run()` does not catch it."""


@contextmanager
def swapped(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def launches_withheld(on_launch: Callable[[Any], None]) -> Iterator[None]:
    """Inside, an executor's `run()` calls `on_launch` in place of running."""
    classes = PipelineExecutor.__subclasses__()
    with ExitStack() as stack:
        for cls in classes:
            classes += cls.__subclasses__()
            for method in {"run", "launch_job"} & vars(cls).keys():
                stack.enter_context(swapped(cls, method, lambda self: on_launch(self)))
        yield


def import_source(source: PipelineSource) -> tuple[ModuleType, list[Any]]:
    """Return the module, and the executors that it would have run. A module that runs any is a script.

    A script is read only as far as its launch of the named executor. What follows expects the output to exist.
    """
    spec = importlib.util.spec_from_file_location(source.module, source.path)
    assert spec
    assert spec.loader
    module = sys.modules[source.module] = importlib.util.module_from_spec(spec)
    launched = []

    def on_launch(executor: Any) -> None:
        launched.append(executor)
        named = vars(module).get(source.name)
        if named is executor or callable(named):
            raise _ReachedLaunch

    if source.search_path not in sys.path:
        sys.path.insert(0, source.search_path)
    try:
        with launches_withheld(on_launch), swapped(sys, "argv", [source.path]):
            spec.loader.exec_module(module)
    except _ReachedLaunch:
        pass
    return module, launched


def global_of(source: PipelineSource, name: str) -> object:
    """Return a rank's own instance of a module-level object that cannot be copied, such as a lock or a client."""
    return getattr(sys.modules.get(source.module) or import_source(source)[0], name)
