"""The rules that hold for every watched attempt, whether it runs in a forked worker or starts programs from a thread.

`watcher` and `threads` differ in how they start an attempt and how they end it.
"""

from collections.abc import Set

from rankmedic.model.messages import (
    HEARTBEAT_LOG_BYTES,
    HEARTBEAT_SECONDS,
    Exit,
    FailedCall,
    Heartbeat,
    Job,
    Start,
    State,
)
from rankmedic.runner.shared import processes
from rankmedic.runner.shared.machine import machine
from rankmedic.runner.watching.recorder import Recorder
from rankmedic.runner.watching.stall import StallWatch

_CHECKS_PER_LIMIT = 5


def check_interval(job: Job) -> float:
    """Return the seconds between two checks of the running attempts. A short time limit makes it shorter."""
    intervals = [limit / _CHECKS_PER_LIMIT for limit in (job.stall_timeout, job.rank_timeout) if limit]
    return min([HEARTBEAT_SECONDS, *intervals])


def kill_earlier_attempts(job: Job, start: Start, spared: Set[int] = frozenset()) -> None:
    """Kill the processes that the rank's earlier attempts have left on this machine."""

    def leftovers(table: processes.ProcessTable) -> Set[int]:
        return set(processes.of_earlier_attempts(table, job.stage, start.rank, start.attempt)) - spared

    if start.attempt > 1:
        processes.kill_trees(leftovers)


class WatchedAttempt:
    def __init__(self, job: Job, start: Start, recorder: Recorder) -> None:
        self.start = start
        self.recorder = recorder
        limits = [limit for limit in (job.rank_timeout, start.timeout) if limit]
        self._time_limit = min(limits, default=None)
        self._stall = StallWatch(job.stall_timeout, job.start_delay) if job.stall_timeout else None

    def activity(self) -> object:
        """Return a value that changes whenever the attempt makes progress."""
        return self.recorder.activity()

    def check_limits(self, usage: processes.Usage | None) -> State | None:
        """Return why the attempt must be ended, or None if it may go on. `usage` is None if it is not known."""
        if self._time_limit and self.recorder.seconds >= self._time_limit:
            return State.TIMEOUT
        if self._has_stalled(usage):
            self.recorder.on_stall()
            return State.STALLED
        return None

    def _has_stalled(self, usage: processes.Usage | None) -> bool:
        if self._stall is None:
            return False
        if self.recorder.held() >= self._stall.timeout:
            return True
        if usage is None:
            return False
        return self._stall.stalled(self.recorder.seconds, self.activity(), usage.cpu_seconds)

    def heartbeat(self) -> Heartbeat:
        progress = self.recorder.progress()
        return Heartbeat(self.start.rank, self.start.attempt, progress, self.recorder.log(HEARTBEAT_LOG_BYTES))

    def log_of_success(self) -> str:
        """Return what the `Exit` of a successful attempt carries of its output."""
        return self.recorder.printed()

    def exit(self, code: int, state: State | None, failed_calls: tuple[FailedCall, ...] = ()) -> Exit:
        """Describe the attempt's end. `state` counts only if the attempt has failed."""
        recorder = self.recorder
        halts = None
        if not recorder.done and recorder.spare and recorder.spare.obstacle:
            halts = f"the script's state before this rank could not be kept, as it has {recorder.spare.obstacle}"
        return Exit(
            rank=self.start.rank,
            attempt=self.start.attempt,
            succeeded=recorder.done,
            exit_code=code,
            state=None if recorder.done else state,
            progress=recorder.progress(),
            log=self.log_of_success() if recorder.done else recorder.log_with_start(),
            machine=machine(),
            receipt=recorder.receipt,
            failed_calls=failed_calls,
            halts=halts,
        )
