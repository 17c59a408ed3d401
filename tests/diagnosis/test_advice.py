"""Advice fits the failure, the workload and the engine, and a command is offered only if it helps."""

import re
from importlib.metadata import version

import pytest

from rankmedic.model.usage import EngineKind
from rankmedic.model.verdict import Evidence
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.blanks import Circumstances
from rankmedic.verdicts.spec.load import builtin_solution, load_spec
from tests.support.night import paste

FILTER = """
def check(document):
    {body}
    return True
executor = stage(JsonlReader(f"{{ROOT}}/in"), LambdaFilter(check), JsonlWriter(f"{{ROOT}}/out"), tasks=4)
"""


def run(script, player, body, files=4):
    return script.add_input(files).write(FILTER.format(body=body)).play(player)


def test_skipping_is_not_offered_if_every_document_fails(script, player):
    (group,) = run(script, player, 'document.metadata["language"]', files=2).stage["groups"]
    assert (group["leave_out"], "skip" in group["solution"], "passed" in group["reason"]) == (None, False, False)


def test_skipping_is_not_offered_while_another_cause_blocks_the_run(script, player):
    body = """assert document.id != "in/part0/3"
    if document.id == "in/part1/3": import not_installed"""
    assert [group["leave_out"] for group in run(script, player, body).stage["groups"]] == [None, None]


@pytest.mark.system
def test_one_command_leaves_out_all_bad_input_and_finishes_the_run(script, player):
    script.fs.pipe_file(script.url("in/part9.jsonl.gz"), b"not gzip")
    groups = run(script, player, 'assert document.id != "in/part1/3"').stage["groups"]
    assert len(groups) == 2
    (command,) = {group["leave_out"] for group in groups}
    assert (paste(command).status, len(script.ids())) == (0, 39)


def test_an_error_inside_a_library_names_it_and_its_version(script, player):
    (group,) = run(script, player, "import yaml; yaml.safe_load(3)").stage["groups"]
    assert "inside the library yaml 6." in group["solution"]
    assert version("pyyaml") in group["solution"]


def test_a_bare_http_400_names_the_step_and_the_request(script, player, slack):
    slack.refusals.extend([(400, "", {})] * 4)
    body = f'import urllib.request; urllib.request.urlopen("{slack.origin}/score?text=private", b"{{}}")'
    (group,) = run(script, player, body).stage["groups"]
    assert f"the request {slack.origin}/score in step 2 (LambdaFilter) with HTTP 400" in group["solution"]


def test_a_time_limit_of_a_local_command_names_only_its_own_option(each):
    (group,) = each("--tasks=1", "--rank-timeout=0.3", "--", "sleep", "60").stage["groups"]
    assert group["solution"] == "Raise `--rank-timeout`."


@pytest.mark.parametrize("engine", EngineKind)
def test_advice_for_a_command_names_no_setting_of_an_executor(engine):
    for entry in load_spec().entries:
        solution = builtin_solution(entry.phrase, Circumstances(engine, is_command=True))
        assert not re.search(r"`(?:workers|tasks|time|mem_per_cpu_gb|gpus_per_task|env_command)`|[{}]", solution)


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("Error: upload to https://store.example/v1/x failed (503)", "SERVER_ERROR"),
        ("error: GET /v2/items -> 429", "RATE_LIMITED"),
        ("fatal: the registry answered 401", "ACCESS_DENIED"),
        ("Error: request failed, got 502 from upstream", "SERVER_ERROR"),
        ("Error: the request has 500 tokens, and the model takes fewer", "UNKNOWN"),
        ("Error: download stopped after 503 ms", "UNKNOWN"),
        ("Error: the server at db.example:443 sent nonsense in line 502", "UNKNOWN"),
    ],
)
def test_an_http_status_is_recognised_in_any_wording_and_a_quantity_is_not(line, phrase):
    assert classify(Evidence(log=f"{line}\n", exit_code=1), load_spec()).phrase == phrase


def test_a_failed_command_keeps_the_start_of_a_long_log_and_says_that_it_is_cut(each):
    script = "echo 'Error: connection reset by peer'; seq 200000; echo 'sh: nosuch: command not found'; exit 127"
    result = each("--tasks=1", "--", "sh", "-c", script)
    lines = each.other("logs", "logs", "0").out.splitlines()
    assert list(result.groups) == ["MISSING_MODULE"]
    assert lines[0] == "Error: connection reset by peer"
    assert ("[the middle of the output is left out]" in lines, "200000" in lines) == (True, True)


def test_two_writers_count_a_document_once_and_a_chain_names_the_stage_that_failed(script):
    script.add_input().bug().write("""
        copy = stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/a"), JsonlWriter(f"{ROOT}/b"), logs="logs/copy")
        executor = stage(JsonlReader(f"{ROOT}/a"), trouble(how="bug"), logs="logs/final", depends=copy)
    """)
    text = script.run(as_json=False).out
    assert text.startswith("pipeline: 3 of 4 ranks complete, 1 failed in final. Action needed.")
    assert "40 read, 40 written" in text
