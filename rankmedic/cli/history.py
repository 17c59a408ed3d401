"""`rankmedic history`."""

import posixpath
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from itertools import groupby
from urllib.parse import quote

from rich import box
from rich.console import Console
from rich.table import Table

from rankmedic.analysis.history.learning import Record
from rankmedic.analysis.history.load import load_history
from rankmedic.analysis.history.nights import list_nights
from rankmedic.analysis.history.root import open_history
from rankmedic.analysis.history.volume import Night
from rankmedic.cli.output import print_json
from rankmedic.cli.prefect import storage_options
from rankmedic.model.history import NightRecord, Standing
from rankmedic.model.receipts import Documents
from rankmedic.outputs.page.nights import Row, render, summary
from rankmedic.outputs.terminal import line, show
from rankmedic.storage.folder import Folder
from rankmedic.text.redact import redact
from rankmedic.text.words import change, count, duration, shared_folder, some

_VARIANTS = 10
_NIGHTS = 30
_MISSING_ROWS = 7
"""More dates in a row without a run share one line of the table."""
_OUTCOMES = {Standing.RUNNING: "running", Standing.REFUSED: "refused", Standing.NO_REPORT: None}


def history(arguments: Namespace) -> int:
    root = open_history(arguments.root, storage_options(arguments.storage_block))
    found, records = load_history(root.stages), list_nights(root.stages, root.refusals, time.time())
    reported = _usual_as_reported(records)
    nights = [(night, reported.get(night.logging_dir, usual)) for night, usual in found.with_usual_documents()]
    unusual = {folder: texts for folder, texts in found.unusual_nights().items() if folder not in reported}
    page = Folder.open(arguments.html) if arguments.html else None
    rows = _rows(records, page, unusual)
    if page:
        page.write("", render(redact(root.folder.url.rpartition("/")[2]), rows).encode())

    ran, missing = [row for row in rows if not row.is_missing], [row.name for row in rows if row.is_missing]
    kinds, variants = (sorted(each.values(), key=lambda r: -r.failed) for each in (found.kinds, found.variants))
    if arguments.json:
        failures = {"kinds": list(map(_as_json, kinds)), "variants": list(map(_as_json, variants))}
        counts = [asdict(night) | {"usual": asdict(usual)} for night, usual in nights]
        results = {"results": list(map(_result_as_json, ran)), "missing_dates": missing}
        print_json({"runs": found.nights, **failures, "nights": counts, **results})
        return 0

    show([line(f"{count(len(ran), 'supervised night')}, with {count(len(kinds), 'kind')} of failure.", "bold")])
    if ran:
        latest = rows[rows.index(ran[-_NIGHTS:][0]) :]
        Console().print(_results(latest))
        reasons = (line(f"  {row.name}: {reason:.300}") for row in latest for reason in row.reasons[:3])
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


def _usual_as_reported(nights: Sequence[NightRecord]) -> dict[str, Documents]:
    """Return the usual counts that the nights' own reports gave, by logging folder."""
    found = {}
    for stage in (stage for night in nights if night.report for stage in night.report.stages):
        for usual in (stage.usual_documents, stage.usual_files):
            if usual != Documents():
                found[stage.logging_dir] = usual
    return found


def _rows(nights: Sequence[NightRecord], page: Folder | None, unusual: Mapping[str, list[str]]) -> list[Row]:
    folders = {night.logging_dir: _folder_of(night) for night in nights if night.logging_dir}
    if len(set(folders.values())) < len(folders):
        folders = {each: each for each in folders}
    shared = shared_folder(list(folders.values()))
    rows = []
    for night in nights:
        name = folders[night.logging_dir].removeprefix(f"{shared}/") if night.logging_dir else str(night.date)
        stages = night.report.stages if night.report else ()
        remarks = [text for stage in stages for text in unusual.get(stage.logging_dir, ())]
        rows.append(Row(night, name, _link(night.page, page), remarks))
    return rows


def _folder_of(night: NightRecord) -> str:
    """Return the folder that holds all stages of a night."""
    stages = [stage.logging_dir for report in night.reports[-1:] for stage in report.stages]
    return shared_folder(stages) if len(stages) > 1 else str(night.logging_dir)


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
    for is_missing, group in groupby(rows, key=lambda row: row.is_missing):
        together = list(group)
        if is_missing and len(together) > _MISSING_ROWS:
            table.add_row(f"{together[0].name} to {together[-1].name}", "", f"No run on {len(together):,} dates")
            continue
        for row in together:
            began = time.strftime("%Y-%m-%d %H:%M", time.gmtime(row.night.began)) if row.night.began else ""
            ranks = f"{row.report.completed:,} of {row.report.world_size:,}" if row.report else ""
            took = duration(row.night.seconds or 0) if row.report else ""
            table.add_row(line(row.name), began, row.verdict[1], ranks, took)
    return table


def _result_as_json(row: Row) -> dict[str, object]:
    night = row.night
    return {
        "run": night.runs[-1],
        "date": night.date,
        "logging_dir": night.logging_dir,
        "outcome": night.report.outcome if night.report else _OUTCOMES[night.standing],
        "result": row.verdict[1],
        "reasons": row.reasons,
        "seconds": night.seconds,
        "usage": asdict(row.usage),
        "page": night.page,
    }


def _documents(nights: Sequence[tuple[Night, Documents]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("Logging folder", overflow="fold")
    table.add_column("Counts")
    for heading in ("Read", "Change", "Written", "Change"):
        table.add_column(heading, justify="right", no_wrap=True)
    shared = shared_folder([night.logging_dir for night, _ in nights])
    for night, usual in nights:
        cells = []
        for number, before in zip(astuple(night.documents), astuple(usual), strict=True):
            cells += ["-", ""] if number is None else [f"{number:,}", change(number, before) if before else ""]
        unit = "files" if night.is_command else "documents"
        table.add_row(line(night.logging_dir.removeprefix(f"{shared}/")), unit, *cells)
    return table


def _as_json(record: Record) -> dict[str, object]:
    return asdict(record) | {"always_fatal": record.always_fatal}
