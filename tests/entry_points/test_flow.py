"""The flow, on Prefect's test harness."""

import json
import sys

import pytest

from tests.support.night import PIPELINE, finish, rankmedic, start
from tests.support.servers import is_gone, until

# In a process of its own, since the harness changes Prefect's settings for good.
NIGHTS = """
import json, os, sys, time
from rankmedic.flows import run_pipeline
from prefect.client.orchestration import get_client
from prefect.testing.utilities import prefect_test_harness

def night(**options):
    state = run_pipeline(sys.argv[1], {"home": sys.argv[2]}, backoff=0, name="corpus", return_state=True, **options)
    run = state.state_details.flow_run_id
    with get_client(sync_client=True) as client:
        while True:  # task runs are recorded in the background
            tasks = [task for task in client.read_task_runs() if task.flow_run_id == run]
            tasks.sort(key=lambda task: task.expected_start_time)
            if tasks and tasks[-1].name == "notify" and all(task.state and task.state.is_final() for task in tasks):
                break
            time.sleep(0.2)
        name = client.read_flow_run(run).name
    print(json.dumps([name, state.name, state.message, [(task.name, task.state_name) for task in tasks]]))

with prefect_test_harness(server_startup_timeout=300):
    night()
    script = json.load(open(f"{sys.argv[2]}/script.json"))
    script["stages"][0]["faults"] = {"1": ["bug", "reset"]}
    json.dump(script, open(f"{sys.argv[2]}/script.json", "w"))
    night()
    os.remove(f"{sys.argv[2]}/store/out0/00000.jsonl.gz")
    night()
"""


@pytest.mark.system
def test_the_tasks_of_a_failed_night_a_healed_one_and_one_with_wrong_output(night):
    night.script(2, {1: "bug"})
    result = rankmedic(PIPELINE, night.home, command=[sys.executable, "-c", NIGHTS])
    assert result.status == 0, result.err
    failed, healed, wrong = map(json.loads, result.out.splitlines())
    assert failed[0].startswith("corpus 20")
    assert failed[1] == "Failed"
    assert {name: state for name, state in failed[3] if state != "Completed"} == {
        "supervise corpus": "Failed",
        "diagnose and audit the run": "Failed",
    }
    assert [name for name, _ in failed[3] if name.startswith(("diagnose ranks", "resubmit"))] == ["diagnose ranks 1"]
    assert (healed[1], {state for _, state in healed[3]}) == ("Completed", {"Completed"})
    assert "resubmit ranks 1" in dict(healed[3])
    assert (wrong[1], dict(wrong[3])["diagnose and audit the run"]) == ("Failed", "Failed")
    assert "WRONG OUTPUT, output is missing" in wrong[2]


OWN_FLOW = """
import asyncio, logging
from prefect import flow, task
from prefect.testing.utilities import prefect_test_harness
import rankmedic
from rankmedic.flows import run_pipeline
from rankmedic.tasks import supervise, verify

def work(name, *steps):
    return stage(JsonlReader(f"{ROOT}/in"), *steps, JsonlWriter(f"{ROOT}/out/{name}"), logs=f"logs/{name}")

@flow
def retried():
    return supervise.with_options(retries=1, persist_result=True)(work("retried", trouble()), max_retries=0)

@flow
async def in_async():
    return supervise.submit(work("async")).result().ok and verify(f"{ROOT}/logs/async").ok

@flow
def timed_out():
    supervise.with_options(timeout_seconds=10)(work("slow", trouble(how="hang", flag="hung")))

@flow(retries=1)
def moves_its_output():
    supervise(work("moved"))
    if os.path.exists(f"{ROOT}/out/moved"):
        shutil.move(f"{ROOT}/out/moved", f"{ROOT}/published")
        raise ConnectionError("the warehouse")

def counted(data, rank, world_size):
    note("ran")
    yield from data

@flow(retries=1)
def redone():
    supervise(work("redone", counted, trouble(flag="in the redo")), max_retries=0, redo="all")

@flow
def with_a_bug():
    before = os.getcwd(), dict(os.environ), signal.getsignal(signal.SIGINT), logging.getLogger("rankmedic").handlers[:]
    state = task(lambda: rankmedic.run(work("bug", trouble(how="bug"))))(return_state=True)
    assert before == (os.getcwd(), os.environ, signal.getsignal(signal.SIGINT), logging.getLogger("rankmedic").handlers)
    return type(state.result(raise_on_failure=False)).__name__

if __name__ == "__main__":
    with prefect_test_harness(server_startup_timeout=300):
        note(retried().completed)
        note(asyncio.run(in_async()))
        note(timed_out(return_state=True).name)
        note(moves_its_output(return_state=True).name)
        note(with_a_bug())
        webhook = os.environ.pop("SLACK_WEBHOOK_URL")
        redone()
        os.environ["SLACK_WEBHOOK_URL"] = webhook
        note(run_pipeline(work("given")).ok)
"""


@pytest.mark.system
def test_the_task_in_flows_of_ones_own(script, slack):
    script.add_input().bug().write(OWN_FLOW)
    result = rankmedic(command=[sys.executable, script.file], env={"SLACK_WEBHOOK_URL": slack.url})
    assert script.notes() == ["2", "True", "TimedOut", "Completed", "RanksIncomplete", *["ran"] * 3, "True"], result.err
    assert script.ids("out/retried") == script.ids("published") == script.ids("in")
    texts = [each["text"] for each in slack.messages]
    assert ["No action needed" in text for text in texts] == [False, True, True, False, True, False, True], texts
    assert "time limit" in texts[3]


SUBMITTED = """
from prefect import flow
from rankmedic.flows.server import prefect_server
from rankmedic.tasks import supervise

def hang(data, rank, world_size):
    note(os.getpid())
    time.sleep(600)

@flow
def nightly():
    supervise.submit(stage(hang, tasks=1)).result()

if __name__ == "__main__":
    with prefect_server():
        nightly()
"""


@pytest.mark.system
def test_sigterm_to_a_flow_ends_the_ranks_of_a_submitted_task_and_tells_slack(script, slack):
    process = start(command=[sys.executable, script.write(SUBMITTED).file], env={"SLACK_WEBHOOK_URL": slack.url})
    try:
        (rank,) = until(script.notes, 300)
        process.terminate()
        until(lambda: slack.messages and is_gone(int(rank)), 30)
    finally:
        finish(process, 120)
    assert ["stopped by a signal" in each["text"] for each in slack.messages] == [True]


@pytest.mark.system
def test_a_refusal_on_the_temporary_server_is_the_last_line(script):
    script.write("import not_installed")
    result = rankmedic("run", f"{script.file}:executor", cwd=script.home)
    assert result.status == 2
    assert "not_installed" in result.err.splitlines()[-1]
