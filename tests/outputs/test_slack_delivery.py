"""The real slack-sdk, over HTTP."""

import time

import pytest

from rankmedic.cli import main
from rankmedic.demo.receiver import as_plain_text
from rankmedic.outputs.slack import client
from rankmedic.outputs.slack.poster import SlackPoster
from rankmedic.outputs.slack.settings import SlackSettings
from tests.support.night import CANARY, finish, rankmedic
from tests.support.servers import until
from tests.support.slack import SlackApi


@pytest.fixture
def bot():
    with SlackApi() as api:
        yield api


@pytest.mark.system
def test_a_bot_keeps_one_message_across_supervisors_and_a_failure_still_notifies(night, bot):
    night.script(3, {0: ["gate"], 1: "bug"}, workers=1).env = bot.env | {"SLACK_MENTION": "U0ONCALL"}
    process = night.start()
    night.await_attempt(0)
    until(lambda: night.ledger().runs and all(log.posted for log in night.ledger().runs.values()))
    assert "still running" in bot.roots[0]["text"]
    assert "U0ONCALL" not in bot.roots[0]["text"]
    process.kill()
    process.wait()
    assert night.run().status == 1

    (root,) = bot.roots
    assert "KeyError: 'language'" in as_plain_text(root)
    alert, details = (message for message in bot.messages if message.get("thread_ts") == root["ts"])
    assert alert["reply_broadcast"]
    assert "<@U0ONCALL>" in alert["text"]
    assert "part-001.jsonl" in as_plain_text(details)
    assert bot.shared == [root["ts"]]
    assert "KeyError: 'language'" in bot.files["rank1-CODE_BUG.log"]
    assert CANARY not in bot.files["rank1-CODE_BUG.log"]


@pytest.mark.system
@pytest.mark.parametrize(("when", "messages"), [("trouble", 1), ("failure", 0)])
def test_when_to_post_on_a_night_that_healed(night, bot, when, messages):
    night.script(1, {0: ["reset"]}).env = bot.env | {"SLACK_WHEN": when}
    night.run()
    assert (len(bot.roots), bot.edits) == (messages, [])


def test_a_late_run_sends_one_notice_and_goes_on(night, slack):
    night.script(1, {0: "gate"}).env = {"SLACK_WEBHOOK_URL": slack.url, "SLACK_LATE_AFTER": "1s"}
    process = night.start()
    assert "The run is late" in until(lambda: slack.messages)[0]["text"]
    night.open_gate()
    assert finish(process).status == 0
    assert len(slack.messages) == 2


@pytest.mark.system
def test_a_refused_message_goes_short_and_an_undelivered_one_is_sent_again(night, slack):
    night.script(1, {0: "bug"}).env = {"SLACK_WEBHOOK_URL": slack.url}
    slack.refusals.append((403, "action_prohibited", {}))
    assert "slack resend" in night.run().json["warnings"][0]
    slack.refusals.append((400, "invalid_blocks", {}))
    assert "Sent the summary" in rankmedic("slack", "resend", night.logs, env=night.env).out
    assert "No summary is undelivered" in rankmedic("slack", "resend", night.logs, env=night.env).out
    (message,) = slack.messages
    assert "blocks" not in message
    assert "CODE_BUG: rank 0" in message["text"]
    assert night.diagnose().groups == {"CODE_BUG": [0]}


@pytest.mark.parametrize(
    ("errors", "status", "words"),
    [
        ({}, 0, "Posted a test message and a file"),
        ({"chat.postMessage": "channel_not_found"}, 2, "no such channel"),
        ({"chat.postMessage": "not_in_channel"}, 2, "/invite"),
        ({"files.getUploadURLExternal": "missing_scope"}, 2, "files:write"),
    ],
)
def test_the_test_command_names_the_cause(bot, monkeypatch, capsys, errors, status, words):
    bot.errors = errors
    for name, value in bot.env.items():
        monkeypatch.setenv(name, value)
    assert main(["slack", "test"]) == status
    assert words in "".join(capsys.readouterr())


def test_a_webhooks_url_is_in_no_error(slack):
    slack.refusals.append((404, f"no_service at {slack.url}", {}))
    for url in (slack.url, slack.url.replace("http://", "htp:/ ")):
        assert "not-a-real-secret" not in rankmedic("slack", "test", env={"SLACK_WEBHOOK_URL": url}).refusal()


def test_a_web_page_is_no_delivery(slack, monkeypatch, capsys):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", slack.url)
    slack.refusals.extend([(302, "", {"Location": f"{slack.origin}/docs"}), (200, "<!DOCTYPE html><p>Webhooks", {})])
    assert main(["slack", "test"]) == 2
    assert "web page" in capsys.readouterr().err


def test_a_message_whose_answer_is_late_is_not_posted_again(slack, monkeypatch):
    answer = slack.answer
    monkeypatch.setattr(client, "REQUEST_SECONDS", 0.2)
    monkeypatch.setattr(slack, "answer", lambda *request: (answer(*request), time.sleep(1))[0])
    assert "may have arrived" in SlackPoster(SlackSettings(webhook_url=slack.url)).test()
    assert len(slack.messages) == 1
