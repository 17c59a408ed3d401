"""What a workload offers to the runner, and how an attempt tells its watcher of its end."""

import faulthandler
import importlib
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol, cast

from rankmedic.model.messages import Job, Start, State
from rankmedic.runner.exceptions import facts_of_chain
from rankmedic.runner.meter import Meter

DUMP_SIGNAL = signal.SIGUSR2
"""Makes a rank print its stack."""


class TrialPassed(Exception):
    """The attempt only tried some documents, and none failed."""


class Entry(Protocol):
    """The module that `Job.entry` names. If the job does not fork, it has `run(job, start, programs)` instead."""

    def preload(self, job: Job) -> None:
        """Do once, before any fork, what all attempts would repeat. It may start no thread and open no connection."""

    def run(self, job: Job, start: Start, meter: Meter) -> None:
        """Run one attempt in a process of its own. Commit its output, and store its receipt and then its marker."""


def entry_of(job: Job) -> Entry:
    return cast(Entry, importlib.import_module(job.entry))


def note(notes: int, fact: object) -> None:
    """Tell the watcher a fact. None says that the attempt has succeeded."""
    with suppress(OSError), open(notes, "wb", closefd=False) as pipe:
        pipe.write(f"{pickle.dumps(fact).hex()}\n".encode())


def run_attempt(attempt: Callable[[], None], meter: Meter, notes: int) -> int:
    """Run the attempt and return its exit code. Standard error already leads to the watcher."""
    meter.note, pid, was_enabled = partial(note, notes), os.getpid(), faulthandler.is_enabled()
    faulthandler.enable(2, all_threads=False)
    faulthandler.register(DUMP_SIGNAL, 2, all_threads=False)
    try:
        attempt()
    except TrialPassed:
        note(notes, State.TRIAL_PASSED)
        return 0
    except BaseException as error:
        code = _exit_code(error)
        if os.getpid() != pid:  # a child that a step forked has ended
            os._exit(code)
        for fact in facts_of_chain(error):
            note(notes, fact)
        with suppress(Exception):
            sys.stdout.flush()
        with open(2, "w", errors="replace", closefd=False) as stderr:
            stderr.write("\n" + traceback.format_exc())
        return code
    finally:
        faulthandler.unregister(DUMP_SIGNAL)
        if not was_enabled:
            faulthandler.disable()
    meter.succeeded = True
    note(notes, None)
    return 0


def _exit_code(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
