"""The tasks that read a run, or post it. None is cached, or Prefect would skip a repeated diagnosis or post."""

from collections.abc import Iterator
from contextlib import suppress

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from rankmedic.app.notices import RanksIncomplete
from rankmedic.app.verify import diagnosis_of, verification
from rankmedic.blocks.notification import recipients
from rankmedic.blocks.storage import s3_access
from rankmedic.errors import RankmedicError
from rankmedic.model.report import Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.notify.notifier import Notifier
from rankmedic.storage.folder import Folder
from rankmedic.tasks.artifacts import publish


@task(name="diagnose", cache_policy=NO_CACHE, persist_result=False)
def diagnose(logging_dir: str, spec: str | None = None, storage_block: str | None = None) -> Report:
    """Say which ranks of a logging folder are incomplete, and why. Writes nothing to the folder."""
    options = s3_access(storage_block).storage_options() if storage_block else None
    report = diagnosis_of(logging_dir, spec, options).read()[0]
    get_run_logger().info("%s", phrasing.headline(report))
    return report


@task(name="verify", cache_policy=NO_CACHE)
def verify(logging_dir: str, strict: bool = False, storage_block: str | None = None) -> Report:
    """Audit a logging folder, and return the report. Raises `RanksIncomplete` where `rankmedic verify` exits 1."""
    options = s3_access(storage_block).storage_options() if storage_block else None
    diagnosis = diagnosis_of(logging_dir, None, options)
    report = verification(diagnosis, diagnosis.read()[0], strict=strict)
    get_run_logger().info("%s", phrasing.headline(report))
    if not report.ok:
        publish(report)
        raise RanksIncomplete(report)
    return report


@task(name="notify", cache_policy=NO_CACHE, persist_result=False)
def notify(
    report: Report, slack_block: str | None = None, storage_block: str | None = None, notify_block: str | None = None
) -> bool:
    """Send a report, and return whether it was delivered. A failure is logged, and never fails the flow."""
    try:
        found = recipients(slack_block, notify_block)
        if found is None or not found.timing.wants(report):
            return False
        problem = Notifier(found).send(report, folders=_folders(report, storage_block))
    except RankmedicError as error:
        problem = f"The summary was not sent: {error}"
    if problem:
        get_run_logger().error("%s", problem)
    return problem is None


def _folders(report: Report, storage_block: str | None) -> Iterator[Folder]:
    with suppress(RankmedicError):  # the message goes without its logs
        options = s3_access(storage_block).storage_options() if storage_block else None
        yield from (Folder.open(stage.logging_dir, options) for stage in report.stages if stage.groups)
