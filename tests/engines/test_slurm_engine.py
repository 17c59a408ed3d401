import os
import shutil
import signal
import site
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.bad_documents import check_every_kind_of_failure
from tests.support.clusters import SLURM_DEFAULTS
from tests.support.contract import ClusterContract
from tests.support.each import CommandContract, Each
from tests.support.examples import Example
from tests.support.guide import SLURM, follow
from tests.support.night import documents_of, finish, rankmedic
from tests.support.resuming import LONG_RANK, kept_of_long_rank
from tests.support.samples import check_five_days
from tests.support.servers import ROOT, until

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("slurm")]


@pytest.fixture
def on_slurm(slurm, make_night):
    def make(root=None):
        night = make_night(root)
        night.engine, night.defaults, night.env = "slurm", SLURM_DEFAULTS, dict(slurm.env)
        return night

    yield make
    left = slurm.queue()
    slurm("scancel", "--user", os.getuid())
    assert left == []


@pytest.fixture
def night(on_slurm, bucket):
    return on_slurm(f"{bucket}/night")


@pytest.fixture
def disk(on_slurm):
    return on_slurm()


class TestContract(ClusterContract):
    pass


def recoveries(result):
    assert result.status == 0, result.err
    return [(each["phrase"], each["setting"]) for each in result.stage["recoveries"]]


def shadow(night, name, script):
    """Puts a script in front of one of Slurm's commands, which it reaches as $REAL."""
    folder = night.home / "bin"
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/bash\nREAL={shutil.which(name)}\n{script}\n")
    (folder / name).chmod(0o755)
    night.env["PATH"] = f"{folder}:{os.environ['PATH']}"


def test_a_memory_kill_is_healed_by_more_memory_and_costs_its_neighbours_nothing(night):
    result = night.script(3, {1: "eat:1300"}, tasks_per_job=3).run()
    assert recoveries(result) == [("OUT_OF_MEMORY_KILL", "mem_per_cpu_gb=2")]
    assert night.attempts() == [1, 2, 1]
    assert b"exceeded memory limit" in night.read("logs0/rankmedic/evidence/00001.1.log")


def test_a_time_limit_is_healed_by_more_time(disk):
    result = disk.script(1, {0: ["hang"]}, time="00:01:00").run()
    assert recoveries(result) == [("TIME_LIMIT", "a time limit of 2 min")]


@pytest.mark.parametrize("requeue", [True, False])
def test_a_node_set_down(disk, slurm, requeue):
    process = disk.script(1, {0: ["hang"]}, requeue=requeue).start()
    node = disk.await_attempt(0)[2]
    slurm("scontrol", "update", f"nodename={node}", "state=down", "reason=test")
    try:
        assert recoveries(finish(process)) == [("NODE_LOST", None)]
    finally:
        slurm("scontrol", "update", f"nodename={node}", "state=resume")
        until(lambda: slurm("sinfo", "-h", "-p", "main", "-o", "%T").split() == ["idle"])
    assert disk.attempts() == [2]


def test_preemption_is_retried_and_a_persons_scancel_is_not(disk, slurm):
    process = disk.script(1, {0: "hang"}).start()
    node = disk.await_attempt(0)[2]
    slurm("sbatch", "-p", "urgent", "-w", node, "--exclusive", "-o", os.devnull, "--wrap", "true")
    disk.await_attempt(0, 2)
    slurm("scancel", slurm.running_job()[0])
    result = finish(process)
    assert [each["phrase"] for each in result.stage["rank_decisions"]] == ["PREEMPTED", "STOPPED_BY_USER"]
    assert result.stage["groups"][0]["type"] == "USER_STOP"


def test_jobs_that_a_person_cancels_while_they_wait_are_not_retried(disk, slurm):
    process = disk.script(3, sbatch_args={"begin": "now+1hour"}).start()
    until(slurm.queue)
    slurm("scancel", "--user", os.getuid())
    assert finish(process).groups == {"STOPPED_BY_USER": [0, 1, 2]}


def test_a_requeue_signal_ends_the_attempt_and_spares_the_rest_of_its_job(disk, slurm):
    process = disk.script(2, {0: ["hang"]}, tasks_per_job=2).start()
    disk.await_attempt(0)
    slurm("scancel", "--signal=USR1", slurm.running_job()[0])
    assert recoveries(finish(process)) == [("PREEMPTED", None)]
    assert disk.attempts() == [2, 1]


@pytest.mark.parametrize(("parent", "groups"), [("true", {}), ("false", {"SUBMISSION_REJECTED": [0]})])
def test_the_first_jobs_wait_for_depends_job_id(disk, slurm, parent, groups):
    job = slurm("sbatch", "--parsable", "--hold", "-o", os.devnull, "--wrap", parent).strip()
    process = disk.script(1, depends_job_id=job).start()
    until(lambda: "Dependency" in slurm("squeue", "-h", "-o", "%r"), every=0.5)
    slurm("scontrol", "release", job)
    assert finish(process).groups == groups
    assert disk.attempts() == [0 if groups else 1]


def test_the_job_of_depends_job_id_may_make_the_input(disk, slurm):
    disk.script(2)
    disk.fs.mv(disk.path("in"), disk.path("staged"), recursive=True)
    disk.add_input("part-001", 1)  # what the job has made of it so far
    move = f"cp {disk.path('staged')}/* {disk.path('in')}"
    job = slurm("sbatch", "--parsable", "--hold", "-o", os.devnull, "--wrap", move).strip()
    process = disk.script(2, depends_job_id=job).start()
    until(lambda: "Dependency" in slurm("squeue", "-h", "-o", "%r"), every=0.5)
    slurm("scontrol", "release", job)
    result = finish(process)
    assert (result.status, result.alerts, disk.output()) == (0, {}, documents_of(range(2))), result.err


def test_a_rank_spans_nodes(disk):
    result = disk.script(1, {0: "|late:3"}, nodes_per_task=2).run()
    assert (result.status, result.alert_text) == (0, ""), result.err
    assert len({node for *_, node in disk.records(0)}) == 2
    assert (disk.home / "late-work").exists()


def test_a_file_that_the_second_node_writes_again_is_not_taken_for_damaged(slurm, script):
    script.env |= slurm.env
    script.add_input(files=1).write(f"""
        from datatrove.executor import SlurmPipelineExecutor

        def wait_for(path):
            while not os.path.exists(path):
                time.sleep(0.05)

        def take_turns(data, rank, world_size):
            if os.environ["DATATROVE_NODE_RANK"] == "0":
                yield from data
                (HOME / "closed").touch()
                wait_for(HOME / "opened-again")
            else:
                wait_for(HOME / "closed")
                yield next(data)
                (HOME / "opened-again").touch()
                wait_for(f"{{ROOT}}/logs/completions/00000")
                yield from data

        steps = [JsonlReader(f"{{ROOT}}/in"), JsonlWriter(f"{{ROOT}}/out"), take_turns]
        executor = SlurmPipelineExecutor(steps, 1, logging_dir=f"{{ROOT}}/logs", nodes_per_task=2, **{SLURM_DEFAULTS!r})
    """)
    result = script.run()
    assert (result.status, result.alert_text, script.ids()) == (0, "", script.ids("in")), result.err


def test_a_failure_on_the_second_node_fails_the_rank(disk):
    result = disk.script(1, {0: "sleep:2|bug"}, nodes_per_task=2).run()
    assert (result.status, result.groups) == (1, {"CODE_BUG": [0]}), result.err


def test_a_job_that_is_requeued_and_held_is_retried(disk, slurm):
    process = disk.script(1, {0: ["hang"]}, requeue=True).start()
    disk.await_attempt(0)
    slurm("scontrol", "requeuehold", "State=SpecialExit", slurm.running_job()[0])
    assert (finish(process).status, disk.attempts()) == (0, [2])


def test_a_quota_that_no_job_fits_is_not_waited_for(disk, slurm):
    slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=0")
    try:
        assert disk.script(6).run().groups == {"SUBMISSION_REJECTED": list(range(6))}
    finally:
        slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=-1")


def test_resuming_some_ranks_spares_the_jobs_of_the_others(disk, slurm):
    process = disk.script(3, {0: "gate", 1: "gate"}, workers=2).start()
    disk.await_attempt(0), disk.await_attempt(1)
    process.kill()
    assert (disk.run("--ranks", "2").stage["completed"], len(slurm.queue())) == (1, 2)
    disk.open_gate()
    assert (disk.run().status, disk.attempts()) == (0, [1, 1, 1])


def test_a_black_hole_is_excluded(disk, slurm):
    result = disk.script(14, {"*": "bad-node:n1"}, workers=5, job_name="hole").run()
    assert result.status == 0
    assert "n1 is excluded" in result.stage["decisions"][0]
    assert max(disk.attempts()) == 2
    assert "n1" in " ".join(result.stage["findings"])
    # The other tests' jobs are in the same accounts, and fail on every node.
    (disk.home / "jobs.txt").write_text(slurm("sacct", "-D", "--name=hole", "--parsable2", "--format=ALL"))
    explained = rankmedic("explain", disk.home / "jobs.txt", "--json").json
    assert explained["total"] - explained["failed"] == 14
    assert explained["total"] >= sum(disk.attempts())  # a job that is withdrawn just as it starts makes no attempt
    assert explained["findings"][0]["conditions"] == [{"property": "NodeList", "op": "==", "value": "n1"}]


def test_a_split_array_from_inside_a_job_with_odd_names_and_no_sacct(disk):
    disk.env |= {"SLURM_ARRAY_TASK_ID": "7", "SLURM_JOB_ID": "99", "SLURM_MEM_PER_NODE": "1", "SLURM_NTASKS": "5"}
    shadow(disk, "sacct", "exit 127")
    odd = {"job_name": "a b; $(touch owned)", "slurm_logs_folder": str(disk.home / "it's 100% $HOME")}
    result = disk.script(5, {3: ["kill"]}, max_array_size=2, workers=-1, **odd).run()
    assert recoveries(result) == [("KILLED", None)]
    assert disk.output() == documents_of(range(5))
    assert not (disk.home / "owned").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_jobs_outlive_their_supervisor_and_are_adopted(night, slurm, number):
    process = night.script(4, {0: "gate", 1: "gate", 2: "bug"}, workers=2).start()
    night.await_attempt(0), night.await_attempt(1)
    process.send_signal(number)
    finish(process)
    assert len(slurm.queue()) == 2
    again = night.start()
    assert any("Adopted 2" in line for line in again.stderr)
    night.open_gate()
    assert finish(again).groups == {"CODE_BUG": [2]}
    assert night.attempts() == [1, 1, 1, 1]


def test_nodes_need_datatrove_but_not_rankmedic(disk):
    venv = disk.home / "node env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if not any(word in entry.name for word in ("rankmedic", "cloudpickle", "prefect", "pydantic")):
            (packages / entry.name).symlink_to(entry)
    assert subprocess.run([venv / "bin/python", "-I", "-c", "import rankmedic"], capture_output=True).returncode
    assert disk.script(1, venv_path=str(venv / "bin/activate")).run().status == 0


def test_a_failure_before_the_first_log_line_and_a_bad_partition(disk):
    result = disk.script(1, env_command="echo no such module; exit 3").run()
    assert result.groups == {"START_FAILED": [0]}
    assert "no such module" in result.stage["groups"][0]["excerpt"]
    result = disk.script(1, partition="nowhere").run()
    assert result.groups == {"SUBMISSION_REJECTED": [0]}
    assert "invalid partition" in result.stage["groups"][0]["excerpt"]


def test_an_sbatch_that_timed_out_is_not_repeated(disk):
    timed_out = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2"
    shadow(disk, "sbatch", f'echo >> {disk.home}/calls; "$REAL" "$@" >/dev/null; {timed_out}; exit 1')
    assert disk.script(2).run().status == 0
    assert (disk.attempts(), (disk.home / "calls").read_text()) == ([1, 1], "\n")


def test_a_silent_controller_and_a_full_quota_are_waited_out(disk, slurm):
    slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=2")
    controller = int((slurm.folder / "run/slurmctld.pid").read_text())
    try:
        process = disk.script(4).start()
        disk.await_attempt(0)
        os.kill(controller, signal.SIGSTOP)
        time.sleep(14)
        os.kill(controller, signal.SIGCONT)
        result = finish(process)
    finally:
        slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=-1")
    assert (result.status, disk.attempts()) == (0, [1, 1, 1, 1]), result.err
    assert "quota is full" in result.err


def test_diagnose_reads_the_out_files_of_a_run_that_datatrove_launched(night, slurm):
    night.script(3, {1: "eat:1300", 2: "bug"})
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    launch = [sys.executable, "-c", f"from tests.support.faulty import build; build('{night.home}').run()"]
    subprocess.run(
        launch, env=os.environ | slurm.env | {"PATH": path, "PYTHONPATH": str(ROOT)}, cwd=night.home, check=True
    )
    until(lambda: len(slurm.queue()) == 1, 120)  # the merge of the stats, which can never start
    slurm("scancel", "--user", os.getuid())
    expected = {"OUT_OF_MEMORY_KILL": [1], "CODE_BUG": [2]}
    assert rankmedic("diagnose", night.logs, "--json", cwd=night.home).groups == expected
    assert "--slurm-logs" in night.diagnose().warnings
    (folder,) = night.home.glob("slurm_logs/*/*")
    assert night.diagnose("--slurm-logs", folder).groups == expected


def test_a_script_that_loops_over_dumps_has_them_run_side_by_side_and_is_resumed(slurm, tmp_path):
    example = Example("fineweb", tmp_path, "--dumps", "2026-01", "2026-02")
    expected = example.plain()
    example.env |= slurm.env
    words = example.words("ours", "--partition", SLURM_DEFAULTS["partition"])
    process = example.start(words)
    until(lambda: {"base_2026-01", "base_2026-02"} <= set(slurm("squeue", "-h", "-o", "%j").split()), 60)
    until(lambda: "signatures" in slurm("squeue", "-h", "-o", "%j"), 120)
    process.kill()
    finish(process)
    result = finish(example.start(words))
    assert (result.status, result.alerts, len(result.json["stages"])) == (0, {}, 10), result.err
    assert example.output("ours") == expected


def test_a_scripts_launches_return_at_once_and_a_job_id_orders_them(slurm, script):
    script.env |= slurm.env
    script.add_input().write(f"""
        from datatrove.executor import SlurmPipelineExecutor

        def launch(name, step, **options):
            options |= {SLURM_DEFAULTS!r}
            executor = SlurmPipelineExecutor([step], 1, logging_dir=f"{{ROOT}}/{{name}}", **options)
            executor.run()
            return executor

        first = launch("first", lambda *_: note("first"))
        launch("second", lambda *_: note("second"), depends_job_id=first.job_id)
        launch("never", lambda *_: note("never"), depends=launch("broken", lambda *_: {{}}["key"]))
        note("submitted")
    """)
    result = script.as_main()
    assert (result.status, script.notes()) == (1, ["submitted", "first", "second"]), result.err
    assert [stage["completed"] for stage in result.json["stages"]] == [1, 1, 0, 0]


class TestCommands(CommandContract):
    @pytest.fixture
    def each(self, each, slurm):
        each.env, each.options = dict(slurm.env), ["--engine=slurm", "--mem-per-cpu-gb=1", "--partition=main"]
        return each


def test_bad_documents_are_skipped(slurm, script):
    script.env |= slurm.env
    engine = f"(lambda *steps, **more: SlurmPipelineExecutor(*steps, **more, **{SLURM_DEFAULTS!r}))"
    check_every_kind_of_failure(script, "batching", engine)


def test_the_guide(slurm, tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/0.jsonl").write_text("{}\n")
    follow(SLURM, tmp_path, slurm.env)
    assert (tmp_path / "counts/0.txt").read_text().startswith("1 ")


@pytest.mark.timeout(900)
def test_a_chain_from_a_sample_sheet_over_five_days(slurm, tmp_path):
    each = Each(tmp_path / "lab")
    each.env = dict(slurm.env)
    check_five_days(each, {"engine": "slurm", "time": 5, "mem_per_cpu_gb": 0.3, "workers": 1})


@pytest.mark.timeout(900)
def test_a_rank_that_needs_three_times_its_time_limit_completes_with_checkpoints(slurm, script):
    options = 'tasks=1, time="1", partition="main", mem_per_cpu_gb=1, logging_dir=f"{ROOT}/logs"'
    script.add_input(1, 185).write(f"{LONG_RANK}executor = SlurmPipelineExecutor(steps, {options})").env = slurm.env
    result = finish(script.start("--checkpoint-every=20", "--stateless=costly", "--max-retries=0"), 880)
    assert (result.status, recoveries(result), script.ids()) == (0, [("TIME_LIMIT", None)], kept_of_long_rank(script))
