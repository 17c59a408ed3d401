"""Output that Python does not see. Evidence of it keeps a stage from being verified, and a guess does not."""

from collections.abc import Iterator

from rankmedic.audit.inventory import Inventory, files_without_receipt, is_below
from rankmedic.audit.periods import CLOCK_SLACK
from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import superseded
from rankmedic.journal.attempts import Attempt
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.messages import State
from rankmedic.model.receipts import Leftovers, Receipt
from rankmedic.storage.files import is_local
from rankmedic.text.sealing import identity
from rankmedic.text.words import some

_ADVICE = "Name the folder that it writes to with --output-dir, or say with --leftovers keep that a repeat is safe."


def check_unseen(inventory: Inventory) -> Iterator[Alert]:
    """After a retry, say so if nothing shows what the earlier attempt wrote, or if files have come from nowhere."""
    stage = inventory.stage
    ranks = _repeated_ranks(stage)
    if not ranks:
        return
    repeated = f"The stage ran {stage.ledger.numbering.name(ranks)} more than once"
    harm = "so what an earlier attempt wrote may be doubled or cut short"
    if reason := stage.unseen_because:
        text = f"{repeated}, and its output cannot be seen, since {reason}, {harm}. {_ADVICE}"
        yield stage.alert(AlertKind.OUTPUT_UNSEEN, text, ranks)
    elif reason := stage.may_write_unseen_because:
        files = _unexplained_files(inventory, ranks)
        if files:
            text = f"{repeated}, and files have appeared that no receipt names: {some(files, 5)}. "
            yield stage.alert(AlertKind.OUTPUT_UNSEEN, f"{text}In this stage {reason}, {harm}. {_ADVICE}", ranks)


def warn_of_unseen_writes(stage: StageRecords) -> Iterator[str]:
    ranks = _repeated_ranks(stage)
    if ranks and stage.may_write_unseen_because and not stage.unseen_because:
        yield (
            f"The stage ran {stage.ledger.numbering.name(ranks)} more than once, and {stage.may_write_unseen_because}. "
            "Whatever that wrote outside the output folders was not checked."
        )


def _repeated_ranks(stage: StageRecords) -> list[int]:
    if stage.listed_folders or stage.ledger.declared.leftovers is Leftovers.KEEP:
        return []
    ranks = []
    for rank in stage.ledger.attempts.eventful:
        if rank in stage.checked and _ran_again(stage.checked[rank]) and any(map(_ran, superseded(stage, rank))):
            ranks.append(rank)
    return ranks


def _ran(attempt: Attempt) -> bool:
    return not (attempt.ended and attempt.ended.state in (State.REJECTED, State.NOT_STARTED, State.TRIAL_PASSED))


def _ran_again(receipt: Receipt) -> bool:
    """A rank that only left out all its inputs has run nothing."""
    return not receipt.failed_inputs or sum(len(each.files) for each in receipt.readings) > len(receipt.failed_inputs)


def _unexplained_files(inventory: Inventory, ranks: list[int]) -> list[str]:
    """Return the files among the stage's output that have been written since the first of the repeated attempts."""
    stage = inventory.stage
    began = min(each.started.at for rank in ranks for each in superseded(stage, rank))
    folders = stage.output_folders if stage.main_outputs else frozenset(map(identity, stage.checked.last_step_folders))
    recorded = {written.file.key for receipt in stage.receipts.values() for written in receipt.written}
    files = []
    for key, found in files_without_receipt(stage, inventory.contents):
        is_new = found.written >= began - (0 if is_local(found.url) else CLOCK_SLACK)
        if is_new and key not in recorded and is_below(found.url, folders):
            files.append(found.url)
    return sorted(files)
