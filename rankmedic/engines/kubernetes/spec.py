"""Writes the objects that the engine creates. Pure."""

import copy
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from rankmedic.engines.base import Submission
from rankmedic.engines.jobs import Allowance
from rankmedic.engines.kubernetes.boot import BOOT
from rankmedic.engines.kubernetes.limits import excess_in, parse_quantity
from rankmedic.engines.kubernetes.pods import ATTEMPTS
from rankmedic.model.engines import MAIN_CONTAINER, POD_HOME, KubernetesConfig
from rankmedic.model.events import Resources

STAGE = "rankmedic/stage"
"""The label of all that belongs to one machine's share of a stage."""
DEFAULT_CPUS, DEFAULT_MEMORY_GB = 1, 2
LOST_NODE_SECONDS = 30
"""How long a pod stays on a node that is not ready. Kubernetes's own default is 300."""
UNPRIVILEGED_USER = 65532
GIB = 1 << 30
_START_AND_END_SECONDS = 600
_MAX_NAME = 63
_NOT_TO_BE_MOVED = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


@dataclass(frozen=True, kw_only=True)
class PodWriter:
    config: KubernetesConfig
    pipeline: str
    night: str | None
    stage: str = ""
    """The value of the label `STAGE`, and the name of the Job."""
    secret: str = ""
    arguments: tuple[str, ...] = ()
    """For `BOOT`, but for the pod's name."""
    owners: Sequence[Mapping[str, Any]] = ()
    is_locked_down: bool = False
    most: Mapping[str, float] = field(default_factory=dict)
    """What the namespace allows of a resource, where that is less than our default."""

    @property
    def cpus(self) -> float:
        return self.config.cpus or self._given("cpu", "requests") or self.most.get("cpu", DEFAULT_CPUS)

    @property
    def asked(self) -> Allowance:
        total = self._given("memory", "limits") or self.most.get("memory")
        # Python needs as much memory on a tenth of a CPU as on a whole one.
        per_cpu_gb = total / GIB / self.cpus if total else DEFAULT_MEMORY_GB / min(1, self.cpus)
        return Allowance(self.config.memory_gb or per_cpu_gb, self.config.minutes)

    def memory_option(self, per_cpu_gb: float) -> str:
        """Say an amount of memory in the way in which the user has given it."""
        if self._given("memory", "limits") and not self.config.memory_gb:
            return f"a memory limit of {self._mebibytes(per_cpu_gb)}"
        return f"--mem-per-cpu-gb {math.floor(round(per_cpu_gb * 1000, 6)) / 1000:g}"

    def fitted_to(self, refusal: str, *, is_quota: bool) -> Self | None:
        """Return a writer whose pods the namespace may accept, if what it has refused was not the user's choice."""
        memory = (self.asked.memory_gb or 0) * self.cpus * GIB
        defaults = (("cpu", self.cpus, self.config.cpus), ("memory", memory, self.config.memory_gb))
        for resource, amount, option in defaults:
            if (
                not (option or self._given(resource, "limits"))
                and 0 < (excess := excess_in(refusal, resource)) < amount
            ):
                return replace(self, most={**self.most, resource: amount - excess})
        return None if self.is_locked_down or is_quota else replace(self, is_locked_down=True)

    @property
    def labels(self) -> dict[str, str]:
        own = {STAGE: self.stage, "rankmedic/pipeline": _as_label(self.pipeline)}
        if self.night:
            own["rankmedic/night"] = _as_label(self.night)
        return {"app.kubernetes.io/name": "rankmedic", **self.config.template["metadata"].get("labels", {}), **own}

    def name(self, rank: int, unique: str) -> str:
        end = "-".join(filter(None, [_as_label(self.night or "").replace("-", "")[:8], f"r{rank}", unique]))
        beginning = _as_label(self.pipeline.removesuffix(".py"))[: max(0, _MAX_NAME - len(end) - 1)]
        return f"{beginning.rstrip('-')}-{end}".lstrip("-")

    def pod(self, name: str, submissions: Sequence[Submission], failed_on: Collection[str] = ()) -> dict[str, Any]:
        given = submissions[0].resources
        pod = self._named(name, self._template(given, ("-u", "-c", BOOT, *self.arguments, name)))
        metadata, spec = pod["metadata"], pod["spec"]
        metadata["labels"]["rankmedic/rank"] = str(submissions[0].start.rank)
        attempts = " ".join(f"{each.start.rank}.{each.start.attempt}" for each in submissions)
        metadata["annotations"] = _NOT_TO_BE_MOVED | metadata["annotations"] | {ATTEMPTS: attempts}
        if minutes := given.minutes or self.config.minutes:  # the runner keeps the limit, and this is for if it hangs
            spec["activeDeadlineSeconds"] = math.ceil(60 * minutes * len(submissions)) + _START_AND_END_SECONDS
        if failed_on:
            _prefer_other_nodes(spec, failed_on)
        return pod

    def blocker(self, name: str, node: str) -> dict[str, Any]:
        """Return an idle pod that keeps the stage's pods off its node.

        A node affinity would do the same, but Karpenter adds no node for a pod that names one to avoid.
        """
        pod = self._named(name, self._template(Resources(), ("-c", "import signal; signal.pause()")))
        spec, small = pod["spec"], {"cpu": "10m", "memory": "32Mi"}
        spec["containers"] = [spec["containers"][0] | {"resources": {"requests": small, "limits": small}}]
        spec.pop("initContainers", None)
        apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {STAGE: self.stage}}}
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
        spec["nodeName"] = node
        return pod

    def job(self, seconds: int) -> dict[str, Any]:
        """Return a Job that runs no pod. Once its deadline has passed, Kubernetes deletes it and all that it owns."""
        template = self._template(Resources(), ("-c", "pass"))  # a policy for pods holds for it too
        spec = {"parallelism": 0, "activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 0, "template": template}
        metadata = {"name": self.stage, "labels": self.labels}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def _named(self, name: str, template: dict[str, Any]) -> dict[str, Any]:
        metadata = {"name": name, **template["metadata"], "ownerReferences": list(self.owners)}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}

    def _template(self, given: Resources, words: Sequence[str]) -> dict[str, Any]:
        spec = copy.deepcopy(self.config.template["spec"])
        spec["restartPolicy"] = "Never"
        container = spec["containers"][0]
        container.setdefault("name", "rank")
        container.setdefault("command", ["python3"])
        container["args"] = [word.replace("$", "$$") for word in words]  # Kubernetes would replace $(NAME)
        container["terminationMessagePolicy"] = "FallbackToLogsOnError"
        container.setdefault("envFrom", []).insert(0, {"secretRef": {"name": self.secret}})
        node = {"name": "RANKMEDIC_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
        container.setdefault("env", []).append(node)
        _mount_empty_folder(spec, "rankmedic", POD_HOME)
        self._ask_for_resources(container, given.memory_gb)
        _tolerate_briefly(spec.setdefault("tolerations", []))
        if self.is_locked_down:
            _lock_down(spec)
        annotations = self.config.template["metadata"].get("annotations", {}) | {MAIN_CONTAINER: container["name"]}
        return {"metadata": {"labels": self.labels, "annotations": annotations}, "spec": spec}

    def _ask_for_resources(self, container: dict[str, Any], more_memory: float | None) -> None:
        resources = container.setdefault("resources", {})
        requests, limits = resources.setdefault("requests", {}), resources.setdefault("limits", {})
        if self.config.cpus or not self._given("cpu", "requests"):
            requests["cpu"] = f"{max(1, round(self.cpus * 1000))}m"
            if "cpu" in limits:
                limits["cpu"] = requests["cpu"]
        if more_memory or self.config.memory_gb or "memory" not in limits:
            requests["memory"] = limits["memory"] = self._mebibytes(more_memory or self.asked.memory_gb or 0)
        if self.config.gpus:
            limits["nvidia.com/gpu"] = str(self.config.gpus)

    def _mebibytes(self, per_cpu_gb: float) -> str:
        return f"{max(1, math.floor(round(per_cpu_gb * self.cpus * 1024, 3)))}Mi"

    def _given(self, resource: str, first: str) -> float | None:
        """Return the template's request or limit, whichever comes `first`, or else the other."""
        resources = self.config.template["spec"]["containers"][0].get("resources", {})
        for kind in (first, "limits", "requests"):
            if amount := resources.get(kind, {}).get(resource):
                return parse_quantity(str(amount))
        return None


def _as_label(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:_MAX_NAME].rstrip("-")


def _mount_empty_folder(spec: dict[str, Any], name: str, path: str) -> None:
    mounts = spec["containers"][0].setdefault("volumeMounts", [])
    if not any(each.get("mountPath", "").rstrip("/") == path for each in mounts):
        spec.setdefault("volumes", []).append({"name": name, "emptyDir": {}})
        mounts.append({"name": name, "mountPath": path})


def _lock_down(spec: dict[str, Any]) -> None:
    """Add what Pod Security's "restricted" level, a quota and the usual policies ask for. The template goes first."""
    of_pod = spec.setdefault("securityContext", {})
    of_container = spec["containers"][0].get("securityContext", {})
    if {"runAsUser", "runAsNonRoot"}.isdisjoint({*of_pod, *of_container}):
        of_pod["runAsUser"] = UNPRIVILEGED_USER
        of_pod.setdefault("runAsGroup", UNPRIVILEGED_USER)
    of_pod.setdefault("runAsNonRoot", True)
    of_pod.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    strict = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        container["securityContext"] = strict | container.get("securityContext", {})
    own = spec["containers"][0]
    own["securityContext"].setdefault("readOnlyRootFilesystem", True)
    _mount_empty_folder(spec, "rankmedic-tmp", "/tmp")
    if "cpu" not in own["resources"]["limits"]:
        own["resources"]["limits"]["cpu"] = own["resources"]["requests"]["cpu"]


def _tolerate_briefly(tolerations: list[dict[str, Any]]) -> None:
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
        if not any(each.get("key") == key for each in tolerations):
            tolerations.append(
                {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LOST_NODE_SECONDS}
            )


def _prefer_other_nodes(spec: dict[str, Any], nodes: Collection[str]) -> None:
    """A retry on another node is what tells a bad node from a bad rank."""
    none_of_them = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in sorted(set(nodes))]
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    preferences = affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferences.append({"weight": 100, "preference": {"matchFields": none_of_them}})
