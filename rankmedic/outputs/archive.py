"""The report that each run leaves in its journal: as a page to look at, and as a record to send again."""

from collections.abc import Sequence

from rankmedic.diagnosis.view import StageView
from rankmedic.journal.files import encode, load
from rankmedic.model.layout import REPORTS
from rankmedic.model.report import Report
from rankmedic.storage.folder import Folder


def page_name(run: str) -> str:
    return f"{REPORTS}/{run}.html"


def store_report(folder: Folder, run: str, report: Report, views: Sequence[StageView]) -> None:
    from rankmedic.outputs import page

    folder.write(f"{REPORTS}/{run}.json", encode(report))
    folder.write(page_name(run), page.render(report, views).encode())


def stored_report(folder: Folder, run: str) -> Report | None:
    return load(folder, f"{REPORTS}/{run}.json", Report)
