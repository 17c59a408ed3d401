"""Looks again at the successes of a command, whose exit status 0 may hide a failure."""

from collections import defaultdict
from collections.abc import Iterator

from rankmedic.audit.records import StageRecords
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.layout import FAILED_INPUTS
from rankmedic.text.sealing import shown
from rankmedic.text.words import count, some

_QUOTED_LINES = 3


def check_successes(stage: StageRecords, calls: int) -> Iterator[Alert]:
    """`calls` is how many inputs, or else ranks, are done."""
    receipts = stage.noteworthy
    if deaths := [(rank, name, line) for rank, each in receipts.items() for name, line in each.deaths.items()]:
        quoted = " ".join(f'{_name(stage, name)}: "{line}".' for _, name, line in deaths[:_QUOTED_LINES])
        text = (
            f"The command exited with status 0, although its log says that a program died, for {len(deaths):,} of "
            f"{calls:,}. {quoted} A shell script needs `set -eo pipefail` to fail then."
        )
        yield stage.alert(AlertKind.ERROR_IN_LOG, text, (rank for rank, _, _ in deaths), redo=True)
    empty = [(rank, _name(stage, name)) for rank, each in receipts.items() for name in each.empty_outputs]
    # Where most are empty, as with a search, that is what the command does.
    if empty and 2 * len(empty) <= calls:
        text = (
            f"The output is empty for {some(name for _, name in empty)}, and not for the {calls - len(empty):,} others."
        )
        yield stage.alert(AlertKind.OUTPUT_EMPTY, text, (rank for rank, _ in empty), redo=True)
    yield from _check_failed_inputs(stage)


def _check_failed_inputs(stage: StageRecords) -> Iterator[Alert]:
    failed = {rank: each.failed_inputs for rank, each in stage.noteworthy.items() if each.failed_inputs}
    causes: dict[str, list[str]] = defaultdict(list)
    for rank, names in failed.items():
        judged = [each.judged for each in stage.ledger.attempts[rank] if each.judged]
        cause = f"{judged[-1].verdict.phrase} ({judged[-1].verdict.line:.160})" if judged else "an unknown cause"
        causes[cause] += (_name(stage, name) for name in names)
    if failed:
        told = " ".join(f"{some(names, 5)}: {cause}." for cause, names in list(causes.items())[:_QUOTED_LINES])
        text = (
            f"{count(sum(map(len, failed.values())), 'input')} failed for good, as --allow-failures allows, and the "
            f"output is without them. {told} {stage.folder.url}/{FAILED_INPUTS} lists them all."
        )
        yield stage.alert(AlertKind.INPUTS_FAILED, text, failed, redo=True)


def _name(stage: StageRecords, name: str) -> str:
    return f"array task {name}" if stage.setup.is_array else shown(name)
