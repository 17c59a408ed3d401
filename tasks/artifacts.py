"""What a report leaves on a flow run's page."""

from itertools import islice

from prefect import get_run_logger
from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact

from rankmedic.errors import describe
from rankmedic.model.report import Report
from rankmedic.outputs import markdown
from rankmedic.tasks.pacing import pace
from rankmedic.text.redact import redact

MAX_TABLE_ROWS = 1000


def artifact_key(name: str, kind: str) -> str:
    """Prefect takes only lower-case letters, digits and dashes."""
    words = "".join(char if char.isascii() and char.isalnum() else " " for char in name.lower()[:100]).split()
    return "-".join(["rankmedic", *words, kind])


def publish(report: Report) -> None:
    rows = (
        {"logging_dir": stage.logging_dir, "rank": rank, "cause": group.phrase, "error": group.line}
        for stage in report.stages
        for group in stage.groups
        for rank in group.task_ids or group.ranks
    )
    try:
        pace.wait()
        create_markdown_artifact(markdown.render(report), artifact_key(report.name, "report"), "rankmedic's report")
        if table := list(islice(rows, MAX_TABLE_ROWS)):
            which = f"The first {MAX_TABLE_ROWS:,} failed ranks" if next(rows, None) else "The failed ranks"
            pace.wait()
            create_table_artifact(table, artifact_key(report.name, "failed-ranks"), which)
        if report.stages and (manifest := report.stages[-1].manifest):
            pace.wait()
            create_link_artifact(manifest, None, artifact_key(report.name, "manifest"), "The manifest of the output")
    except Exception as error:
        get_run_logger().error("An artifact was not saved: %s", redact(describe(error)))
