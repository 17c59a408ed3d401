"""Creates a pod for each job, at a pace that an API server can bear, and removes it once its ranks have ended."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from rankmedic.engines.base import Engine, JobRequest, Submission
from rankmedic.engines.jobs import Allowance, Backlog, exits_for, more_of
from rankmedic.engines.kubernetes.anchor import Anchor
from rankmedic.engines.kubernetes.api import Api, ApiError, Listing, PodWatch, list_pods
from rankmedic.engines.kubernetes.exchange import Exchange
from rankmedic.engines.kubernetes.pods import AttemptId, PodStatus, exits_of_pod
from rankmedic.engines.kubernetes.spec import STAGE, PodWriter
from rankmedic.engines.kubernetes.tracking import SETTLE_SECONDS, TrackedPod
from rankmedic.errors import RankmedicError, StorageError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failed_on
from rankmedic.journal.store import Journal
from rankmedic.model.engines import KubernetesConfig
from rankmedic.model.events import Resources, Spooled, Waiting
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Job, State
from rankmedic.model.policy import Policy
from rankmedic.text.words import duration

REQUESTS_PER_SECOND = 20
"""For creating and deleting pods. It is the default of Kubernetes's own controllers."""
HEARTBEATS_PER_LOOK = 200
CANCEL_SECONDS = 30
_QUOTA_SECONDS = 5
_REVIEW_SECONDS = 1
_MEMORY_OPTION = "--mem-per-cpu-gb {:g}".format
_CANNOT_START = "no pod can start until this is corrected"

log = logging.getLogger(__name__)


class KubernetesEngine(Engine):
    name = "Kubernetes"
    outlives_supervisor = True

    def __init__(
        self,
        api: Api,
        config: KubernetesConfig,
        job: Job,
        journal: Journal,
        policy: Policy,
        variables: Callable[[], Mapping[str, str]],
    ) -> None:
        """`variables` gives the storage credentials as of now."""
        self._api, self._config, self._journal, self._policy = api, config, journal, policy
        self.capacity, self.ranks_per_job = config.workers * config.ranks_per_job, config.ranks_per_job
        share = f"rankmedic-{job.stage[:10]}-{journal.ledger.runs[journal.run].opened.first}"
        self._prefix, self._numbers = f"{share}-{journal.invocation[-6:].lower()}", count(1)
        self._exchange = exchange = Exchange(journal.folder, self._prefix, job, config.files)
        self._anchor = Anchor(
            api, share, self._prefix, config.image, policy, lambda: exchange.variables | dict(variables())
        )
        self._writer = PodWriter(config, self._anchor.owner, self._prefix, exchange.arguments)
        self.request = JobRequest(self._writer.cpus, self._writer.asked.memory_gb, _MEMORY_OPTION)
        journal.record(Spooled(folder=f"kubernetes:{api.namespace}/{share}"))
        self._found, version = list_pods(api, selector := f"{STAGE}={share}")
        self._watch = PodWatch(api, selector, version)
        self._backlog, self._pods, self._exits = Backlog(config.ranks_per_job), dict[str, TrackedPod](), list[Exit]()
        self._unconfirmed: tuple[str, list[Submission]] | None = None
        """A pod whose creation has not succeeded yet. It is asked for again by the same name."""
        self._to_delete: deque[str] = deque()
        self._nodes, self._excluded, self._spared = set[str](), set[str](), set[str]()
        self._request_at = self._create_at = self._review_at = self._events_at = 0.0
        self._moved_at, self._has_begun, self._is_halted = time.monotonic(), False, False
        self._refusal: str | None = None
        self._waiting = Waiting(reason=None)

    def submit(self, submissions: Sequence[Submission]) -> None:
        self._backlog.submissions += submissions

    def poll(self, timeout: float) -> list[Exit]:
        self._anchor.renew()
        self._take_news()
        if time.monotonic() >= self._review_at:
            self._review_at = time.monotonic() + _REVIEW_SECONDS
            self._review()
        self._send_requests()
        time.sleep(0 if self._exits else timeout)
        exits, self._exits = self._exits, []
        return exits

    def withdraw(self) -> list[Exit]:
        return self._backlog.withdraw()

    def cancel(self) -> list[Exit]:
        earlier, self._exits = self._exits + self._withdraw_unconfirmed() + self.withdraw(), []
        deadline = time.monotonic() + CANCEL_SECONDS
        with suppress(ApiError):
            selector = f"{STAGE}={self._anchor.name}"
            self._api.call("DELETE", "pods", labelSelector=selector, gracePeriodSeconds=5)
        while self._pods and time.monotonic() < deadline:
            time.sleep(0.2)
            self._take_news()
        self._finish(list(self._pods))
        ours, self._exits = self._exits, []
        return earlier + [replace(e, state=State.STOPPED) if e.state == State.POD_DELETED else e for e in ours]

    def close(self) -> None:
        self._watch.close()
        if self._waiting.reason:
            self._journal.record(Waiting(reason=None))
        if self._pods or self._spared:
            log.warning("%d pods are still there. The same command adopts them.", len(self._pods) + len(self._spared))
            return
        with suppress(ApiError):  # with no grace, since a pod on a lost node would stay for ever
            self._api.call("DELETE", "pods", labelSelector=f"{STAGE}={self._anchor.name}", gracePeriodSeconds=0)
        self._anchor.remove()
        self._exchange.clear(f"{self._anchor.name}-")

    def adopt(self, attempts: Sequence[Attempt]) -> set[int]:
        wanted = {(each.started.rank, each.started.attempt) for each in attempts}
        left_out = {(each.rank, each.attempt) for each in self._journal.ledger.attempts.unended()} - wanted
        for name, status in sorted(self._found.pods.items(), key=lambda item: item[1].is_deleted):
            if own := [each for each in status.attempts if each in wanted]:
                wanted -= set(own)
                self._pods[name] = TrackedPod(own, status, 0, time.monotonic())
            elif left_out.isdisjoint(status.attempts):
                self._exchange.forget([name])
                self._to_delete.append(name)
            else:
                self._spared.add(name)
        self._found = Listing({}, 0)
        if self._pods:
            log.info("Adopted %d pods.", len(self._pods))
        return {rank for pod in self._pods.values() for rank, _ in pod.attempts}

    def heartbeats(self) -> list[Heartbeat]:
        """The pods take turns, so that the requests to storage do not grow with their number."""
        running = [(name, pod) for name, pod in list(self._pods.items()) if pod.status.phase == "Running"]
        now = time.monotonic()
        due = sorted((each for each in running if now - each[1].heard_at > 4), key=lambda each: each[1].heard_at)
        due = due[:HEARTBEATS_PER_LOOK]
        with suppress(StorageError):
            records = self._exchange.records((name for name, _ in due), patiently=False)
            for (_, pod), record in zip(due, records, strict=True):
                pod.heartbeat, pod.heard_at = record.heartbeat, now
        return [pod.heartbeat for _, pod in running if pod.heartbeat]

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        asked, most = self._writer.asked, Allowance(None, None)
        more = more_of(need, attempts, asked, most, self._policy, _MEMORY_OPTION, last_try=last_try)
        return more or super().remedy(need, attempts, last_try=last_try)

    def can_avoid(self, host: str) -> bool:
        return bool(self._nodes - self._excluded - {host})

    def exclude(self, host: str) -> None:
        self._excluded.add(host)

    def _take_news(self) -> None:
        over: dict[str, None] = {}
        while not self._watch.news.empty():
            for status in self._statuses_in(self._watch.news.get()):
                if (pod := self._pods.get(status.name)) is None or status.name in over:
                    continue
                pod.update(status, time.monotonic())
                self._nodes.update(filter(None, [status.node]))
                if status.is_over or status.can_never_start:
                    over[status.name] = None
        self._finish(over)

    def _statuses_in(self, news: PodStatus | Listing) -> list[PodStatus]:
        if isinstance(news, PodStatus):
            return [news]
        missing = (pod for name, pod in self._pods.items() if name not in news.pods and pod.created < news.asked_at)
        return [*news.pods.values(), *(replace(pod.status, is_gone=True) for pod in missing)]

    def _finish(self, names: Iterable[str]) -> None:
        pods = {name: self._pods[name] for name in names}
        records = self._exchange.records(pods)
        self._has_begun |= any(record.heartbeat or record.exits for record in records)
        self._exchange.forget(pods)
        for (name, pod), record in zip(pods.items(), records, strict=True):
            if self._pods.pop(name, None) is None:
                continue
            self._to_delete += [] if pod.status.is_gone else [name]
            self._moved_at = time.monotonic()
            if pod.status.can_never_start and not self._has_begun:
                self._reject(pod.attempts, pod.status.describe(), halts=True)
            else:
                self._exits += exits_of_pod(pod.attempts, pod.status, record)

    def _reject(self, attempts: Sequence[AttemptId], why: str, *, halts: bool) -> None:
        """Fail one rank for it. If it `halts` the stage, take back every other rank that has not begun."""
        others = list(attempts)
        if not self._is_halted:
            (rank, number), halt = others.pop(0), _CANNOT_START if halts else None
            self._exits.append(Exit(rank=rank, attempt=number, state=State.REJECTED, log=why, halts=halt))
        if halts:
            self._is_halted = True
            idle = [name for name, pod in self._pods.items() if pod.status.is_waiting or pod.status.can_never_start]
            self._exchange.forget(idle)
            self._to_delete += idle
            others += [each for name in idle for each in self._pods.pop(name).attempts]
            self._exits += self._withdraw_unconfirmed() + self.withdraw()
        self._exits += [Exit(rank=rank, attempt=number, state=State.WITHDRAWN) for rank, number in others]

    def _give_up(self, name: str, why: str) -> None:
        pod = self._pods.pop(name)
        self._exchange.forget([name])
        self._to_delete.append(name)
        self._reject(pod.attempts, why, halts=not (pod.is_special or (pod.status.node and self._has_begun)))

    def _review(self) -> None:
        """Deal with what no event tells of: waits that have gone on for too long."""
        now, patience = time.monotonic(), self._policy.scheduler_patience
        if (trouble := self._watch.trouble) and now - trouble[0] > patience:
            raise RankmedicError(f"the Kubernetes API has not answered for {duration(now - trouble[0])}: {trouble[1]}")
        grace = self._config.template["spec"].get("terminationGracePeriodSeconds", 30) + CANCEL_SECONDS
        self._finish([name for name, pod in self._pods.items() if pod.is_over(now, grace)])
        self._has_begun |= any(pod.heartbeat for pod in self._pods.values())
        waiting = {name: pod for name, pod in self._pods.items() if pod.status.is_waiting}
        if len(waiting) < len(self._pods) or not (waiting or self._refusal):
            self._moved_at = now
        for name, pod in waiting.items():
            if name in self._pods and (
                why := pod.why_it_is_hopeless(now, self._moved_at, self._policy) or self._missing_volume(pod, now)
            ):
                self._give_up(name, why)
        if self._refusal and self._unconfirmed and now - self._moved_at > patience:
            self._reject_unconfirmed(f"{self._refusal}\nIt was refused for {duration(now - self._moved_at)}.")
        stuck = (p.status for p in waiting.values() if p.status.message and p.status.name in self._pods)
        self._tell_of_wait(self._refusal or next((each.describe() for each in stuck), None), now > self._moved_at)

    def _missing_volume(self, pod: TrackedPod, now: float) -> str | None:
        """Only an event says that a Secret or a ConfigMap which the pod mounts is not there."""
        if not pod.is_slow_to_mount(now) or now < self._events_at:
            return None
        self._events_at, selector = now + SETTLE_SECONDS, f"involvedObject.name={pod.status.name},reason=FailedMount"
        with suppress(ApiError):
            events = self._api.call("GET", "events", fieldSelector=selector)["items"]
            return next((str(each["message"]) for each in events if "not found" in each["message"]), None)
        return None

    def _tell_of_wait(self, reason: str | None, is_stuck: bool) -> None:
        """The wording changes with every pod and node, so only a change of kind is recorded."""
        is_stuck &= reason is not None
        if (bool(reason), is_stuck) != (bool(self._waiting.reason), self._waiting.is_stuck):
            if reason and not self._waiting.reason:
                log.info("Waiting for Kubernetes: %s", reason)
            self._waiting = Waiting(reason=reason and f"Kubernetes: {reason:.400}", is_stuck=is_stuck)
            self._journal.record(self._waiting)

    def _send_requests(self) -> None:
        """Deletions go first, since a quota may count finished pods."""
        now = time.monotonic()
        self._request_at = max(self._request_at, now - 1)
        while self._request_at <= now and time.monotonic() - now < 1:
            try:
                if not (self._delete_next() or (now >= self._create_at and self._create_next())):
                    return
                self._request_at += 1 / REQUESTS_PER_SECOND
            except ApiError as error:
                self._request_at = time.monotonic() + error.retry_after

    def _delete_next(self) -> bool:
        if not self._to_delete:
            return False
        try:
            self._api.call("DELETE", f"pods/{self._to_delete[0]}", gracePeriodSeconds=0)
        except ApiError as error:
            if error.is_transient:
                raise
        self._to_delete.popleft()
        self._create_at = 0
        return True

    def _create_next(self) -> bool:
        if self._unconfirmed is None:
            if not (jobs := self._backlog.take(min(1, self._config.workers - len(self._pods)))):
                return False
            self._unconfirmed = f"{self._prefix}-{next(self._numbers)}", jobs[0]
            minutes = jobs[0][0].resources.minutes or self._config.minutes
            self._exchange.order(
                self._unconfirmed[0], [replace(e.start, timeout=minutes and 60 * minutes) for e in jobs[0]]
            )
        name, submissions = self._unconfirmed
        attempts = self._journal.ledger.attempts
        suspects = [host for each in submissions for host in failed_on(attempts.get(each.start.rank, ()))]
        try:
            self._api.call(
                "POST", "pods", self._writer.pod(name, submissions, self._excluded, suspects), fieldValidation="Strict"
            )
        except ApiError as error:
            if error.is_transient or error.is_quota:
                self._refusal = str(error)
                self._create_at = time.monotonic() + (_QUOTA_SECONDS if error.is_quota else 0)
                raise
            if error.code != 409:  # which says that an unanswered request did create it
                self._reject_unconfirmed(str(error))
                return True
        self._unconfirmed = self._refusal = None
        now = time.monotonic()
        self._pods[name] = TrackedPod(_ids(submissions), PodStatus(name=name), now, now, _is_special(submissions))
        return True

    def _reject_unconfirmed(self, why: str) -> None:
        assert self._unconfirmed
        submissions = self._unconfirmed[1]
        self._withdraw_unconfirmed()
        self._reject(_ids(submissions), why, halts=not _is_special(submissions))

    def _withdraw_unconfirmed(self) -> list[Exit]:
        if self._unconfirmed is None:
            return []
        (name, submissions), self._unconfirmed, self._refusal = self._unconfirmed, None, None
        self._exchange.forget([name])
        return exits_for((each.start for each in submissions), State.WITHDRAWN)


def _ids(submissions: Iterable[Submission]) -> list[AttemptId]:
    return [(each.start.rank, each.start.attempt) for each in submissions]


def _is_special(submissions: Sequence[Submission]) -> bool:
    return submissions[0].resources != Resources()
