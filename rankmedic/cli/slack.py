"""`rankmedic slack`."""

from argparse import Namespace
from dataclasses import replace

from rankmedic.cli.prefect import prefect_api, storage_options
from rankmedic.diagnosis.stages import open_stages
from rankmedic.errors import RankmedicError
from rankmedic.journal.store import Journal, read_ledger
from rankmedic.model.events import Sent
from rankmedic.model.report import Report
from rankmedic.outputs.archive import stored_report
from rankmedic.outputs.slack.message import Remark
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.outputs.terminal import line, show
from rankmedic.storage.folder import Folder


def test(arguments: Namespace) -> int:
    settings = _settings(arguments.slack_block)
    if error := Notifier(settings).test():
        raise RankmedicError(f"Slack refused the test: {error}")
    show([line(f"Posted a test message{' and a file' if settings.uses_bot else ''}.")])
    return 0


def resend(arguments: Namespace) -> int:
    settings, sent = _settings(arguments.slack_block), 0
    _, folders = open_stages(arguments.logging_dir, storage_options(arguments.storage_block))
    for folder in folders:
        ledger = read_ledger(folder)
        for run in ledger.latest_runs().values():
            log = ledger.runs[run]
            is_due = arguments.again or (log.last_summary and not log.is_summarised)
            if not is_due or (report := stored_report(folder, run)) is None:
                continue
            remark = Remark(f"The summary of run {run}, sent again.")
            if error := Notifier(settings).send(report, remark, folders):
                raise RankmedicError(f"Slack did not get the summary: {error}")
            journal = Journal(folder, ledger, run)
            journal.record(Sent(summary=log.last_summary or "resent"))
            journal.flush()
            show([line(f"Sent the summary of {report.name}, run {run}.")])
            sent += 1
    if not sent:
        show([line("No stored summary is there." if arguments.again else "No summary is undelivered; see --again.")])
    return 0


def post(report: Report, folders: list[Folder], block: str | None) -> Report:
    """Returns the report, with a warning if Slack did not get it."""
    settings = _settings(block)
    error = settings.wants(report) and Notifier(settings).send(report, folders=folders)
    return replace(report, warnings=(*report.warnings, f"Slack did not get the summary: {error}")) if error else report


def _settings(block: str | None) -> SlackSettings:
    if block is None:
        settings = SlackSettings.from_environment()
    else:
        with prefect_api():
            from rankmedic.blocks.slack import slack_settings

            settings = slack_settings(block)
    if settings is None:
        raise RankmedicError("set SLACK_WEBHOOK_URL, or SLACK_BOT_TOKEN with SLACK_CHANNEL, or give --slack-block")
    return settings
