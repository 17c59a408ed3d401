import tempfile
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.conftest import require
from tests.support.bad_documents import check_every_kind_of_failure
from tests.support.clusters import RAY_DEFAULTS, ray_cluster, ray_environment
from tests.support.contract import ClusterContract
from tests.support.each import CommandContract
from tests.support.night import finish
from tests.support.servers import is_gone, until

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("ray")]


@pytest.fixture(scope="module")
def ray(s3):
    require(find_spec("ray"), "Ray")
    with ray_cluster() as env:
        yield env


@pytest.fixture
def night(ray, make_night, bucket):
    night = make_night(f"{bucket}/night")
    night.engine, night.defaults, night.env = "ray", RAY_DEFAULTS, dict(ray)
    return night


@pytest.fixture
def alone(night):
    """No cluster can be found, so the run starts one."""
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        night.env = ray_environment(home)
        yield night


class TestContract(ClusterContract):
    pass


def recoveries(result):
    assert result.status == 0, result.err
    return [(each["phrase"], each["setting"]) for each in result.stage["recoveries"]]


def test_a_killed_worker_is_one_attempt_though_the_executor_asks_ray_for_retries(night):
    process = night.script(1, {0: ["hang"]}, ray_remote_kwargs={"max_restarts": 3, "max_retries": 3}).start()
    rank = psutil.Process(night.await_attempt(0)[0])
    next(parent for parent in rank.parents() if parent.name().startswith("ray::")).kill()
    assert recoveries(finish(process)) == [("WORKER_DIED", None)]
    assert night.attempts() == [2]
    assert is_gone(rank.pid)


def test_a_lost_node(night, ray):
    process = night.script(1, {0: ["hang"]}, ray_remote_kwargs={"resources": {"spare": 1}}).start()
    night.await_attempt(0)
    Path(ray["HOME"], "lose-node").touch()
    assert recoveries(finish(process)) == [("NODE_LOST", None)]


def test_a_time_limit_is_healed_by_more_time(night):
    result = night.script(1, {0: ["hang"]}, time=5).run()
    assert recoveries(result) == [("TIME_LIMIT", "a time limit of 10 s")]


def test_ranks_share_a_job(night):
    assert night.script(3, {0: ["kill"]}, tasks_per_job=2).run().status == 0
    assert night.attempts() == [2, 1, 1]


def test_a_rank_that_spans_nodes_waits_for_them_all_and_fails_with_any(night):
    result = night.script(3, {0: "|late:6", 1: "bug|hang", 2: "|bug"}, nodes_per_task=2, tasks_per_job=3).run()
    assert (result.groups, result.alerts) == ({"CODE_BUG": [1, 2]}, {}), result.err
    assert night.diagnose().stage["completed"] == 1
    assert (night.home / "late-work").exists()
    until(lambda: all(is_gone(pid) for pid, *_ in night.records(1)), 60)


def test_ranks_die_with_their_supervisor(night):
    process = night.script(1, {0: ["hang"]}).start()
    pid = night.await_attempt(0)[0]
    process.kill()
    until(lambda: is_gone(pid), 60)
    assert night.run().status == 0


def test_the_memory_monitor_of_a_cluster_that_the_run_starts(alone):
    memory = psutil.virtual_memory()
    threshold = (memory.total - memory.available + (4 << 30)) / memory.total
    alone.env |= {"RAY_memory_usage_threshold": f"{threshold:.3f}", "RAY_memory_monitor_refresh_ms": "100"}
    assert recoveries(alone.script(1, {0: ["eat:6000"]}).run()) == [("OUT_OF_MEMORY_KILL", "mem_per_cpu_gb=0.5")]


def test_a_task_that_no_node_can_hold_is_rejected(alone):
    assert alone.script(2, cpus_per_task=4096).run().groups == {"SUBMISSION_REJECTED": [0, 1]}


class TestCommands(CommandContract):
    @pytest.fixture
    def each(self, each, ray):
        each.env, each.options = dict(ray), ["--engine=ray", "--mem-per-cpu-gb=0.1"]
        return each


def test_bad_documents_are_skipped(ray, script):
    script.env |= ray
    engine = f"(lambda *steps, **more: RayPipelineExecutor(*steps, **more, **{RAY_DEFAULTS!r}))"
    check_every_kind_of_failure(script, "BatchFilter()", engine)
