"""Notices a retry that did less than the attempt before it, because a step remembered what that attempt had seen."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import superseded
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Result
from rankmedic.model.fisher import log_chance_of_at_least
from rankmedic.model.receipts import Comparison, Leftovers, Receipt
from rankmedic.storage.files import stamps_differ
from rankmedic.text.ranges import name_ranks

FALSE_ALARM = 0.02
"""The chance, at most, that a step which only samples gets this alert in one stage."""


@dataclass(frozen=True, slots=True)
class Shortfall:
    step: int
    earlier: int
    now: int
    is_reader: bool = False


def shortfall(compared: Comparison, own_steps: Sequence[int], retries: int = 1) -> Shortfall | None:
    """Return the first step that gave clearly fewer documents. `retries` is how many the whole stage has had. Pure."""
    source, earlier, now = compared.source, compared.earlier, compared.now
    if now[source] < earlier[source] or (compared.missed_first and source in own_steps):
        return Shortfall(source, earlier[source], now[source], is_reader=True)
    for step in own_steps:
        if not (source < step < len(now) and now[step] < earlier[step]):
            continue
        # A step that splits documents gives more than it takes.
        scale = max(1, math.ceil(earlier[step] / max(1, earlier[step - 1])))
        taken = max(scale * earlier[step - 1], earlier[step])
        taken_now = max(scale * now[step - 1], now[step])
        if _chance_of_so_few(earlier[step], taken, now[step], taken_now) < FALSE_ALARM / retries:
            return Shortfall(step, earlier[step], now[step])
    return None


def _chance_of_so_few(kept: int, taken: int, kept_now: int, taken_now: int) -> float:
    """Return the chance that the retry drops so many documents, if both attempts keep them at the same rate."""
    dropped, dropped_now = taken - kept, taken_now - kept_now
    return math.exp(log_chance_of_at_least(dropped_now, taken_now, dropped + dropped_now, taken + taken_now))


def shortfalls(stage: StageRecords) -> dict[int, Shortfall]:
    compared = {rank: each for rank, each in stage.noteworthy.items() if each.comparison}
    found = {}
    for rank, receipt in compared.items():
        assert receipt.comparison
        short = shortfall(receipt.comparison, stage.setup.own_steps, len(compared))
        if short and not (short.is_reader and _had_other_input(stage, receipt)):
            found[rank] = short
    # With nothing discarded, a step that resumes has lost nothing.
    if stage.ledger.declared.leftovers is Leftovers.KEEP and not stage.setup.has_drafts:
        return {}
    return found


def check_retries(stage: StageRecords, found: dict[int, Shortfall]) -> Iterator[Alert]:
    if not found:
        return
    lost = {rank: short for rank, short in found.items() if _is_lost(stage, rank, short)}
    rank, short = min((lost or found).items())
    step = stage.step_name(short.step)
    if short.is_reader and short.now >= short.earlier:
        fact = f"{step} passed over documents that it gave in an earlier attempt of rank {rank}"
    else:
        where = "in all" if short.is_reader else "up to the same place in the input"
        fact = f"{step} gave {short.now:,} documents {where}, against {short.earlier:,} in an earlier attempt"
        fact += f" of rank {rank}"
    text = (
        f"The retry of {name_ranks(found)} did less than before: {fact}. If the step remembers what it has seen, as in "
        f"a database or a file, those documents {'are' if lost else 'may be'} lost. Clear that record first."
    )
    yield stage.alert(AlertKind.RETRY_DID_LESS, text, found, certain=bool(lost), redo=True)


def _had_other_input(stage: StageRecords, receipt: Receipt) -> bool:
    if receipt.left_out or any(other.ledger.drops for other in (stage, *stage.run_stages)):
        return True
    for reading in receipt.readings:
        pin = stage.pins.get(reading.pin)
        if pin and any(stamps_differ(stamp, pin.files.get(name, "")) for name, stamp in reading.files.items()):
            return True
    return False


def _is_lost(stage: StageRecords, rank: int, short: Shortfall) -> bool:
    receipt = stage.checked[rank]
    is_pinned = bool(receipt.readings) and not any(each.fetched or each.limited for each in receipt.readings)
    was_discarded = stage.setup.has_drafts and all(a.result is not Result.SUCCEEDED for a in superseded(stage, rank))
    return short.is_reader and short.now < short.earlier and is_pinned and was_discarded
