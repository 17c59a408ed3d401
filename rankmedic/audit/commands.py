"""Looks again at the successes of a command, whose exit status 0 may hide a failure."""

from collections import defaultdict
from collections.abc import Iterator

from rankmedic.audit.records import StageRecords
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.layout import FAILED_INPUTS
from rankmedic.text.names import shown_name
from rankmedic.text.words import count, some

_QUOTED_LINES = 3


def check_successes(stage: StageRecords, calls: int) -> Iterator[Alert]:
    """`calls` is the number of inputs that are done or, for a command without inputs, the number of ranks."""
    yield from _check_errors_in_logs(stage, calls)
    yield from _check_empty_outputs(stage, calls)
    yield from _check_failed_inputs(stage)


def _check_errors_in_logs(stage: StageRecords, calls: int) -> Iterator[Alert]:
    errors = []
    for rank, receipt in stage.noteworthy.items():
        for name, line in receipt.deaths.items():
            errors.append((rank, name, line))
    if not errors:
        return
    quoted = " ".join(f'{_name(stage, name)}: "{line}".' for _, name, line in errors[:_QUOTED_LINES])
    text = (
        f"The command exited with status 0, although its log shows a failure, for {len(errors):,} of "
        f"{calls:,}. {quoted} A shell script needs `set -eo pipefail` to fail then."
    )
    yield stage.alert(AlertKind.ERROR_IN_LOG, text, (rank for rank, _, _ in errors), redo=True)


def _check_empty_outputs(stage: StageRecords, calls: int) -> Iterator[Alert]:
    ranks, names = [], []
    for rank, receipt in stage.noteworthy.items():
        for name in receipt.empty_outputs:
            ranks.append(rank)
            names.append(_name(stage, name))
    # Where most are empty, as with a search, that is what the command does.
    if names and 2 * len(names) <= calls:
        text = f"The output is empty for {some(names)}, and not for the {calls - len(names):,} others."
        yield stage.alert(AlertKind.OUTPUT_EMPTY, text, ranks, redo=True)


def _check_failed_inputs(stage: StageRecords) -> Iterator[Alert]:
    failed = {rank: each.failed_inputs for rank, each in stage.noteworthy.items() if each.failed_inputs}
    if not failed:
        return
    names_by_cause: dict[str, list[str]] = defaultdict(list)
    for rank, names in failed.items():
        verdicts = [each.judged.verdict for each in stage.ledger.attempts[rank] if each.judged]
        cause = f"{verdicts[-1].phrase} ({verdicts[-1].line:.160})" if verdicts else "an unknown cause"
        names_by_cause[cause].extend(_name(stage, name) for name in names)
    causes = " ".join(f"{some(names, 5)}: {cause}." for cause, names in list(names_by_cause.items())[:_QUOTED_LINES])
    text = (
        f"{count(sum(map(len, failed.values())), 'input')} failed for good, as --allow-failures allows, and the "
        f"output is without them. {causes} {stage.folder.url}/{FAILED_INPUTS} lists them all."
    )
    yield stage.alert(AlertKind.INPUTS_FAILED, text, failed, redo=True)


def _name(stage: StageRecords, name: str) -> str:
    return f"array task {name}" if stage.setup.is_array else str(shown_name(name))
