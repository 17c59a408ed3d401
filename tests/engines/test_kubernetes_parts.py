"""What the Kubernetes engine makes of statuses and templates, without a cluster."""

import os
from dataclasses import replace

import pytest

from rankmedic.engines.kubernetes.limits import excess_in
from rankmedic.engines.kubernetes.pods import exits_of_pod, status_of
from rankmedic.engines.kubernetes.tracking import TrackedPod
from rankmedic.errors import PipelineError
from rankmedic.model.messages import Exit, PodRecord, State
from rankmedic.model.policy import Policy
from rankmedic.runner.nodes.cipher import decrypt, encrypt
from rankmedic.workloads.mentions import mentions_in_file, variables_in
from rankmedic.workloads.pods import pod_config
from tests.support.simulated_pods import simulate


def pod(state=None, disruption=None, **status):
    conditions = [{"type": "DisruptionTarget", "status": "True", "reason": disruption}] if disruption else []
    status = {"conditions": conditions, "containerStatuses": [{"name": "rank", "state": state or {}}], **status}
    return status_of({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "rank"}]}, "status": status})


def ended(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason}}


@pytest.mark.parametrize(
    ("status", "states"),
    [
        (pod(ended(137, "OOMKilled"), phase="Failed"), [State.OUT_OF_MEMORY, State.WITHDRAWN]),
        (pod(ended(0, "Completed"), "PreemptionByScheduler", phase="Succeeded"), [State.EVICTED, State.WITHDRAWN]),
        (pod(ended(137), phase="Failed", reason="DeadlineExceeded"), [State.TIMEOUT, State.WITHDRAWN]),
        (pod(phase="Failed", reason="OutOfmemory"), [State.EVICTED, State.EVICTED]),
        (pod({"running": {}}, "DeletionByTaintManager", phase="Running"), [State.NODE_GONE, State.NODE_GONE]),
        (pod(ended(0, "Completed"), phase="Succeeded"), [State.NOT_STARTED, State.WITHDRAWN]),
    ],
)
def test_ranks_are_taken_back_without_a_fence_only_if_their_pod_is_known_to_have_stopped(status, states):
    record = PodRecord(exits=(Exit(rank=0, attempt=1, succeeded=True),))
    first, *others = exits_of_pod([(0, 1), (1, 1), (2, 1)], status, record)
    assert (status.is_over, first.succeeded, [each.state for each in others]) == (True, True, states)


@pytest.mark.parametrize(("message", "is_hopeless"), [("team/a:1: not found", True), ("connection refused", False)])
def test_a_missing_image_is_told_from_a_registry_that_is_down(message, is_hopeless):
    assert pod({"waiting": {"reason": "ErrImagePull", "message": message}}).can_never_start is is_hopeless


@pytest.mark.parametrize(
    "text",
    [
        "kind: Pod\nmetadata: {name: x}\nspec: {serviceAccountName: crawl}",
        "\ufeff---\r\nserviceAccountName: crawl\r\n---\r\n",
        '{"kind": "PodTemplate", "template": {"spec": {"serviceAccountName": "crawl", "containers": null}}}',
    ],
)
def test_a_template_as_people_write_it(tmp_path, text):
    (file := tmp_path / "pod.yaml").write_text(text)
    expected = {"serviceAccountName": "crawl", "containers": [{"image": "a"}]}
    assert pod_config("a", None, file, {}).template["spec"] == expected


@pytest.mark.parametrize(("text", "words"), [("kind: Job", "holds a Job"), ("spec: [", "cannot read"), ("", "one Pod")])
def test_a_wrong_template_is_refused(tmp_path, text, words):
    (file := tmp_path / "pod.yaml").write_text(text)
    with pytest.raises(PipelineError, match=words):
        pod_config("a", None, file, {})


def test_a_folder_on_this_machine_is_refused_before_any_pod(each):
    assert "pods cannot reach" in each("--tasks=1", "--engine=kubernetes", "--image=a", "--", "true").refusal()


def test_what_travels_is_unreadable_and_cannot_be_changed():
    sealed = encrypt(key := b"k" * 32, "pod-1", b"\0a secret")
    assert (b"secret" in sealed, decrypt(key, "pod-1", sealed)) == (False, b"\0a secret")
    for name, data in (("pod-1", sealed[:-1] + bytes([sealed[-1] ^ 1])), ("pod-2", sealed)):
        with pytest.raises(ValueError, match="not written under that name"):
            decrypt(key, name, data)


def test_every_rank_ends_once_through_429s_lost_answers_and_expired_watches(tmp_path):
    exits, api = simulate(tmp_path, ranks=300, pods=20, per_job=3, trouble=0.1)
    assert sorted(each.rank for each in exits if each.succeeded) == list(range(300))
    assert (api.created, api.early_requests, api.pods) == (100, 0, {})
    assert api.requests["list"] > 1


def test_variables_that_a_settings_class_reads_are_expected_in_the_pod(tmp_path, monkeypatch):
    for name in ("APP_MIN_LEN", "BATCH_SIZE", "UNRELATED"):
        monkeypatch.setenv(name, "1")
    source = "class A(BaseSettings):\n    batch_size: int = 0\nclass B(A, env_prefix='APP_'):\n    min_len: int = 0"
    (script := tmp_path / "job.py").write_text(source)
    assert variables_in(mentions_in_file(str(script), ())) == ("APP_MIN_LEN", "BATCH_SIZE")


def test_json_with_tabs_and_nulls_is_a_template(tmp_path):
    (file := tmp_path / "pod.json").write_text('{\n\t"spec": {"containers": [{"image": "a", "env": null}]}\n}')
    assert pod_config(None, None, file, {}).template["spec"] == {"containers": [{"image": "a"}]}


def test_a_dry_run_prints_the_pod_and_needs_no_cluster(each, bucket):
    each.logs, each.env["KUBECONFIG"] = f"{bucket}/logs", "absent"
    each.add("pod.yaml", b"containers: [{image: a, env: [{name: API_TOKEN, value: t0ps3cret99}]}]")
    words = "--tasks=1", "--engine=kubernetes", "--pod-template=pod.yaml", "--cpus=0.25", "--dry-run", "--", "true"
    shown = each(*words, as_json=False).out
    assert ("cpu: 250m" in shown, "karpenter.sh/do-not-disrupt" in shown, "t0ps3cret" in shown) == (True, True, False)


def test_files_over_the_limit_are_refused_by_the_largest(each, bucket):
    each.logs = f"{bucket}/logs"
    os.truncate(each.add("kit/model.bin").add("kit/small").home / "kit/model.bin", 65 << 20)
    words = "--tasks=1", "--engine=kubernetes", "--image=a", "--include=kit", "--", "true"
    assert f"The largest is {each.home}/kit/model.bin" in each(*words).refusal()


@pytest.mark.parametrize(("message", "seconds"), [('secret "a" not found', 10), ("failed to sync secret cache", 3600)])
def test_a_kubelets_error_is_timed_from_when_it_was_first_seen(message, seconds):
    pulling = replace(pod({"waiting": {"reason": "ContainerCreating"}}), node="a")
    tracked = TrackedPod([(0, 1)], pulling, 0, 0)
    tracked.update(replace(pulling, reason="CreateContainerConfigError", message=message), 300)
    limit = 300 + seconds if seconds == 10 else seconds
    assert [bool(tracked.why_it_is_hopeless(limit + more, 0, Policy())) for more in (-1, 1)] == [False, True]


@pytest.mark.parametrize(
    ("refusal", "mebibytes"),
    [
        ("maximum memory usage per Container is 900Mi, but limit is 1Gi", 124),
        ("maximum memory usage per Pod is 1Gi, but limit is 1090519040", 16),
        (
            "exceeded quota: q, requested: limits.memory=2Gi,pods=1, used: pods=9, limited: limits.memory=1Gi,pods=9",
            1024,
        ),
        ("exceeded quota: q, requested: memory=1Gi, used: memory=2Gi, limited: memory=2Gi", 0),
    ],
)
def test_a_limit_that_can_never_be_met_is_told_from_a_full_quota(refusal, mebibytes):
    assert excess_in(refusal, "memory") == mebibytes << 20
