"""One attempt, in a process of its own."""

import faulthandler
import json
import os
import signal
import sys
import traceback
from contextlib import suppress

from loguru import logger

from rankmedic.model.messages import Job, Start
from rankmedic.runner.machine import host
from rankmedic.runner.meter import Meter
from rankmedic.workloads.datatrove import guards, private
from rankmedic.workloads.datatrove.unpacking import unpack

DUMP_SIGNAL = signal.SIGUSR2
"""Makes a rank print its stack."""


def attempt(job: Job, start: Start, meter: Meter, notes: int) -> int:
    """Run the rank and return its exit code. `notes` is a pipe to the server, for lines of JSON."""

    def note(**fields: object) -> None:
        with suppress(OSError):
            os.write(notes, json.dumps(fields).encode() + b"\n")

    faulthandler.enable(all_threads=False)
    faulthandler.register(DUMP_SIGNAL, all_threads=False)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # or every rank would draw the numbers of the server that it was forked from
    try:
        executor = unpack(job)
        for place, shard in start.shards.items():
            guards.pin(executor.pipeline[place], shard)
        guard = guards.OutputGuard(executor.logging_dir, lambda url: note(output=url))
        background = guards.BackgroundWork()
        executor.pipeline = meter.wrap(executor.pipeline, lambda: logger.info(f"{start.tag} on {host()}"))
        executor.skip_completed = False  # the supervisor has decided that this rank runs
        finished = []

        def on_finished(rank: int) -> None:
            guard.check()  # here, so that the failure is in the rank's own log
            finished.append(rank)

        mark, executor.mark_rank_as_completed = executor.mark_rank_as_completed, on_finished
        try:
            private.run_for_rank(executor, start.rank, start.node_rank)
        except Exception:
            if not finished:  # after that, only the upload of the log can have failed
                raise
        # A step may still hold an open file. The marker waits until nothing can go wrong.
        executor.pipeline = []
        background.wait()
        guard.check()
        if finished:
            mark(start.rank)
        note(done=True)
        return 0
    except BaseException as error:
        with open(2, "w", errors="replace", closefd=False) as stderr:
            stderr.write("\n" + traceback.format_exc())
        if isinstance(error, SystemExit):
            return error.code if isinstance(error.code, int) else int(error.code is not None)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
