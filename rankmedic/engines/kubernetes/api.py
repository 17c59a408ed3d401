"""Speaks to the Kubernetes API, in one namespace."""

import json
import logging
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

import httpx2

from rankmedic.engines.kubernetes.kubeconfig import current_context
from rankmedic.engines.kubernetes.login import Login, LoginFailed
from rankmedic.engines.kubernetes.pods import PodStatus, status_of
from rankmedic.errors import PipelineError, RankmedicError, describe

PAGE = 500
WATCH_SECONDS = 240
"""The server ends a watch after this long, so a longer silence means that the connection is dead."""
_GROUPS = {"jobs": "apis/batch/v1"}
_UNAUTHORIZED, _CONFLICT, _GONE = 401, 409, 410

log = logging.getLogger(__name__)


class ApiError(RankmedicError):
    def __init__(self, text: str, code: int | None = None, retry_after: float = 1, reason: str = "") -> None:
        super().__init__(text)
        self.code, self.retry_after, self.reason = code, retry_after, reason

    @property
    def is_transient(self) -> bool:
        """A request that got no answer may have been carried out. A login that has worked once may work again."""
        if self.code is None or self.code in (_UNAUTHORIZED, 408, 429) or self.code >= 500:
            return True
        return self.reason == "Conflict" or "status unknown for quota" in str(self)

    @property
    def exists_already(self) -> bool:
        return self.code == _CONFLICT and not self.is_transient

    @property
    def is_refusal(self) -> bool:
        """Say whether the object is invalid, or against a rule of the namespace."""
        return self.code in (400, 403, 422) and not self.is_transient

    @property
    def is_quota(self) -> bool:
        return self.code == 403 and "exceeded quota" in str(self)


class Api:
    def __init__(self, login: Login, namespace: str) -> None:
        self._login, self.namespace = login, namespace

    @classmethod
    def connect(cls, namespace: str | None) -> Self:
        """Refuse a login that cannot work. A server that does not answer is waited for later."""
        context = current_context()
        api = cls(Login(context), namespace or context.namespace)
        try:
            api.call("GET", "pods", limit=1)
        except ApiError as error:
            if error.code in (_UNAUTHORIZED, 403, 407) or any(n in str(error) for n in ("[SSL", "ProxyError")):
                raise PipelineError(f"cannot log in to Kubernetes at {context.cluster['server']}: {error}") from None
        return api

    def call(self, method: str, path: str, body: object = None, **query: Any) -> dict[str, Any]:
        """`path` is a kind, as in `pods`, or that and a name."""
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        try:
            with closing(self._send(method, path, json=body, params=query, headers=headers)) as response:
                return dict(json.loads(_checked(response).read()))
        except (httpx2.HTTPError, OSError, ValueError) as error:
            raise ApiError(describe(error)) from None

    def watch(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        try:
            with closing(self._send("GET", path, params=query, timeout=WATCH_SECONDS + 30)) as response:
                yield from map(json.loads, _checked(response).iter_lines())
        except (httpx2.HTTPError, OSError, ValueError) as error:
            raise ApiError(describe(error)) from None

    def _send(self, method: str, path: str, refused: httpx2.Client | None = None, **options: Any) -> httpx2.Response:
        try:
            client = self._login.client(refused)
        except LoginFailed as error:
            raise ApiError(str(error), _UNAUTHORIZED) from None
        url = f"{_GROUPS.get(path.partition('/')[0], 'api/v1')}/namespaces/{self.namespace}/{path}"
        request = client.build_request(method, url, extensions=self._login.extensions, **options)
        response = client.send(request, stream=True)
        if response.status_code == _UNAUTHORIZED and refused is None:
            response.close()
            return self._send(method, path, client, **options)
        return response


def _checked(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    response.read()
    is_json = response.headers.get("Content-Type", "").startswith("application/json")
    status = response.json() if is_json else {"message": response.text[:500]}
    text = status.get("message") or response.reason_phrase
    if response.status_code == _UNAUTHORIZED:
        text = f"the server does not accept the credentials ({text}). Check that `kubectl get pods` works"
    pause = response.headers.get("Retry-After", "")
    raise ApiError(text, response.status_code, float(pause) if pause.isdecimal() else 1, status.get("reason", ""))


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
