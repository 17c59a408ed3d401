"""The commands in a report do what they say when they are pasted into a shell."""

import gzip
import json
import shlex

import pytest

from tests.support.night import paste, rankmedic

pytestmark = pytest.mark.system

CHAIN = """
day = sys.argv[1]
def check(document):
    return document.id != "in/part1/3" or not (HOME / "bug").exists() or document.metadata["language"]
stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/mid/{day}"), logs=f"logs/{day}/copy", workers=1).run()
steps = JsonlReader(f"{ROOT}/mid/{day}"), LambdaFilter(check), JsonlWriter(f"{ROOT}/out/{day}")
stage(*steps, logs=f"logs/{day}/filter", workers=1).run()
"""


def test_diagnose_gives_the_commands_that_replay_and_skip_a_document(script):
    ran = script.add_input().write(CHAIN).bug().as_main("--", "monday")
    (of_run,), (group,) = ran.stage["groups"], script.verify(command="diagnose").stage["groups"]
    assert (group["replay"], group["leave_out"]) == (of_run["replay"], of_run["leave_out"])
    assert "KeyError: 'language'" in paste(group["replay"]).err
    assert "KeyError" in rankmedic("logs", script.url("logs"), "2:1").out
    assert "has no stage 3" in rankmedic("logs", script.url("logs"), "3:1").refusal()
    assert paste(group["leave_out"]).status == 0
    assert len(script.ids("out")) == 39

    assert script.as_main("--", "monday").status == 0
    history = rankmedic("history", script.url("logs"), "--json").json
    assert [(kind["phrase"], kind["recovered"]) for kind in history["kinds"]] == [("CODE_BUG", 0)]
    assert history["results"][0]["seconds"] > ran.json["seconds"]


def test_a_dropped_file_is_taken_in_again_once_it_is_replaced(script):
    broken = script.url("in/part 9.jsonl.gz")
    script.add_input().write(CHAIN).fs.pipe_file(broken, b"not gzip")
    assert paste(script.as_main("--", "monday").stage["groups"][0]["leave_out"]).status == 0
    assert script.as_main("--redo", "all", "--", "monday").status == 0
    assert len(script.ids("out")) == 40
    assert "Left out with --drop-input" in script.verify().json["stages"][0]["warnings"][0]

    script.fs.pipe_file(broken, gzip.compress(json.dumps({"id": "mended", "text": "Mended."}).encode()))
    result = script.as_main("--redo", "all", "--", "monday")
    assert (result.status, result.alerts, result.json["stages"][0]["warnings"]) == (0, {}, [])
    assert len(script.ids("out")) == 41


def test_a_strict_report_gives_a_command_only_if_that_removes_the_alert(script):
    script.add_input().write(CHAIN).as_main("--", "monday")
    script.add_input(files=1, documents=12)
    result = script.verify("logs", "--strict")
    assert (result.status, result.alerts) == (1, {"input_changed": False})
    assert paste(result.json["command"]).status == script.verify("logs", "--strict").status == 0
    assert len(script.ids("out")) == 42
    result = script.add_input(1, prefix="late").verify("logs", "--strict")
    assert (result.status, result.json["command"]) == (1, None)


def test_a_report_on_many_nights_says_which_one_is_wrong_and_none_is_hidden(script):
    for day in ("monday", "tuesday"):
        script.add_input().write(CHAIN).as_main("--", day)
    script.fs.rm(script.files("out/tuesday")[0])
    text = rankmedic("diagnose", script.url("logs")).out
    assert "Wrong output in tuesday/filter:" in text
    assert "belong to several runs" in text

    assert rankmedic("each", script.url("logs"), "--tasks", 1, "--", "true").status == 0
    (warning,) = script.verify(command="diagnose").json["warnings"]
    assert "monday/copy" in warning
    assert rankmedic("diagnose", shlex.split(warning)[-1].rstrip(".")).status == 1
    assert "tuesday" in rankmedic("history", script.url("logs")).out
