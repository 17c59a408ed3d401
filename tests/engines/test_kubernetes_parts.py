"""What the Kubernetes engine makes of statuses and templates, without a cluster."""

import pytest

from rankmedic.engines.kubernetes.pods import exits_of_pod, status_of
from rankmedic.errors import PipelineError
from rankmedic.model.messages import Exit, PodRecord, State
from rankmedic.runner.cipher import decrypt, encrypt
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
    sealed = encrypt(key := b"k" * 32, b"\0a secret")
    assert (b"secret" in sealed, decrypt(key, sealed)) == (False, b"\0a secret")
    with pytest.raises(ValueError, match="not written by"):
        decrypt(key, sealed[:-1] + bytes([sealed[-1] ^ 1]))


def test_every_rank_ends_once_through_429s_lost_answers_and_expired_watches(tmp_path):
    exits, api = simulate(tmp_path, ranks=300, pods=20, per_job=3, trouble=0.1)
    assert sorted(each.rank for each in exits if each.succeeded) == list(range(300))
    assert (api.created, api.early_requests, api.pods) == (100, 0, {})
    assert api.requests["list"] > 1
