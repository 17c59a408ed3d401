"""The notifiers other than Slack: e-mail on a real server, and stand-ins for the services that speak HTTP."""

import json
import sys

import pytest
from apprise import Apprise

from rankmedic.model.report import Outcome, Report
from rankmedic.outputs.notify.letter import Letter, Markup, Severity, letter_of
from rankmedic.outputs.notify.services import format_of
from tests.support.mail import mail_server
from tests.support.night import rankmedic

HOSTILE = "<img src=x> @everyone <@123> [click](http://evil.example) ``` <!here>"
FAILING = "--tasks=1", "--max-retries=0", "--", "sh", "-c", f"echo 'Error: {HOSTILE}' >&2; exit 3"
TOKEN = "t0ken4bcd3fgh1jklmn0p"
SERVICES = {
    "discord": f"discord://{'1' * 18}/{'a' * 64}",
    "teams": "workflow://example.invalid/abc123/def456",
    "pagerduty": "pagerduty://integration@apikey",
    "telegram": "tgram://123456789:abcdefg_hijklmnop/100",
    "sms": "twilio://AC" + "a" * 32 + ":" + "b" * 32 + "@15551234567/15557654321",
}


def test_a_failed_night_reaches_mail_a_webhook_and_slack_as_text(each, slack):
    with mail_server() as (url, mails):
        webhook = slack.origin.replace("http", "json")
        each.env = {"RANKMEDIC_NOTIFY_URL": f"{url}  {webhook}/{TOKEN}", "SLACK_WEBHOOK_URL": slack.url}
        result = each(*FAILING)
    (mail,), (posted, in_slack) = mails, slack.messages
    page = mail.get_body(("html",)).get_content()
    assert mail["Subject"] == posted["title"] == "sh: 0 of 1 rank complete, 1 failed. Action needed."
    assert ("&lt;img src=x&gt;" in page, "<img" in page) == (True, False)
    assert "To resume: rankmedic each logs" in page
    assert posted["type"] == "failure"
    assert not any(markup in posted["message"] for markup in ("@everyone", "<@123", "](http", "```", "<!here"))
    assert ("blocks" in in_slack, result.json["warnings"]) == (True, [])


def test_when_holds_without_slack_and_a_refusal_is_sent_too(each, slack):
    each.env = {"RANKMEDIC_NOTIFY_URL": slack.origin.replace("http", "json"), "SLACK_WHEN": "failure"}
    assert (each("--tasks=1", "--", "true").status, slack.messages) == (0, [])
    assert each("--wait-for=absent.txt", "--wait-timeout=0", "--tasks=1", "--", "true").status == 2
    (message,) = slack.messages
    assert ("could not start" in message["title"], "absent.txt" in message["message"]) == (True, True)


def test_a_notifier_that_fails_is_a_warning_without_its_url_and_keeps_no_other_waiting(each, slack):
    each.env = {"RANKMEDIC_NOTIFY_URL": f"json://127.0.0.1:1/{TOKEN}", "SLACK_WEBHOOK_URL": slack.url}
    result = each("--tasks=1", "--", "sh", "-c", 'echo "$RANKMEDIC_NOTIFY_URL"')
    assert (result.status, len(slack.messages)) == (0, 1)
    assert "JSON did not get the summary" in result.json["warnings"][0]
    assert TOKEN.encode() not in (result.out + result.err).encode() + b"".join(each.files("logs").values())


def test_a_url_that_apprise_cannot_use_is_refused_at_the_start_and_slack_is_told(each, slack):
    each.env = {"RANKMEDIC_NOTIFY_URL": f"nosuch://{TOKEN}", "SLACK_WEBHOOK_URL": slack.url}
    refusal = each("--tasks=1", "--", "true").refusal()
    assert ("URL 1 of RANKMEDIC_NOTIFY_URL" in refusal, TOKEN in refusal) == (True, False)
    assert "could not start" in slack.messages[0]["text"]


@pytest.mark.parametrize("service", SERVICES)
def test_a_letter_fits_each_service_and_keeps_its_headline_and_the_way_to_resume(service):
    form = format_of(Apprise(SERVICES[service]))
    lines = [f"{number} {HOSTILE} & more" for number in range(2000)]
    title, body = Letter("night: 3 failed.", lines, ["To resume: rankmedic run p.py"], Severity.FAILURE).title_and_body(
        form
    )
    assert len(title) <= form.title_limit
    assert len(title) + len(body) <= form.body_limit
    assert "night: 3 failed." in title + body
    assert "To resume: rankmedic run p.py" in body
    assert "<img" not in body
    assert form.markup is Markup.HTML or "@everyone" not in body


def test_a_notice_is_no_failure():
    running = Report(name="night", outcome=Outcome.RUNNING, stages=(), stopped_because="is waiting for late input")
    assert letter_of(running).severity is Severity.INFO


@pytest.mark.system
def test_any_notification_block_gets_the_report(each, slack, tmp_path):
    each.env = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_SERVER_EPHEMERAL_ENABLED": "true"}
    save = f"""
from rankmedic.flows.server import prefect_server
from prefect.blocks.notifications import CustomWebhookNotificationBlock, MattermostWebhook
with prefect_server():
    body = {{"subject": "{{{{subject}}}}", "body": "{{{{body}}}}"}}
    CustomWebhookNotificationBlock(name="hook", url="{slack.origin}/hook", json_data=body).save("hook")
    MattermostWebhook(hostname="127.0.0.1", port={slack.origin.rpartition(":")[2]}, token="{TOKEN}").save("chat")
"""
    saved = rankmedic(command=[sys.executable, "-c", save], env=each.env)
    assert saved.status == 0, saved.err
    result = each("--notify-block=hook", "--prefect", *FAILING)
    assert result.json["warnings"] == []
    assert slack.messages[0]["subject"] == "sh: 0 of 1 rank complete, 1 failed. Action needed."
    assert "--notify-block hook" in slack.messages[0]["body"]

    assert each.other("diagnose", "logs", "--notify-block=chat").status == 1
    assert ("1 failed" in json.dumps(slack.messages[1]), "@everyone" in slack.messages[1]["text"]) == (True, False)

    refused = each("--notify-block=absent", "--prefect", *FAILING)
    assert refused.status == 2
    assert "no block named absent" in refused.err.splitlines()[-1]
