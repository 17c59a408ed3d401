"""One pod that the engine follows, and how long each of its waits may last. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rankmedic.engines.base import Submission
from rankmedic.engines.kubernetes.pods import AttemptId, PodStatus, Trouble
from rankmedic.model.messages import Heartbeat
from rankmedic.model.policy import Policy
from rankmedic.text.words import duration

SETTLE_SECONDS = 10
"""A kubelet may take this long to see a new Secret, or to say why it has ended a pod."""
_LEAST_SILENCE_SECONDS = 120


@dataclass
class NewPod:
    """A pod that is to be created. If a request gets no answer, it is asked for again by the same name."""

    name: str
    submissions: Sequence[Submission]
    failed_on: Sequence[str] = ()
    """The nodes to which it prefers others."""
    blocks: str | None = None
    """The node of an idle pod that keeps the others away."""
    not_before: float = 0
    refusal: str | None = None

    @property
    def attempts(self) -> list[AttemptId]:
        return [(each.start.rank, each.start.attempt) for each in self.submissions]

    @property
    def has_more_memory(self) -> bool:
        return any(each.resources.memory_gb for each in self.submissions)

    @property
    def is_ordinary(self) -> bool:
        """What keeps it from starting holds for the stage's other pods too."""
        return not (self.has_more_memory or self.blocks)


@dataclass
class TrackedPod:
    attempts: Sequence[AttemptId]
    status: PodStatus
    created: float
    since: float
    """When it was put on a node, started, stopped, or began to be deleted."""
    asked_as: NewPod | None = None
    """None for one that was adopted."""
    heartbeat: Heartbeat | None = None
    asked_at: float = 0
    heard_at: float = 0
    """When its record was last read, and when that last had news."""
    troubled_since: dict[Trouble, float] = field(default_factory=dict)

    @property
    def has_more_memory(self) -> bool:
        return self.asked_as is not None and self.asked_as.has_more_memory

    def update(self, status: PodStatus, now: float) -> None:
        if _milestones(status) != _milestones(self.status):
            self.since = now
        if status.trouble:
            self.troubled_since.setdefault(status.trouble, now)
        self.status = status

    def hear(self, heartbeat: Heartbeat | None, now: float) -> None:
        if heartbeat != self.heartbeat:
            self.heard_at = now
        self.heartbeat, self.asked_at = heartbeat, now

    def is_over(self, now: float, grace: float) -> bool:
        """A pod never gets its last phase if its kubelet is dead, or if a second container goes on."""
        status, waited = self.status, now - self.since
        if status.is_over or (status.is_deleted and waited > grace):
            return True
        return status.has_stopped and waited > SETTLE_SECONDS

    def is_silent(self, now: float, policy: Policy) -> bool:
        """Say whether it runs, and has stored no heartbeat for longer than any outage that is waited for."""
        silence = now - max(self.since, self.heard_at)
        return not self.status.is_waiting and silence > max(policy.scheduler_patience, _LEAST_SILENCE_SECONDS)

    def is_slow_to_mount(self, now: float) -> bool:
        return self.status.reason == "ContainerCreating" and now - self.since > SETTLE_SECONDS

    def why_it_is_hopeless(self, now: float, moved_at: float, policy: Policy) -> str | None:
        """For a pod that waits. `moved_at` is when any pod of the stage last ran."""
        status, since, limit = self.status, self.since, policy.scheduler_patience
        if status.node is None:  # there may be room once a running pod has ended, or a node has been added
            since = max(since, moved_at)
        elif status.trouble:
            since = self.troubled_since.get(status.trouble, since)
            own_limit = SETTLE_SECONDS if status.trouble is Trouble.CONFIGURATION else 10 * policy.backoff
            limit = min(limit, max(SETTLE_SECONDS, own_limit))
        return f"{status.describe()}\nThe pod waited for {duration(now - since)}." if now - since > limit else None


def _milestones(status: PodStatus) -> tuple[object, ...]:
    return status.node, status.is_running, status.has_stopped, status.is_deleted
