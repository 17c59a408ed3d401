import json

import pytest

from rankmedic.analysis.condor.secrets import safe
from rankmedic.cli import main
from tests.analysis.test_condor import DATA, EXECUTING, events, paths
from tests.support.night import rankmedic


@pytest.fixture
def condor(capsys):
    def condor(*arguments):
        assert main(["condor", *map(str, arguments)]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return condor


def test_json_from_standard_input():
    with (DATA / "five/ShadowLog").open() as log:
        result = rankmedic("condor", "-", "--json", stdin=log)
    assert (result.status, result.err) == (0, "")
    assert result.json["outcomes"] == {"succeeded": 2, "failed": 2, "unfinished": 1}
    assert result.json["error_rate"] == 0.8
    assert result.json["jobs"][1]["errors"] == [
        {
            **{"kind": "nonzero_exit", "owner": "user", "fatal": True},
            **{"time": "2026-12-25 17:08:35", "host": "localhost", "detail": "exited with status 1"},
        }
    ]


def test_recovery_counts_each_job_once_and_leaves_out_those_that_go_on(condor):
    kinds = {kind["kind"]: kind for kind in condor(*paths("restart"), "--json")["kinds"]}
    refused, lost = kinds["not_started"], kinds["connection_lost"]
    assert [refused[key] for key in ("errors", "jobs", "recovered", "pending", "recovery")] == [6, 2, 1, 1, 1]
    assert [lost[key] for key in ("recovery", "low", "high")] == [None, 0, 1]
    assert [name for name, kind in kinds.items() if kind["always_fatal"]] == ["job_files"]


def test_the_summary_names_the_rate_and_what_is_always_fatal(condor):
    out = condor(*paths("detours"))
    assert out.startswith("24 jobs: 11 succeeded, 3 failed, 10 unfinished (7 held, 2 removed, 1 running).")
    assert "Error rate: 79%" in out
    (fatal,) = (line for line in out.splitlines() if line.startswith("Always fatal"))
    assert "cannot_execute (user, 1 job)" in fatal
    assert "nonzero_exit" not in fatal
    assert "4 more jobs" in out
    assert "\n23.0 succeeded" not in out
    assert "\n23.0 succeeded" in condor(*paths("detours"), "--all")


def test_the_filter_keeps_system_errors_and_says_what_it_left_out(condor):
    answer = condor(*paths("detours"), "--system", "--json")
    assert {job["id"]: len(job["errors"]) for job in answer["jobs"]} == {"11.0": 1, "14.0": 1, "17.0": 1}
    assert (answer["total"], {kind["owner"] for kind in answer["kinds"]}) == (24, {"system"})
    assert "Left out: 15 user errors." in condor(*paths("detours"), "--system", "--owner", "unknown")


def test_one_jobs_lines_leave_out_the_job_that_had_its_shadow_before(condor):
    answer = condor(*paths("detours"), "--job", "24.0", "--json")
    assert [job["id"] for job in answer["jobs"]] == ["24.0"]
    assert answer["lines"][0].endswith("(3.0) (15520): Switching to new job 24.0")
    assert not any("Job 3.0" in line for line in answer["lines"])
    assert answer["lines"][-2:] == ["\tvia condor_hold (by user lab)", "\tCode 1 Subcode 0"]


@pytest.mark.parametrize(("pool", "job"), [("detours", "17.0"), ("debug", "2.0")])
def test_claim_ids_and_transfer_keys_are_not_shown(condor, pool, job):
    out = condor(*paths(pool), "--job", job)
    assert "[redacted]" in out
    assert "0123456789abcdef" not in out


def test_claim_ids_of_any_version_are_masked():
    assert safe("<10.0.0.7:1026>#1173456789#12 and schedd#17.0#1798228348") == (
        "<10.0.0.7:1026>#[redacted] and schedd#17.0#1798228348"
    )


@pytest.mark.parametrize("options", [[], ["--json"], ["--job", "7.0"]])
def test_reasons_are_redacted_and_shown_as_text(condor, tmp_path, options):
    reason = "[bold]\x1b[31mfrom https://lab:hunter2hunter2@data.example.org/a"
    (tmp_path / "log").write_text(events(EXECUTING, f"012 Job was held.\n\t{reason}\n\tCode 13 Subcode 0"))
    assert "[bold]from https://lab:[redacted]@data" in (out := str(condor(tmp_path / "log", *options)))
    assert "hunter2" not in out


def test_a_shadow_log_with_no_job_is_an_answer(condor, tmp_path):
    (tmp_path / "ShadowLog").write_text("12/25/26 19:52:46 Now in new log file /var/log/condor/ShadowLog\n")
    assert condor(tmp_path / "ShadowLog") == "No job is in these logs.\n"
    assert condor(tmp_path / "ShadowLog", "--json")["jobs"] == []


@pytest.mark.parametrize(("job", "message"), [("9.9", "job 9.9 is not in"), ("nine", "is no job id")])
def test_a_wrong_job_is_refused(job, message):
    assert message in rankmedic("condor", *paths("five"), "--job", job, "--json").refusal()
