"""Packs an executor, so that each attempt can make its own fresh copy of the steps."""

import copy
import io
import marshal
import sys
import threading
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from datatrove.pipeline.base import PipelineStep
from loguru import logger

from rankmedic.errors import PipelineError, describe
from rankmedic.workloads.datatrove.source import PipelineSource, global_of
from rankmedic.workloads.datatrove.unpacking import PackedExecutor

# Imported by datatrove only once a rank is running.
_LATE_IMPORTS = ("orjson", "s3fs", "aiobotocore.client", "pyarrow.parquet")
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies what the pipeline's own file defines, so that a rank runs what the supervisor loaded."""

    def __init__(self, file: io.BytesIO, module: ModuleType, source: PipelineSource) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.step_classes: set[str] = set()
        self.copies: dict[str, object] = {}
        """The functions and classes of the pipeline's file that were copied, by name."""
        self._source = source
        self._globals = {id(value): name for name, value in vars(module).items()}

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
        elif id(obj) in self._globals and not hasattr(obj, "pipeline") and not self._can_copy(obj):
            return global_of, (self._source, self._globals[id(obj)])
        elif type(obj) in _LOCKS:
            return _LOCKS[type(obj)], ()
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


def pack(executor: Any, module: ModuleType, source: PipelineSource, *, import_source: bool) -> PackedExecutor:
    executor = copy.copy(executor)
    executor.depends = None
    file = io.BytesIO()
    pickler = _Pickler(file, module, source)
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)
    try:
        pickler.dump(executor)
        pickler.dump(dict(pickler.copies))
    except Exception as error:
        raise PipelineError(
            f"the steps cannot be copied to a worker process: {describe(error)}. "
            "Create clients and open files inside the step, when it first runs."
        ) from None
    finally:
        cloudpickle.unregister_pickle_by_value(module)
    imported = {value.__name__ for value in vars(module).values() if isinstance(value, ModuleType)}
    late = {name for name in _LATE_IMPORTS if name in sys.modules or name == "orjson"}
    return PackedExecutor(
        executor=file.getvalue(),
        source=source,
        import_source=import_source,
        modules=tuple(sorted(late | set(filter(_is_installed, (pickler.modules | imported) - {source.module})))),
        step_classes=tuple(sorted(pickler.step_classes)),
    )


def _is_installed(module: str) -> bool:
    """Libraries are imported once, before the fork. The user's modules may open clients, which do not survive one."""
    return "-packages" in (getattr(sys.modules.get(module), "__file__", None) or "")
