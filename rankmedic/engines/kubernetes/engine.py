"""Has a pod created for each job, follows it, and removes it once its ranks have ended."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from rankmedic.engines.base import Engine, Submission
from rankmedic.engines.jobs import Allowance, Backlog, more_of
from rankmedic.engines.kubernetes.anchor import Anchor
from rankmedic.engines.kubernetes.api import Api, ApiError, Listing, PodWatch, list_pods
from rankmedic.engines.kubernetes.creation import Creator
from rankmedic.engines.kubernetes.exchange import Exchange
from rankmedic.engines.kubernetes.not_copied import with_missing_copy
from rankmedic.engines.kubernetes.pods import AttemptId, PodStatus, exits_of_pod
from rankmedic.engines.kubernetes.spec import STAGE, PodWriter
from rankmedic.engines.kubernetes.tracking import SETTLE_SECONDS, NewPod, TrackedPod
from rankmedic.errors import RankmedicError, StorageError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failed_on
from rankmedic.journal.store import Journal
from rankmedic.model.engines import JobRequest, KubernetesConfig
from rankmedic.model.events import Resources, Spooled, Waiting
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Job, State
from rankmedic.model.policy import Policy
from rankmedic.text.words import duration

HEARTBEATS_PER_LOOK = 200
CANCEL_SECONDS = 30
_REVIEW_SECONDS = 1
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
        """`variables` gives those for the pods as of now, with the storage credentials."""
        self._api, self._config, self._journal, self._policy = api, config, journal, policy
        self.capacity, self.ranks_per_job = config.workers * config.ranks_per_job, config.ranks_per_job
        opened = journal.ledger.runs[journal.run].opened
        self._share = f"{job.stage[:10]}-{opened.first}"
        self._unique, self._numbers = f"{self._share}-{journal.invocation[-6:].lower()}", count(1)
        stage, secret = f"rankmedic-{self._share}", f"rankmedic-{self._unique}"
        self._exchange = exchange = Exchange(journal.folder, secret, replace(job, echoes_log=True), config.files)
        writer = PodWriter(config=config, pipeline=opened.pipeline, night=opened.night, stage=stage, secret=secret)
        self._anchor = Anchor(api, writer, policy, lambda: exchange.variables | dict(variables()))
        self._creator = Creator(api, replace(writer, arguments=exchange.arguments, owners=self._anchor.owners))
        self._note_request()
        journal.record(Spooled(folder=f"kubernetes:{api.namespace}/{stage}"))
        self._selector = f"{STAGE}={stage}"
        self._found, version = list_pods(api, self._selector)
        self._watch = PodWatch(api, self._selector, version)
        self._backlog, self._pods, self._exits = Backlog(config.ranks_per_job), dict[str, TrackedPod](), list[Exit]()
        self._nodes, self._spared = set[str](), set[str]()
        self._blockers: dict[str, str] = {}
        """The name of the idle pod on each excluded node."""
        self._too_large: set[AttemptId] = set()
        """The retries that could not start with the memory that they were given."""
        self._review_at = self._events_at = 0.0
        self._moved_at, self._has_begun, self._is_halted = time.monotonic(), False, False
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
        earlier, self._exits = self._exits + self._withdraw_wanted() + self.withdraw(), []
        deadline = time.monotonic() + CANCEL_SECONDS
        with suppress(ApiError):
            self._api.call("DELETE", "pods", labelSelector=self._selector, gracePeriodSeconds=5)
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
            self._api.call("DELETE", "pods", labelSelector=self._selector, gracePeriodSeconds=0)
        self._anchor.remove()
        self._exchange.clear(f"-{self._share}-")

    def adopt(self, attempts: Sequence[Attempt]) -> set[int]:
        wanted = {(each.started.rank, each.started.attempt) for each in attempts}
        left_out = {(each.rank, each.attempt) for each in self._journal.ledger.attempts.unended()} - wanted
        for name, status in sorted(self._found.pods.items(), key=lambda item: item[1].is_deleted):
            if own := [each for each in status.attempts if each in wanted]:
                wanted -= set(own)
                self._pods[name] = TrackedPod(own, status, 0, time.monotonic())
            elif left_out.isdisjoint(status.attempts):
                self._discard([name])
            else:
                self._spared.add(name)
        self._found = Listing({}, 0)
        if self._pods:
            log.info("Adopted %d pods.", len(self._pods))
        return {rank for pod in self._pods.values() for rank, _ in pod.attempts}

    def heartbeats(self) -> list[Heartbeat]:
        """The pods take turns, so that the requests to storage do not grow with their number."""
        running = [pod for pod in list(self._pods.values()) if pod.status.is_running]
        now = time.monotonic()
        due = sorted((pod for pod in running if now - pod.asked_at > 4), key=lambda pod: pod.asked_at)
        with suppress(StorageError):
            self._listen_to(due[:HEARTBEATS_PER_LOOK], patiently=False)
        return [pod.heartbeat for pod in running if pod.heartbeat]

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        writer, last = self._creator.writer, attempts[-1].started
        if (last.rank, last.attempt) in self._too_large:
            return f"The cluster had no room for a pod with {last.resources.memory_option}."

        def within(most: Allowance) -> Resources | str | None:
            return more_of(need, attempts, writer.asked, most, self._policy, writer.memory_option, last_try=last_try)

        more = within(Allowance(None, None))
        if need is Need.MEMORY and isinstance(more, Resources) and more.memory_gb:
            allowed = self._creator.most_memory(f"rankmedic-{self._unique}-trial", more.memory_gb)
            more = within(Allowance(allowed, None, memory_limit="the most that the namespace allows"))
        return more or super().remedy(need, attempts, last_try=last_try)

    def can_avoid(self, host: str) -> bool:
        return bool(self._nodes - self._blockers.keys() - {host})

    def exclude(self, host: str) -> None:
        self._blockers[host] = name = f"rankmedic-{self._unique}-avoid-{len(self._blockers)}"
        self._creator.wanted.insert(0, NewPod(name, (), blocks=host))

    def _note_request(self) -> None:
        writer = self._creator.writer
        self.request = JobRequest(writer.cpus, writer.asked.memory_gb, writer.memory_option)

    def _listen_to(self, pods: Sequence[TrackedPod], *, patiently: bool) -> None:
        records = self._exchange.records((pod.status.name for pod in pods), patiently=patiently)
        for pod, record in zip(pods, records, strict=True):
            pod.hear(record.heartbeat, time.monotonic())

    def _take_news(self) -> None:
        over, stopped = dict[str, None](), dict[str, None]()
        while not self._watch.news.empty():
            for status in self._statuses_in(self._watch.news.get()):
                if (pod := self._pods.get(status.name)) is None or status.name in over:
                    continue
                pod.update(status, time.monotonic())
                self._nodes.update(filter(None, [status.node]))
                if status.is_over or status.can_never_start:
                    over[status.name] = None
                elif status.has_stopped:
                    stopped[status.name] = None
        self._finish([*over, *self._complete_among([name for name in stopped if name not in over])])

    def _statuses_in(self, news: PodStatus | Listing) -> list[PodStatus]:
        if isinstance(news, PodStatus):
            return [news]
        missing = (pod for name, pod in self._pods.items() if name not in news.pods and pod.created < news.asked_at)
        return [*news.pods.values(), *(replace(pod.status, is_gone=True) for pod in missing)]

    def _complete_among(self, names: Sequence[str]) -> list[str]:
        """A pod whose ranks have all succeeded is not waited for, since a sidecar may keep it running for ever."""
        records = zip(names, self._exchange.records(names), strict=True)
        return [n for n, record in records if sum(e.succeeded for e in record.exits) >= len(self._pods[n].attempts)]

    def _finish(self, names: Iterable[str]) -> None:
        pods = {name: self._pods[name] for name in names}
        records = self._exchange.records(pods)
        self._has_begun |= any(record.heartbeat or record.exits for record in records)
        self._exchange.forget(pods)
        for (name, pod), record in zip(pods.items(), records, strict=True):
            if self._pods.pop(name, None) is None:
                continue
            if not pod.status.is_gone:
                self._creator.delete([name])
            self._moved_at = time.monotonic()
            if pod.status.can_never_start and not self._has_begun:
                self._reject(pod.attempts, pod.status.describe(), halts=True)
            else:
                exits = exits_of_pod(pod.attempts, pod.status, record)
                self._exits += [with_missing_copy(each, self._config) for each in exits]

    def _discard(self, names: Sequence[str]) -> None:
        self._exchange.forget(names)
        self._creator.delete(names)

    def _reject(self, attempts: Sequence[AttemptId], why: str, *, halts: bool) -> None:
        """Fail one rank for it. If it `halts` the stage, take back every other rank that has not begun."""
        others = list(attempts)
        if not self._is_halted:
            (rank, number), halt = others.pop(0), _CANNOT_START if halts else None
            self._exits.append(Exit(rank=rank, attempt=number, state=State.REJECTED, log=why, halts=halt))
        if halts:
            self._is_halted = True
            idle = [name for name, pod in self._pods.items() if pod.status.is_waiting or pod.status.can_never_start]
            self._discard(idle)
            for name in idle:
                others += self._pods.pop(name).attempts
            self._exits += self._withdraw_wanted() + self.withdraw()
        self._exits += _withdrawn(others)

    def _reject_larger(self, attempts: Sequence[AttemptId], why: str) -> None:
        """The cause of the rank's failure is still its lack of memory."""
        ((rank, number),) = attempts
        self._too_large.add((rank, number))
        text = f"The rank ran out of memory, and its retry with more could not start: {why}"
        self._exits.append(Exit(rank=rank, attempt=number, state=State.OUT_OF_MEMORY, log=text))

    def _give_up(self, name: str, why: str) -> None:
        pod = self._pods.pop(name)
        self._discard([name])
        if pod.has_more_memory and pod.status.node is None:
            self._reject_larger(pod.attempts, why)
        else:
            self._reject(pod.attempts, why, halts=not (pod.status.node and self._has_begun))

    def _review(self) -> None:
        """Deal with what no event tells of: waits that have gone on for too long."""
        now, patience = time.monotonic(), self._policy.scheduler_patience
        if (trouble := self._watch.trouble) and now - trouble[0] > patience:
            raise RankmedicError(f"the Kubernetes API has not answered for {duration(now - trouble[0])}: {trouble[1]}")
        grace = self._config.template["spec"].get("terminationGracePeriodSeconds", 30) + CANCEL_SECONDS
        self._listen_to([pod for pod in self._pods.values() if pod.is_silent(now, self._policy)], patiently=True)
        self._finish(
            [n for n, pod in self._pods.items() if pod.is_over(now, grace) or pod.is_silent(now, self._policy)]
        )
        self._has_begun |= any(pod.heartbeat for pod in self._pods.values())
        waiting = [pod for pod in self._pods.values() if pod.status.is_waiting]
        refused = [pod for pod in self._creator.wanted if pod.refusal and not pod.blocks]
        if len(waiting) < len(self._pods) or not (waiting or refused):
            self._moved_at = now
        for pod in waiting:
            if pod.status.name in self._pods:
                self._review_waiting(pod, now)
        if refused and not self._pods:
            self._review_refused(refused, now)
        reasons = [pod.refusal for pod in refused if pod in self._creator.wanted]
        reasons += [pod.status.describe() for pod in waiting if pod.status.message and pod.status.name in self._pods]
        self._tell_of_wait(reasons[0] if reasons else None, now > self._moved_at)

    def _review_waiting(self, pod: TrackedPod, now: float) -> None:
        if why := pod.why_it_is_hopeless(now, self._moved_at, self._policy) or self._missing_volume(pod, now):
            self._give_up(pod.status.name, why)
        elif pod.status.reason == "Unschedulable" and pod.asked_as and pod.asked_as.failed_on:
            self._ask_again_for_any_node(pod, pod.asked_as.submissions)

    def _review_refused(self, refused: Sequence[NewPod], now: float) -> None:
        self._creator.delete(self._blockers.values())  # they may be what fills the quota
        self._blockers.clear()
        waited = now - self._moved_at
        for pod in refused:
            if waited > self._policy.scheduler_patience and pod in self._creator.wanted:
                self._creator.wanted.remove(pod)
                self._after_refusal(pod, f"{pod.refusal}\nIt was refused for {duration(waited)}.")

    def _ask_again_for_any_node(self, pod: TrackedPod, submissions: Sequence[Submission]) -> None:
        """No node has room, and Karpenter before 1.5 adds none for a pod that prefers to avoid one."""
        name, unchanged = pod.status.name, {"preconditions": {"resourceVersion": pod.status.version}}
        with suppress(ApiError):  # as when it has just been given a node
            self._api.call("DELETE", f"pods/{name}", unchanged)
            del self._pods[name]
            self._exchange.forget([name])
            self._creator.wanted.append(self._new_pod(submissions, ()))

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
        answers = self._creator.send(self._next_pod)
        now = time.monotonic()
        for each in answers:
            if each.refusal is None and not each.pod.blocks:
                status = PodStatus(name=each.pod.name)
                self._pods[status.name] = TrackedPod(each.pod.attempts, status, now, now, each.pod)
                self._note_request()
        for each in answers:
            if each.refusal is not None:
                self._after_refusal(each.pod, each.refusal)

    def _next_pod(self, on_their_way: int) -> NewPod | None:
        jobs = self._backlog.take(min(1, self._config.workers - len(self._pods) - on_their_way))
        if not jobs:
            return None
        attempts = self._journal.ledger.attempts
        return self._new_pod(jobs[0], [host for e in jobs[0] for host in failed_on(attempts.get(e.start.rank, ()))])

    def _new_pod(self, submissions: Sequence[Submission], suspects: Sequence[str]) -> NewPod:
        name = self._creator.writer.name(submissions[0].start.rank, f"{self._unique}-{next(self._numbers)}")
        minutes = submissions[0].resources.minutes or self._config.minutes
        self._exchange.order(name, [replace(each.start, timeout=minutes and 60 * minutes) for each in submissions])
        return NewPod(name, submissions, suspects)

    def _after_refusal(self, pod: NewPod, why: str) -> None:
        self._exchange.forget([pod.name])
        if pod.blocks:
            log.warning(
                "Pods may still start on %s, since the pod that would keep them off was refused: %s", pod.blocks, why
            )
        elif pod.has_more_memory:
            self._reject_larger(pod.attempts, why)
        else:
            self._reject(pod.attempts, why, halts=True)

    def _withdraw_wanted(self) -> list[Exit]:
        wanted, self._creator.wanted = self._creator.wanted, []
        self._exchange.forget(pod.name for pod in wanted)
        return _withdrawn(each for pod in wanted for each in pod.attempts)


def _withdrawn(attempts: Iterable[AttemptId]) -> list[Exit]:
    return [Exit(rank=rank, attempt=number, state=State.WITHDRAWN) for rank, number in attempts]
