"""Packs an executor, so that each attempt can make its own fresh copy of the steps."""

import copy
import io
import marshal
import sys
import threading
from contextlib import ExitStack, suppress
from functools import lru_cache
from inspect import getmodule
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from datatrove.executor.local import LocalPipelineExecutor
from datatrove.executor.slurm import SlurmPipelineExecutor
from datatrove.pipeline.base import PipelineStep
from loguru import logger

from rankmedic.errors import PipelineError, describe
from rankmedic.workloads.datatrove.unpacking import PackedExecutor, cached_again
from rankmedic.workloads.source import MAIN, PipelineFile, PipelineSource, global_of

# Imported by datatrove only once a rank is running.
_LATE_IMPORTS = ("orjson", "s3fs", "aiobotocore.client", "pyarrow.parquet")
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_CACHED_FUNCTION = type(lru_cache(len))
_REGISTRY = threading.Lock()
"""cloudpickle has one list of the modules to copy, for all threads."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies what the pipeline's own file defines, so that a rank runs what the supervisor loaded."""

    def __init__(self, file: io.BytesIO, module: ModuleType, source: PipelineSource, import_source: bool) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.step_classes: set[str] = set()
        self.copies: dict[str, object] = {}
        """The functions and classes of the pipeline's file that were copied, by name."""
        self._source = source
        self._module = module
        self._imported: dict[str, Any] = {}
        """This stands for the variables of the file as a rank imports it, which its copied functions then use."""
        self.globals_ref[id(vars(module))] = self._imported
        self.late_variables: dict[str, object] = {}
        self._import_source = import_source
        self._globals = {id(value): name for name, value in vars(module).items()}

    def persistent_id(self, obj: object) -> str | None:
        return "variables" if obj is self._imported else None

    def reducer_override(self, obj: Any) -> Any:
        if obj is logger:  # a copy would write to no rank's log
            return getattr, (sys.modules["loguru"], "logger")
        if isinstance(obj, CodeType):  # cloudpickle would drop the file's name, and tracebacks their source lines
            return marshal.loads, (marshal.dumps(obj),)
        if (
            isinstance(obj, type)
            and issubclass(obj, PipelineStep)
            and _is_installed(obj.__module__)
            and obj.__module__ != self._source.module
        ):
            self.step_classes.add(f"{obj.__module__}:{obj.__qualname__}")
        if isinstance(obj, ModuleType | FunctionType | type):
            module = obj.__name__ if isinstance(obj, ModuleType) else (obj.__module__ or "")
            self.modules.add(module)
            if module == self._source.module and id(obj) in self._globals:
                self.copies[self._globals[id(obj)]] = obj
        elif type(obj) in _LOCKS:
            return _LOCKS[type(obj)], ()
        elif id(obj) in self._globals and not hasattr(obj, "pipeline") and not self._can_copy(obj):
            if isinstance(obj, _CACHED_FUNCTION) and obj.__wrapped__.__name__ not in obj.__wrapped__.__code__.co_names:
                return cached_again, (obj.__wrapped__, obj.cache_parameters())
            return global_of, (self._source, self._globals[id(obj)])
        reduced = super().reducer_override(obj)
        if self._import_source and isinstance(obj, FunctionType) and obj.__globals__ is vars(self._module):
            # A blocklist among them would be loaded again for each rank. This depends on cloudpickle's layout.
            with suppress(TypeError, LookupError):
                state = reduced[2][1]
                self.late_variables |= state["__globals__"]
                state["__globals__"] = {}
        return reduced

    def dump_late_variables(self) -> None:
        """Dump them in rounds, since a variable may be a function that uses further variables."""
        done: set[str] = set()
        while more := {name: value for name, value in self.late_variables.items() if name not in done}:
            done |= more.keys()
            self.dump(more)
        self.dump({})
        self.dump(dict(self.copies))

    def _can_copy(self, obj: object) -> bool:
        if isinstance(obj, PipelineStep):
            return True
        if hasattr(obj, "__wrapped__") or isinstance(obj, io.IOBase):
            return False  # a cached function pickles as its name, and an open file as its content
        try:
            cloudpickle.dumps(obj)
        except Exception:
            return False
        return True


def pack(executor: Any, pipeline_file: PipelineFile, *, import_source: bool) -> PackedExecutor:
    module, source = pipeline_file.module, pipeline_file.source
    executor = copy.copy(executor)
    executor.depends = None
    file = io.BytesIO()
    pickler = _Pickler(file, module, source, import_source)
    with ExitStack() as stack:
        stack.enter_context(_REGISTRY)
        # cloudpickle always copies what `__main__` defines. What a rank imports it can find by name.
        copied_modules = set() if import_source else {module, *pipeline_file.launchers}
        for each in copied_modules:
            if each.__name__ != MAIN and sys.modules.get(each.__name__) is each:
                cloudpickle.register_pickle_by_value(each)
                stack.callback(cloudpickle.unregister_pickle_by_value, each)
        try:
            pickler.dump(executor)
            pickler.dump(dict(pickler.copies))
            pickler.dump_late_variables()
        except Exception as error:
            raise PipelineError(
                f"the steps cannot be copied to a worker process: {describe(error)}. "
                "Create clients and open files inside the step, when it first runs."
            ) from None
    imported = _modules_imported_by(pipeline_file)
    late = {name for name in _LATE_IMPORTS if name in sys.modules or name == "orjson"}
    used = (pickler.modules | imported) - {source.module}
    libraries = set(filter(_is_installed, used))
    is_local = isinstance(executor, LocalPipelineExecutor)
    own_imports = []
    if is_local and not import_source:
        own_imports = [name for name in imported if not _is_installed(name)]
    return PackedExecutor(
        executor=file.getvalue(),
        source=source,
        import_source=import_source,
        late_variables=frozenset(pickler.late_variables),
        own_imports=tuple(sorted(own_imports)),
        calls_exit_handlers=isinstance(executor, SlurmPipelineExecutor) or (is_local and executor.workers == 1),
        modules=tuple(sorted(late | libraries)),
        step_classes=tuple(sorted(pickler.step_classes)),
    )


def _modules_imported_by(pipeline_file: PipelineFile) -> set[str]:
    """Return the modules that the file's globals come from, other than itself and its launchers.

    Libraries among them are preloaded. A worker may import the user's own again, since they may patch what steps use.
    """
    names = set()
    for value in list(vars(pipeline_file.module).values()):
        if not isinstance(value, ModuleType | FunctionType | type):
            continue
        module = value if isinstance(value, ModuleType) else getmodule(value)
        if module:
            names.add(module.__name__)
    launchers = {launcher.__name__ for launcher in pipeline_file.launchers}
    return names - launchers - {pipeline_file.source.module}


def _is_installed(module: str) -> bool:
    """Libraries are imported once, before the fork. The user's modules may open clients, which do not survive one."""
    if module in sys.stdlib_module_names:
        return True
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return "-packages" in path
