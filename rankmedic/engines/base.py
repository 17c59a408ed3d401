"""What the supervisor asks of an engine. No call waits for a rank."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.store import Journal
from rankmedic.model.engines import JobRequest
from rankmedic.model.events import Resources
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Job, Start


@dataclass(frozen=True, slots=True)
class Submission:
    start: Start
    resources: Resources


class Engine(ABC):
    name: ClassVar[str]
    outlives_supervisor: ClassVar[bool] = False
    keeps_order: ClassVar[bool] = False
    """No rank may start before those below it have succeeded or been given up."""
    capacity: int
    """The most attempts that may be submitted and not yet ended."""
    ahead: int = 0
    """How many more it can take and hold back, so that a worker need not wait for its next."""
    ranks_per_job: int = 1
    request: JobRequest | None = None

    @abstractmethod
    def submit(self, submissions: Sequence[Submission]) -> None:
        """Each submission ends in exactly one exit, also when it cannot be started."""

    @abstractmethod
    def poll(self, timeout: float) -> list[Exit]:
        """The attempts that have ended. Waits at most `timeout` for one."""

    @abstractmethod
    def cancel(self) -> list[Exit]:
        """End all attempts, and return the exits not yet polled."""

    @abstractmethod
    def close(self) -> None: ...

    def withdraw(self) -> list[Exit]:
        """Take back the attempts that have not begun."""
        return []

    def can_avoid(self, host: str) -> bool:
        """Whether ranks can be kept off this host, and have another to go to."""
        return False

    def exclude(self, host: str) -> None:
        """Keep ranks off a host that can be avoided."""
        raise NotImplementedError

    def adopt(self, attempts: Sequence[Attempt]) -> set[int]:
        """Take over attempts that an earlier supervisor submitted. Returns the ranks of which an exit will follow."""
        return set()

    def heartbeats(self) -> list[Heartbeat]:
        """Return the latest heartbeat of each running attempt. It is called from another thread."""
        return []

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        """What to give a rank whose last attempt lacked something, or why nothing can be given."""
        return f"It needs more {need.replace('_', ' ')}, which the {self.name} engine cannot give."


EngineMaker = Callable[[Job, Journal], Engine]
