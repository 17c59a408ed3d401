"""Packs an executor, so that each attempt can make its own fresh copy of the steps."""

import copy
import io
import marshal
import sys
import threading
from contextlib import ExitStack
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
        self._source, self._module = source, module
        self._imported: dict[str, Any] = {}
        """Stands for the variables of the file as a rank imports it, which its copied functions then use."""
        if import_source:
            self.globals_ref[id(vars(module))] = self._imported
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
            self.modules.add(module := obj.__name__ if isinstance(obj, ModuleType) else obj.__module__ or "")
            if module == self._source.module and id(obj) in self._globals:
                self.copies[self._globals[id(obj)]] = obj
        elif type(obj) in _LOCKS:
            return _LOCKS[type(obj)], ()
        elif id(obj) in self._globals and not hasattr(obj, "pipeline") and not self._can_copy(obj):
            if isinstance(obj, _CACHED_FUNCTION) and obj.__wrapped__.__name__ not in obj.__wrapped__.__code__.co_names:
                return cached_again, (obj.__wrapped__, obj.cache_parameters())
            return global_of, (self._source, self._globals[id(obj)])
        return super().reducer_override(obj)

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
        for each in {module, *pipeline_file.launchers} if not import_source else ():
            if each.__name__ != MAIN and sys.modules.get(each.__name__) is each:
                cloudpickle.register_pickle_by_value(each)
                stack.callback(cloudpickle.unregister_pickle_by_value, each)
        try:
            pickler.dump(executor)
            pickler.dump(dict(pickler.copies))
        except Exception as error:
            raise PipelineError(
                f"the steps cannot be copied to a worker process: {describe(error)}. "
                "Create clients and open files inside the step, when it first runs."
            ) from None
    values = (
        each if isinstance(each, ModuleType) else getmodule(each)
        for each in list(vars(module).values())
        if _is_code(each)
    )
    imported = {each.__name__ for each in values if each} - {
        source.module,
        *(m.__name__ for m in pipeline_file.launchers),
    }
    late = {name for name in _LATE_IMPORTS if name in sys.modules or name == "orjson"}
    is_local = isinstance(executor, LocalPipelineExecutor)
    return PackedExecutor(
        executor=file.getvalue(),
        source=source,
        import_source=import_source,
        own_imports=tuple(sorted(name for name in imported if is_local and not (import_source or _is_installed(name)))),
        calls_exit_handlers=isinstance(executor, SlurmPipelineExecutor) or (is_local and executor.workers == 1),
        modules=tuple(sorted(late | set(filter(_is_installed, (pickler.modules | imported) - {source.module})))),
        step_classes=tuple(sorted(pickler.step_classes)),
    )


def _is_code(value: object) -> bool:
    return isinstance(value, ModuleType | FunctionType | type)


def _is_installed(module: str) -> bool:
    """Libraries are imported once, before the fork. The user's modules may open clients, which do not survive one."""
    return module in sys.stdlib_module_names or "-packages" in (
        getattr(sys.modules.get(module), "__file__", None) or ""
    )
