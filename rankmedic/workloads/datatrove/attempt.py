"""Runs one attempt of a datatrove stage, in a process of its own. This is the module that `Job.entry` names."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import datatrove.executor.base
from huggingface_hub import constants
from loguru import logger

from rankmedic.model.messages import Job, Start, State
from rankmedic.model.receipts import Receipt
from rankmedic.runner.files import FileTracker
from rankmedic.runner.hooks import around, install_hooks
from rankmedic.runner.machine import host
from rankmedic.runner.meter import Meter
from rankmedic.runner.output import LOGGED
from rankmedic.runner.receipts import ReceiptWriter
from rankmedic.workloads.datatrove import guards, private
from rankmedic.workloads.datatrove.accounting import Accounts
from rankmedic.workloads.datatrove.launches import hook_executors
from rankmedic.workloads.datatrove.pinning import PinnedInputs, install_listing_hooks
from rankmedic.workloads.datatrove.preload import import_ahead
from rankmedic.workloads.datatrove.replay import try_singly
from rankmedic.workloads.datatrove.side_effects import SideEffects
from rankmedic.workloads.datatrove.steps import folder_url
from rankmedic.workloads.datatrove.suspects import SKIPPED, Numbering, Watched, count_as_progress
from rankmedic.workloads.datatrove.unpacking import PackedExecutor, unpack
from rankmedic.workloads.source import swapped

_OWN_FILES = ("logs/task_", "stats/", "completions/", "rankmedic/", f"{SKIPPED}/")


@dataclass
class _Hooked:
    """What the hooks report to, once the executor is unpacked."""

    files: FileTracker | None = None
    inputs: PinnedInputs | None = None


def preload(job: Job) -> None:
    assert isinstance(job.payload, PackedExecutor)
    hook_executors()
    if sys.version_info >= (3, 14):
        # Python's default became forkserver. An extractor's sandbox cannot be restarted after a time-out with that.
        from datatrove.pipeline.extractors import base

        base.Process = multiprocessing.get_context("fork").Process
    import_ahead(job.payload.modules, job.payload.step_classes)


def run(job: Job, start: Start, meter: Meter, succeeded: Callable[[], None]) -> None:
    assert isinstance(job.payload, PackedExecutor)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # or every rank would draw the numbers of the server that it was forked from
    hooked = _Hooked()
    install_hooks(lambda: hooked.files, probes=bool(start.watched))
    _mark_logged_lines()
    install_listing_hooks(lambda: hooked.inputs)
    executor, functions = unpack(job.payload)
    writer = ReceiptWriter(executor.logging_dir.fs, executor.logging_dir.path, start)
    accounts = Accounts(executor.pipeline, executor.world_size)
    hooked.files = files = FileTracker(writer.save, accounts.owner_of_call, meter, _not_output(executor), start.watched)
    if start.trial:
        try_singly(executor.pipeline, *start.trial, start.rank, executor.world_size, meter)
        meter.note(State.TRIAL_PASSED)
        return
    numbering = Numbering(meter, start, executor.logging_dir if job.stores_skipped else None)
    hooked.inputs = inputs = PinnedInputs(executor, job.dropped, files, meter, numbering)
    count_as_progress(executor.pipeline, meter)
    guard, finished = guards.OutputGuard(), []
    side_effects = SideEffects(job.payload, functions, executor.world_size)
    del functions

    def on_start() -> None:
        logger.info(f"{start.tag} on {host()}")
        accounts.listen_to_log()
        inputs.look_before_fetching()

    def on_finished(rank: int) -> None:
        guard.check()  # here, so that the failure is in the rank's own log
        finished.append(rank)

    steps = enumerate(executor.pipeline)
    executor.pipeline = meter.wrap(
        [Watched(s, n, meter, start.scouts) if callable(s) else s for n, s in steps], on_start
    )
    del steps
    executor.skip_completed = False  # the supervisor has decided that this rank runs
    mark, executor.mark_rank_as_completed = executor.mark_rank_as_completed, on_finished
    try:
        private.run_for_rank(executor, start.rank, start.node_rank)
    except Exception:
        if not finished:  # after that, only the upload of the log can have failed
            raise
    doubts = side_effects.finish()
    readings = inputs.readings(meter.read())
    counted = accounts.add_to(Receipt(left_out=numbering.left_out, doubts=doubts), meter.read())
    # A step may still hold an open file. The receipt and the marker wait until nothing can go wrong.
    executor.pipeline = []
    inputs.release_steps()
    guard.check()
    written = files.add_to(replace(counted, own_listings=inputs.own_listings()))
    writer.save(replace(written, host=host(), final=True, readings=readings, trees_listed=inputs.trees_listed()))
    hooked.files = hooked.inputs = None
    if finished:
        mark(start.rank)
    succeeded()


class _MarkedLines:
    def __init__(self) -> None:
        self._stream = sys.stderr
        self.encoding = self._stream.encoding

    def write(self, message: str) -> None:
        self._stream.write(LOGGED + message.rstrip("\n").replace("\n", f"\n{LOGGED}") + "\n")


def _mark_logged_lines() -> None:
    """datatrove copies the rank's log to standard error, where it must be told from what the steps print."""

    @around(datatrove.executor.base, "add_task_logger")
    def add_task_logger(original: Any, *args: Any, **kwargs: Any) -> Any:
        with swapped(sys, "stderr", _MarkedLines()):
            return original(*args, **kwargs)


def _not_output(executor: Any) -> list[str]:
    caches = (constants.HF_HOME, constants.HF_ASSETS_CACHE, os.path.expanduser("~/.cache"))
    logs = folder_url(executor.logging_dir)
    libraries = (path for path in sys.path if path.endswith("-packages"))
    hidden = ("/proc", "/sys", "/dev/fd", *libraries, *(c for c in caches if not logs.startswith(f"{c}/")))
    return [
        f"{tempfile.gettempdir()}/rankmedic-replay-",
        *(f"{folder}/" for folder in hidden),
        *(f"{logs}/{name}" for name in _OWN_FILES),
    ]
