"""Runs the real command in forks of one warm process, and can halt it before any action of its state machine.

Only the start of an interpreter is saved, so a week of nights takes seconds.
"""

import gc
import importlib
import itertools
import os
import sys
import tempfile
import traceback
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Client, Listener
from pathlib import Path
from types import SimpleNamespace

from tests.support.night import Finished
from tests.support.servers import ROOT, serving, until

KILLED = -9
_WARM = (
    "datatrove.executor",
    "datatrove.pipeline.dedup",
    "datatrove.pipeline.filters",
    "datatrove.pipeline.readers",
    "datatrove.pipeline.writers",
    "rankmedic.cli.each",
    "rankmedic.cli.manifest",
    "rankmedic.cli.release",
    "rankmedic.cli.run",
    "rankmedic.journal.claims",
    "rankmedic.workloads.datatrove.attempt",
    "rankmedic.workloads.datatrove.planning",
    "rankmedic.workloads.loading.load",
)


class Player:
    def __init__(self, address):
        self._address = address

    def __call__(self, *words, cwd, halt_at=None, meanwhile=None):
        """At action number `halt_at` the supervisor is killed, or else it waits until `meanwhile` has returned."""
        with tempfile.TemporaryDirectory() as folder, Client(self._address) as command:
            command.send((list(map(str, words)), str(cwd), folder, halt_at))
            while (status := command.recv()) is None:
                if meanwhile is None:
                    command.send("die")
                    command.poll(60)  # until its end of the connection closes
                    status = KILLED
                    break
                meanwhile()
                command.send("go on")
            return Finished(status, Path(folder, "1").read_text(), Path(folder, "2").read_text())


@contextmanager
def playing(folder):
    address = str(folder / "player")
    with serving([sys.executable, "-m", "tests.support.player", address], folder / "player.log", cwd=ROOT) as process:
        until(lambda: os.path.exists(address) or process.poll() is not None)
        assert process.poll() is None, (folder / "player.log").read_text()
        yield Player(address)


def _serve(address):
    for name in _WARM:
        importlib.import_module(name)
    gc.freeze()
    listener = Listener(address)
    while True:
        with listener.accept() as test:
            if pid := os.fork():
                os.waitpid(pid, 0)
                continue
            if not os.fork():  # a grandchild, so that this process need not wait for it
                _exit_after(_run_command, test)
            os._exit(0)


def _run_command(test):
    from rankmedic.cli import main
    from rankmedic.runner.inside.patches import around
    from rankmedic.storage.folder import Folder
    from rankmedic.supervision.files import settling
    from rankmedic.supervision.supervisor import Supervisor
    from rankmedic.workloads.loading import process

    words, cwd, folder, halt_at = test.recv()
    os.chdir(cwd)
    for number in (1, 2):
        os.dup2(os.open(f"{folder}/{number}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    actions = itertools.count()

    def halting(original, *arguments, **options):
        if next(actions) == halt_at:
            test.send(None)
            if test.recv() == "die":
                os.kill(os.getpid(), -KILLED)
        return original(*arguments, **options)

    # A release has no state machine, so its actions are its changes to storage.
    changes = [(Folder, "write"), (Folder, "remove"), (settling, "move")]
    for owner, name in changes if words[0] == "release" else [(Supervisor, "_carry_out")]:
        around(owner, name)(halting)
    process.start_python = _fork_python
    status = main(words)
    sys.stderr.flush()
    test.send(status)


def _fork_python(module):
    ours, theirs = Pipe()
    if pid := os.fork():
        theirs.close()
        return SimpleNamespace(wait=lambda: os.waitpid(pid, 0)), ours
    os.setsid()
    os.closerange(3, theirs.fileno())
    os.closerange(theirs.fileno() + 1, 1024)
    gc.freeze()  # the objects that owned those descriptors must not close them again
    sys.argv[1:] = [str(theirs.fileno())]
    return _exit_after(importlib.import_module(module).main)


def _exit_after(function, *arguments):
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _serve(sys.argv[1])
