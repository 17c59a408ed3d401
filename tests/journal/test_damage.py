"""A damaged file in a logging folder stops a run only where going on would be unsafe."""

import shutil
from pathlib import Path

import pytest

import rankmedic
from rankmedic.cli import main
from rankmedic.model.layout import PINS, PLAN
from tests.support.night import Night, documents_of

DAMAGES = {
    "empty": lambda data: b"",
    "cut": lambda data: data[:-20],
    "garbled": lambda data: data[: len(data) // 3] + b"\0\xff" + data[len(data) // 3 :],
}


@pytest.fixture(scope="module")
def failed_once(tmp_path_factory):
    night = Night(tmp_path_factory.mktemp("damage") / "night").script(3, {1: ["bug"]})
    assert night.run().status == 1
    shutil.copytree(night.home, night.home.with_name("copy"))
    return night


@pytest.fixture
def night(failed_once):
    shutil.rmtree(failed_once.home)
    shutil.copytree(failed_once.home.with_name("copy"), failed_once.home)
    failed_once.env = {}
    return failed_once


def damage(night, pattern, how):
    files = list(Path(night.logs).glob(pattern))
    assert files
    for file in files:
        file.write_bytes(DAMAGES[how](file.read_bytes()))


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.system
def test_damaged_events_are_an_alert_until_the_stage_starts_over(night, how):
    damage(night, "rankmedic/events/*", how)
    report = rankmedic.verify(night.logs)
    assert (report.completed, "journal_damaged" in {alert.kind for alert in report.alerts}) == (2, True)
    result = night.run()
    assert (result.status, result.alerts["journal_damaged"]) == (0, False), result.err
    assert night.output() == documents_of(range(3))
    if how == "cut":
        assert night.run("--redo", "all").alerts == {}


@pytest.mark.system
def test_files_that_can_be_rebuilt_are(night):
    for name in ("leases/0123456789abcdef.journal", "probes/00001-01234567.journal"):
        night.write(f"logs0/rankmedic/{name}", b"")
    for pattern in ("executor.json", "rankmedic/receipt_bundles/*", "rankmedic/outcomes/*"):
        damage(night, pattern, "empty")
    stage = rankmedic.diagnose(night.logs).stages[0]
    assert (stage.completed, "executor.json is damaged" in stage.warnings[0]) == (2, True)
    damage(night, PLAN, "cut")
    result = night.run("--history", night.root)
    assert (result.status, result.alerts, night.output()) == (0, {}, documents_of(range(3))), result.err
    assert all(name in result.warnings for name in ("executor.json", "0123456789abcdef.journal"))
    assert "damaged" not in "".join(rankmedic.verify(night.logs).stages[0].warnings).replace("was damaged", "")


def test_a_damaged_receipt_is_an_alert(night):
    shutil.rmtree(f"{night.logs}/rankmedic/receipt_bundles")
    damage(night, "rankmedic/receipts/00000/*", "garbled")
    assert "journal_damaged" in {alert.kind for alert in rankmedic.verify(night.logs).alerts}


@pytest.mark.system
def test_a_damaged_pin_is_refused_with_a_way_out_that_works_and_slack_hears(night, slack):
    night.env["SLACK_WEBHOOK_URL"] = slack.url
    damage(night, f"{PINS}/*", "empty")
    assert main(["diagnose", night.logs]) == 1
    assert "delete it and run again with --redo all" in night.run().refusal()
    assert "is damaged" in str(slack.messages)
    shutil.rmtree(f"{night.logs}/{PINS}")
    assert (night.run("--redo", "all").status, night.output()) == (0, documents_of(range(3)))
