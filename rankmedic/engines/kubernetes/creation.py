"""Creates and deletes pods, at a pace that an API server can bear, and in a form that the namespace accepts."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rankmedic.engines.base import Submission
from rankmedic.engines.kubernetes.api import Api, ApiError
from rankmedic.engines.kubernetes.limits import excess_in
from rankmedic.engines.kubernetes.spec import GIB, PodWriter
from rankmedic.engines.kubernetes.tracking import NewPod
from rankmedic.model.events import Resources
from rankmedic.model.messages import Start

REQUESTS_PER_SECOND = 20
"""It is the default of Kubernetes's own controllers."""
_QUOTA_SECONDS = 5
_LIMITS_TO_MEET = 4
"""A namespace names only the first limit that a pod is over."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Answered:
    pod: NewPod
    refusal: str | None
    """None if it was created."""


class Creator:
    def __init__(self, api: Api, writer: PodWriter) -> None:
        self._api, self.writer = api, writer
        self.wanted: list[NewPod] = []
        self._to_delete: deque[str] = deque()
        self._request_at = 0.0
        self._has_been_accepted = False

    def delete(self, names: Iterable[str]) -> None:
        self._to_delete += names

    def send(self, next_pod: Callable[[int], NewPod | None]) -> list[Answered]:
        """`next_pod` is told how many pods are on their way, and gives one more if there is room."""
        answers: list[Answered] = []
        now = time.monotonic()
        self._request_at = max(self._request_at, now - 1)
        while self._request_at <= now and time.monotonic() - now < 1:
            try:
                if self._to_delete:  # first, since a quota may count finished pods
                    self._delete_next()
                elif pod := self._due(now) or self._one_more(next_pod, len(answers)):
                    answers += self._create(pod)
                else:
                    break
                self._request_at += 1 / REQUESTS_PER_SECOND
            except ApiError as error:
                self._request_at = time.monotonic() + error.retry_after
        return answers

    def most_memory(self, name: str, per_cpu_gb: float) -> float:
        """Return this much memory for each CPU, or less if the namespace would never accept a pod with that."""
        for _ in range(_LIMITS_TO_MEET):
            trial = self.writer.pod(name, [Submission(Start(0, 0, ""), Resources(memory_gb=per_cpu_gb))])
            try:
                self._api.call("POST", "pods", trial, dryRun="All")
                break
            except ApiError as error:
                if not (excess := excess_in(str(error), "memory")):
                    break
                per_cpu_gb -= excess / GIB / self.writer.cpus
        return per_cpu_gb

    def _delete_next(self) -> None:
        try:
            self._api.call("DELETE", f"pods/{self._to_delete[0]}", gracePeriodSeconds=0)
        except ApiError as error:
            if error.is_transient:
                raise
        self._to_delete.popleft()
        for place, pod in enumerate(self.wanted):
            if pod.is_ordinary or place == 0:
                pod.not_before = 0

    def _due(self, now: float) -> NewPod | None:
        return next((pod for pod in self.wanted if pod.not_before <= now), None)

    def _one_more(self, next_pod: Callable[[int], NewPod | None], just_made: int) -> NewPod | None:
        """A pod that is larger than the others may wait for room without holding them back."""
        if any(pod.is_ordinary for pod in self.wanted):
            return None
        if new := next_pod(just_made + sum(not pod.blocks for pod in self.wanted)):
            self.wanted.append(new)
        return new

    def _create(self, pod: NewPod) -> list[Answered]:
        if pod.blocks:
            content = self.writer.blocker(pod.name, pod.blocks)
        else:
            content = self.writer.pod(pod.name, pod.submissions, pod.failed_on)
        refusal = None
        try:
            self._api.call("POST", "pods", content, fieldValidation="Strict")
        except ApiError as error:
            if error.is_transient:
                pod.refusal = str(error)
                raise
            if error.is_refusal and pod.is_ordinary and self._fit_to(error):
                return []
            if error.is_quota:
                pod.refusal, pod.not_before = str(error), time.monotonic() + _QUOTA_SECONDS
                return []
            if not error.exists_already:  # which says that an unanswered request did create it
                refusal = str(error)
        self.wanted.remove(pod)
        if refusal is None and not self._has_been_accepted:
            self._has_been_accepted = True
            self._tell_of_form()
        return [Answered(pod, refusal)]

    def _fit_to(self, error: ApiError) -> bool:
        fitted = self.writer.fitted_to(str(error), is_quota=error.is_quota)
        self.writer = fitted or self.writer
        return fitted is not None

    def _tell_of_form(self) -> None:
        writer = self.writer
        if writer.is_locked_down:
            log.info("The namespace refuses a plain pod, so the pods run unprivileged, with a read-only root.")
        if writer.most:
            memory = writer.memory_option(writer.asked.memory_gb or 0)
            log.info("The namespace allows less than the default, so the pods get %g CPUs and %s.", writer.cpus, memory)
