"""`rankmedic history`."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, astuple

from rich import box
from rich.console import Console
from rich.table import Table

from rankmedic.analysis.history.learning import Record
from rankmedic.analysis.history.load import load_history
from rankmedic.analysis.history.volume import Night
from rankmedic.api.prefect import storage_options
from rankmedic.cli.output import print_json
from rankmedic.diagnosis.stages import open_stages
from rankmedic.model.receipts import Documents
from rankmedic.outputs.terminal import line, show
from rankmedic.text.words import change, count, duration, some

_VARIANTS = 10
_NIGHTS = 30


def history(arguments: Namespace) -> int:
    found = load_history(open_stages(arguments.root, storage_options(arguments.storage_block))[1])
    kinds, variants = (sorted(each.values(), key=lambda r: -r.failed) for each in (found.kinds, found.variants))
    nights = list(found.with_usual_documents())
    if arguments.json:
        failures = {"kinds": list(map(_as_json, kinds)), "variants": list(map(_as_json, variants))}
        print_json({"runs": found.nights, **failures, "nights": [asdict(n) | {"usual": asdict(u)} for n, u in nights]})
        return 0
    show([line(f"{count(found.nights, 'supervised run')}, with {count(len(kinds), 'kind')} of failure.", "bold")])
    if nights:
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
        notes.append(line("\nFailures of no known kind, which the policy learns from:", "bold"))
        notes += [line(f"  {each.line[:160]}: {each.describe()}") for each in variants[:_VARIANTS]]
    show(notes)
    return 0


def _documents(nights: Sequence[tuple[Night, Documents]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("Logging folder", overflow="fold")
    for heading in ("Read", "Change", "Written", "Change"):
        table.add_column(heading, justify="right", no_wrap=True)
    shared = os.path.commonprefix([night.logging_dir for night, _ in nights]).rpartition("/")[0]  # noqa: RUF071 - URLs
    for night, usual in nights:
        cells = []
        for number, before in zip(astuple(night.documents), astuple(usual), strict=True):
            cells += ["-", ""] if number is None else [f"{number:,}", change(number, before) if before else ""]
        table.add_row(line(night.logging_dir.removeprefix(f"{shared}/")), *cells)
    return table


def _as_json(record: Record) -> dict[str, object]:
    return asdict(record) | {"always_fatal": record.always_fatal}
