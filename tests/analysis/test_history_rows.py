"""Every date has a row in the history, and the row is true."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from rankmedic.analysis.history.nights import list_nights
from rankmedic.model.history import Standing
from rankmedic.model.report import Outcome, Report
from tests.support.night import finish
from tests.support.servers import until

TODAY = datetime.now(UTC).date()
COPY = "--output=out/{scheduled_date}/{name}", "--", "cp", "{input}", "{output}"


def day(ago):
    return str(TODAY - timedelta(ago))


@pytest.fixture
def nights(each):
    def run(ago, *words, files=8):
        for number in range(files):
            each.add(f"in/{day(ago)}/{number}.txt")
        each.logs = f"logs/{day(ago)}"
        return each(f"--scheduled-date={day(ago)}", "--history=logs", f"--inputs=in/{day(ago)}/*", *words)

    return run


def history(each, root="logs"):
    return each.other("history", root, "--json").json


def test_refused_missing_and_unusual_nights_of_a_command(each, nights):
    for ago in (9, 8):
        assert nights(ago, *COPY).status == 0
    assert nights(7, "--wait-for=late/*", "--wait-timeout=0", *COPY).status == 2
    small = nights(5, *COPY, files=2)
    assert (small.alerts, small.json["follows_a_bad_night"]) == ({"volume": False}, True)
    assert nights(5, "--redo=77", *COPY, files=0).status == 2
    assert nights(5, *COPY, files=0).json["is_idle"]

    found = history(each)
    assert [(row["date"], row["result"]) for row in found["results"]] == [
        (day(9), "Complete"),
        (day(8), "Complete"),
        (day(7), "Did not start"),
        (day(5), "Complete, with alerts"),
    ]
    assert "the input did not come" in found["results"][2]["reasons"][0]
    assert found["results"][3]["seconds"] == small.json["seconds"]
    assert found["missing_dates"][:4] == [day(6), day(4), day(3), day(2)]
    assert found["nights"][-1]["usual"] == small.stage["usual_files"] == {"read": 8, "written": 8}

    text = each.other("history", "logs", "--html=nights.html").out
    page = (each.home / "nights.html").read_text()
    assert f"Nothing has run since {day(5)}" in text
    assert page.index("<table>") < page.index("<svg")
    assert re.search(f"<td>{day(6)}</td>\\s*<td[^>]*><span[^>]*>No run", page)
    assert "Core time, up to" in page


def test_a_refusal_goes_to_the_state_folder_if_there_is_no_history(each):
    each.add("in/a.txt")
    options = "--only-new=state", "--inputs=in/*"
    each.logs = "logs/first"
    assert each(*options, f"--scheduled-date={day(1)}", *COPY).status == 0
    each.logs = "logs/second"
    assert each(*options, f"--scheduled-date={day(0)}", "--output=out/{nothing}", "--", "true").status == 2
    for root in ("logs", "state"):
        assert [row["outcome"] for row in history(each, root)["results"]] == ["complete", "refused"]


def test_a_running_night_is_not_bad_and_one_whose_supervisor_died_is(each):
    each.logs = "logs/tonight"
    process = each.start("--tasks=1", "--", "sh", "-c", "touch begun; sleep 60")
    until((each.home / "begun").exists)
    assert [row["result"] for row in history(each)["results"]] == ["Running"]
    assert "0 of 1 night were bad" in each.other("history", "logs").out
    process.kill()
    finish(process)
    assert [row["result"] for row in history(each)["results"]] == ["No report"]


def test_a_dropped_input_shows_in_its_row_and_on_its_rank(each, nights):
    failing = "--output=out/{name}", "--", "sh", "-c", "case $1 in */3.txt) gzip -d < $1;; esac && cp $1 $2", "-"
    result = nights(0, *failing, "{input}", "{output}")
    resumed = each.shell(result.stage["groups"][0]["leave_out"])
    assert resumed.status == 0, resumed.err
    (row,) = history(each)["results"]
    assert (row["result"], row["reasons"][0]) == ("Complete, input dropped", "Left out with --drop-input: 3.txt.")
    page = (each.home / row["page"]).read_text()
    (data,) = json.loads(re.search(r'id="data">(.*?)</script>', page, re.S)[1])
    assert data["dropped"] == {"3": ["3.txt"]}


@pytest.mark.parametrize(("hours", "missing"), [(4, []), (6, ["2026-03-03"]), (30, ["2026-03-03", "2026-03-04"])])
def test_a_date_is_missing_three_hours_after_its_usual_start(hours, missing):
    refusals = {
        f"202603{number:02d}T020000Z-0": Report(
            name="p", outcome=Outcome.STOPPED, stages=(), night=f"2026-03-{number:02d}"
        )
        for number in (1, 2)
    }
    now = datetime(2026, 3, 3, tzinfo=UTC).timestamp() + hours * 3600
    assert [night.date for night in list_nights([], refusals, now) if night.standing is Standing.MISSING] == missing


def test_an_allowed_failure_counts_as_retried_and_alerts_only_on_its_first_night(each):
    each.add("list", b"good\nbad\n")
    words = "--inputs-from=list", "--allow-failures=1", "--output=out/{input}", "--stdout"
    command = "--", "sh", "-c", '[ $1 = good ] && echo fine || { echo "odd thing" >&2; exit 3; }', "-", "{input}"
    assert each(*words, f"--scheduled-date={day(2)}", *command).alerts == {"inputs_failed": False}
    assert [(kind["retried"], kind["recovered"]) for kind in history(each)["kinds"]] == [(1, 0)]
    assert "odd thing" in each.other("logs", "logs", "bad").out
    for ago in (1, 0):
        later = each(*words, f"--scheduled-date={day(ago)}", *command)
        assert (later.alerts, [alert["kind"] for alert in later.json["known_alerts"]]) == ({}, ["inputs_failed"])


def test_a_repair_that_the_user_has_asked_for_raises_no_alert(each, nights):
    for ago in (3, 2):
        nights(ago, *COPY, files=2)
    assert nights(1, "--drop-input=1.txt", *COPY, files=2).alerts == {}

    search = "--output=found/{name}", "--stdout", "--", "grep", "-v", "1.txt", "{input}"
    assert nights(0, *search, files=2).status == 1
    each.add(f"in/{day(0)}/1.txt", b"mended")
    assert nights(0, *search, files=0).alerts == {}
