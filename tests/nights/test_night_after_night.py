import json
import os
import shutil

import pytest

from rankmedic.demo.receiver import as_plain_text
from tests.support.night import finish, start
from tests.support.servers import until

NOTING = ("--output", "out/{name}", "--", "sh", "-c", 'echo "$1" >> ran; cp "$1" "$2"', "sh", "{input}", "{output}")

GAPS = ["2026-01-03", "2026-01-05"]  # between the runs, and after the last


def ran(each):
    names = sorted(line.rpartition("/")[2] for line in (each.home / "ran").read_text().split())
    (each.home / "ran").write_text("")
    return names


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.system
def test_a_complete_folder_runs_what_is_new_and_nothing_else(each, batch):
    def run(*new):
        for name in new:
            each.add(f"in/{name}", os.urandom(8))
        result = each("--inputs", "in/*", "--batch", batch, *NOTING)
        assert (result.status, result.alerts, result.warnings, result.stage["verified"]) == (0, {}, "", True)
        return ran(each)

    assert run(*"bdf") == ["b", "d", "f"]
    assert run(*"ace") == ["a", "c", "e"]
    assert run() == []
    assert run(*"dg") == ["d", "g"]
    assert each.files() == each.files("in")
    assert len(each.other("manifest", "logs").out.split()) == 7


@pytest.mark.system
def test_a_grown_list_raises_no_alert_and_a_changed_command_does(each):
    each.add("in/a").add("in/b").add("list", b"in/b\n")("--inputs-from", "list", *NOTING)
    grown = each.add("list", b"in/a\nin/b\n")("--inputs-from", "list", *NOTING)
    assert (grown.status, grown.alerts, grown.warnings, ran(each)) == (0, {}, "", ["a", "b"])
    changed = each("--inputs-from", "list", *NOTING, "more")
    assert (changed.alerts, ran(each)) == ({"setup_changed": False}, [])


def test_late_input_is_waited_for_and_slack_hears_once(each, slack):
    each.env["SLACK_WEBHOOK_URL"] = slack.url
    waits = ["--scheduled-date=2026-01-05", "--wait-for=in/{scheduled_date}/_SUCCESS"]
    process = each.add("in/2026-01-05/a").start(*waits, "--inputs", "in/{scheduled_date}/*", *NOTING)
    until(lambda: slack.messages)
    each.add("in/2026-01-05/b").add("in/2026-01-05/_SUCCESS")
    assert (finish(process).status, ran(each)) == (0, ["a", "b"])
    late, summary = (message["text"] for message in slack.messages)
    assert "is waiting for late input" in late
    assert f"(2026-01-05, {each.home}/logs)" in summary


def test_input_that_never_comes_fails_the_night(each, slack):
    each.env["SLACK_WEBHOOK_URL"] = slack.url
    result = each("--wait-for=in/*", "--wait-timeout=0.5", "--inputs", "in/*", *NOTING)
    assert (result.status, "nothing matched in/* within" in result.err.splitlines()[-1]) == (2, True)
    assert "the input did not come" in as_plain_text(slack.messages[-1])


def dated(each, dates, program="cp", *options):
    folders = ["logs/{scheduled_date}", "--inputs=in/{scheduled_date}/*", "--output=out/{scheduled_date}/{name}"]
    words = [*folders, "--json", "--scheduled-date", dates, *options, "--", *program.split("|"), "{input}", "{output}"]
    return finish(start("each", *words, env=each.env, cwd=each.home))


def test_a_backfill_skips_complete_nights_goes_on_after_a_failure_and_sends_one_summary(each, slack):
    for number in (1, 2, 4):
        each.add(f"in/2026-01-0{number}/a")
    dated(each, "2026-01-02")
    each.env["SLACK_WEBHOOK_URL"] = slack.url
    result = dated(each, "2026-01-01..2026-01-04")
    assert [(night["outcome"], night["is_skipped"]) for night in result.json["nights"]] == [
        ("complete", False),
        ("complete", True),
        ("incomplete", False),
        ("complete", False),
    ]
    (message,) = slack.messages
    assert (result.status, len(each.files())) == (1, 3)
    assert "3 of 4 nights complete (1 already), 2026-01-03 failed. Action needed." in message["text"]
    assert each.other("history", "logs", "--json", "--html=nights.html").json["missing_dates"][:2] == GAPS
    assert "2026-01-03: no run" in (each.home / "nights.html").read_text()
    each.add("in/2026-01-03/a")
    assert (each.other(*result.json["command"].replace("'", "").split()[1:]).status, len(each.files())) == (0, 4)


def test_a_backfill_whose_nights_share_a_folder_is_not_green(each):
    result = each.add("in/a")("--scheduled-date=2026-01-01..2026-01-03", "--inputs", "in/*", *NOTING)
    assert (result.status, result.json["outcome"]) == (2, "incomplete")
    assert "have the same logging folder" in result.err


@pytest.mark.parametrize("text", ["2026-01-05..2026-01-01", "2026-01-05...2026-01-06", "yesterday"])
def test_bad_dates_are_named(each, text):
    assert text in each(f"--scheduled-date={text}", "--tasks=1", "--", "true").refusal()


@pytest.mark.system
def test_a_failure_is_new_or_known_by_its_error_and_the_first_good_night_says_so(each, slack):
    each.env |= {"SLACK_WEBHOOK_URL": slack.url, "SLACK_WHEN": "failure"}
    good = "import shutil, sys; shutil.copy(*sys.argv[1:])"
    for number, code in enumerate(["dict()['a']", "dict()['a']", "dict()['a']", "''.b", good, good], 1):
        each.add(f"in/2026-01-0{number}/a")
        dated(each, f"2026-01-0{number}", f"{shutil.which('python3')}|-c|{code}", "--history=logs")
    texts = [message["text"] for message in slack.messages]
    assert len(texts) == 5
    assert "1 failed (third night in a row)" in texts[2]
    assert "1 failed (new)" in texts[3]
    assert "seen" not in json.dumps(slack.messages[3])
    assert "the first good night after a bad one" in texts[4]


def test_nights_are_in_the_order_of_their_dates_and_one_that_a_person_mended_has_not_recovered(each):
    def night(day, program):
        return each.other("each", f"logs/{day}", "--tasks=1", "--history=logs", "--", "sh", "-c", program)

    night("2026-01-04", "true"), night("2026-01-02", "true"), night("2026-01-01", "./mended")
    each.add("mended", b"#!/bin/sh\n")
    (each.home / "mended").chmod(0o755)
    assert ", after an earlier run had failed" in night("2026-01-01", "./mended").out
    listed = each.other("history", "logs", "--json", "--html=nights.html").json
    assert [row["logging_dir"][-1] for row in listed["results"]] == list("124")
    assert listed["missing_dates"][:2] == GAPS
    assert ", recovered" not in (each.home / "nights.html").read_text()
