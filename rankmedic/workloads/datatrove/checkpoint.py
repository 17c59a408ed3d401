"""Inside a rank: sets up its checkpoint, which is the log of its stateless calls."""

from typing import Any

from rankmedic.model.messages import Job, Start
from rankmedic.runner.inside.call_log import CallLog
from rankmedic.runner.inside.checkpoint_files import CheckpointFiles
from rankmedic.runner.inside.files import untracked
from rankmedic.runner.inside.last_store import store_on_signals
from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.inside.receipts import ReceiptWriter
from rankmedic.text.sealing import digest
from rankmedic.workloads.datatrove.fingerprints import fingerprint_of
from rankmedic.workloads.datatrove.logged_calls import log_calls
from rankmedic.workloads.shared_files import versions_of

_fingerprints: dict[tuple[str, str], dict[int, str]] = {}
"""The steps' fingerprints by stage and launch, taken before this process ran a rank and filled the steps' caches."""


def open_log(executor: Any, job: Job, start: Start, receipts: ReceiptWriter, patches: Patches) -> CallLog:
    pipeline, logs = executor.pipeline, executor.logging_dir
    launch = job.stage, job.payload if isinstance(job.payload, str) else ""
    with untracked():
        if launch not in _fingerprints:
            _fingerprints[launch] = {place: fingerprint_of(pipeline[place]) for place in job.logged_steps}
        shared = repr(sorted({**job.shared_files, **versions_of(job.shared_files)}.values()))
    fingerprints = {place: digest(each + shared)[:16] for place, each in _fingerprints[launch].items()}
    files = CheckpointFiles(logs.fs, logs.path, start.rank, receipts.check_fence)
    log = CallLog(files, start.attempt, job.checkpoint_every, fingerprints)
    patches.callback(log.close)
    log_calls(pipeline, log.steps, patches)
    store_on_signals(log, job.requeue_signals, patches)
    return log
