"""Runs ranks as processes of this machine, or in the script's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rankmedic.engines.base import Engine, Submission
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Resources
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Job
from rankmedic.runner.watching.client import WatcherClient

_SHARED = (Need.MEMORY, Need.GPU_MEMORY)


class LocalEngine(Engine):
    name = "local"

    def __init__(self, job: Job, workers: int, new_watcher: Callable[[Job], WatcherClient]) -> None:
        self.capacity, self._job, self._new_watcher = workers, replace(job, workers=workers), new_watcher
        self.ahead = 0 if job.forks else 2 * workers
        self._watcher = new_watcher(self._job)
        self._left_over: list[Exit] = []

    def submit(self, submissions: Sequence[Submission]) -> None:
        if not self._watcher.alive:
            self.close()
            self._left_over += self._watcher.exits(0)
            self._watcher = self._new_watcher(self._job)
        for submission in submissions:
            self._watcher.start(replace(submission.start, needs_room=bool(submission.resources.together)))

    def poll(self, timeout: float) -> list[Exit]:
        left_over, self._left_over = self._left_over, []
        return left_over or self._watcher.exits(timeout)

    def cancel(self) -> list[Exit]:
        left_over, self._left_over = self._left_over, []
        return left_over + self._watcher.stop()

    def close(self) -> None:
        self._watcher.close()

    def heartbeats(self) -> list[Heartbeat]:
        return self._watcher.heartbeats()

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        """One machine has more memory for a rank only by running fewer beside it."""
        if need not in _SHARED:
            return super().remedy(need, attempts, last_try=last_try)
        together = attempts[-1].ended.together if attempts[-1].ended else 1
        if together == 1:
            return "It failed with no other rank beside it, so this machine cannot give it more memory."
        return Resources(together=1 if last_try else max(1, together // (4 if failures(attempts) else 2)))


class ScriptEngine(LocalEngine):
    """Runs one rank at a time in the script's process, where each may build on what those before it left."""

    keeps_order = True

    def close(self) -> None:
        """The watcher is the script's keeper, which outlives the stage."""
