"""The real Kubernetes engine against a simulated API server, on a simulated clock."""

import heapq
import json
import random
import threading
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace
from unittest import mock

from rankmedic.engines.base import Submission
from rankmedic.engines.kubernetes import anchor, api, creation, engine
from rankmedic.engines.kubernetes.api import ApiError
from rankmedic.engines.kubernetes.pods import status_of
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.store import Journal
from rankmedic.model.engines import KubernetesConfig
from rankmedic.model.events import Opened, Resources
from rankmedic.model.layout import pod_file
from rankmedic.model.messages import Exit, Job, PodRecord, Start
from rankmedic.model.policy import Policy
from rankmedic.storage.folder import Folder


class SimulatedApi:
    """A pod takes five to fifteen minutes. `trouble` is the chance of a 429, a conflict, or a lost answer or watch."""

    namespace = "test"

    def __init__(self, folder, trouble):
        self.now, self.pods, self.requests, self.created, self.early_requests = 1.0, {}, Counter(), 0, 0
        self._folder, self._trouble, self._luck = folder, trouble, random.Random(0)
        self._ends, self._events, self._quiet_until = [], [], 0
        self._turn, self._has_taken = threading.Semaphore(0), threading.Semaphore(0)

    def call(self, method, path, body=None, **_):
        self.requests["list" if (method, path) == ("GET", "pods") else method] += 1
        if (method, path) == ("POST", "pods"):
            return self._create(body)
        if method == "DELETE" and path.startswith("pods"):
            self.pods.pop(path.partition("/")[2], None) if "/" in path else self.pods.clear()
        metadata = {"resourceVersion": "1", "uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
        return {"metadata": metadata, "items": list(self.pods.values()) if path == "pods" else []}

    def watch(self, *_, **__):
        self.requests["watch"] += 1
        while self._has_taken.release() or self._turn.acquire():
            events, self._events = self._events, []
            if self._luck.random() < self._trouble:
                raise ApiError("too old resource version", 410, 0)
            yield from ({"type": "MODIFIED", "object": pod} for pod in events)

    def sleep(self, seconds):
        self.now += seconds
        while self._ends and self._ends[0][0] <= self.now:
            pod = self.pods[heapq.heappop(self._ends)[1]]
            exits = tuple(Exit(rank=rank, attempt=number, succeeded=True) for rank, number in status_of(pod).attempts)
            record = json.dumps(asdict(PodRecord(exits))).encode()
            self._folder.write(pod_file(pod["metadata"]["name"], "record"), record)
            self._tell(pod, "Succeeded")
        if self._events:  # the watch's thread runs in step with the clock
            self._has_taken.acquire()
            self._turn.release()
            self._has_taken.acquire()
            self._has_taken.release()

    def _create(self, pod):
        self.early_requests += self.now < self._quiet_until
        if self._luck.random() < self._trouble:
            self._quiet_until = self.now + 3
            raise ApiError("too many requests", 429, 3)
        if self._luck.random() < self._trouble:
            raise ApiError("the quota has been modified", 409, 0, "Conflict")
        if (name := pod["metadata"]["name"]) in self.pods:
            raise ApiError("already exists", 409, reason="AlreadyExists")
        self.pods[name], self.created = pod, self.created + 1
        pod["metadata"]["resourceVersion"] = "1"
        pod["spec"] = {"nodeName": "node", "containers": [{"name": "rank"}]}
        heapq.heappush(self._ends, (self.now + self._luck.uniform(300, 900), name))
        self._tell(pod, "Running")
        if self._luck.random() < self._trouble:
            raise ApiError("the answer was lost")
        return pod

    def _tell(self, pod, phase):
        state = {"running": {}} if phase == "Running" else {"terminated": {"exitCode": 0}}
        pod["status"] = {"phase": phase, "containerStatuses": [{"name": "rank", "state": state}]}
        self._events.append(pod)


def simulate(root, *, ranks, pods, per_job=1, trouble=0):
    """Return the exits of a stage that the engine was kept full for, and the server."""
    journal = Journal(folder := Folder.open(str(root)), Ledger(), "run")
    journal.record(Opened(pipeline="", host="", engine="", world_size=ranks, first=0, last=ranks - 1))
    server, template = SimulatedApi(folder, trouble), {"metadata": {}, "spec": {"containers": [{"image": "a"}]}}
    config = KubernetesConfig(namespace=None, template=template, workers=pods, ranks_per_job=per_job)
    clock = SimpleNamespace(monotonic=lambda: server.now, time=lambda: server.now, sleep=server.sleep)
    with (
        mock.patch.object(engine, "time", clock),
        mock.patch.object(creation, "time", clock),
        mock.patch.object(anchor, "time", clock),
        mock.patch.object(api, "time", clock),
    ):
        subject = engine.KubernetesEngine(server, config, Job(entry=""), journal, Policy(), dict)
        exits, submitted = [], 0
        while len(exits) < ranks:
            due = range(submitted, min(ranks, len(exits) + subject.capacity))
            subject.submit([Submission(Start(rank, 1, ""), Resources()) for rank in due])
            submitted += len(due)
            exits += subject.poll(0.25)
        subject.close()
    return exits, server
