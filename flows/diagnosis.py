"""The flow that only diagnoses."""

from dataclasses import replace

from prefect import flow

from rankmedic.app.notices import RanksIncomplete
from rankmedic.errors import RankmedicError
from rankmedic.flows.silent_runs import send_one_line
from rankmedic.model.report import Report
from rankmedic.tasks.artifacts import publish
from rankmedic.tasks.flow_runs import date_of, link_to, top_flow_run
from rankmedic.tasks.reporting import diagnose, notify


@flow(name="diagnose-run", persist_result=False)
def diagnose_run(
    logging_dir: str,
    spec: str | None = None,
    slack_block: str | None = None,
    storage_block: str | None = None,
    fail_if_incomplete: bool = False,
    timezone: str = "UTC",
    notify_block: str | None = None,
) -> Report:
    """Diagnose an existing logging folder, post the summary, and leave the report as an artifact. Writes nothing.

    Args:
        logging_dir: A logging folder, a parent of several, or a glob. `{scheduled_date}` in it becomes the run's date.
        spec: A spec file whose entries go before the built-in ones.
        slack_block: The name of a Slack block. Without one, the SLACK_* variables count.
        storage_block: The name of an S3 block. Without one, the AWS_* variables count.
        fail_if_incomplete: End Failed when some rank is incomplete.
        timezone: The time zone of the date.
        notify_block: The name of any of Prefect's notification blocks.
    """
    top = top_flow_run()
    day, link = date_of(top, timezone), link_to(top)
    logging_dir = logging_dir.replace("{scheduled_date}", day.isoformat())
    try:
        report = replace(diagnose(logging_dir, spec, storage_block), link=link)
    except RankmedicError as error:  # a night that left no folder is worth a message too
        parameters = {"name": logging_dir, "slack_block": slack_block, "notify_block": notify_block}
        send_one_line(parameters, "could not be diagnosed", link, str(error))
        raise
    publish(report)
    notify(report, slack_block, storage_block, notify_block)
    if fail_if_incomplete and not report.ok:
        raise RanksIncomplete(report)
    return report
