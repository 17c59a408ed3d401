"""The operators under Airflow's real scheduler, which has an environment of its own."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
from s3fs import S3FileSystem

from rankmedic.demo.receiver import SlackReceiver
from tests.conftest import require
from tests.support.night import PIPELINE
from tests.support.servers import KEY, ROOT, SECRET, free_port, is_gone, serving, until

pytestmark = pytest.mark.system
AIRFLOW = ROOT / ".venv-airflow/bin/airflow"
DAGS = f"""
from datetime import timedelta
from airflow.sdk import DAG, Asset
from rankmedic.airflow import DiagnoseOperator, RunPipelineOperator

with DAG("faulty"):
    RunPipelineOperator(
        task_id="run",
        pipeline={PIPELINE!r},
        pipeline_params={{"home": "{{{{ dag_run.conf.home }}}}"}},
        policy={{"backoff": 0.1, "max_retries": 1}},
        python={sys.executable!r},
        slack_conn_id="slack_nightly",
        aws_conn_id="aws_nightly",
        retries=1,
        retry_delay=timedelta(seconds=1),
    ) >> DiagnoseOperator(
        task_id="diagnose",
        logging_dir="{{{{ dag_run.conf.logs }}}}",
        aws_conn_id="aws_nightly",
        trigger_rule="all_done",
    )

with DAG("mapped"):
    for name in ("seen", "unseen"):
        RunPipelineOperator.partial(
            task_id=name, pipeline="{{{{ dag_run.conf.file }}}}", python={sys.executable!r}, outlets=[Asset(name)]
        ).expand(args=[[name, "en"], [name, "fr"]])

with DAG("scripted"):
    RunPipelineOperator(
        task_id="run",
        pipeline="{{{{ dag_run.conf.file }}}}",
        args=["--day={{scheduled_date}}"],
        skip_bad_documents=1,
        notify_conn_id="pager",
        python={sys.executable!r},
    )
"""


class Airflow:
    def __init__(self, home, env):
        self.home, self.env = home, env

    def __call__(self, *words):
        done = subprocess.run([AIRFLOW, *words], env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def query(self, sql, *values):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=30)) as database, database:
            return database.execute(sql, values).fetchall()

    def trigger(self, night):
        run = night.root.split("/")[2]
        self("dags", "trigger", "faulty", "-r", run, "-c", json.dumps({"home": str(night.home), "logs": night.logs}))
        return run

    def tasks_of(self, run):
        ended = "select 1 from dag_run where run_id = ? and state in ('success', 'failed')"
        until(lambda: self.query(ended, run), 240, 0.5)
        rows = self.query("select task_id, state, try_number from task_instance where run_id = ?", run)
        return {task: (state, tries) for task, state, tries in rows}

    def summary(self, run, task):
        sql = "select value from xcom where run_id = ? and task_id = ? and key = 'summary'"
        return json.loads(self.query(sql, run, task)[0][0])


@pytest.fixture(scope="module")
def receiver():
    with SlackReceiver() as slack:
        yield slack


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, s3, receiver):
    require(AIRFLOW.exists(), "Airflow, which `make test-system` installs,")
    home, port = tmp_path_factory.mktemp("airflow"), free_port()
    (home / "dags").mkdir()
    (home / "dags/faulty.py").write_text(DAGS)
    for name in ("airflow_dag.py", "nightly.py"):
        shutil.copy(ROOT / "deployments" / name, home / "dags")
    aws = {"conn_type": "aws", "login": KEY, "password": SECRET, "extra": {"endpoint_url": s3}}
    env = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name} | {
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "PATH": f"{AIRFLOW.parent}:{os.environ['PATH']}",
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "AIRFLOW_CONN_AWS_NIGHTLY": json.dumps(aws),
        "AIRFLOW_CONN_SLACK_NIGHTLY": json.dumps({"conn_type": "slackwebhook", "password": receiver.url}),
        "AIRFLOW_CONN_PAGER": json.dumps({"conn_type": "generic", "password": receiver.url.replace("http", "json")}),
        "AIRFLOW_VAR_NIGHTLY_ROOT": "s3://airflow",
    }
    fs, today = S3FileSystem(skip_instance_cache=True), datetime.now(UTC).toordinal()
    fs.mkdir("airflow")
    days = (datetime.fromordinal(today + ahead).date() for ahead in (-1, 0, 1))
    fs.pipe({f"airflow/raw/{day}/a.jsonl": b'{"text": "three whole words"}' for day in days})
    airflow = Airflow(home, env)
    airflow("db", "migrate")
    airflow("dags", "reserialize")
    api = [AIRFLOW, "api-server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    with (
        serving(api, home / "api.log", f"http://127.0.0.1:{port}/api/v2/monitor/health", env=env),
        serving([AIRFLOW, "scheduler", "--skip-serve-logs"], home / "scheduler.log", env=env),
    ):
        yield airflow


def test_the_example_dag_runs_on_its_schedule_and_the_provider_is_listed(airflow, receiver):
    ((run,),) = until(lambda: airflow.query("select run_id from dag_run where dag_id = 'rankmedic_nightly'"), 120)
    assert airflow.tasks_of(run) == {"nightly": ("success", 1)}
    assert "nightly: 8 of 8 ranks complete" in receiver.messages[0]["text"]
    assert "rankmedic" in airflow("providers", "list", "-o", "plain")


def test_what_is_permanent_fails_without_airflows_retries(airflow, s3_night):
    run = airflow.trigger(s3_night.script(3, {0: ["kill"], 1: "bug"}))
    assert airflow.tasks_of(run) == {"run": ("failed", 1), "diagnose": ("success", 1)}
    for task in ("run", "diagnose"):
        summary = airflow.summary(run, task)
        assert (summary["completed"], summary["recovered"], summary["causes"][0]["ranks"]) == (2, 1, "1")
    log = "".join(path.read_text() for path in airflow.home.glob(f"logs/*/*{run}/*/*.log"))
    assert "Rank 0 recovered after 1 retry" in log
    assert SECRET not in log


def test_wrong_output_fails_the_task(airflow, s3_night):
    s3_night.script(2).run()
    s3_night.fs.rm(s3_night.path("out0/00001.jsonl.gz"))
    run = airflow.trigger(s3_night)
    assert airflow.tasks_of(run)["run"] == ("failed", 1)
    assert [(each["kind"], each["certain"]) for each in airflow.summary(run, "run")["alerts"]] == [
        ("output_missing", True)
    ]


def test_a_transient_failure_uses_them(airflow, s3_night):
    run = airflow.trigger(s3_night.script(1, {0: ["reset", "reset"]}))
    assert airflow.tasks_of(run)["run"] == ("success", 2)


def test_a_task_that_is_killed_stops_its_ranks(airflow, s3_night, receiver):
    run = airflow.trigger(s3_night.script(1, {0: "hang"}))
    rank = s3_night.await_attempt(0)[0]
    # What marking it failed in the UI does.
    airflow.query("update task_instance set state = 'failed' where run_id = ? and task_id = 'run'", run)
    until(lambda: is_gone(rank) and "stopped by cancellation" in receiver.messages[-1]["text"], 90)


def test_a_script_gets_its_arguments_may_skip_a_document_and_tells_any_notifier(airflow, script, receiver):
    script.add_input(1).bug().write("""
        note(sys.argv[1])
        step = LambdaFilter(lambda document: 1 / (not document.id.endswith("3")))
        stage(JsonlReader(f"{ROOT}/in"), step, JsonlWriter(f"{ROOT}/out")).run()
    """)
    airflow("dags", "trigger", "scripted", "--run-id", "scripted", "--conf", json.dumps({"file": str(script.file)}))
    assert airflow.tasks_of("scripted") == {"run": ("success", 1)}
    assert (script.notes()[0].startswith("--day=20"), len(script.ids())) == (True, 9)
    assert "ALERT" in receiver.messages[-1]["title"]


def test_mapped_tasks_push_their_manifests_and_only_verified_output_updates_an_asset(airflow, script):
    script.add_input(1).write("""
        from rankmedic import Command
        kind, language = sys.argv[1:]
        if kind == "seen":
            stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/{language}"), logs=f"logs/{language}").run()
        else:
            Command(["true"], logging_dir=f"{ROOT}/unseen/{language}", tasks=1).run()
    """)
    airflow("dags", "trigger", "mapped", "--run-id", "mapped", "--conf", json.dumps({"file": str(script.file)}))
    assert airflow.tasks_of("mapped") == {"seen": ("success", 1), "unseen": ("success", 1)}
    pushed = airflow.query("select value from xcom where run_id = 'mapped' and key = 'manifest' order by map_index")
    urls = [json.loads(value) for (value,) in pushed]
    assert [url.split("/")[-3] for url in urls] == ["en", "fr"]
    events = airflow.query("select source_task_id, extra from asset_event order by source_map_index")
    assert [(task, json.loads(extra)) for task, extra in events] == [("seen", {"manifest": url}) for url in urls]
