"""Runs one attempt of a datatrove stage, in the script's process or in its own. `Job.entry` names this module."""

import copy
import multiprocessing
import os
import sys
import tempfile
from dataclasses import replace
from typing import Any

import datatrove.executor.base
from datatrove.pipeline.readers.base import BaseReader
from huggingface_hub import constants
from loguru import logger

from rankmedic.model.layout import SKIPPED
from rankmedic.model.messages import Job, Start
from rankmedic.model.receipts import Receipt
from rankmedic.runner.background import BackgroundWork
from rankmedic.runner.commit import Drafts
from rankmedic.runner.entry import TrialPassed
from rankmedic.runner.files import FileTracker, untracked
from rankmedic.runner.hooks import Watch, install_hooks, watching
from rankmedic.runner.machine import host
from rankmedic.runner.meter import Meter
from rankmedic.runner.output import LOGGED
from rankmedic.runner.patches import Patches
from rankmedic.runner.reach import ReachTracker
from rankmedic.runner.receipts import ReceiptWriter
from rankmedic.workloads.datatrove import guards, listing_hooks, private
from rankmedic.workloads.datatrove.accounting import Accounts
from rankmedic.workloads.datatrove.launches import hook_executors
from rankmedic.workloads.datatrove.pinning import PinnedInputs
from rankmedic.workloads.datatrove.preload import import_ahead, share_library_folders
from rankmedic.workloads.datatrove.replay import try_singly
from rankmedic.workloads.datatrove.steps import folder_url, is_builtin, keeps_checkpoints, runs_own_code
from rankmedic.workloads.datatrove.suspects import Numbering, Watched, count_as_progress
from rankmedic.workloads.datatrove.unpacking import PackedExecutor, unpack
from rankmedic.workloads.datatrove.writers import Writers
from rankmedic.workloads.source import launches_intercepted

_OWN_FILES = ("logs/task_", "stats/", "completions/", "rankmedic/", f"{SKIPPED}/")


def preload(job: Job) -> None:
    assert isinstance(job.payload, PackedExecutor)
    hook_executors()
    import_ahead(job.payload.modules, job.payload.step_classes)


def run(job: Job, start: Start, meter: Meter) -> None:
    assert isinstance(job.payload, PackedExecutor)
    install_hooks()
    listing_hooks.install()
    _reseed()
    background = BackgroundWork(calls_exit_handlers=job.payload.calls_exit_handlers)
    _run(unpack(job.payload), job, start, meter, background, reads_unseen=job.payload.reads_unseen)


def run_in_fork(executor: Any, job: Job, start: Start, meter: Meter, *, reads_unseen: bool) -> None:
    if executor.start_method != "fork":
        _reseed()
    with launches_intercepted(lambda _: None):
        _run(executor, job, start, meter, BackgroundWork(calls_exit_handlers=False), reads_unseen=reads_unseen)


def run_in_script(executor: Any, steps: Any, job: Job, start: Start, meter: Meter, *, reads_unseen: bool) -> None:
    """As datatrove does, run a copy of the steps, and leave that copy in the executor."""
    share_library_folders()
    executor.pipeline = copied = copy.deepcopy(steps)
    with launches_intercepted(None):  # a step may run an executor of its own
        _run(executor, job, start, meter, None, reads_unseen=reads_unseen)
    executor.pipeline = copied


def _reseed() -> None:
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # or every rank would draw the numbers of the server that it was forked from


def _run(
    executor: Any, job: Job, start: Start, meter: Meter, background: BackgroundWork | None, *, reads_unseen: bool
) -> None:
    """`background` is None where the process goes on after the rank."""
    if start.trial:
        try_singly(executor.pipeline, *start.trial, start.rank, executor.world_size, meter)
        raise TrialPassed
    listing_hooks.install()
    with Patches() as patches:
        if sys.version_info >= (3, 14) and background:
            # Python's default became forkserver. An extractor's sandbox cannot be restarted after a time-out with that.
            from datatrove.pipeline.extractors import base

            base.Process = multiprocessing.get_context("fork").Process
        _Attempt(executor, job, start, meter, patches, background, reads_unseen=reads_unseen).run()


class _Attempt:
    def __init__(
        self,
        executor: Any,
        job: Job,
        start: Start,
        meter: Meter,
        patches: Patches,
        background: BackgroundWork | None,
        *,
        reads_unseen: bool,
    ) -> None:
        self._executor, self._start, self._meter, self._patches = executor, start, meter, patches
        self._background = background
        pipeline, logs = executor.pipeline, executor.logging_dir
        self._receipts = ReceiptWriter(logs.fs, logs.path, start)
        self._drafts = Drafts(self._receipts, job.stage, start)
        patches.callback(self._drafts.discard)
        writers = Writers(
            pipeline, start.rank, meter, self._drafts, reads_unseen=reads_unseen, script_goes_on=background is None
        )
        has_own_code = any(map(runs_own_code, pipeline))
        readers = [place for place, step in enumerate(pipeline) if isinstance(step, BaseReader)]
        earlier = start.earlier if has_own_code else None
        self._reach = ReachTracker(meter, max(readers, default=None), earlier, self._save_reach)
        self._has_own_source = not (readers and is_builtin(pipeline[readers[-1]])) and has_own_code
        self._files = files = FileTracker(
            lambda part: self._receipts.save(replace(part, reach=self._reach.reach())),
            writers.owner_of,
            lambda: sum(meter.given()[self._reach.source or 0 :][:1]),
            _not_output(executor),
            notes_reads=has_own_code and start.attempt > 1,
        )
        self._accounts = accounts = Accounts(pipeline, executor.world_size, meter, patches)
        self._numbering = Numbering(meter, start, logs if job.stores_skipped else None)
        self._inputs = PinnedInputs(executor, job.dropped, files, meter, self._numbering, patches)
        self._guard = guards.OutputGuard(patches)

        def on_open(writer: Any, url: str) -> None:
            accounts.count_writer(writer)
            files.creating_in(url.rpartition("/")[0])

        writers.on_open = on_open
        writers.install(patches)
        count_as_progress(pipeline, meter, patches)
        _mark_logged_lines(patches)
        patches.enter_context(watching(Watch(files, self._drafts, writers.may_be_read, has_own_code)))

    def run(self) -> None:
        executor, meter, inputs, start = self._executor, self._meter, self._inputs, self._start
        is_first_node = self._run_steps()
        doubts = tuple(self._background.finish()) if self._background else ()
        readings = inputs.readings(meter.read())
        counted = self._accounts.add_to(Receipt(left_out=self._numbering.left_out, doubts=doubts), meter.read())
        # A step may still hold an open file. The commit, the receipt and the marker wait until nothing can go wrong.
        executor.pipeline = []
        inputs.release_steps()
        self._drafts.close_all()
        self._guard.check()
        receipt = replace(
            self._files.add_to(counted, self._drafts.commit()),
            host=host(),
            final=True,
            readings=readings,
            trees_listed=inputs.trees_listed(),
            own_listings=inputs.own_listings(),
            reach=self._reach.reach(),
            comparison=self._reach.comparison(),
        )
        with untracked():
            self._receipts.check_fence()
            self._receipts.save(receipt)
            if is_first_node:
                type(executor).mark_rank_as_completed(executor, start.rank)

    def _run_steps(self) -> bool:
        """Return whether datatrove would have marked the rank as completed here."""
        executor, meter, start, finished = self._executor, self._meter, self._start, list[int]()

        def on_start() -> None:
            logger.info(f"{start.tag} on {host()}")
            self._accounts.listen_to_log()
            self._inputs.look_before_fetching()

        def on_finished(rank: int) -> None:
            self._guard.check()  # here, so that the failure is in the rank's own log
            finished.append(rank)

        watched = [Watched(s, n, meter, start.scouts) if callable(s) else s for n, s in enumerate(executor.pipeline)]
        executor.pipeline = meter.wrap(watched, on_start)
        self._patches.set(executor, "skip_completed", False)  # the supervisor has decided that this rank runs
        self._patches.set(executor, "mark_rank_as_completed", on_finished)
        # On Slurm this starts `scontrol`, which must not pass for a program of the user's that may write unseen.
        self._patches.set(executor, "get_distributed_env", untracked()(executor.get_distributed_env))
        try:
            private.run_for_rank(executor, start.rank, start.node_rank)
        except Exception:
            if not finished:  # after that, only the upload of the log can have failed
                raise
        return bool(finished)

    def _save_reach(self) -> None:
        """If the supervisor dies with the attempt, nothing else says how far a step that keeps state had got."""
        if self._has_own_source or self._files.has_own_files:
            with untracked():
                self._receipts.save(Receipt(reach=self._reach.reach()))


class _MarkedLines:
    def __init__(self) -> None:
        self._stream = sys.stderr
        self.encoding = self._stream.encoding

    def write(self, message: str) -> None:
        self._stream.write(LOGGED + message.rstrip("\n").replace("\n", f"\n{LOGGED}") + "\n")


def _mark_logged_lines(patches: Patches) -> None:
    """datatrove copies the rank's log to standard error, where it must be told from what the steps print."""

    @patches.around(datatrove.executor.base, "add_task_logger")
    def add_task_logger(original: Any, *args: Any, **kwargs: Any) -> Any:
        with Patches() as meanwhile:
            meanwhile.set(sys, "stderr", _MarkedLines())
            return original(*args, **kwargs)


def _not_output(executor: Any) -> list[str]:
    caches = [constants.HF_HOME, constants.HF_ASSETS_CACHE, *map(os.path.expanduser, ("~/.cache", "~/nltk_data"))]
    caches += (os.path.abspath(s.request_cache.base_dir) for s in executor.pipeline if keeps_checkpoints(s))
    logs = folder_url(executor.logging_dir)
    libraries = (path for path in sys.path if path.endswith("-packages"))
    hidden = ("/proc", "/sys", "/dev/fd", *libraries, *(c for c in caches if not logs.startswith(f"{c}/")))
    return [
        f"{tempfile.gettempdir()}/rankmedic-replay-",
        *(f"{folder}/" for folder in hidden),
        *(f"{logs}/{name}" for name in _OWN_FILES),
    ]
