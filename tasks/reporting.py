"""The public tasks. None is cached: with results persisted, Prefect would skip a repeated diagnosis or post."""

from collections.abc import Iterator
from contextlib import suppress

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from rankmedic.app.verify import diagnosis_of
from rankmedic.blocks.slack import slack_settings
from rankmedic.blocks.storage import s3_access
from rankmedic.errors import RankmedicError, describe
from rankmedic.model.report import Report
from rankmedic.outputs import markdown, phrasing
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.storage.folder import Folder
from rankmedic.text.redact import redact


@task(name="diagnose", cache_policy=NO_CACHE, persist_result=False)
def diagnose(logging_dir: str, spec: str | None = None, storage_block: str | None = None) -> Report:
    """Say which ranks of a logging folder are incomplete, and why. Writes nothing to the folder."""
    options = s3_access(storage_block).storage_options() if storage_block else None
    report = diagnosis_of(logging_dir, spec, options).read()[0]
    get_run_logger().info("%s", phrasing.headline(report))
    return report


@task(name="notify", cache_policy=NO_CACHE, persist_result=False)
def notify(report: Report, slack_block: str | None = None, storage_block: str | None = None) -> bool:
    """Post a report to Slack, and return whether it was delivered. A failure is logged, and never fails the flow."""
    try:
        settings = slack_settings(slack_block)
        if settings is None or not settings.wants(report):
            return False
        problem = Notifier(settings).send(report, folders=_folders(report, storage_block))
    except RankmedicError as error:
        problem = str(error)
    if problem:
        get_run_logger().error("Slack did not get the summary: %s", problem)
    return problem is None


def _folders(report: Report, storage_block: str | None) -> Iterator[Folder]:
    with suppress(RankmedicError):  # the message goes without its logs
        options = s3_access(storage_block).storage_options() if storage_block else None
        yield from (Folder.open(stage.logging_dir, options) for stage in report.stages if stage.groups)


def artifact_key(name: str, kind: str) -> str:
    """Prefect takes only lower-case letters, digits and dashes."""
    words = "".join(char if char.isascii() and char.isalnum() else " " for char in name.lower()[:100]).split()
    return "-".join(["rankmedic", *words, kind])


def publish(report: Report) -> None:
    """Leave the report on the flow run's page."""
    try:
        create_markdown_artifact(markdown.render(report), artifact_key(report.name, "report"), "rankmedic's report")
    except Exception as error:
        get_run_logger().error("The report artifact was not saved: %s", redact(describe(error)))
