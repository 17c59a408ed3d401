"""`rankmedic run SCRIPT.py`, and files that launch other stages before the named one."""

import signal
import sys

import pytest

from tests.support.night import finish, rankmedic
from tests.support.servers import until

TWO = """
    first = stage(JsonlReader(f"{ROOT}/in"), trouble(1, how="bug"), JsonlWriter(f"{ROOT}/middle"), logs="logs/z-first")
    stats = first.run()
    note("between")
    second = stage(JsonlReader(f"{ROOT}/middle"), JsonlWriter(f"{ROOT}/out"), logs="logs/a-second")
    second.run()
    note("after")
"""
STAGED = """
    first = stage(JsonlReader(f"{ROOT}/in"), trouble(1, how="bug"), JsonlWriter(f"{ROOT}/middle"), logs="logs/1")
    second = stage(JsonlReader(f"{ROOT}/middle"), JsonlWriter(f"{ROOT}/out"), logs="logs/2")
    try:
        first.run()
    finally:
        if not (HOME / "bug").exists():
            shutil.rmtree(f"{ROOT}/in")
    second.run()
    note("after")
"""


def completed(result):
    return [stage["completed"] for stage in result.json["stages"]]


def test_arguments_stats_and_the_code_between_stages(script, slack):
    script.env["SLACK_WEBHOOK_URL"] = slack.url
    script.add_input().write("""
        import argparse

        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--json")
            parser.add_argument("--day")
            given = parser.parse_args()
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            stats = stage(JsonlReader(f"{ROOT}/in"), trouble(), JsonlWriter(f"{ROOT}/made"), logs="logs/1").run()
            note(f"{given.json} {given.day} {stats.stats[0]['documents'].total}")
            os.rename(f"{ROOT}/made", f"{ROOT}/moved")
            print("a line of the script's")
            stage(JsonlReader(f"{ROOT}/moved"), JsonlWriter(f"{ROOT}/out"), logs="logs/2").run()

        if __name__ == "__main__":
            sys.exit(main())
    """)
    words = ["--backoff=0", "--scheduled-date=2026-01-05", "--", "--json", "x y", "--day={scheduled_date}"]
    result = rankmedic("run", script.file, *words, env=script.env)
    assert result.status == 0, result.err + result.out
    assert script.notes() == ["x y 2026-01-05 40"]
    assert script.ids() == script.ids("in")
    assert result.out.startswith("a line of the script's\npipeline: 4 of 4 ranks complete (1 recovered)")
    assert "Prefect" not in result.err
    assert len(slack.messages) == 1
    assert script.verify().status == 0


@pytest.mark.system
def test_a_failed_stage_ends_the_script_and_ranks_can_name_a_stage(script):
    result = script.add_input().write(TWO).bug().as_main("--", "--token", "s3cr3t-v4lue")
    assert (result.status, result.groups, script.notes()) == (1, {"CODE_BUG": [1]}, [])
    assert result.json["warnings"] == []
    assert result.json["command"].endswith("-- --token '[redacted]'")
    mended = script.bug(False).as_main("--ranks", "z-first:1", as_json=False)
    assert "the ranks that --ranks named are done, 2 of 4" in mended.out
    assert (mended.status, script.files("out"), "Action needed" in mended.out) == (1, [], False)
    assert script.verify("logs/z-first", command="diagnose").status == 1
    assert (script.as_main().status, script.ids()) == (0, script.ids("in"))
    listed = script.verify("logs", "--once", command="watch").json["stages"]
    assert [stage["logging_dir"].rpartition("/")[2] for stage in listed] == ["z-first", "a-second"]


@pytest.mark.system
def test_an_error_of_the_script_is_reported_as_such_everywhere(script, slack):
    script.env["SLACK_WEBHOOK_URL"] = slack.url
    result = script.write("stage().run()\n{}['password=hunter22']").as_main()
    line = len(script.file.read_text().splitlines())
    assert (result.status, result.json["outcome"]) == (1, "incomplete")
    assert result.json["script_error"] == f"The script raised KeyError: 'password=[redacted]' (line {line})."
    assert "hunter22" not in result.err
    assert "the script itself failed. Action needed" in slack.messages[0]["text"]
    assert script.verify(command="diagnose").json["script_error"] == result.json["script_error"]
    early = script.write("1 / 0").as_main()
    assert (early.status, "ZeroDivisionError" in early.err.splitlines()[-1]) == (2, True)
    assert "could not start" in slack.messages[1]["text"]


@pytest.mark.parametrize("name", [None, "second"])
@pytest.mark.system
def test_a_dry_run_executes_nothing_past_the_first_launch(script, name):
    result = script.add_input().write(STAGED).run("--dry-run", name=name)
    assert (result.status, len(script.files("in")), script.files("logs")) == (0, 4, [])
    assert [stage["would_run"] for stage in result.json["stages"]] == [[0, 1]]
    assert "cannot see further" in result.json["warnings"][0]


@pytest.mark.system
def test_the_stages_before_a_named_one_are_run_in_their_turn(script):
    expected = script.add_input().write(STAGED).ids("in")
    failed = script.bug().run(name="second")
    assert (failed.status, completed(failed), script.files("out")) == (1, [1], [])
    result = script.bug(False).run(name="second")
    assert (result.status, completed(result), script.ids()) == (0, [2, 2], expected), result.err
    assert (script.files("in"), script.notes()) == ([], [])


@pytest.mark.system
def test_what_a_rank_prints_is_kept_and_logs_shows_each_attempt(script):
    script.add_input().write("""
        def talk(data, rank, world_size):
            print(f"hello from {rank} with token=abc123def456")
            yield from data
        stage(JsonlReader(f"{ROOT}/in"), talk, trouble()).run()
    """)
    assert script.as_main().status == 0
    last, first = (rankmedic("logs", script.url("logs"), 0, *more) for more in (["--follow"], ["--attempt", 1]))
    assert last.out.endswith("It printed:\nhello from 0 with token=[redacted]\n")
    assert last.out.count("Processing done") == 1
    assert "attempt 2 of 2" in last.err
    assert "hello from 0" in first.out
    assert "ConnectionResetError" in first.out
    assert "no rank 2" in rankmedic("logs", script.url("logs"), 2).refusal()


@pytest.mark.system
def test_the_function_raises_with_the_report_of_a_failed_night(script):
    script.add_input().write("""
        import rankmedic
        executor = stage(JsonlReader(f"{ROOT}/in"), trouble(), trouble(1, how="bug"), JsonlWriter(f"{ROOT}/out"))
        try:
            rankmedic.run(executor, backoff=0, ranks=[0, 1], name="mine")
        except rankmedic.RanksIncomplete as error:
            report = error.report
        assert not rankmedic.run(executor, check=False).ok
        print(report.name, report.ok, report.stages[0].recovered, report.stages[0].groups[0].phrase)
        try:
            rankmedic.run(executor, retries=3)
        except rankmedic.RankmedicError as error:
            print(error)
    """)
    # With -c the program has no file, like a notebook.
    result = rankmedic(command=[sys.executable, "-c", script.bug().file.read_text()], cwd=script.home)
    assert result.out.startswith("mine False (0,) CODE_BUG\nrankmedic.run has no option retries"), result.err


@pytest.mark.system
class TestInDepth:
    @pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
    def test_a_supervisor_that_dies_between_stages_is_never_green_and_is_resumed(self, script, slack, number):
        script.env["SLACK_WEBHOOK_URL"] = slack.url
        pause = 'note("between")\n    try: (HOME / "go").exists() or time.sleep(600)\n    finally: note("on")'
        process = script.add_input().write(TWO.replace('note("between")', pause)).start(name=None)
        until(script.notes, 60)
        assert script.verify(command="diagnose").json["outcome"] == "running"
        process.send_signal(number)
        finish(process)
        after = script.verify(command="diagnose")
        assert (after.status, script.notes()) == (1, ["between"])
        assert "not run to its end" in after.json["warnings"][0]
        (script.home / "go").touch()
        result = script.as_main()
        assert (result.status, script.ids(), "Resuming run" in result.err) == (0, script.ids("in"), True)
        assert len(slack.messages) == (1 if number == signal.SIGKILL else 2)

    def test_the_time_limit_also_ends_the_scripts_own_code(self, script):
        result = script.write("stage().run()\ntime.sleep(600)").as_main("--run-timeout", 4)
        assert (result.status, result.json["stopped_because"]) == (1, "at the run's time limit")

    def test_a_script_may_catch_a_failed_stage_and_go_on_to_others(self, script):
        script.add_input().write("""
            for name in ("bad", "good"):
                step = trouble(0 if name == "bad" else None, how="bug")
                steps = [JsonlReader(f"{ROOT}/in"), step, JsonlWriter(f"{ROOT}/{name}")]
                try:
                    stage(*steps, logs=f"logs/{name}").run()
                except Exception:
                    note(name)
            stage(JsonlReader(f"{ROOT}/bad"), JsonlWriter(f"{ROOT}/out"), logs="logs/last").run()
        """)
        result = script.bug().as_main()
        assert (result.status, completed(result), script.notes()) == (1, [1, 2, 0], ["bad"])

    def test_stages_share_a_pin_unless_the_script_adds_to_the_input(self, script):
        script.add_input().write("""
            def arrive(name):
                subprocess.run(["cp", f"{ROOT}/in/part0.jsonl", f"{ROOT}/in/{name}.jsonl"])

            def late(data, rank, world_size):
                yield from data
                arrive("late")

            for number, more in enumerate([[late], [], []]):
                stage(JsonlReader(f"{ROOT}/in"), *more, JsonlWriter(f"{ROOT}/out{number}"), logs=f"logs/{number}").run()
                if number == 1:
                    arrive("fetched")
        """)
        result = script.as_main()
        assert [len(script.ids(f"out{number}")) for number in range(3)] == [40, 40, 60]
        assert (result.status, result.alerts) == (0, {"input_late": False})

    def test_a_rerun_of_a_complete_night_names_the_files_that_came_since_and_redo_takes_them(self, script):
        script.add_input().write(TWO + "    note(stats is None)").as_main()
        again = script.add_input(1, prefix="late").as_main()
        assert (again.status, "late0.jsonl" in again.alert_text) == (0, True)
        assert [note for note in script.notes() if note in ("True", "False")] == ["False", "True"]
        assert (script.as_main("--redo", "1:all").status, script.ids()) == (0, script.ids("in"))
        assert script.as_main("--redo", "7:all").status == 2

    def test_output_that_goes_while_a_later_stage_runs_is_missing(self, script):
        script.add_input().write("""
            stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"), logs="logs/1").run()
            stage(lambda *_: None, logs="logs/2").run()
            subprocess.Popen(f"while [ ! -d {ROOT}/logs/3/logs ]; do sleep 0.05; done; rm -r {ROOT}/out", shell=True)
            stage(lambda *_: time.sleep(1), logs="logs/3").run()
        """)
        result = script.as_main()
        assert (result.status, result.alerts) == (1, {"output_missing": True})

    @pytest.mark.parametrize("launch", ["main()", "if __name__ == '__main__':\n            main()"])
    def test_what_the_script_sets_up_reaches_its_ranks(self, script, launch):
        script.add_input(2).write(f"""
        import functools, sqlite3
        plain = JsonlReader._default_adapter
        JsonlReader._default_adapter = lambda self, data, *rest: plain(self, data | {{"id": "patched"}}, *rest)
        database = sqlite3.connect(":memory:")

        @functools.cache
        def suffix():
            return os.environ["SUFFIX"] + sys.argv[1] + str(database.execute("select 3").fetchone()[0])

        def rename(data, rank, world_size):
            for document in data:
                document.id += suffix()
                yield document

        def main():
            os.environ["SUFFIX"] = "1"
            try:
                stage(JsonlReader(f"{{ROOT}}/in"), rename, JsonlWriter(f"{{ROOT}}/out")).run()
            finally:
                note("once")

        {launch}
        """)
        result = script.as_main("--", "2")
        assert (result.status, set(script.ids()), script.notes()) == (0, {"patched123"}, ["once"]), result.out

    def test_a_module_with_relative_imports_and_a_sibling_that_launches(self, script):
        (package := script.home / "nightly").mkdir()
        (package / "first.py").write_text(
            script.write(
                "def step(data, rank, size): pass\nstage(step, logs='1').run()\nnote('first')"
            ).file.read_text()
        )
        (package / "__main__.py").write_text("from .first import *\nstage(step, logs='2').run()\nnote(sys.argv[1])")
        result = rankmedic("run", "-m", "nightly", "--json", "--", "second", cwd=script.home)
        assert (result.status, result.json["name"], script.notes()) == (0, "nightly", ["first", "second"]), result.err

    @pytest.mark.parametrize(
        ("source", "words"),
        [
            ("pass", "ended without calling an executor's run()"),
            ("stage().run()\nstage(JsonlWriter('out')).run()", "two stages share the logging_dir"),
        ],
    )
    def test_what_cannot_be_supervised_is_never_green(self, script, source, words):
        result = script.write(source).as_main()
        assert (result.status, words in result.err.splitlines()[-1]) == (2, True), result.err

    def test_an_executor_without_a_logging_dir_is_warned_of(self, script):
        assert "has no logging_dir" in script.write("LocalPipelineExecutor([]).run()").as_main().warnings
