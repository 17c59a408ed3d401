"""Executes the file that defines a pipeline, with its calls of `run()` intercepted."""

import ast
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

MAIN = "__main__"
WORKER_MAIN = "__mp_main__"
"""The name under which a worker imports a script, as in `multiprocessing`, so that its main block is skipped."""

STARTED_WITH = dict(os.environ)
"""The environment before the user's code ran."""

_interceptors: list[Callable[[Any], object] | None] = []


@dataclass(frozen=True, slots=True)
class PipelineSource:
    """Where a pipeline was defined."""

    module: str
    path: str
    search_path: str
    """The folder that its own imports are found in."""
    args: tuple[str, ...] = ()
    package: str | None = None
    """The package of a module that runs as `__main__`, which its relative imports need."""
    launch_line: int | None = None
    """The top-level line that led to the first launch. A rank executes only the statements before it."""

    @property
    def name_in_rank(self) -> str:
        return WORKER_MAIN if self.module == MAIN else self.module

    def new_module(self, name: str) -> ModuleType:
        spec = importlib.util.spec_from_file_location(name, self.path)
        module = importlib.util.module_from_spec(spec) if spec and self.module != MAIN else ModuleType(name)
        module.__file__ = self.path
        module.__package__ = self.package or module.__package__
        return module

    def execute_in(self, module: ModuleType) -> None:
        with open(self.path, "rb") as file:
            tree = ast.parse(file.read(), self.path)
        if self.launch_line:
            tree.body = [statement for statement in tree.body if (statement.end_lineno or 0) < self.launch_line]
        exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))


@dataclass(frozen=True, slots=True)
class PipelineFile:
    source: PipelineSource
    module: ModuleType
    can_be_imported: bool
    """Importing it launches nothing."""
    launchers: tuple[ModuleType, ...] = ()
    """Other modules whose import launches a stage, and which no rank may therefore import."""


@contextmanager
def launches_intercepted(on_launch: Callable[[Any], object] | None) -> Iterator[None]:
    """Inside, the `run()` of an executor or a command calls `on_launch` instead. With None, it is left alone."""
    _interceptors.append(on_launch)
    try:
        yield
    finally:
        _interceptors.pop()


def intercept_launches(on_launch: Callable[[Any], object]) -> None:
    """Intercept them until the process ends, since a script's threads and exit handlers may launch too."""
    _interceptors.append(on_launch)


def interceptor() -> Callable[[Any], object] | None:
    return _interceptors[-1] if _interceptors else None


def import_in_rank(source: PipelineSource) -> ModuleType:
    module = sys.modules[source.name_in_rank] = source.new_module(source.name_in_rank)
    with launches_intercepted(lambda _: None):
        source.execute_in(module)
    return module


def global_of(source: PipelineSource, name: str) -> object:
    """Return a rank's own instance of a module-level object that cannot be copied, such as a client."""
    module = sys.modules.get(source.name_in_rank)
    if module is None or vars(module).get("__file__") != source.path:  # multiprocessing has a module of that name too
        module = import_in_rank(source)
    if name not in vars(module):
        raise NameError(
            f"`{name}` cannot be copied to a rank. Create it in the step, or at the top level before any run()."
        )
    return vars(module)[name]
