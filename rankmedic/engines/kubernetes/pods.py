"""Reads what the API says of a pod, and joins that and the pod's own record into an exit for each rank. Pure."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from rankmedic.model.engines import MAIN_CONTAINER
from rankmedic.model.messages import REFUSAL, Exit, PodRecord, Progress, State
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact

ATTEMPTS = "rankmedic/attempts"
"""The annotation that lists a pod's attempts, as in `7.1 8.1`."""

_OF_A_LOST_NODE = ("DeletionByTaintManager", "DeletionByPodGC")
_NO_SUCH_IMAGE = re.compile(r"(?i)not found|manifest unknown|denied|unauthorized|forbidden|no match for platform")

AttemptId = tuple[int, int]
"""A rank, and the number of its attempt."""


class Trouble(Enum):
    """What keeps a kubelet from starting a container, and is not waited for as long as a lack of room."""

    REGISTRY = auto()
    CONFIGURATION = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class PodStatus:
    name: str
    attempts: tuple[AttemptId, ...] = ()
    node: str | None = None
    phase: str = "Pending"
    reason: str | None = None
    """The pod's own, such as `Evicted`, or else that of its container."""
    message: str = ""
    disruption: str | None = None
    exit_code: int | None = None
    is_deleted: bool = False
    is_gone: bool = False
    is_running: bool = False
    """Our container is, whatever the others do."""
    version: str = ""

    @property
    def has_stopped(self) -> bool:
        """Say whether its processes are known to have ended."""
        return self.exit_code is not None and self.reason != "ContainerStatusUnknown"

    @property
    def is_over(self) -> bool:
        """The pod's own reason, such as an eviction, may come only with its last phase, after the container's end."""
        return self.is_gone or self.phase in ("Succeeded", "Failed") or self.has_lost_its_node

    @property
    def has_lost_its_node(self) -> bool:
        return self.disruption in _OF_A_LOST_NODE or self.reason == "NodeLost"

    @property
    def is_waiting(self) -> bool:
        return not (self.is_running or self.exit_code is not None or self.is_over)

    @property
    def trouble(self) -> Trouble | None:
        if self.reason in ("ErrImagePull", "ImagePullBackOff"):
            return Trouble.REGISTRY
        is_passing = "failed to sync" in self.message or "timed out" in self.message  # the kubelet's cache is behind
        return Trouble.CONFIGURATION if self.reason == "CreateContainerConfigError" and not is_passing else None

    @property
    def can_never_start(self) -> bool:
        """The message alone tells an image that is not there from a registry that is down."""
        is_missing = self.reason in ("ErrImagePull", "ImagePullBackOff") and _NO_SUCH_IMAGE.search(self.message)
        is_refused = self.reason in ("InvalidImageName", "ErrImageNeverPull", "StartError") or REFUSAL in self.message
        return bool(is_missing or is_refused)

    def describe(self) -> str:
        return redact(clean(": ".join(filter(None, [self.reason or self.disruption, self.message])))).strip()


def status_of(pod: Mapping[str, Any], *, is_gone: bool = False) -> PodStatus:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    disruption = each if (each := conditions.get("DisruptionTarget", {})).get("status") == "True" else {}
    unscheduled = each if (each := conditions.get("PodScheduled", {})).get("status") == "False" else {}
    own_name = metadata.get("annotations", {}).get(MAIN_CONTAINER) or spec["containers"][0]["name"]
    ours = (each for each in status.get("containerStatuses", ()) if each["name"] == own_name)
    state: dict[str, Any] = next((each.get("state", {}) for each in ours), {})
    container = state.get("terminated") or state.get("waiting") or unscheduled
    pairs = (text.split(".") for text in metadata.get("annotations", {}).get(ATTEMPTS, "").split())
    return PodStatus(
        name=metadata["name"],
        attempts=tuple((int(rank), int(number)) for rank, number in pairs),
        node=spec.get("nodeName"),
        phase=status.get("phase", "Pending"),
        reason=status.get("reason") or container.get("reason"),
        message="\n".join(
            dict.fromkeys(filter(None, (each.get("message") for each in (disruption, status, container))))
        ),
        disruption=disruption.get("reason"),
        exit_code=state.get("terminated", {}).get("exitCode"),
        is_deleted="deletionTimestamp" in metadata,
        is_gone=is_gone,
        is_running="running" in state,
        version=metadata.get("resourceVersion", ""),
    )


def cause_of(pod: PodStatus) -> str | None:
    """Return how Kubernetes ended the pod, if it did. The phase says nothing: an evicted pod may have succeeded."""
    if pod.reason == "OOMKilled":
        return State.OUT_OF_MEMORY
    if pod.reason == "DeadlineExceeded":
        return State.TIMEOUT
    if pod.has_lost_its_node:
        return State.NODE_GONE
    if pod.disruption or (pod.reason or "").startswith(("OutOf", "NodeAffinity", "UnexpectedAdmission", "Terminated")):
        return State.EVICTED
    if pod.reason == "Evicted":  # without a disruption, it is the pod's own limit
        return State.OUT_OF_DISK if re.search("(?i)ephemeral|emptydir", pod.message) else State.EVICTED
    return State.POD_DELETED if pod.is_deleted or pod.is_gone else None


def exits_of_pod(attempts: Sequence[AttemptId], pod: PodStatus, record: PodRecord) -> list[Exit]:
    cause, said = cause_of(pod), pod.describe()
    recorded = {each.rank: each for each in record.exits}
    unfinished = [rank for rank, _ in attempts if rank not in recorded]
    # A rank that was ended in time to be recorded was the one at work, and no other began after it.
    struck = next((each.rank for each in record.exits if each.state == State.STOPPED), next(iter(unfinished), None))
    exits = []
    for rank, number in attempts:
        own = recorded.get(rank)
        if own and (own.succeeded or rank != struck):
            exits.append(own)
        elif rank != struck and pod.has_stopped:
            exits.append(Exit(rank=rank, attempt=number, state=State.WITHDRAWN))
        else:  # on a lost node even a rank that has not begun may still begin, so each is fenced as a failure
            exits.append(_struck(own or _last_seen(rank, number, pod, record), pod, cause, said))
    return exits


def _last_seen(rank: int, number: int, pod: PodStatus, record: PodRecord) -> Exit:
    beat = record.heartbeat if record.heartbeat and record.heartbeat.rank == rank else None
    progress = beat.progress if beat else pod.node and Progress(host=pod.node, pid=0, started=0, seconds=0)
    is_killed = (pod.exit_code or 0) > 128
    state = None if is_killed else State.LOST if beat else State.NOT_STARTED
    log = beat.log if beat else ""
    return Exit(rank=rank, attempt=number, exit_code=pod.exit_code, state=state, progress=progress or None, log=log)


def _struck(ended: Exit, pod: PodStatus, cause: str | None, said: str) -> Exit:
    log = "\n".join(filter(None, [ended.log.rstrip(), said and f"Kubernetes says of pod {pod.name}: {said}"]))
    if ended.state == State.STOPPED:
        ended = replace(ended, state=None, exit_code=128 + signal.SIGTERM)
    return replace(ended, state=cause or ended.state, log=log)
