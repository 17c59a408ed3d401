"""What a stage has in the cluster beside its pods: a Job that owns them all, and the Secret that they read."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from rankmedic.engines.kubernetes.api import Api, ApiError
from rankmedic.engines.kubernetes.spec import PodWriter
from rankmedic.errors import RankmedicError
from rankmedic.model.policy import Policy

_RENEW_SECONDS = 60
_FIRST_CONTACT_SECONDS = 20


class Anchor:
    """The supervisor keeps pushing the Job's deadline back. If it never returns, the cluster cleans up by itself."""

    def __init__(self, api: Api, writer: PodWriter, policy: Policy, variables: Callable[[], Mapping[str, str]]) -> None:
        self._api, self._policy, self._variables = api, policy, variables
        self.name, self._secret = writer.stage, writer.secret
        self._renew_at, self._stored = 0.0, variables()
        patiently = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, ApiError) and error.is_transient),
            stop=stop_after_delay(min(policy.scheduler_patience, max(_FIRST_CONTACT_SECONDS, 4 * policy.backoff))),
            wait=wait_exponential(0.5, max=10),
            reraise=True,
        )
        try:
            job = patiently(self._hold_job, writer)["metadata"]
            of_job = {"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": job["uid"]}
            metadata = {"name": self._secret, "labels": writer.labels, "ownerReferences": [of_job]}
            secret = patiently(self._hold_secret, metadata)["metadata"]
        except ApiError as error:
            raise RankmedicError(f"cannot use the Kubernetes namespace {api.namespace}: {error}") from None
        self._created = datetime.fromisoformat(job["creationTimestamp"]).timestamp()
        # `kubectl drain` refuses a pod without a controller. A Job in that role would delete or disown the pod.
        of_secret = {"apiVersion": "v1", "kind": "Secret", "name": self._secret, "uid": secret["uid"]}
        self.owners = [of_job, of_secret | {"controller": True}]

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

    def _hold_job(self, writer: PodWriter) -> dict[str, Any]:
        try:
            job = self._api.call("POST", "jobs", writer.job(math.ceil(self._policy.abandon_after)))
        except ApiError as error:
            if error.is_refusal and not writer.is_locked_down:
                return self._hold_job(replace(writer, is_locked_down=True))
            if not error.exists_already:
                raise
            job = self._api.call("GET", f"jobs/{self.name}")
        if job.get("status", {}).get("conditions") or "deletionTimestamp" in job["metadata"]:
            raise ApiError(f"the Job {self.name} of an earlier run is still being removed")
        return job

    def _hold_secret(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self._api.call("POST", "secrets", {"metadata": metadata, "stringData": self._stored})
        except ApiError as error:
            if not error.exists_already:
                raise
        return self._api.call("PATCH", f"secrets/{self._secret}", {})  # the role may read no Secret
