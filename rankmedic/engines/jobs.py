"""For all clusters: submissions are packed into jobs, and a retry can be given more memory or time. Pure."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from rankmedic.engines.base import Submission
from rankmedic.journal.attempts import Attempt
from rankmedic.model.events import Resources
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Job, Start, State
from rankmedic.model.policy import Policy
from rankmedic.text.words import duration


class Backlog:
    """Orders that wait for a free worker, or for the scheduler."""

    def __init__(self, ranks_per_job: int) -> None:
        self._ranks_per_job = ranks_per_job
        self.submissions: list[Submission] = []

    def take(
        self, jobs: int, kind: Callable[[Submission], Hashable] = lambda submission: None
    ) -> list[list[Submission]]:
        """At most so many jobs, all like the oldest submission. A rank that was given more has a job to itself."""
        if jobs <= 0 or not self.submissions:
            return []
        first = self.submissions[0]
        size, wanted = self._ranks_per_job if first.resources == Resources() else 1, (first.resources, kind(first))
        taken: list[Submission] = []
        left: list[Submission] = []
        for submission in self.submissions:
            (taken if len(taken) < jobs * size and (submission.resources, kind(submission)) == wanted else left).append(
                submission
            )
        self.submissions = left
        return [taken[at : at + size] for at in range(0, len(taken), size)]

    def put_back(self, jobs: Sequence[Sequence[Submission]]) -> None:
        self.submissions[:0] = [submission for job in jobs for submission in job]

    def withdraw(self) -> list[Exit]:
        submissions, self.submissions = self.submissions, []
        return exits_for((submission.start for submission in submissions), State.WITHDRAWN)


def exits_for(starts: Iterable[Start], state: State, log: str = "") -> list[Exit]:
    return [Exit(rank=start.rank, attempt=start.attempt, state=state, log=log) for start in starts]


@dataclass(frozen=True, slots=True)
class Allowance:
    """Memory for each CPU, and time. None is no limit, or none known."""

    memory_gb: float | None
    minutes: float | None
    memory_limit: str = "the most that a node has"


def memory_option_of(job: Job) -> Callable[[float], str]:
    """Return how the user asks for so many gigabytes for each CPU: of an executor, or of `rankmedic each`."""
    return ("mem_per_cpu_gb={:g}" if job.forks else "--mem-per-cpu-gb {:g}").format


def more_of(
    need: Need,
    attempts: Sequence[Attempt],
    asked: Allowance,
    most: Allowance,
    policy: Policy,
    memory_option: Callable[[float], str],
    *,
    last_try: bool,
) -> Resources | str | None:
    """Twice what the last attempt lacked, within the policy's cap and the cluster's. None for any other need."""
    last = attempts[-1]
    given = last.started.resources
    if need is Need.MEMORY and asked.memory_gb:
        cap = min(asked.memory_gb * policy.max_memory_factor, most.memory_gb or float("inf"))
        if (had := given.memory_gb or asked.memory_gb) >= cap or math.isclose(had, cap, rel_tol=0.01):
            limit = most.memory_limit if cap == most.memory_gb else "the cap that max-memory-factor sets"
            return f"It failed with {memory_option(had)}, {limit}."
        more = cap if last_try else min(2 * had, cap)
        return replace(given, memory_gb=more, memory_option=memory_option(more))
    if need is Need.TIME and asked.minutes:
        if last.ended and last.ended.progress and 0 < policy.rank_timeout <= last.ended.progress.seconds:
            return "It ran into rank-timeout, which is never raised."
        cap = min(asked.minutes * policy.max_time_factor, most.minutes or float("inf"))
        if (had := given.minutes or asked.minutes) >= cap:
            limit = "the most that the partition allows" if cap == most.minutes else "the cap that max-time-factor sets"
            return f"It ran out of {duration(had * 60)}, {limit}."
        return replace(given, minutes=cap if last_try else min(2 * had, cap))
    return None
