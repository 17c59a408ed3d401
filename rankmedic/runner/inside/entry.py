"""What a workload offers to the runner, and how an attempt tells its watcher of its end."""

import faulthandler
import importlib
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol, cast

from rankmedic.model.messages import Job, Secrets, Start, State
from rankmedic.runner.inside.exceptions import facts_of_chain
from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.shared.signals import ToldToEnd
from rankmedic.text.secrets import secrets_in, told_secrets

DUMP_SIGNAL = signal.SIGUSR2
"""Makes a rank print its stack."""


class TrialPassed(Exception):
    """The attempt only tried some documents, and none failed."""


class Entry(Protocol):
    """The module that `Job.entry` names. If the job does not fork, it has `run(job, start, programs)` instead."""

    def preload(self, job: Job) -> None:
        """Do once, before any fork, what all attempts would repeat. It may start no thread and open no connection."""

    def run(self, job: Job, start: Start, meter: Meter) -> None:
        """Run one attempt in a worker. Commit its output, and store its receipt and then its marker."""


def entry_of(job: Job) -> Entry:
    return cast(Entry, importlib.import_module(job.entry))


def note(notes: int, fact: object) -> None:
    """Tell the watcher a fact. None says that the attempt has succeeded."""
    with suppress(OSError), open(notes, "wb", closefd=False) as pipe:
        pipe.write(f"{pickle.dumps(fact).hex()}\n".encode())


def run_attempt(attempt: Callable[[], None], meter: Meter, notes: int) -> int:
    """Run the attempt and return its exit code. Standard error already leads to the watcher."""
    meter.note = partial(note, notes)
    pid = os.getpid()
    was_enabled = faulthandler.is_enabled()
    faulthandler.enable(2, all_threads=False)
    faulthandler.register(DUMP_SIGNAL, 2, all_threads=False)
    try:
        with _telling_of_secrets(notes):
            attempt()
    except TrialPassed:
        note(notes, State.TRIAL_PASSED)
        return 0
    except BaseException as error:
        code = _exit_code(error)
        if os.getpid() != pid:  # a child that a step forked has ended
            os._exit(code)
        if isinstance(error, ToldToEnd):  # no traceback, so that it is judged as any rank that the signal has ended
            os.write(2, f"\n{error}\n".encode())
            return code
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


@contextmanager
def _telling_of_secrets(notes: int) -> Iterator[None]:
    """The watcher redacts the rank's output, so it must know each secret before the rank can print it."""

    def tell(values: tuple[str, ...]) -> None:
        if values:
            note(notes, Secrets(values))

    tell((*secrets_in(os.environ), *told_secrets()))
    with Patches() as patches:

        @patches.around(os, "putenv")  # which `os.environ` calls, and so `load_dotenv` does
        def set_variable(original: Callable[[bytes, bytes], None], name: bytes, value: bytes) -> None:
            tell(secrets_in({os.fsdecode(name): os.fsdecode(value)}))
            original(name, value)

        yield


def _exit_code(error: BaseException) -> int:
    if isinstance(error, ToldToEnd):
        return 128 + error.signal
    if isinstance(error, SystemExit):
        if isinstance(error.code, int):
            return error.code
        return 0 if error.code is None else 1
    return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
