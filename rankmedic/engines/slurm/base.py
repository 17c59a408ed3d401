"""What the two Slurm engines share: `engine` submits jobs of our own, and `array` submits a user's array script."""

import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rankmedic.engines.base import Engine
from rankmedic.engines.jobs import Allowance, Backlog, exits_for, more_of
from rankmedic.engines.slurm.commands import Answer, Partition, Slurm, run_command
from rankmedic.engines.slurm.holds import Holds
from rankmedic.engines.slurm.pace import Pace
from rankmedic.errors import RankmedicError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.store import Journal
from rankmedic.model.engines import JobRequest
from rankmedic.model.events import Resources
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Start, State
from rankmedic.model.policy import Policy
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact
from rankmedic.text.words import duration

CANCEL_SECONDS = 90
"""How long cancelled jobs are waited for. Slurm's KillWait is 30 s by default."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class World:
    """The commands and the clock, which a simulation replaces."""

    run: Callable[[Sequence[str]], Answer] = run_command
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep


class BaseSlurmEngine(Engine):
    """Submits the backlog as arrays and looks at the queue, both at a pace that a controller can bear."""

    name = "Slurm"
    outlives_supervisor = True

    def __init__(
        self, journal: Journal, policy: Policy, world: World, *, clusters: str | None, partition: str | None
    ) -> None:
        self._journal = journal
        self._policy = policy
        self._world = world
        self._slurm = Slurm(world.run, clusters)
        self._partition_name = partition
        self._backlog = Backlog(self.ranks_per_job)
        self._submitting = Pace(world.now)
        self._looking = Pace(world.now)
        self._holds = Holds(journal, policy.scheduler_patience)
        self._exits: list[Exit] = []
        """The exits that the supervisor has not yet taken."""

    @abstractmethod
    def _may_submit(self) -> bool:
        """Say whether another array may be submitted, as far as anything but the pace decides that."""

    @abstractmethod
    def _submit_next(self) -> None:
        """Submit one array from the backlog."""

    @abstractmethod
    def _follows_arrays(self) -> bool:
        """Say whether a submitted array is still being followed."""

    @abstractmethod
    def _look(self) -> None:
        """Ask Slurm about the submitted arrays, and note the exits of the jobs that have ended."""

    @abstractmethod
    def _cancel_arrays(self) -> None:
        """Ask Slurm to cancel the submitted arrays. This is called every second until they have ended."""

    @abstractmethod
    def _first_request(self) -> JobRequest:
        """Return what a job asks for before any remedy."""

    @abstractmethod
    def _nothing_to_raise(self, need: Need) -> str:
        """Return the advice for a job that lacked memory or time, and had asked for no amount of it."""

    def cancel(self) -> list[Exit]:
        self._exits += self.withdraw()
        deadline = self._world.now() + CANCEL_SECONDS
        while self._follows_arrays() and self._world.now() < deadline:
            self._cancel_arrays()
            self._world.sleep(1)
            self._look_after_cancelling()
        return self._take_exits()

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        partition = self._partition()
        request = self._first_request()
        asked = Allowance(request.memory_gb, request.minutes)
        most_memory_gb = partition.memory_mb / 1024 / request.cpus if partition.memory_mb else None
        most = Allowance(most_memory_gb, partition.minutes)
        more = more_of(need, attempts, asked, most, self._policy, request.memory_option, last_try=last_try)
        if more is None and need in (Need.MEMORY, Need.TIME):
            return self._nothing_to_raise(need)
        return more or super().remedy(need, attempts, last_try=last_try)

    def _submit_if_due(self) -> None:
        if self._backlog.submissions and self._may_submit() and self._submitting.allows():
            self._submit_next()

    def _look_if_due(self) -> None:
        if self._follows_arrays() and self._looking.allows():
            self._look()

    def _look_after_cancelling(self) -> None:
        self._look()

    def _take_exits(self) -> list[Exit]:
        exits, self._exits = self._exits, []
        return exits

    def _partition(self) -> Partition:
        return self._slurm.partition(self._partition_name)

    def _reject(self, starts: Iterable[Start], refusal: Answer) -> None:
        self._exits += exits_for(starts, State.REJECTED, redact(clean(refusal.text)))

    def _raise_if_out_of_patience(self, silent_seconds: float, failure: Answer) -> None:
        if silent_seconds > self._policy.scheduler_patience:
            raise RankmedicError(f"Slurm has not answered for {duration(silent_seconds)}: {failure.text}")

    def _hurry_after_look(self, *, any_ended: bool, is_unsettled: bool) -> None:
        if any_ended:
            self._submitting.hurry()  # there may be room in the quota now
        if any_ended or is_unsettled:
            self._looking.hurry()

    def _log_adopted(self, jobs: int) -> None:
        log.info("Adopted %d Slurm jobs.", jobs)

    def _log_left_running(self, jobs: int) -> None:
        log.warning("%d Slurm jobs are still running. The same command adopts them.", jobs)
