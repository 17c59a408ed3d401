"""Packs an executor, so that each attempt can make its own fresh copy of the steps."""

import ast
import copy
import io
import marshal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies what the pipeline's own file defines, so that a rank runs what the supervisor loaded."""

    def __init__(self, file: io.BytesIO, module: ModuleType, source: PipelineSource) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.step_classes: set[str] = set()
        self.copies: dict[str, object] = {}
        """The functions and classes of the pipeline's file that were copied, by name."""
        self.functions: list[FunctionType] = []
        """All of its functions that were copied, methods and lambdas too."""
        self._source, self._module = source, module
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
        if isinstance(obj, FunctionType) and obj.__globals__ is vars(self._module):
            self.functions.append(obj)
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
    shares_variables = isinstance(executor, LocalPipelineExecutor) and executor.workers == 1
    executor = copy.copy(executor)
    executor.depends = None
    file = io.BytesIO()
    pickler = _Pickler(file, module, source)
    with ExitStack() as stack:
        for each in {module, *pipeline_file.launchers}:
            if each.__name__ != MAIN:  # cloudpickle always copies what that defines
                sys.modules[each.__name__] = each
                cloudpickle.register_pickle_by_value(each)
                stack.callback(cloudpickle.unregister_pickle_by_value, each)
        try:
            pickler.dump(executor)
            pickler.dump([] if import_source else list(_patches(module)))
            pickler.dump(dict(pickler.copies))
            pickler.dump(list(pickler.functions))
        except Exception as error:
            raise PipelineError(
                f"the steps cannot be copied to a worker process: {describe(error)}. "
                "Create clients and open files inside the step, when it first runs."
            ) from None
    imported = {value.__name__ for value in vars(module).values() if isinstance(value, ModuleType)}
    late = {name for name in _LATE_IMPORTS if name in sys.modules or name == "orjson"}
    return PackedExecutor(
        executor=file.getvalue(),
        source=source,
        import_source=import_source,
        calls_exit_handlers=shares_variables or isinstance(executor, SlurmPipelineExecutor),
        read_by_script=_read_outside(pickler.functions, source.path) if shares_variables else None,
        modules=tuple(sorted(late | set(filter(_is_installed, (pickler.modules | imported) - {source.module})))),
        step_classes=tuple(sorted(pickler.step_classes)),
    )


def _read_outside(functions: Sequence[FunctionType], path: str) -> frozenset[str]:
    """Return the names that a file reads anywhere but in these functions."""
    first_lines = {function.__code__.co_firstlineno for function in functions}

    def names(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif not (isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno in first_lines):
            for child in ast.iter_child_nodes(node):
                yield from names(child)

    with suppress(OSError, SyntaxError, ValueError):  # a notebook has no such file
        return frozenset(names(ast.parse(Path(path).read_bytes())))
    return frozenset()


def _patches(module: ModuleType) -> Iterator[tuple[object, str, FunctionType]]:
    """Yield the functions of the pipeline's file that it has put into datatrove, or into what it imports itself."""
    ours = [each for name, each in list(sys.modules.items()) if name.startswith("datatrove.")]
    named = [each for each in vars(module).values() if isinstance(each, ModuleType | type) and each is not module]
    classes = [each for library in ours for each in vars(library).values() if isinstance(each, type)]
    for owner in {id(each): each for each in (*ours, *named, *classes)}.values():
        home = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
        if home not in (module.__name__, "sys") and not home.startswith("datatrove.executor"):
            for name, value in list(vars(owner).items()):
                if isinstance(value, FunctionType) and value.__globals__ is vars(module):
                    yield owner, name, value


def _is_installed(module: str) -> bool:
    """Libraries are imported once, before the fork. The user's modules may open clients, which do not survive one."""
    return module in sys.stdlib_module_names or "-packages" in (
        getattr(sys.modules.get(module), "__file__", None) or ""
    )
