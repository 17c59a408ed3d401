"""The shipped deployments, on a real server and worker."""

import json
import os
import shutil
import signal
import sys
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from s3fs import S3FileSystem

from rankmedic.demo.receiver import SlackReceiver, as_plain_text
from tests.support.browser import page_at, violations
from tests.support.night import PIPELINE
from tests.support.prefect import PREFECT, prefect_server
from tests.support.servers import KEY, ROOT, SECRET, is_gone, serving, until

pytestmark = pytest.mark.system
NIGHTLY = "run-pipeline/nightly"
BLOCKS = """
import sys
from prefect.blocks.notifications import SlackWebhook
from prefect_aws import AwsCredentials
from rankmedic.blocks import RetryPolicy, S3Storage, SlackNotifier
webhook, endpoint, key, secret = sys.argv[1:]
SlackNotifier(webhook_url=webhook).save("nightly")
S3Storage(endpoint_url=endpoint, access_key_id=key, secret_access_key=secret).save("nightly")
RetryPolicy(backoff=0.1).save("quick")
SlackWebhook(url=webhook).save("theirs")
client = {"endpoint_url": endpoint}
AwsCredentials(aws_access_key_id=key, aws_secret_access_key=secret, aws_client_parameters=client).save("theirs")
"""


@pytest.fixture(scope="module")
def receiver():
    with SlackReceiver() as slack:
        yield slack


@pytest.fixture(scope="module")
def prefect(tmp_path_factory, s3, receiver):
    home = tmp_path_factory.mktemp("prefect")
    file = shutil.copytree(ROOT / "deployments", home / "deployments") / "prefect.yaml"
    # Its own hours must not come during the test, and a lost worker must not take ten minutes.
    file.write_text(file.read_text().replace("within: 600", "within: 40").replace(" * * *", " 29 2 *"))
    fs = S3FileSystem(skip_instance_cache=True)
    fs.mkdir("nightly")
    for day in (datetime.now(UTC).date() + timedelta(ahead) for ahead in (0, 1)):
        fs.pipe({f"nightly/raw/{day}/{n}.jsonl": b'{"text": "three whole words"}' for n in range(8)})
    with prefect_server(home) as server:
        server.command(sys.executable, "-c", BLOCKS, receiver.url, s3, KEY, SECRET)
        server.command(PREFECT, "work-pool", "create", "rankmedic", "--type", "process")
        deploy = ["deploy", "--prefect-file", "deployments/prefect.yaml", "--all", "--no-prompt"]
        server.command(PREFECT, *deploy, env={"NIGHTLY_ROOT": "s3://nightly"})
        yield server


@pytest.fixture
def messages(receiver):
    receiver.messages.clear()
    return receiver.messages


@pytest.fixture
def worker(prefect):
    with prefect.worker() as process:
        yield process


def start(prefect, night, **parameters):
    return prefect.start(
        NIGHTLY, pipeline=PIPELINE, params={"home": str(night.home)}, policy_block="quick", **parameters
    )


def supervisor_of(rank):
    return next(each for each in psutil.Process(rank).parents() if "rankmedic.app.process" in " ".join(each.cmdline()))


def await_label(prefect, run):
    """The ranks do not wait for a busy server to store where their journal is."""
    until(lambda: "logging_dir" in str(prefect.api(f"flow_runs/{run}")["labels"]), 120, 0.5)


def kill_with_its_supervisor(rank):
    """As when the flow's container is lost."""
    supervisor = supervisor_of(rank)
    supervisor.suspend()
    supervisor.parent().kill()
    supervisor.kill()


def test_a_schedule_fires_and_each_night_has_its_folder(prefect, worker, messages):
    due = datetime.now(UTC) + timedelta(seconds=8)
    schedule = {"rrule": f"DTSTART:{due:%Y%m%dT%H%M%SZ}\nRRULE:FREQ=DAILY;COUNT=1"}
    prefect.api(f"{prefect.deployment(NIGHTLY)}/schedules", [{"schedule": schedule, "active": True}])
    assert "nightly: 8 of 8 ranks complete" in until(lambda: messages, 180)[0]["text"]
    assert S3FileSystem(skip_instance_cache=True).exists(f"nightly/logs/{due.date()}/completions/00007")

    morning = prefect.start("diagnose-run/morning", slack_block="theirs", storage_block="theirs")
    assert prefect.end_of(morning) == "COMPLETED"
    assert "8 of 8 ranks complete" in messages[1]["text"]


def test_the_runs_page_its_events_and_no_secret(prefect, worker, messages, receiver, s3_night):
    run = start(prefect, s3_night.script(4, {1: ["reset"], 2: "bug"}))
    assert prefect.end_of(run) == "FAILED"
    (message,) = messages
    assert f"{prefect.url}/runs/flow-run/{run}" in json.dumps(message)
    artifacts = {each["type"]: each["data"] for each in prefect.of(run, "artifacts")}
    assert artifacts["progress"] == 75
    assert "| JsonlWriter |" in artifacts["markdown"]

    def events():
        found = prefect.api("events/filter", {"filter": {"event": {"prefix": ["rankmedic."]}}})["events"]
        own = [each["event"] for each in found if run in json.dumps(each["related"])]
        return "rankmedic.run.finished" in own and sorted(own)

    assert until(events, every=1) == [
        f"rankmedic.{name}" for name in ("rank.failed",) * 2 + ("rank.recovered", "run.finished")
    ]
    stored = b"".join(path.read_bytes() for path in prefect.home.glob("prefect/prefect.db*")).decode("latin-1")
    for secret in (SECRET, receiver.url):
        assert secret not in stored + s3_night.journal_text()

    (report,) = s3_night.fs.glob(s3_night.path("logs0/rankmedic/reports/*.html"))
    (prefect.home / "report.html").write_bytes(s3_night.fs.cat(report))
    with page_at(f"file://{prefect.home}/report.html") as page:
        assert (page.get_attribute("header a", "href"), violations(page)) == (f"{prefect.url}/runs/flow-run/{run}", [])
    with page_at(f"{prefect.url}/runs/flow-run/{run}") as page:
        page.get_by_text("diagnose and audit the run").first.wait_for()
        page.screenshot(path=prefect.home / "run.png")
        page.goto(f"{prefect.url}/blocks/catalog/rankmedic-slack/create")
        page.get_by_text("An incoming webhook. It gets one message").wait_for()
        page.screenshot(path=prefect.home / "block.png")


def test_a_pipeline_that_cannot_start_reaches_slack(prefect, worker, messages):
    assert prefect.end_of(prefect.start(NIGHTLY, pipeline="missing.py:build")) == "FAILED"
    assert "there is no Python file missing.py" in as_plain_text(messages[0])


def test_a_killed_flow_is_reported_from_the_journal(prefect, worker, messages, s3_night):
    run = start(prefect, s3_night.script(3, {0: "bug", 2: "hang"}, workers=1))
    rank = s3_night.await_attempt(2)[0]
    await_label(prefect, run)
    kill_with_its_supervisor(rank)
    assert prefect.end_of(run) == "CRASHED"
    (message,) = until(lambda: messages, 120)
    assert "stopped by the death of its supervisor, 1 of 3 ranks complete" in message["text"]
    assert "KeyError: 'language'" in as_plain_text(message)
    assert is_gone(rank)


def test_the_supervisor_outlives_a_killed_flow_and_is_the_only_one_to_report(prefect, worker, messages, s3_night):
    run = start(prefect, s3_night.script(2, {1: "hang"}, workers=1))
    await_label(prefect, run)
    supervisor_of(s3_night.await_attempt(1)[0]).parent().kill()
    assert prefect.end_of(run) == "CRASHED"
    until(lambda: messages and not psutil.Process(worker.pid).children(), 120)
    assert ["death of the program that started it, 1 of 2" in each["text"] for each in messages] == [True]


def test_the_flow_reports_a_supervisor_that_was_killed(prefect, worker, messages, s3_night):
    run = start(prefect, s3_night.script(2, {1: "hang"}, workers=1))
    supervisor_of(s3_night.await_attempt(1)[0]).kill()
    assert prefect.end_of(run) == "FAILED"
    assert ["lost its supervisor" in each["text"] for each in messages] == [True]


def test_a_cancellation_stops_the_ranks_and_is_reported_once(prefect, worker, messages, s3_night):
    run = start(prefect, s3_night.script(2, {0: "hang"}, workers=1))
    rank = s3_night.await_attempt(0)[0]
    prefect.api(f"flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    assert prefect.end_of(run) == "CANCELLED"
    until(lambda: messages and not psutil.Process(worker.pid).children(), 120)
    assert is_gone(rank)
    assert ["stopped by cancellation" in message["text"] for message in messages] == [True]


def test_a_lost_worker_is_reported_by_the_automation(prefect, worker, messages, s3_night):
    run = start(prefect, s3_night.script(2, {1: "hang"}, workers=1))
    rank = s3_night.await_attempt(1)[0]
    await_label(prefect, run)
    os.kill(worker.pid, signal.SIGKILL)
    kill_with_its_supervisor(rank)
    with prefect.worker():
        assert prefect.end_of(run) == "CRASHED"
    assert ["death of its supervisor, 1 of 2" in message["text"] for message in messages] == [True]


def test_serve_needs_no_work_pool(prefect, tmp_path):
    (tmp_path / f"raw/{datetime.now(UTC).date()}").mkdir(parents=True)
    (tmp_path / f"raw/{datetime.now(UTC).date()}/a.jsonl").write_text('{"text": "three whole words"}')
    command = [sys.executable, "deployments/serve.py", tmp_path, "--cron", "0 2 29 2 *"]
    with serving(command, tmp_path / "log", env=prefect.env, cwd=prefect.home):
        until(lambda: "served" in [each["name"] for each in prefect.api("deployments/filter", {})], every=1)
        assert prefect.end_of(prefect.start("run-pipeline/served")) == "COMPLETED"
    assert list(tmp_path.glob("clean/*/00000.jsonl.gz"))


def test_a_script_gets_its_date_and_is_reported_after_a_kill_without_being_run_again(prefect, worker, messages, script):
    script.write("""
        note(sys.argv[1])
        stage(logs="first").run()
        stage(lambda *_: (note(os.getpid()), time.sleep(600)), tasks=1, logs="second").run()
    """)
    run = prefect.start(NIGHTLY, pipeline=str(script.file), params={}, args=["{scheduled_date}"])
    day, rank = until(lambda: script.notes()[1:] and script.notes(), 180)
    await_label(prefect, run)
    kill_with_its_supervisor(int(rank))
    assert prefect.end_of(run) == "CRASHED"
    (message,) = until(lambda: messages, 120)
    assert "stopped by the death of its supervisor, 2 of 3 ranks complete" in message["text"]
    assert (day.startswith("20"), len(script.notes())) == (True, 2)


class Languages:
    """The flow of `deployments/languages.py`, for a night that was due long ago."""

    def __init__(self, prefect, root):
        self.prefect, self.root, self.due = prefect, root, "2026-01-20"
        for language in ("en", "fr"):
            self.input(language).parent.mkdir(parents=True)
            self.input(language).write_text('{"text": "three whole words"}')

    def input(self, language):
        return self.root / f"raw/{self.due}/{language}/a.jsonl"

    def start(self):
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": f"{self.due}T02:00:00Z"}}
        body = {"parameters": {"root": str(self.root)}, "state": state}
        self.run = self.prefect.api(f"{self.prefect.deployment('languages/by-language')}/create_flow_run", body)["id"]

    def start_and_hold(self):
        """Return the flow's process, once both supervisors have a rank that takes long."""
        for language in ("en", "fr"):
            self.input(language).write_text('{"text": "three whole words"}\n' * 3_000_000)
        self.start()
        until(lambda: len(list(self.root.glob("logs/*/*/logs/task_00000.log"))) == 2, 120, 0.05)
        lease = next(self.root.glob("logs/*/en/rankmedic/leases/*"))
        return psutil.Process(json.loads(lease.read_text())["pid"]).parent()

    def set_state(self, kind, **more):
        self.prefect.api(f"flow_runs/{self.run}/set_state", {"state": {"type": kind, **more}})

    def end(self):
        return self.prefect.end_of(self.run)


def test_a_flow_of_ones_own_publishes_nothing_until_its_retry_is_whole(prefect, worker, messages, tmp_path):
    flow = Languages(prefect, tmp_path)
    flow.input("fr").write_text('{"text": 5}')
    flow.start()
    assert (flow.end(), (tmp_path / "latest.txt").exists()) == ("FAILED", False)
    (failed,) = (each for each in messages if "Action needed" in each["text"])
    assert (len(messages), "press Retry" in as_plain_text(failed), flow.run in json.dumps(failed)) == (2, True, True)
    assert {each["type"] for each in prefect.of(flow.run, "artifacts")} >= {"progress", "markdown", "table"}
    lines = prefect.api("logs/filter", {"logs": {"flow_run_id": {"any_": [flow.run]}}})
    starts = [each["task_run_id"] for each in lines if "2 ranks to run" in each["message"]]
    assert len(starts) == len(set(starts) - {None}) == 2
    with page_at(f"{prefect.url}/runs/flow-run/{flow.run}") as page:
        page.get_by_text("diagnose and audit the run").first.wait_for()
        page.wait_for_timeout(3000)
        page.screenshot(path=prefect.home / "languages.png")

    flow.input("fr").write_text('{"text": "three whole words"}')
    flow.set_state("SCHEDULED", name="AwaitingRetry")
    assert flow.end() == "COMPLETED"
    assert len((tmp_path / "latest.txt").read_text().splitlines()) == 2
    assert ["2 of 2 ranks complete" in each["text"] for each in messages[2:]] == [True]


@pytest.mark.parametrize(
    ("how", "words"), [("cancel", "cancellation"), ("kill", "death of the program"), ("terminate", "signal")]
)
def test_slack_hears_once_of_each_mapped_run_whose_flow_is_ended(prefect, worker, messages, tmp_path, how, words):
    flow = Languages(prefect, tmp_path)
    process = flow.start_and_hold()
    flow.set_state("CANCELLING") if how == "cancel" else getattr(process, how)()
    until(lambda: len(messages) >= 2 and is_gone(process.pid), 30)
    assert flow.end() == ("CANCELLED" if how == "cancel" else "CRASHED")
    assert [words in each["text"] for each in messages] == [True, True]
    assert not (tmp_path / "latest.txt").exists()


@pytest.mark.parametrize("loses_worker", [False, True])
def test_the_watchdog_reports_a_flow_of_ones_own_that_died_with_its_supervisors(
    prefect, worker, messages, tmp_path, loses_worker
):
    flow = Languages(prefect, tmp_path)
    process = flow.start_and_hold()
    until(lambda: str(prefect.api(f"flow_runs/{flow.run}")["labels"]).count("logging_dir") == 2, 120, 0.2)
    family = [process, *process.children(recursive=True)]
    if loses_worker:
        os.kill(worker.pid, signal.SIGKILL)
    for send in (psutil.Process.suspend, psutil.Process.kill):
        for each in family:
            with suppress(psutil.NoSuchProcess):
                send(each)
    with prefect.worker() if loses_worker else nullcontext():
        until(lambda: len(messages) >= 2, 240)
        assert flow.end() == "CRASHED"
    assert ["death of its supervisor" in each["text"] for each in messages] == [True, True]
