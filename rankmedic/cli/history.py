"""`rankmedic history`."""

from argparse import Namespace
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table

from rankmedic.analysis.history.load import load_history
from rankmedic.analysis.history.record import Record
from rankmedic.cli.output import print_json
from rankmedic.cli.prefect import storage_options
from rankmedic.diagnosis.stages import open_stages
from rankmedic.outputs.terminal import line, show
from rankmedic.text.words import count, duration, some

_VARIANTS = 10


def history(arguments: Namespace) -> int:
    found = load_history(open_stages(arguments.root, storage_options(arguments.storage_block))[1])
    kinds, variants = (sorted(each.values(), key=lambda r: -r.failed) for each in (found.kinds, found.variants))
    if arguments.json:
        print_json(
            {"runs": found.nights, "kinds": list(map(_as_json, kinds)), "variants": list(map(_as_json, variants))}
        )
        return 0
    show([line(f"{count(found.nights, 'supervised run')}, with {count(len(kinds), 'kind')} of failure.", "bold")])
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


def _as_json(record: Record) -> dict[str, object]:
    return asdict(record) | {"always_fatal": record.always_fatal}
