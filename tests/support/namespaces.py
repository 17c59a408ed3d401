"""Namespaces of the test cluster: an open one, and one that is locked down as a company's is."""

import uuid

import yaml

from tests.support.kubernetes import IMAGE
from tests.support.servers import until


class Namespace:
    def __init__(self, cluster, home):
        self.cluster, self.name, self.file = cluster, f"n{uuid.uuid4().hex[:8]}", home / "pod.yaml"
        cluster.kubectl("create", "namespace", self.name)
        until(lambda: cluster.items("serviceaccounts", self.name))
        self.options = ["--engine=kubernetes", f"--namespace={self.name}", f"--pod-template={self.file}"]
        self._home, self._volume = str(home), {"hostPath": {"path": str(home)}}
        self.template()

    def template(self, container=None, **spec):
        """The test's folder is a volume, in which the faulty steps count their attempts."""
        resources = {"requests": {"cpu": "100m"}, "limits": {"memory": "500Mi"}}
        own = {"image": IMAGE, "resources": resources, "volumeMounts": [{"name": "home", "mountPath": self._home}]}
        spec["volumes"] = [{"name": "home", **self._volume}, *spec.get("volumes", ())]
        soon = [
            {"key": f"node.kubernetes.io/{k}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}
            for k in ("unreachable", "not-ready")
        ]
        self.file.write_text(
            yaml.safe_dump({"spec": {"containers": [own | (container or {})], "tolerations": soon, **spec}})
        )

    def share_nothing(self):
        self.file.write_text(yaml.safe_dump({"containers": [{"image": IMAGE}]}))

    def kubectl(self, *words, **options):
        return self.cluster.kubectl("-n", self.name, *words, **options)

    def create(self, version, kind, spec, name=None):
        given = {"apiVersion": version, "kind": kind, "metadata": {"name": name or self.name}, "spec": spec}
        self.kubectl("create", "-f-", given=given)

    def pods(self):
        return self.cluster.items("pods", self.name)

    def pod(self):
        return until(lambda: [each for each in self.pods() if each["status"]["phase"] == "Running"], every=0.3)[0]

    def is_empty(self):
        return not self.cluster.items("pods,secrets,jobs", self.name)

    def evict(self):
        name = self.pod()["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.kubectl("create", "--raw", f"/api/v1/namespaces/{self.name}/pods/{name}/eviction", "-f-", given=eviction)

    def quota(self, hard):
        self.create("v1", "ResourceQuota", {"hard": hard})
        until(lambda: self.cluster.items("quota", self.name)[0].get("status"), every=0.3)

    def lock_down(self):
        """Add Pod Security "restricted", a LimitRange, a quota, a policy, and a sidecar that is inserted first."""
        self.kubectl("label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted")
        limits = {"type": "Container", "max": {"memory": "900Mi", "cpu": "500m"}, "default": {"cpu": "50m"}}
        self.create("v1", "LimitRange", {"limits": [limits]})
        self.quota({"limits.memory": "3Gi", "limits.cpu": "2", "pods": "4"})
        size = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        self.create("v1", "PersistentVolume", {**size, "capacity": {"storage": "1Gi"}, **self._volume})
        claim = {**size, "volumeName": self.name, "resources": {"requests": {"storage": "1Gi"}}}
        self.create("v1", "PersistentVolumeClaim", claim)
        self._volume = {"persistentVolumeClaim": {"claimName": self.name}}
        self.template()
        self._add_policy("v1", "Validating", ["pods", "jobs"], _READ_ONLY_ROOT, validationActions=["Deny"])
        self._add_policy("v1beta1", "Mutating", ["pods"], _SIDECAR_FIRST)
        until(lambda: "mesh" in self._trial("pod") and not self._trial("job"), every=0.3)
        return self

    def _add_policy(self, version, kind, resources, spec, **binding):
        rules = {"apiGroups": ["*"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources}
        own = {"matchLabels": {"kubernetes.io/metadata.name": self.name}}
        constraints = {"matchConstraints": {"resourceRules": [rules], "namespaceSelector": own}}
        version = f"admissionregistration.k8s.io/{version}"
        self.create(version, f"{kind}AdmissionPolicy", spec | constraints)
        self.create(version, f"{kind}AdmissionPolicyBinding", {"policyName": self.name, **binding})

    def _trial(self, kind):
        """A policy takes a moment to come into force."""
        if kind == "job":
            return self.kubectl("create", "job", "trial", f"--image={IMAGE}", "--dry-run=server", check=False)
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}}
        pod["spec"] = {"containers": [{"name": "own", "image": IMAGE, "securityContext": yaml.safe_load(_STRICT)}]}
        return self.kubectl("create", "-f-", "--dry-run=server", "-ojson", given=pod, check=False)


_STRICT = """{"runAsNonRoot": true, "runAsUser": 1337, "allowPrivilegeEscalation": false,
    "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}"""
_READ_ONLY_ROOT = {
    "variables": [{"name": "spec", "expression": "object.kind == 'Job' ? object.spec.template.spec : object.spec"}],
    "validations": [
        {"expression": "variables.spec.containers.all(c, c.?securityContext.?readOnlyRootFilesystem.orValue(false))"}
    ],
}
_SIDECAR = f"""[JSONPatch{{op: "add", path: "/spec/containers/0", value: Object.spec.containers{{
    name: "mesh", image: "{IMAGE}", imagePullPolicy: "Never", terminationMessagePolicy: "File",
    resources: Object.spec.containers.resources{{limits: {{"cpu": "10m", "memory": "16Mi"}}}},
    securityContext: Object.spec.containers.securityContext{{
        runAsNonRoot: true, runAsUser: 1337, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true,
        capabilities: Object.spec.containers.securityContext.capabilities{{drop: ["ALL"]}},
        seccompProfile: Object.spec.containers.securityContext.seccompProfile{{type: "RuntimeDefault"}}}}}}}}]"""
_SIDECAR_FIRST = {
    "reinvocationPolicy": "Never",
    "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": _SIDECAR}}],
}
