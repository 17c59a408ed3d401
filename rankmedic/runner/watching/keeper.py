"""The parent of the user's script. It watches the ranks that run in the script's own process, and ends it on request.

Before each such rank the script forks a spare. If the attempt fails, the keeper wakes the spare, to be the script.
"""

import os
import selectors
import signal
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from rankmedic.model.messages import EndScript, Job, ScriptExit, Start
from rankmedic.runner.inside.orders import send_order
from rankmedic.runner.shared import processes
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.watching.recorder import Recorder
from rankmedic.runner.watching.watcher import Watcher


class Keeper(Watcher):
    def __init__(
        self, client: "Connection[object, object]", script: int, control: "Connection[object, object]"
    ) -> None:
        super().__init__(client, Job(entry=""))
        self._script: int | None = script
        self._control = control
        self._wake_spare: int | None = None
        self._successor: int | None = None
        self._released: set[int] = set()

    def serve(self) -> None:
        try:
            super().serve()
        finally:
            self._end_script()

    def handle(self, request: object) -> None:
        if isinstance(request, Job):
            self.job = request
            return
        if isinstance(request, EndScript):
            self._end_script()
            return
        if isinstance(request, Start) and self._script:
            # What the script has started so far is not the attempt's to take with it.
            self.spared = {*processes.children_of(os.getpid()), *processes.children_of(self._script)}
        super().handle(request)

    def begin(self, start: Start, meter: Meter, output: int, notes: int) -> int:
        wake_pipe, self._wake_spare = os.pipe()
        send_order(self._control, (self.job, start), [meter.descriptor, output, notes, wake_pipe])
        os.close(wake_pipe)
        assert self._script
        return self._script

    def kill(self, pid: int) -> None:
        """Kill only the script, and not its group, which holds what the script started before the rank."""
        if pid == self._script and pid in processes.children_of(os.getpid()):
            os.kill(pid, signal.SIGKILL)

    def release(self, pipe: int) -> None:
        """A process that the rank started may go on printing, as it would without us."""
        if pipe in self.selector.get_map():
            self.selector.modify(pipe, selectors.EVENT_READ, lambda data: os.write(2, data))
        self._released.add(pipe)
        for each in self._released - self.selector.get_map().keys():
            self._released.remove(each)
            os.close(each)

    def deal_with_orphans(self, ended: Recorder) -> None:
        """If the script has died in a failed attempt, wake its spare once the other orphans are gone."""
        assert self._wake_spare is not None
        spare = None
        if ended.spare and ended.returned is None and not ended.done:
            spare = ended.spare.pid
        self._successor = spare if spare in processes.children_of(os.getpid()) else None
        if self._successor:
            self.spared.add(self._successor)
        super().deal_with_orphans(ended)
        if self._successor:
            with suppress(OSError):
                os.write(self._wake_spare, b".")
        os.close(self._wake_spare)

    def reaped(self, pid: int, code: int) -> None:
        super().reaped(pid, code)
        if pid == self._script:
            self._script, self._successor = self._successor, None
            if self._script is None:
                self.spared = set(processes.children_of(os.getpid()))  # what it leaves running stays, as without us
                self.client.send(ScriptExit(code))

    def _end_script(self) -> None:
        if self._script:
            processes.kill_trees(lambda table: table.children[os.getpid()])


def start_script(client: "Connection[object, object]") -> "Connection[object, object]":
    """Fork. The parent becomes the keeper and never returns. The child gets its connection to the keeper."""
    processes.adopt_orphans()
    ours, theirs = Pipe()
    if pid := os.fork():
        theirs.close()
        try:
            Keeper(client, pid, ours).serve()
        finally:
            os._exit(0)
    os.setpgid(0, 0)
    processes.die_with_parent()
    ours.close()
    client.close()
    return theirs
