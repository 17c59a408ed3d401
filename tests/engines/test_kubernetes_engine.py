"""The Kubernetes engine on a real cluster. `make test-clusters` starts one, and runs these on its network."""

import gzip
import json
import os
import signal
import subprocess
import sys
import uuid

import pytest
import yaml

from rankmedic.demo.receiver import as_plain_text
from tests.conftest import require
from tests.support.contract import ClusterContract
from tests.support.kubernetes import ADDRESS, IMAGE, Cluster
from tests.support.night import PIPELINE, documents_of, finish, rankmedic
from tests.support.servers import QUIET, ROOT, SECRET, s3_server, until

pytestmark = pytest.mark.kubernetes


class Namespace:
    def __init__(self, cluster, home):
        self.cluster, self.name, self.file = cluster, f"n{uuid.uuid4().hex[:8]}", home / "pod.yaml"
        cluster.kubectl("create", "namespace", self.name)
        until(lambda: cluster.items("serviceaccounts", self.name))
        self.options = ["--engine=kubernetes", f"--namespace={self.name}", f"--pod-template={self.file}"]
        self._home = str(home)
        self.template()

    def template(self, container=None, **spec):
        """The test's folder is a volume, in which the faulty steps count their attempts."""
        resources = {"requests": {"cpu": "100m"}, "limits": {"memory": "500Mi"}}
        own = {"image": IMAGE, "resources": resources, "volumeMounts": [{"name": "home", "mountPath": self._home}]}
        spec["volumes"] = [{"name": "home", "hostPath": {"path": self._home}}, *spec.get("volumes", ())]
        soon = [
            {"key": f"node.kubernetes.io/{k}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}
            for k in ("unreachable", "not-ready")
        ]
        self.file.write_text(
            yaml.safe_dump({"spec": {"containers": [own | (container or {})], "tolerations": soon, **spec}})
        )

    def kubectl(self, *words, **options):
        return self.cluster.kubectl("-n", self.name, *words, **options)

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


@pytest.fixture(scope="module")
def cluster():
    require(os.environ.get("TEST_CLUSTER"), "Kubernetes")
    return Cluster(os.environ["TEST_CLUSTER"])


@pytest.fixture(scope="module")
def s3(cluster, tmp_path_factory):
    os.environ["no_proxy"] += f",{ADDRESS}"
    with s3_server(tmp_path_factory.mktemp("s3"), ADDRESS) as url:
        os.environ["AWS_ENDPOINT_URL"] = url
        yield url


@pytest.fixture
def space(cluster, tmp_path):
    yield (space := Namespace(cluster, tmp_path))
    space.kubectl("delete", "pods,jobs", "--all", "--force", check=False)


@pytest.fixture
def night(make_night, bucket, space):
    night = make_night(f"{bucket}/night")
    night.options, night.is_gone = space.options, lambda _: not space.pods()
    return night


@pytest.fixture
def each(each, bucket, space):
    each.logs, each.options = f"{bucket}/logs", space.options
    return each


class TestContract(ClusterContract):
    pass


def healed(night, result):
    """Compare the output with that of plain datatrove, and return what the ranks recovered from."""
    assert result.status == 0, result.err
    assert result.stage["verified"]
    ours = {path[-14:]: gzip.decompress(night.fs.cat_file(path)) for path in night.fs.find(night.path("out0"))}
    plain = f"""
from datatrove.executor import LocalPipelineExecutor as E
from datatrove.pipeline.readers import JsonlReader as R
from datatrove.pipeline.writers import JsonlWriter as W
E([R("{night.root}/in"), W("{night.root}/plain")], {result.stage["world_size"]}, 1, "plain").run()
"""
    subprocess.run([sys.executable, "-c", plain], check=True, capture_output=True, cwd=night.home)
    assert ours == {path[-14:]: gzip.decompress(night.fs.cat_file(path)) for path in night.fs.find(night.path("plain"))}
    return [(each["phrase"], each["setting"]) for each in result.stage["recoveries"]]


def test_an_eviction_costs_no_budget_and_no_credential_is_left_in_sight(night, space):
    process = night.script(1, {0: ["hang"]}).start("--max-retries=0")
    night.await_attempt(0)
    stored = b"".join(night.fs.cat(night.fs.find(night.path("logs0/rankmedic/pods"))).values())
    assert SECRET not in json.dumps(space.pods()) + stored.decode("latin-1")
    space.evict()
    assert healed(night, finish(process)) == [("PREEMPTED", None)]
    until(space.is_empty, every=0.3)
    assert not night.fs.find(night.path("logs0/rankmedic/pods"))


def test_a_deleted_pod_of_several_ranks_costs_only_the_one_at_work(night, space):
    process = night.script(3, {1: ["hang"]}, workers=1).start("--ranks-per-job=3")
    night.await_attempt(1)
    space.kubectl("delete", "pods", "--all", "--wait=false")
    assert healed(night, finish(process)) == [("POD_DELETED", None)]
    assert [len(own) for own in night.ledger().attempts.values()] == [1, 2, 1]


def test_a_memory_kill_gets_twice_the_memory_for_that_rank_alone(night):
    result = night.script(2, {0: "eat:500"}).run("--cpus=1", "--mem-per-cpu-gb=0.4")
    assert healed(night, result) == [("OUT_OF_MEMORY_KILL", "--mem-per-cpu-gb 0.8")]
    assert result.stage["recovered"] == [0]


def test_a_command_whose_child_was_killed_for_memory_commits_nothing(each, bucket):
    script = "python3 -c \"held = b'x' * (700 << 20); print('whole')\"; exit 0"
    result = each("--tasks=1", f"--output={bucket}/out/{{rank}}", "--stdout", "--", "sh", "-c", script)
    assert [each["phrase"] for each in result.stage["recoveries"]] == ["OUT_OF_MEMORY_KILL"], result.err
    assert each.remote(f"{bucket}/out") == {"0": b"whole\n"}


SHOUT = b"""
import sys, time, helper
if "b" in (text := open(sys.argv[1]).read()):
    open("/tmp/large", "w").write("x" * 60_000_000)
    time.sleep(99)
print(helper.shout(text))
"""


def test_a_script_travels_with_its_command_and_a_full_disk_is_named(each, bucket, space):
    space.template({"resources": {"requests": {"cpu": "100m"}, "limits": {"ephemeral-storage": "30Mi"}}})
    each.add("helper.py", b"def shout(text): return text.upper()")
    each.add("shout.py", SHOUT)
    each.remote(f"{bucket}/in", {"a": b"a", "b": b"b"})
    places = f"--inputs={bucket}/in/*", "--fetch", f"--output={bucket}/out/{{name}}", "--stdout"
    result = each(*places, "--", "python3", "shout.py", "{input}")
    assert (result.groups, each.remote(f"{bucket}/out")) == ({"DISK_FULL": [1]}, {"a": b"A\n"}), result.err


@pytest.mark.parametrize(
    ("container", "spec", "words"),
    [
        ({"image": "localhost/none:1"}, {}, "localhost/none:1"),
        ({"envFrom": [{"secretRef": {"name": "absent"}}]}, {}, 'secret "absent" not found'),
        ({"command": [f"{(ROOT / '.tools/python').resolve()}/bin/python"]}, {}, "the image has Python 3.14"),
        ({"env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": "wrong-key"}]}, {}, "cannot read the logging folder"),
        ({}, {"tolerashuns": []}, "unknown field"),
        ({"resources": {"requests": {"cpu": "64"}}}, {}, "Insufficient cpu"),
    ],
    ids=["image", "secret", "python", "storage", "typo", "room"],
)
def test_what_no_pod_can_start_with_fails_the_stage_once(night, space, container, spec, words):
    space.template(container, **spec)
    result = night.script(5).run("--scheduler-patience=15")
    assert (result.status, result.stage["completed"], len(result.stage["never_started"])) == (1, 0, 4), result.err
    (group,) = result.stage["groups"]
    assert (group["phrase"], words in group["excerpt"]) == ("SUBMISSION_REJECTED", True), group["excerpt"]
    until(space.is_empty, every=0.3)


def test_a_full_quota_is_waited_for_through_a_restart_of_the_api_server(night, space, slack):
    space.kubectl("create", "quota", "none", "--hard=pods=0")
    until(lambda: space.cluster.items("quota", space.name)[0].get("status"), every=0.3)
    night.env["SLACK_WEBHOOK_URL"] = slack.url
    process = night.script(2, {0: "gate"}).start()
    assert "exceeded quota" in as_plain_text(until(lambda: slack.messages)[0])
    assert "Waiting for Kubernetes: pods" in rankmedic("watch", night.logs, "--once").out
    space.kubectl("delete", "quota", "none")
    night.await_attempt(0)
    space.cluster.kill("apiserver")
    night.open_gate()
    space.cluster.start("apiserver")
    assert healed(night, finish(process)) == []


def test_a_new_supervisor_adopts_the_pods_and_none_outlive_one_that_never_returns(night, space):
    process = night.script(2, {0: "gate", 1: "hang"}).start()
    night.await_attempt(0), night.await_attempt(1)
    process.kill()
    process = night.start("--abandon-after=6")
    night.open_gate()
    until(lambda: night.ledger().attempts[0][0].ended, every=0.3)
    assert night.attempts() == [1, 1]
    process.send_signal(signal.SIGKILL)
    until(space.is_empty, 90, 0.5)


def test_a_node_on_which_ranks_keep_failing_is_avoided(night):
    result = night.script(8, {"*": "bad-node:node2"}, workers=4).run()
    assert (result.status, night.output()) == (0, documents_of(range(8))), result.err
    assert any("node2 is excluded" in text for text in result.stage["decisions"])


def test_from_inside_a_pod_with_the_shipped_role(night, space, tmp_path):
    space.kubectl("apply", "-f", f"{ROOT}/deployments/kubernetes/rbac.yaml")
    night.script(1)
    variables = QUIET | {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"], "PYTHONPATH": str(ROOT)}
    words = ["run", PIPELINE, f"--param=home={night.home}", "--no-prefect", space.options[0], space.options[2]]
    folders = {"home": str(tmp_path), "code": str(ROOT)}
    container = {
        "name": "supervisor",
        "image": IMAGE,
        "command": ["python3", "-m", "rankmedic", *words],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in folders.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()]
    spec = {"serviceAccountName": "rankmedic", "restartPolicy": "Never", "containers": [container], "volumes": volumes}
    space.kubectl("create", "-f-", given={"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "own"}, "spec": spec})
    phase = until(
        lambda: (
            {p["status"]["phase"] for p in space.pods() if p["metadata"]["name"] == "own"} & {"Succeeded", "Failed"}
        ),
        120,
        0.5,
    )
    assert (phase, night.output()) == ({"Succeeded"}, documents_of([0])), space.kubectl("logs", "own")


def test_a_pod_that_outlives_its_kubelet_cannot_commit(night, space):
    process = night.script(1, {0: ["gate"]}).start("--max-retries=0")
    night.await_attempt(0)
    node = space.pod()["spec"]["nodeName"]
    space.cluster.kill(f"{node}-kubelet")
    try:
        result = finish(process)
        written = night.fs.info(night.path("out0/00000.jsonl.gz"))["LastModified"]
        night.open_gate()
        until(
            lambda: (
                "Superseded"
                in "".join(
                    log.read_text() for log in space.cluster.folder.glob(f"{node}/log/pods/{space.name}*/*/*.log")
                )
            )
        )
    finally:
        space.cluster.start(f"{node}-kubelet")
    assert night.fs.info(night.path("out0/00000.jsonl.gz"))["LastModified"] == written
    assert healed(night, result) == [("NODE_LOST", None)]


def test_a_lost_node(night, space):
    """It comes last, since the node does not come back."""
    until(lambda: not any(node["spec"].get("taints") for node in space.cluster.items("nodes", "default")), every=0.5)
    process = night.script(1, {0: ["hang"]}).start("--max-retries=0")
    night.await_attempt(0)
    space.cluster.kill(space.pod()["spec"]["nodeName"])
    assert healed(night, finish(process)) == [("NODE_LOST", None)]
