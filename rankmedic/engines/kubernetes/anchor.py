"""What a stage has in the cluster beside its pods: a Job that owns them all, and the Secret that they read."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from rankmedic.engines.kubernetes import spec
from rankmedic.engines.kubernetes.api import Api, ApiError
from rankmedic.errors import RankmedicError
from rankmedic.model.policy import Policy

_EXISTS = 409
_RENEW_SECONDS = 60
_FIRST_CONTACT_SECONDS = 20


class Anchor:
    """The supervisor keeps pushing the Job's deadline back. If it never returns, the cluster cleans up by itself."""

    def __init__(
        self, api: Api, name: str, secret: str, image: str, policy: Policy, variables: Callable[[], Mapping[str, str]]
    ) -> None:
        self._api, self.name, self._secret, self._policy, self._variables = api, name, secret, policy, variables
        self._renew_at, self._stored = 0.0, variables()
        patiently = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, ApiError) and error.is_transient),
            stop=stop_after_delay(min(policy.scheduler_patience, max(_FIRST_CONTACT_SECONDS, 4 * policy.backoff))),
            wait=wait_exponential(0.5, max=10),
            reraise=True,
        )
        try:
            job = patiently(self._hold, image)["metadata"]
            self._created = datetime.fromisoformat(job["creationTimestamp"]).timestamp()
            reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["uid"]}
            self.owner: dict[str, Any] = {"labels": {spec.STAGE: name}, "ownerReferences": [reference]}
            content = {"metadata": {"name": secret, **self.owner}, "stringData": self._stored}
            patiently(self._create, "secrets", content)
        except ApiError as error:
            raise RankmedicError(f"cannot use the Kubernetes namespace {api.namespace}: {error}") from None

    def renew(self) -> None:
        """Temporary credentials are renewed too, for the pods that start from here on."""
        if time.monotonic() < self._renew_at:
            return
        self._renew_at = time.monotonic() + min(_RENEW_SECONDS, self._policy.abandon_after / 4)
        deadline = math.ceil(max(0, time.time() - self._created) + self._policy.abandon_after)
        try:
            self._api.call("PATCH", f"jobs/{self.name}", {"spec": {"activeDeadlineSeconds": deadline}})
            if (variables := self._variables()) != self._stored:
                self._api.call("PATCH", f"secrets/{self._secret}", {"stringData": variables})
                self._stored = variables
        except ApiError as error:
            if not error.is_transient:
                raise RankmedicError(f"cannot keep the Job {self.name}, which owns the pods: {error}") from None

    def remove(self) -> None:
        for path in (f"secrets/{self._secret}", f"jobs/{self.name}"):
            with suppress(ApiError):  # the deadline does it later
                self._api.call("DELETE", path, propagationPolicy="Background")

    def _hold(self, image: str) -> dict[str, Any]:
        job = spec.anchor(self.name, image, math.ceil(self._policy.abandon_after))
        job = self._create("jobs", job) or self._api.call("GET", f"jobs/{self.name}")
        if job.get("status", {}).get("conditions") or "deletionTimestamp" in job["metadata"]:
            raise ApiError(f"the Job {self.name} of an earlier run is still being removed")
        return job

    def _create(self, kind: str, content: Mapping[str, Any]) -> dict[str, Any] | None:
        try:
            return self._api.call("POST", kind, content)
        except ApiError as error:
            if error.code != _EXISTS:
                raise
            return None
