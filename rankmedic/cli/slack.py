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
from rankmedic.outputs.notify.notifier import Notifier
from rankmedic.outputs.notify.recipients import Recipients, recipients_from_environment
from rankmedic.outputs.terminal import line, show
from rankmedic.outputs.timing import Remark
from rankmedic.storage.folder import Folder


def test(arguments: Namespace) -> int:
    recipients = _recipients(arguments)
    if error := Notifier(recipients).test():
        raise RankmedicError(error)
    has_file = recipients.slack and recipients.slack.uses_bot
    show([line(f"Posted a test message{' and a file' if has_file else ''}.")])
    return 0


def resend(arguments: Namespace) -> int:
    recipients, sent = _recipients(arguments), 0
    _, folders = open_stages(arguments.logging_dir, storage_options(arguments.storage_block))
    for folder in folders:
        ledger = read_ledger(folder)
        for run in ledger.latest_runs().values():
            log = ledger.runs[run]
            is_due = arguments.again or (log.last_summary and not log.is_summarised)
            if not is_due or (report := stored_report(folder, run)) is None:
                continue
            remark = Remark(f"The summary of run {run}, sent again.")
            if error := Notifier(recipients).send(report, remark, folders):
                raise RankmedicError(error)
            journal = Journal(folder, ledger, run)
            journal.record(Sent(summary=log.last_summary or "resent"))
            journal.flush()
            show([line(f"Sent the summary of {report.name}, run {run}.")])
            sent += 1
    if not sent:
        show([line("No stored summary is there." if arguments.again else "No summary is undelivered; see --again.")])
    return 0


def post(report: Report, folders: list[Folder], arguments: Namespace) -> Report:
    """Return the report, with a warning if someone did not get it."""
    notifier = Notifier(_recipients(arguments))
    error = notifier.send(report, folders=folders) if notifier.wants(report) else None
    return replace(report, warnings=(*report.warnings, error)) if error else report


def _recipients(arguments: Namespace) -> Recipients:
    if arguments.slack_block or arguments.notify_block:
        with prefect_api():
            from rankmedic.blocks.notification import recipients

            found = recipients(arguments.slack_block, arguments.notify_block)
    else:
        found = recipients_from_environment()
    if found is None:
        raise RankmedicError(
            "set SLACK_WEBHOOK_URL, SLACK_BOT_TOKEN with SLACK_CHANNEL, or RANKMEDIC_NOTIFY_URL, or give "
            "--slack-block or --notify-block"
        )
    return found
