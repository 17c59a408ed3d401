"""Runs one attempt of a datatrove stage, in the script's process or in a worker. `Job.entry` names this module."""

import copy
import multiprocessing
import os
import sys
import tempfile
from dataclasses import replace
from functools import cache
from typing import Any

from datatrove.pipeline.readers.base import BaseReader
from huggingface_hub import constants
from loguru import logger

from rankmedic.model.layout import SKIPPED
from rankmedic.model.messages import Job, ReceiptCopy, Start
from rankmedic.model.receipts import Receipt
from rankmedic.runner.inside.background import BackgroundWork
from rankmedic.runner.inside.call_log import CallLog
from rankmedic.runner.inside.commit import Drafts
from rankmedic.runner.inside.entry import TrialPassed
from rankmedic.runner.inside.files import FileTracker, untracked
from rankmedic.runner.inside.hooks import Watch, install_hooks, watching
from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.inside.reach import ReachTracker
from rankmedic.runner.inside.receipts import ReceiptWriter
from rankmedic.runner.shared.machine import host
from rankmedic.runner.shared.meter import Meter
from rankmedic.text.sealing import locate
from rankmedic.workloads.code import loaded_version, note_loaded
from rankmedic.workloads.datatrove import guards, listing_hooks, private
from rankmedic.workloads.datatrove.accounting import Accounts
from rankmedic.workloads.datatrove.indexes import pass_over_empty_signatures
from rankmedic.workloads.datatrove.launches import hook_executors
from rankmedic.workloads.datatrove.pinning import PinnedInputs
from rankmedic.workloads.datatrove.preload import import_ahead, share_library_folders
from rankmedic.workloads.datatrove.rank_log import hook_rank_log
from rankmedic.workloads.datatrove.replay import try_singly
from rankmedic.workloads.datatrove.steps import (
    at_revisions,
    folder_url,
    is_builtin,
    keeps_checkpoints,
    output_folders_of,
)
from rankmedic.workloads.datatrove.suspects import Numbering, Watched, count_as_progress
from rankmedic.workloads.datatrove.unpacking import PackedExecutor, unpack
from rankmedic.workloads.datatrove.variables import variables_of
from rankmedic.workloads.datatrove.writers import Writers
from rankmedic.workloads.source import launches_intercepted
from rankmedic.workloads.versions import VersionsSeen

_OWN_FILES = ("logs/task_", "stats/", "completions/", "rankmedic/", f"{SKIPPED}/")
_variables: dict[str, dict[str, str]] = {}
"""By stage, the module-level values as this worker's import of the user's code has made them."""


def preload(job: Job) -> None:
    assert isinstance(job.payload, PackedExecutor)
    hook_executors()
    import_ahead(job.payload.modules, job.payload.step_classes)


def run(job: Job, start: Start, meter: Meter) -> None:
    assert isinstance(job.payload, PackedExecutor)
    background = _set_up_worker(reseeds=True, calls_exit_handlers=job.payload.calls_exit_handlers)
    executor = unpack(job.payload)
    if job.stage not in _variables:  # before any rank of this worker has changed them
        _variables[job.stage] = variables_of(executor.pipeline)
    _run(executor, job, start, meter, background, reads_unseen=job.payload.reads_unseen)


def run_in_fork(executor: Any, job: Job, start: Start, meter: Meter, *, reads_unseen: bool) -> None:
    background = _set_up_worker(reseeds=executor.start_method != "fork", calls_exit_handlers=False)
    executor = copy.copy(executor)
    try:
        executor.pipeline = copy.deepcopy(executor.pipeline)
    except Exception:  # steps that cannot be copied are unchanged only in a new fork
        meter.leaves_work_behind = True
    with launches_intercepted(lambda _: None):
        _run(executor, job, start, meter, background, reads_unseen=reads_unseen)


def run_in_script(executor: Any, steps: Any, job: Job, start: Start, meter: Meter, *, reads_unseen: bool) -> None:
    """As datatrove does, run a copy of the steps, and leave that copy in the executor."""
    share_library_folders()
    executor.pipeline = copied = copy.deepcopy(steps)
    with launches_intercepted(None):  # a step may run an executor of its own
        _run(executor, job, start, meter, None, reads_unseen=reads_unseen)
    executor.pipeline = copied


@cache
def _set_up_worker(*, reseeds: bool, calls_exit_handlers: bool) -> BackgroundWork:
    install_hooks()
    listing_hooks.install()
    if reseeds and (numpy_random := sys.modules.get("numpy.random")):
        numpy_random.seed()  # or every worker would draw the numbers of the server that it was forked from
    return BackgroundWork(calls_exit_handlers=calls_exit_handlers)


def _run(
    executor: Any, job: Job, start: Start, meter: Meter, background: BackgroundWork | None, *, reads_unseen: bool
) -> None:
    """`background` is None in the script's process."""
    at_revisions(executor.pipeline, job.revisions)
    if start.trial:
        try_singly(executor.pipeline, *start.trial, start.rank, executor.world_size, meter)
        raise TrialPassed
    listing_hooks.install()
    if background:
        background.begin()
    with Patches() as patches:
        if sys.version_info >= (3, 14) and background:
            # Python's default became forkserver. An extractor's sandbox cannot be restarted after a time-out with that.
            from datatrove.pipeline.extractors import base

            base.Process = multiprocessing.get_context("fork").Process
        _Attempt(executor, job, start, meter, patches, background, reads_unseen=reads_unseen).run()
    if background and background.is_left_behind():
        meter.leaves_work_behind = True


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
        self._executor = executor
        self._start = start
        self._meter = meter
        self._patches = patches
        self._background = background
        self._variables = _variables.get(job.stage, {})
        self._pid = os.getpid()
        self._code_paths = {each.path for each in job.code}
        note_loaded(self._code_paths)
        self._versions = VersionsSeen(job, loaded_version)
        pipeline, logs = executor.pipeline, executor.logging_dir
        self._receipts = ReceiptWriter(logs.fs, logs.path, start)
        self._log = _checkpoint_of(executor, job, start, self._receipts, patches)
        self._drafts = Drafts(self._receipts, job.stage, start, output_folders_of(pipeline))
        patches.callback(self._drafts.discard)
        writers = Writers(
            pipeline, start.rank, meter, self._drafts, reads_unseen=reads_unseen, script_goes_on=background is None
        )
        has_own_code = bool(writers.own_steps)
        readers = [place for place, step in enumerate(pipeline) if isinstance(step, BaseReader)]
        earlier = start.earlier if has_own_code else None
        self._reach = ReachTracker(meter, max(readers, default=None), earlier, self._save_reach)
        has_builtin_source = bool(readers) and is_builtin(pipeline[readers[-1]])
        self._has_own_source = has_own_code and not has_builtin_source
        self._files = files = FileTracker(
            lambda part: self._receipts.save(replace(part, reach=self._reach.reach())),
            writers.owner_of,
            lambda: sum(meter.given()[self._reach.source or 0 :][:1]),
            _not_output(executor),
            notes_reads=has_own_code and start.attempt > 1,
        )
        files.take_over_open_files()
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
        pass_over_empty_signatures(pipeline, patches)
        hook_rank_log(patches)
        watch = Watch(files, self._drafts, writers.may_be_read, lambda: meter.position()[0] in writers.own_steps)
        patches.enter_context(watching(watch))

    def run(self) -> None:
        try:
            self._run_and_commit()
        except BaseException:
            if self._log and os.getpid() == self._pid:  # and not a child that a step has forked
                self._log.store()
            raise
        if self._log:
            self._log.remove()
            for each in self._log.replayed():
                self._meter.note(each)

    def _run_and_commit(self) -> None:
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
        meter.refuse_if_told_to_end()
        receipt = replace(
            self._files.add_to(counted, self._drafts.commit()),
            host=host(),
            final=True,
            contested=tuple(self._drafts.contested),
            written_twice=tuple(map(locate, start.written_twice)),
            readings=readings,
            trees_listed=inputs.trees_listed(),
            own_listings=inputs.own_listings(),
            reach=self._reach.reach(),
            comparison=self._reach.comparison(),
            variables=self._variables,
        )
        with untracked():
            note_loaded(self._code_paths)  # a step may import a module when it first runs
            receipt = self._versions.add_to(receipt)
            self._receipts.check_fence()
            self._receipts.save(receipt)
            if is_first_node:
                type(executor).mark_rank_as_completed(executor, start.rank)
        if self._receipts.copy and not self._files.started_a_process:  # a fork may have stored a part of its own
            meter.note(ReceiptCopy(self._receipts.copy))

    def _run_steps(self) -> bool:
        """Return whether datatrove would have marked the rank as completed here."""
        executor, meter, start = self._executor, self._meter, self._start
        finished: list[int] = []

        def on_start() -> None:
            logger.info(f"{start.tag} on {host()}")
            self._accounts.listen_to_log()
            self._inputs.look_before_fetching()

        def on_finished(rank: int) -> None:
            self._guard.check()  # here, so that the failure is in the rank's own log
            finished.append(rank)

        watched = [
            Watched(s, n, meter, start.max_further_suspects) if callable(s) else s
            for n, s in enumerate(executor.pipeline)
        ]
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


def _checkpoint_of(executor: Any, job: Job, start: Start, receipts: ReceiptWriter, patches: Patches) -> CallLog | None:
    if not job.logged_steps:
        return None
    from rankmedic.workloads.datatrove.checkpoint import open_log  # which imports datatrove's extractors

    return open_log(executor, job, start, receipts, patches)


def _not_output(executor: Any) -> list[str]:
    """Return the prefixes of the paths that a rank may write without their being output."""
    caches = [constants.HF_HOME, constants.HF_ASSETS_CACHE, *map(os.path.expanduser, ("~/.cache", "~/nltk_data"))]
    for step in executor.pipeline:
        if keeps_checkpoints(step):
            caches.append(os.path.abspath(step.request_cache.base_dir))
    logs = folder_url(executor.logging_dir)
    folders = ["/proc", "/sys", "/dev/fd"]
    folders += [path for path in sys.path if path.endswith("-packages")]
    folders += [path for path in caches if not logs.startswith(f"{path}/")]
    return [
        f"{tempfile.gettempdir()}/rankmedic-replay-",
        *(f"{folder}/" for folder in folders),
        *(f"{logs}/{name}" for name in _OWN_FILES),
    ]
