"""`rankmedic history`."""

import posixpath
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from urllib.parse import quote

from rich import box
from rich.console import Console
from rich.table import Table

from rankmedic.analysis.history.learning import Record
from rankmedic.analysis.history.load import load_history
from rankmedic.analysis.history.nights import LastRun, last_runs, missing_dates
from rankmedic.analysis.history.volume import Night
from rankmedic.cli.output import print_json
from rankmedic.cli.prefect import storage_options
from rankmedic.diagnosis.stages import open_stages
from rankmedic.model.receipts import Documents
from rankmedic.outputs.page.nights import Row, render, summary
from rankmedic.outputs.terminal import line, show
from rankmedic.storage.folder import Folder
from rankmedic.text.redact import redact
from rankmedic.text.words import change, count, duration, shared_folder, some

_VARIANTS = 10
_NIGHTS = 30


def history(arguments: Namespace) -> int:
    root, stages = open_stages(arguments.root, storage_options(arguments.storage_block), nested=True)
    found, runs = load_history(stages), last_runs(stages)
    page = Folder.open(arguments.html) if arguments.html else None
    rows, missing = _rows(runs, page, found.unusual_nights()), missing_dates(runs)
    if page:
        page.write("", render(redact(root.url.rpartition("/")[2]), rows, missing).encode())
    kinds, variants = (sorted(each.values(), key=lambda r: -r.failed) for each in (found.kinds, found.variants))
    nights = list(found.with_usual_documents())
    if arguments.json:
        failures = {"kinds": list(map(_as_json, kinds)), "variants": list(map(_as_json, variants))}
        counts = [asdict(night) | {"usual": asdict(usual)} for night, usual in nights]
        results = {"results": list(map(_result_as_json, runs)), "missing_dates": missing}
        print_json({"runs": found.nights, **failures, "nights": counts, **results})
        return 0
    headline = f"{count(len(rows), 'supervised night')}, with {count(len(kinds), 'kind')} of failure."
    show([line(headline, "bold")])
    if rows:
        Console().print(_results(rows[-_NIGHTS:]))
        reasons = (line(f"  {row.name}: {reason:.300}") for row in rows[-_NIGHTS:] for reason in row.reasons[:3])
        show([line(f"\n{summary(rows)}"), *reasons])
    if missing:
        show([line(f"\nNo run for: {some(missing[::-1], _NIGHTS)}.", "yellow")])
    if nights:
        print()
        Console().print(_documents(nights[-_NIGHTS:]))
    if not kinds:
        return 0
    table = Table("Kind", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("Ranks", "Recovered", "95% interval", "Retries", "Time"):
        table.add_column(heading, justify="right", no_wrap=True)
    for kind in kinds:
        tried = [f"{kind.recovered:,} of {kind.retried:,}", f"{kind.low:.0%} to {kind.high:.0%}"]
        cost = [f"{kind.mean_retries:.1f}", duration(kind.mean_seconds or 0)] if kind.recovered else []
        table.add_row(line(kind.phrase), f"{kind.failed:,}", *(tried if kind.retried else ["not retried"]), *cost)
    Console().print(table)
    notes = [line("\nRetries and time are the means for a rank that recovered.")]
    if fatal := [kind.phrase for kind in kinds if kind.always_fatal]:
        notes.append(line(f"Always fatal: {some(fatal, 30)}."))
    if variants:
        notes.append(line("\nFailures of unknown cause, whose retries are set by this history:", "bold"))
        notes += [line(f"  {each.line[:160]}: {each.describe()}") for each in variants[:_VARIANTS]]
    show(notes)
    return 0


def _rows(runs: Sequence[LastRun], page: Folder | None, unusual: Mapping[str, list[str]]) -> list[Row]:
    folders = list(map(_folder_of, runs))
    if len(set(folders)) < len(folders):
        folders = [each.logging_dir for each in runs]
    shared = shared_folder(folders)
    return [
        Row(
            each.began,
            folder.removeprefix(f"{shared}/"),
            each.report,
            _link(each.page, page),
            each.seconds,
            each.reports,
            [text for report in each.reports[-1:] for s in report.stages for text in unusual.get(s.logging_dir, ())],
        )
        for each, folder in zip(runs, folders, strict=True)
    ]


def _folder_of(night: LastRun) -> str:
    """Return the folder that holds all stages of a night."""
    stages = [stage.logging_dir for report in night.reports[-1:] for stage in report.stages]
    return shared_folder(stages) if len(stages) > 1 else night.logging_dir


def _link(report: str | None, page: Folder | None) -> str | None:
    """Link by a relative path where both pages lie on one disk or in one bucket, so that any server can show them."""
    if not (report and page):
        return None
    stores = ["/".join(url.split("/")[:3]) if "://" in url else "" for url in (report, page.url)]
    if stores[0] != stores[1]:
        return quote(report, safe="/:") if stores[0] else f"file://{quote(report)}"
    return quote(posixpath.relpath(f"/{report}", posixpath.dirname(f"/{page.url}")), errors="replace")


def _results(rows: Sequence[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("Night", "Started (UTC)", "Result", "Ranks", "Time"):
        table.add_column(heading, overflow="fold")
    for row in rows:
        figures = (
            [f"{row.report.completed:,} of {row.report.world_size:,}", duration(row.seconds or 0)] if row.report else []
        )
        table.add_row(line(row.name), time.strftime("%Y-%m-%d %H:%M", time.gmtime(row.began)), row.verdict[1], *figures)
    return table


def _result_as_json(each: LastRun) -> dict[str, object]:
    outcome, seconds = each.report and each.report.outcome, each.seconds
    return {
        "run": each.run,
        "date": each.date,
        "logging_dir": each.logging_dir,
        "outcome": outcome,
        "seconds": seconds,
        "page": each.page,
    }


def _documents(nights: Sequence[tuple[Night, Documents]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("Logging folder", overflow="fold")
    for heading in ("Read", "Change", "Written", "Change"):
        table.add_column(heading, justify="right", no_wrap=True)
    shared = shared_folder([night.logging_dir for night, _ in nights])
    for night, usual in nights:
        cells = []
        for number, before in zip(astuple(night.documents), astuple(usual), strict=True):
            cells += ["-", ""] if number is None else [f"{number:,}", change(number, before) if before else ""]
        table.add_row(line(night.logging_dir.removeprefix(f"{shared}/")), *cells)
    return table


def _as_json(record: Record) -> dict[str, object]:
    return asdict(record) | {"always_fatal": record.always_fatal}
