"""The report that each run leaves in its journal: as a page to look at, and as a record to send again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from glob import has_magic
from itertools import takewhile

from rankmedic.diagnosis.view import StageView
from rankmedic.errors import StorageError
from rankmedic.journal.files import encode, load, load_if_whole
from rankmedic.journal.store import new_run_id
from rankmedic.model.layout import REFUSALS, REPORTS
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


def report_of_earlier_night(folder: Folder, night: str | None) -> Report | None:
    """Return the latest report in a logging folder that is of another date, if one can be read."""
    with suppress(StorageError):
        for name in sorted(folder.files(REPORTS), reverse=True):
            report = load_if_whole(folder, f"{REPORTS}/{name}", Report) if name.endswith(".json") else None
            if report and report.night != night:
                return report
    return None


def store_refusal(root: Folder, report: Report) -> None:
    """Keep the report of a night that could not start, and so has no logging folder to keep it in."""
    _above_any_glob(root).write(f"{REFUSALS}/{new_run_id()}.json", encode(report))


def stored_refusals(root: Folder) -> dict[str, Report]:
    """Return those reports by their run ids, which sort by time."""
    folder, found = _above_any_glob(root), {}
    for name in sorted(folder.files(REFUSALS)):
        if report := load_if_whole(folder, f"{REFUSALS}/{name}", Report):
            found[name.removesuffix(".json")] = report
    return found


def _above_any_glob(root: Folder) -> Folder:
    return replace(root, root="/".join(takewhile(lambda part: not has_magic(part), root.root.split("/"))))
