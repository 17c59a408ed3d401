"""The Kubernetes engine on a real cluster. `make test-clusters` starts one, and runs these on its network."""

import gzip
import json
import os
import signal
import subprocess
import sys

import pytest

from rankmedic.demo.receiver import as_plain_text
from tests.conftest import require
from tests.support.contract import ClusterContract
from tests.support.kubernetes import ADDRESS, IMAGE, NODES, Cluster
from tests.support.namespaces import Namespace
from tests.support.night import PIPELINE, documents_of, finish, rankmedic
from tests.support.resuming import LONG_RANK, kept_of_long_rank
from tests.support.script import Script
from tests.support.servers import QUIET, ROOT, SECRET, s3_server, until
from tests.support.worker_in_cluster import run_the_deployment

pytestmark = pytest.mark.kubernetes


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


class TestContractWhenLockedDown(ClusterContract):
    @pytest.fixture
    def space(self, space, tmp_path):
        tmp_path.chmod(0o777)
        mask = os.umask(0)  # the pods have another user
        yield space.lock_down()
        os.umask(mask)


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


def test_a_rank_with_checkpoints_survives_three_evictions(space, tmp_path, bucket):
    script = Script(tmp_path, bucket).add_input(1, 25).write(f"{LONG_RANK}executor = stage(*steps, tasks=1)")
    options = "--checkpoint-every=1", "--stateless=costly", "--max-retries=0", "--max-evictions=0"
    process = script.start(*space.options, *options)
    for attempt in "123":
        until(lambda: any(name.split(".")[-3] == attempt for name in script.files("logs/rankmedic/checkpoints")), 120)  # noqa: B023
        space.evict()
    result = finish(process)
    assert (result.status, result.stage["recoveries"][0]["retries"], script.ids()) == (0, 3, kept_of_long_rank(script))
    assert result.stage["steps"][1]["replayed"] >= 3


def test_a_namespace_that_refuses_plain_pods_takes_the_default_one_and_the_shipped_template(each, bucket, space):
    space.lock_down().share_nothing()
    each.remote(f"{bucket}/in", {"a": b"a"})
    script = 'touch "$TMPDIR/x" "$XDG_CACHE_HOME/x" ~/x && cat "$0"'
    words = (
        f"--inputs={bucket}/in/*",
        "--fetch",
        f"--output={bucket}/out/{{name}}",
        "--stdout",
        "--",
        "sh",
        "-c",
        script,
    )
    result = each(*words, "{input}")
    assert (result.status, each.remote(f"{bucket}/out")) == (0, {"a": b"a"}), result.err
    space.file.write_bytes((ROOT / "deployments/kubernetes/restricted-pod.yaml").read_bytes())
    result = each(f"--image={IMAGE}", "--redo=all", "--cpus=0.25", *words, "{input}")
    assert (result.status, "refuses a plain pod" in result.err) == (0, False), result.err


@pytest.mark.parametrize(("megabytes", "groups"), [(650, {}), (1000, {"OUT_OF_MEMORY_KILL": [0]})])
def test_a_memory_retry_stops_at_what_the_namespace_allows(each, bucket, space, megabytes, groups):
    space.quota({"limits.memory": "900Mi"})
    eat = f"import os; held = b'x' * ({megabytes} << 20 if os.environ['RANKMEDIC_RANK'] == '0' else 0)"
    result = each("--tasks=2", f"--output={bucket}/out/{{rank}}", "--stdout", "--", "python3", "-c", eat)
    assert (result.groups, result.stage["completed"]) == (groups, 2 - len(groups)), result.err
    assert "a memory limit of 900Mi" in result.out


BLOCKLIST = b"""
import os
from pathlib import Path
from datatrove.pipeline.filters import LambdaFilter
def blocklist():
    def keeps(document):
        files = [*(Path(__file__).parent / "data").iterdir(), *Path("extra").glob("*.txt")]
        return document.id[-1] not in "".join(file.read_text() for file in files) + os.environ.get("ALSO_BLOCKED", "")
    return LambdaFilter(keeps)
"""


def test_a_pod_has_what_the_script_has_or_the_run_says_what_it_lacks(space, tmp_path, bucket):
    space.share_nothing()
    for name, data in {"kit/steps.py": BLOCKLIST, "kit/data/a": b"1", "extra/b.txt": b"2"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    steps = "JsonlReader(f'{ROOT}/in'), blocklist(), JsonlWriter(f'{ROOT}/out')"
    script = Script(tmp_path, bucket).add_input(1, 5)
    script.write(f"from kit.steps import blocklist\nexecutor = stage({steps}, tasks=1)").env["ALSO_BLOCKED"] = "3"
    result = script.run(*space.options)
    assert (result.alerts, result.stage["verified"]) == ({"not_in_pod": False}, False), result.err
    assert "--env ALSO_BLOCKED" in result.alert_text
    assert script.verify().alerts == result.alerts
    result = script.run(*space.options, "--env=ALSO_BLOCKED", "--redo=0")
    assert (result.alerts, script.ids()) == ({}, ["in/part0/0", "in/part0/4"]), result.err


FINDS_ITS_SETTINGS = b"""#!/usr/bin/env python3
import configparser, glob, importlib, os, pkgutil, time
from pathlib import Path
from dotenv import load_dotenv
import company.plugins

def optional(path):
    return Path(path).read_text() if os.path.exists(path) else None

load_dotenv()
settings = configparser.ConfigParser()
settings.read(Path.home() / ".config" / "crawl.ini")
try:
    lazy = importlib.import_module("cleaners").NAME
except ImportError:
    lazy = None
print(os.getenv("FROM_DOTENV"), optional(os.environ["BLOCKLIST"]), settings.sections(), lazy, time.timezone)
print(optional(Path(__file__).resolve().parent / "stop.txt"), max(glob.glob("models/*"), key=os.path.getmtime))
print([each.name for each in pkgutil.iter_modules(company.plugins.__path__)], glob.glob("rules/**/*.txt"))
"""


def test_a_command_finds_in_a_pod_what_it_finds_here(each, bucket, space):
    space.share_nothing()
    each.add("release/job.py", FINDS_ITS_SETTINGS).add("release/stop.txt").add("release/cleaners.py", b"NAME = 'lazy'")
    each.add("release/company/plugins/one.py", b"").add(".env", b"FROM_DOTENV=50").add("lists/block")
    each.add("home/.config/crawl.ini", b"[crawl]").add("rules/a.txt").add("common/b.txt")
    each.add("models/b/weights").add("models/a/weights")
    os.utime(each.home / "models/b", (0, 0))
    (each.home / "job.py").symlink_to("release/job.py")
    (each.home / "rules/linked").symlink_to("../common")
    each.env = {"HOME": str(each.home / "home"), "BLOCKLIST": str(each.home / "lists/block"), "TZ": "JST-9"}
    plain = subprocess.check_output([sys.executable, "job.py"], cwd=each.home, env=os.environ | each.env)
    assert b"None" not in plain
    options = "--tasks=1", f"--output={bucket}/out/{{rank}}", "--stdout", "--env=BLOCKLIST", "--include=rules"
    result = each(*options, "--", "python3", "job.py")
    assert (result.alerts, each.remote(f"{bucket}/out")) == ({}, {"0": plain}), result.err


def test_a_pod_has_what_the_script_has_changed_in_its_own_modules(space, tmp_path, bucket):
    space.share_nothing()
    module = "import socket\nHOST = socket.gethostname()\nFIRST = None\nCONFIG = {}\nclass Limits:\n    third = None"
    (tmp_path / "settings.py").write_text(module)
    script = Script(tmp_path, bucket).add_input(1, 5)
    script.write("""
        import socket, settings
        settings.FIRST, settings.CONFIG["second"], settings.Limits.third = "012"
        def keeps(document):
            assert settings.HOST == socket.gethostname()
            return document.id[-1] not in (settings.FIRST, settings.CONFIG.get("second"), settings.Limits.third)
        executor = stage(JsonlReader(f"{ROOT}/in"), LambdaFilter(keeps), JsonlWriter(f"{ROOT}/out"), tasks=1)
        executor.run()
    """)
    result = script.run(*space.options)
    assert (result.alerts, script.ids()) == ({}, ["in/part0/3", "in/part0/4"]), result.err


def test_a_commands_files_are_copied_and_one_that_is_not_is_named(each, bucket, space):
    space.share_nothing()
    each.add("near.txt").add("far/away.txt").add("hidden")
    script = f"cat near.txt {each.home}/far/away.txt ./$(echo neddih | rev)"
    words = "--tasks=1", f"--output={bucket}/out/{{rank}}", "--stdout", "--", "sh", "-c", script
    assert each(*words).groups == {"FILE_NOT_COPIED": [0]}
    assert each("--include=hidden", *words).status == 0
    assert each.remote(f"{bucket}/out") == {"0": b"near.txtfar/away.txthidden"}


def test_a_pod_is_named_shows_its_log_and_can_be_drained(each, bucket, space):
    script = 'echo "using $AWS_SECRET_ACCESS_KEY"; [ $ATTEMPT = 2 ] || sleep 99'
    words = "--tasks=1", "--name=Daily OCR", "--scheduled-date=2026-03-04", "--max-retries=0", "--", "sh", "-c", script
    process, pod = each.start(*words), space.pod()
    name, labels, node = pod["metadata"]["name"], pod["metadata"]["labels"], pod["spec"]["nodeName"]
    assert (name[:22], labels["rankmedic/night"], labels["rankmedic/rank"]) == (
        "daily-ocr-20260304-r0-",
        "2026-03-04",
        "0",
    )
    assert until(lambda: space.kubectl("logs", name), every=0.5) == "using [redacted]\n"
    try:
        space.kubectl("drain", node, "--delete-emptydir-data", "--pod-selector=rankmedic/night=2026-03-04")
    finally:
        space.kubectl("uncordon", node)
    assert [each["phrase"] for each in finish(process).stage["recoveries"]] == ["PREEMPTED"]


def test_a_retry_that_finds_no_room_does_not_keep_karpenter_from_adding_a_node(each, space):
    """Karpenter adds none for a pod whose node affinity names a node."""
    process = each.start("--tasks=1", "--", "sh", "-c", "[ $ATTEMPT = 2 ] || sleep 99")
    space.pod()
    space.kubectl("cordon", *NODES)
    try:
        space.kubectl("delete", "pods", "--all")
        until(
            lambda: [p for p in space.pods() if "affinity" not in p["spec"] and "nodeName" not in p["spec"]], every=0.3
        )
    finally:
        space.kubectl("uncordon", *NODES)
    assert finish(process).status == 0


@pytest.mark.parametrize("environment", [".venv", ".venv-oldest"])
def test_the_shipped_deployment_with_a_worker_in_the_cluster(space, bucket, tmp_path, environment):
    run_the_deployment(space, bucket, tmp_path, ROOT / environment)


def test_a_lost_node(night, space):
    """It comes last, since the node does not come back."""
    until(lambda: not any(node["spec"].get("taints") for node in space.cluster.items("nodes", "default")), every=0.5)
    process = night.script(1, {0: ["hang"]}).start("--max-retries=0")
    night.await_attempt(0)
    space.cluster.kill(space.pod()["spec"]["nodeName"])
    assert healed(night, finish(process)) == [("NODE_LOST", None)]
