"""Runs an attempt in the script's own process, as datatrove does with `workers=1`. The keeper watches it."""

import gc
import os
import random
import signal
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from rankmedic.model.messages import Spare
from rankmedic.runner.inside import forking
from rankmedic.runner.inside.descriptors import Descriptors
from rankmedic.runner.inside.entry import note
from rankmedic.runner.inside.orders import Order, RankRunner, receive_order
from rankmedic.runner.shared import processes
from rankmedic.runner.shared.output import flush_standard_streams

_WERE_CUT = (
    b"rankmedic: the script's sockets and pipes were closed after the failed attempt, which may have used them. "
    b"A step must connect again, or connect when it first runs.\n"
)


class ScriptRanks:
    def __init__(self, keeper: "Connection[Any, Any]") -> None:
        self.keeper = keeper
        self._own_pids = {os.getpid()}
        self._written_twice: list[str] = []
        self._has_cut_channels = False

    def serve_attempt(self, run: RankRunner, connections: Collection[int]) -> None:
        """Take the keeper's next order. After a failure it is the spare that returns, as the script was before.

        `connections` are the descriptors by which the script reaches the supervisor.
        """
        (job, start), (memory, output, notes, wake_pipe) = receive_order(self.keeper)
        flush_standard_streams()
        obstacle = forking.obstacle_to_spare()
        ours = {self.keeper.fileno(), memory, output, notes, wake_pipe, *connections}
        spare = None if obstacle else self._fork_spare(wake_pipe, (memory, output, notes), ours)
        if spare == 0:  # this is the spare, which was woken because the attempt has failed
            return
        os.close(wake_pipe)
        note(notes, Spare(spare, obstacle))
        if self._has_cut_channels and start.attempt > 1:
            os.write(output, _WERE_CUT)
        order = Order(job, replace(start, written_twice=tuple(self._written_twice)), memory, output, notes)
        gc.freeze()  # so that the collections at the rank's end do not walk all that the script has made
        outcome = order.carry_out(run)
        if spare and not outcome.succeeded:
            os._exit(outcome.code & 0xFF)
        gc.collect()  # or the next rank would freeze this one's garbage
        gc.unfreeze()
        self._written_twice = []
        with suppress(OSError):  # a step may have ended or reaped all children
            if spare:
                os.kill(spare, signal.SIGKILL)
        order.report_return(outcome.code)
        with suppress(OSError):
            if spare:
                os.waitpid(spare, 0)

    def _fork_spare(self, wake_pipe: int, of_attempt: tuple[int, ...], ours: Collection[int]) -> int:
        """Return the spare's id or, in a spare that was woken, 0."""
        shared = Descriptors(ours, self._own_pids)
        random_state = random.getstate()
        gc_was_enabled = gc.isenabled()
        if pid := forking.fork():
            return pid
        gc.disable()  # a destructor could flush or remove what the attempt is still using
        for descriptor in of_attempt:
            os.close(descriptor)
        try:
            is_woken = os.read(wake_pipe, 1)
        except BaseException:  # one of the script's signal handlers has raised
            is_woken = b""
        if not is_woken:
            os._exit(0)
        os.close(wake_pipe)
        processes.die_with_parent()
        self._own_pids.add(os.getpid())
        self._has_cut_channels |= shared.cut_channels()
        self._written_twice += shared.rewind_files()
        forking.take_over()
        forking.renew_abandoned_locks()
        random.setstate(random_state)  # Python seeds it anew in a child
        if gc_was_enabled:
            gc.enable()
        return 0
