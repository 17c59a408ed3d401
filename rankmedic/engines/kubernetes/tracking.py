"""One pod that the engine follows, and how long each of its waits may last. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankmedic.engines.kubernetes.pods import AttemptId, PodStatus
from rankmedic.model.messages import Heartbeat
from rankmedic.model.policy import Policy
from rankmedic.text.words import duration

SETTLE_SECONDS = 10
"""A kubelet may take this long to see a new Secret, or to say why it has ended a pod."""


@dataclass
class TrackedPod:
    attempts: Sequence[AttemptId]
    status: PodStatus
    created: float
    since: float
    """When it was put on a node, stopped, or began to be deleted."""
    is_special: bool = False
    """It asks for more than the others do."""
    heartbeat: Heartbeat | None = None
    heard_at: float = 0

    def update(self, status: PodStatus, now: float) -> None:
        old = self.status
        if (status.node, status.is_deleted, status.has_stopped) != (old.node, old.is_deleted, old.has_stopped):
            self.since = now
        self.status = status

    def is_over(self, now: float, grace: float) -> bool:
        """A pod never gets its last phase if its kubelet is dead, or if a second container goes on."""
        status, waited = self.status, now - self.since
        return (
            status.is_over or (status.is_deleted and waited > grace) or (status.has_stopped and waited > SETTLE_SECONDS)
        )

    def is_slow_to_mount(self, now: float) -> bool:
        return self.status.reason == "ContainerCreating" and now - self.since > SETTLE_SECONDS

    def why_it_is_hopeless(self, now: float, moved_at: float, policy: Policy) -> str | None:
        """For a pod that waits. `moved_at` is when any pod of the stage last ran."""
        status, waited, limit = self.status, now - self.since, policy.scheduler_patience
        if status.node is None:  # there may be room once a running pod has ended, or a node has been added
            waited = min(waited, now - moved_at)
        elif status.reason == "CreateContainerConfigError":
            limit = min(limit, SETTLE_SECONDS)
        elif status.reason in ("ErrImagePull", "ImagePullBackOff"):
            limit = min(limit, max(SETTLE_SECONDS, 10 * policy.backoff))
        return f"{status.describe()}\nThe pod waited for {duration(waited)}." if waited > limit else None
