"""Speaks to the Kubernetes API, in one namespace. lightkube supplies the configuration and the login."""

import json
import logging
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import httpx2
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from rankmedic.engines.kubernetes.pods import PodStatus, status_of
from rankmedic.errors import PipelineError, RankmedicError, describe

PAGE = 500
WATCH_SECONDS = 240
"""The server ends a watch after this long, so a longer silence means that the connection is dead."""
_GROUPS = {"jobs": "apis/batch/v1"}
_GONE = 410

log = logging.getLogger(__name__)


class ApiError(RankmedicError):
    def __init__(self, text: str, code: int | None = None, retry_after: float = 1) -> None:
        super().__init__(text)
        self.code, self.retry_after = code, retry_after

    @property
    def is_transient(self) -> bool:
        """A request that got no answer may have been carried out."""
        return self.code is None or self.code in (408, 429) or self.code >= 500

    @property
    def is_quota(self) -> bool:
        return self.code == 403 and "exceeded quota" in str(self)


class Api:
    def __init__(self, client: httpx2.Client, namespace: str) -> None:
        self._client, self.namespace = client, namespace

    @classmethod
    def connect(cls, namespace: str | None) -> Self:
        """Use the service account inside a pod, and the current context of the kubeconfig elsewhere."""
        try:
            config = KubeConfig.from_env().get()
            assert config
            client = client_adapter.Client(config, client_adapter.ConnectionParams(httpx2.Timeout(30)))
        except (ConfigError, OSError, LookupError) as error:
            raise PipelineError(f"there is no usable Kubernetes configuration: {describe(error)}") from None
        return cls(client, namespace or config.namespace)

    def call(self, method: str, path: str, body: object = None, **query: Any) -> dict[str, Any]:
        """`path` is a kind, as in `pods`, or that and a name."""
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        try:
            response = self._client.request(method, self._url(path), json=body, params=query, headers=headers)
        except (httpx2.HTTPError, ConfigError, OSError) as error:
            raise ApiError(describe(error)) from None
        answer: dict[str, Any] = _checked(response).json()
        return answer

    def watch(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        try:
            with self._client.stream("GET", self._url(path), params=query, timeout=WATCH_SECONDS + 30) as response:
                yield from map(json.loads, _checked(response).iter_lines())
        except (httpx2.HTTPError, ConfigError, OSError, ValueError) as error:
            raise ApiError(describe(error)) from None

    def _url(self, path: str) -> str:
        return f"{_GROUPS.get(path.partition('/')[0], 'api/v1')}/namespaces/{self.namespace}/{path}"


def _checked(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    response.read()
    is_json = response.headers.get("Content-Type", "").startswith("application/json")
    text = response.json().get("message") if is_json else response.text[:500]
    pause = response.headers.get("Retry-After", "")
    raise ApiError(text or response.reason_phrase, response.status_code, float(pause) if pause.isdecimal() else 1)


@dataclass(frozen=True, slots=True)
class Listing:
    pods: Mapping[str, PodStatus]
    asked_at: float
    """A pod that existed by then, and is not among these, is gone."""


def list_pods(api: Api, selector: str) -> tuple[Listing, str]:
    """Return the pods, and the version from which to watch them."""
    pods, asked_at, token = dict[str, PodStatus](), time.monotonic(), ""
    while True:
        page = api.call("GET", "pods", labelSelector=selector, limit=PAGE, **{"continue": token} if token else {})
        pods |= {status.name: status for status in map(status_of, page["items"])}
        if not (token := page["metadata"].get("continue")):
            return Listing(pods, asked_at), page["metadata"]["resourceVersion"]


class PodWatch:
    """Follows a stage's pods from a thread. Polling would miss an evicted pod, which is gone within a second."""

    def __init__(self, api: Api, selector: str, version: str) -> None:
        self.news: queue.SimpleQueue[PodStatus | Listing] = queue.SimpleQueue()
        self.trouble: tuple[float, ApiError] | None = None
        """Since when the API has not answered, and its last error."""
        self._api, self._selector, self._version, self._closed = api, selector, version, threading.Event()
        threading.Thread(target=self._follow, name="rankmedic-pods", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                self._watch_once()
                self.trouble, pause = None, 0.2
            except ApiError as error:
                # After any break the pods are listed again, since a restarted server may not know the version.
                self._version, now = "", time.monotonic()
                if error.code != _GONE:
                    if self.trouble is None:
                        log.warning("The Kubernetes API does not answer (%s). Trying again.", error)
                    self.trouble = self.trouble[0] if self.trouble else now, error
                pause = max(error.retry_after, min(30, (now - self.trouble[0]) / 4 if self.trouble else 0))
            self._closed.wait(pause)

    def _watch_once(self) -> None:
        if not self._version:
            listing, self._version = list_pods(self._api, self._selector)
            self.news.put(listing)
        for event in self._api.watch("pods", labelSelector=self._selector, resourceVersion=self._version):
            kind, pod = event["type"], event["object"]
            if kind == "ERROR":
                raise ApiError(pod.get("message", ""), pod.get("code"))
            if self._closed.is_set():
                return
            self._version, self.trouble = pod["metadata"]["resourceVersion"], None
            if kind != "BOOKMARK":
                self.news.put(status_of(pod, is_gone=kind == "DELETED"))
