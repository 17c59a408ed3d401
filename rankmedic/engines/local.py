"""Runs ranks as processes of this machine."""

from collections.abc import Sequence

from rankmedic.engines.base import Engine, Submission
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Resources
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Job
from rankmedic.runner.client import ForkServer

_SHARED = (Need.MEMORY, Need.GPU_MEMORY)


class LocalEngine(Engine):
    name = "local"

    def __init__(self, job: Job, workers: int) -> None:
        self.capacity, self._job = workers, job
        self._server = ForkServer(job)
        self._left_over: list[Exit] = []

    def submit(self, submissions: Sequence[Submission]) -> None:
        if not self._server.alive:
            self._server.close()
            self._left_over += self._server.exits(0)
            self._server = ForkServer(self._job)
        for submission in submissions:
            self._server.start(submission.start)

    def poll(self, timeout: float) -> list[Exit]:
        left_over, self._left_over = self._left_over, []
        return left_over or self._server.exits(timeout)

    def cancel(self) -> list[Exit]:
        left_over, self._left_over = self._left_over, []
        return left_over + self._server.stop()

    def close(self) -> None:
        self._server.close()

    def heartbeats(self) -> list[Heartbeat]:
        return self._server.heartbeats()

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        """One machine has more memory for a rank only by running fewer beside it."""
        if need not in _SHARED:
            return super().remedy(need, attempts, last_try=last_try)
        together = attempts[-1].ended.together if attempts[-1].ended else 1
        if together == 1:
            return "It failed with no other rank beside it, so this machine cannot give it more memory."
        return Resources(together=1 if last_try else max(1, together // (4 if failures(attempts) else 2)))
