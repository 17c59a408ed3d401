"""Writes the objects that the engine creates. Pure."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lightkube.utils.quantity import parse_quantity

from rankmedic.engines.base import Submission
from rankmedic.engines.jobs import Allowance
from rankmedic.engines.kubernetes.pods import ATTEMPTS
from rankmedic.model.engines import POD_HOME, KubernetesConfig
from rankmedic.model.messages import REFUSAL

STAGE = "rankmedic/stage"
"""The label of all that belongs to one machine's share of a stage."""
DEFAULT_MEMORY_GB = 2
LOST_NODE_SECONDS = 30
"""How long a pod stays on a node that is not ready. Kubernetes's own default is 300."""
_START_AND_END_SECONDS = 600
_GIB = 1 << 30

# Nothing of ours is in the image, so this fetches the runner. It is run by any Python 3.
_BOOT = f"""
import hashlib, json, os, sys
folder, runner, checksum, version = sys.argv[1:5]
try:
    own, needed = sys.version_info[:2], tuple(map(int, version.rstrip("+").split(".")))
    step = "the image has Python %d.%d, and the work needs %s" % (own + (version,))
    assert own >= needed if version.endswith("+") else own == needed, "use another image"
    step = "the pod cannot read the logging folder"
    import fsspec.core
    fs, root = fsspec.core.url_to_fs(folder, **json.loads(os.environ["RANKMEDIC_STORAGE"]))
    data = fs.cat_file(root + "/" + runner)
    assert hashlib.sha256(data).hexdigest() == checksum, "the runner has been changed"
except Exception as error:
    sys.exit("{REFUSAL} %s: %s: %s" % (step, type(error).__name__, error))
with open("{POD_HOME}/runner.zip", "wb") as file:
    file.write(data)
sys.path.insert(0, file.name)
from rankmedic.runner.pod import main
main(fs, root, *sys.argv[5:])
"""


@dataclass(frozen=True)
class PodWriter:
    config: KubernetesConfig
    owner: Mapping[str, Any]
    """The metadata that ties an object to the stage."""
    secret: str
    arguments: tuple[str, ...]
    """For the program above, but for the pod's name."""

    @property
    def cpus(self) -> float:
        return self.config.cpus or float(parse_quantity(self._given("cpu") or "1") or 1)

    @property
    def asked(self) -> Allowance:
        given = float(parse_quantity(self._given("memory", "limits")) or 0) / _GIB / self.cpus
        return Allowance(self.config.memory_gb or given or DEFAULT_MEMORY_GB, self.config.minutes)

    def pod(
        self, name: str, submissions: Sequence[Submission], excluded: Collection[str], failed_on: Collection[str]
    ) -> dict[str, Any]:
        pod = copy.deepcopy(dict(self.config.template))
        metadata, spec, given = pod.setdefault("metadata", {}), pod["spec"], submissions[0].resources
        attempts = " ".join(f"{each.start.rank}.{each.start.attempt}" for each in submissions)
        metadata["labels"] = metadata.get("labels", {}) | self.owner["labels"]
        metadata["annotations"] = metadata.get("annotations", {}) | {ATTEMPTS: attempts}
        metadata |= {"name": name, "ownerReferences": self.owner["ownerReferences"]}
        spec["restartPolicy"] = "Never"
        spec.setdefault("volumes", []).append({"name": "rankmedic", "emptyDir": {}})
        if minutes := given.minutes or self.config.minutes:  # the runner keeps the limit, and this is for if it hangs
            spec["activeDeadlineSeconds"] = math.ceil(60 * minutes * len(submissions)) + _START_AND_END_SECONDS
        _tolerate_briefly(spec.setdefault("tolerations", []))
        _keep_off(spec, excluded, failed_on)
        self._fill_container(spec["containers"][0], name, given.memory_gb)
        return pod | {"apiVersion": "v1", "kind": "Pod"}

    def _fill_container(self, container: dict[str, Any], pod: str, more_memory: float | None) -> None:
        container.setdefault("name", "rank")
        container.setdefault("command", ["python3"])
        # Kubernetes would replace $(NAME) in an argument.
        container["args"] = [word.replace("$", "$$") for word in ("-u", "-c", _BOOT, *self.arguments, pod)]
        container["terminationMessagePolicy"] = "FallbackToLogsOnError"
        container.setdefault("envFrom", []).insert(0, {"secretRef": {"name": self.secret}})
        node = {"name": "RANKMEDIC_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
        container.setdefault("env", []).append(node)
        container.setdefault("volumeMounts", []).append({"name": "rankmedic", "mountPath": POD_HOME})
        requests, limits = (container.setdefault("resources", {}).setdefault(k, {}) for k in ("requests", "limits"))
        if self.config.cpus or not self._given("cpu"):
            requests["cpu"] = f"{self.cpus:g}"
            limits |= {"cpu": requests["cpu"]} if "cpu" in limits else {}
        if more_memory or self.config.memory_gb or "memory" not in limits:
            gigabytes = (more_memory or self.asked.memory_gb or 0) * self.cpus
            requests["memory"] = limits["memory"] = f"{math.ceil(gigabytes * 1024)}Mi"
        if self.config.gpus:
            limits["nvidia.com/gpu"] = str(self.config.gpus)

    def _given(self, resource: str, first: str = "requests") -> str | None:
        resources = self.config.template["spec"]["containers"][0].get("resources", {})
        amounts = (resources.get(kind, {}).get(resource) for kind in (first, "limits", "requests"))
        return next((str(amount) for amount in amounts if amount), None)


def _tolerate_briefly(tolerations: list[dict[str, Any]]) -> None:
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
        if not any(each.get("key") == key for each in tolerations):
            tolerations.append(
                {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LOST_NODE_SECONDS}
            )


def _keep_off(spec: dict[str, Any], excluded: Collection[str], failed_on: Collection[str]) -> None:
    """A retry prefers another node, which is what tells a bad node from a bad rank."""

    def none_of(nodes: Collection[str]) -> list[dict[str, Any]]:
        return [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in sorted(set(nodes))]

    if not (excluded or failed_on):
        return
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    if failed_on:
        preference = {"weight": 100, "preference": {"matchFields": none_of(failed_on)}}
        affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", []).append(preference)
    if excluded:
        required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        for term in required.setdefault("nodeSelectorTerms", [{}]):
            term.setdefault("matchFields", []).extend(none_of(excluded))


def anchor(name: str, image: str, seconds: int) -> dict[str, Any]:
    """Return a Job that runs no pod. Once its deadline has passed, Kubernetes deletes it and all that it owns."""
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "unused", "image": image}]}}
    spec = {"parallelism": 0, "activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 0, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
