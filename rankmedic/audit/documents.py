"""Checks what the receipts say of the documents themselves: losses, positions, and counts that look wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from rankmedic.audit.outliers import far_from_siblings
from rankmedic.audit.records import StageRecords
from rankmedic.journal.skips import as_culprits, skips_in
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.receipts import Documents, Dropped, Receipt, Sequence
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import count, dropped_line, some

NOTICEABLE_SHARE = 0.05
"""Of a step's documents. Extractors time out on a few pages of every crawl."""


def total_documents(stage: StageRecords) -> Documents:
    """Add up the completed ranks. A sum that would leave one of them out is not known."""
    return Documents() if stage.unchecked else stage.checked.documents


def total_files(stage: StageRecords) -> Documents:
    """Count inputs and output files for a stage without steps, which is a command."""
    if stage.unchecked or not stage.checked or not stage.is_command:
        return Documents()
    read = sum(len(reading.files) for readings in stage.readings.values() for reading in readings.values())
    read -= sum(len(each.failed_inputs) for each in stage.noteworthy.values()) if read else 0
    return Documents(read or None, len(stage.outputs) or None)


def check_losses(stage: StageRecords) -> Iterator[Alert]:
    if losses := _ranks_by_sentence(stage, lambda receipt: receipt.losses):
        ranks = [rank for each in losses.values() for rank in each]
        causes = " ".join(f"In {name_ranks(each, 5)}: {sentence}" for sentence, each in list(losses.items())[:3])
        text = f"Documents of the completed {name_ranks(ranks)} are lost. {causes}"
        yield stage.alert(AlertKind.DOCUMENTS_LOST, text, ranks, certain=True, redo=True)
    skipped = {
        rank: files for rank in sorted({*stage.noteworthy, *stage.unchecked}) if (files := _skipped(stage, rank))
    }
    if files := tuple(file for each in skipped.values() for file in each):
        text = f"The reader skipped corrupt input in {count(len(files), 'file')}, so {name_ranks(skipped)} completed"
        text += f" without some documents: {some(files)}. Check that input, and replace it if you can."
        yield stage.alert(AlertKind.INPUT_SKIPPED, text, skipped, redo=True)


def dropped_by_errors(stage: StageRecords) -> tuple[Dropped, ...]:
    """Add up what each step dropped because of errors and time-outs."""
    causes: dict[int, Counter[str]] = defaultdict(Counter)
    for receipt in stage.noteworthy.values():
        for place, own in receipt.dropped.items():
            causes[place].update(own)
    given = {place: sum(_given_to(place, receipt) for receipt in stage.checked.values()) for place in causes}
    return tuple(Dropped(stage.step_name(place), dict(causes[place]), given[place]) for place in sorted(causes))


def check_dropped(stage: StageRecords, dropped: Iterable[Dropped]) -> Iterator[Alert]:
    if many := [each for each in dropped if sum(each.causes.values()) >= NOTICEABLE_SHARE * each.of]:
        text = " ".join(f"{dropped_line(each)}." for each in many[:3])
        ranks = [rank for rank, receipt in stage.noteworthy.items() if receipt.dropped]
        yield stage.alert(AlertKind.DOCUMENTS_DROPPED, text, ranks, redo=True)


def _given_to(place: int, receipt: Receipt) -> int:
    """A reader is given none, and its lines are those that it passed on and those that it could not read."""
    given = (0, *receipt.reach.given)[place : place + 2]
    return max(sum(given[:1]), sum(given[1:]) + sum(receipt.dropped.get(place, {}).values()))


def check_doubts(stage: StageRecords) -> Iterator[Alert]:
    doubts = _ranks_by_sentence(stage, lambda receipt: receipt.doubts)
    yield from (stage.alert(AlertKind.SIDE_EFFECT_LOST, text, ranks) for text, ranks in list(doubts.items())[:5])


def check_skips(stage: StageRecords) -> Iterator[Alert]:
    """Count the documents that the completed ranks left out, by their receipts, and name them from the journal."""
    skips = skips_in(stage.ledger, stage.completed, ())
    if named := [str(each) for rank in sorted(skips) for each in as_culprits(stage.ledger, rank, skips[rank])]:
        number = sum(receipt.left_out for receipt in stage.noteworthy.values()) or len(named)
        text = f"{count(number, 'document')} left out with --skip-bad-documents: {'; '.join(named[:3])}"
        more = f"; and {len(named) - 3:,} more, which --json lists" if len(named) > 3 else ""
        yield stage.alert(AlertKind.DOCUMENTS_SKIPPED, f"{text}{more}.", skips)
    # A stage follows the skips of earlier ones, and these may have run again without them since.
    left_out = {rank: receipt.left_out for rank, receipt in stage.noteworthy.items() if receipt.left_out}
    others = (r.left_out for other in stage.run_stages if other is not stage for r in other.noteworthy.values())
    if not named and left_out and sum(left_out.values()) > sum(others):
        text = f"The output of {name_ranks(left_out)} lacks documents that an earlier stage once skipped."
        yield stage.alert(AlertKind.DOCUMENTS_SKIPPED, text, left_out, redo=True)


def check_positions(stage: StageRecords) -> Iterator[Alert]:
    """Deduplication drops by rank and position, so it must be given the very documents that it took signatures of."""
    wrong: dict[str, list[int]] = defaultdict(list)
    for rank, receipt in stage.noteworthy.items():
        for applied in (each for each in receipt.sequences if each.applies):
            signed = [
                (each, other.world_size == stage.world_size)
                for other in stage.ancestors
                for each in other.checked.get(rank, Receipt()).sequences
                if each.family == applied.family and not each.applies
            ]
            stops_early = any(reading.limited for reading in receipt.readings)
            if signed and not any(fits and _is_same(each, applied, stops_early=stops_early) for each, fits in signed):
                wrong[applied.family].append(rank)
    for family, ranks in wrong.items():
        text = (
            f"In {name_ranks(ranks)}, {family} deduplication was given other documents than it took signatures of. It "
            "drops by position, so it dropped good documents and kept duplicates. Both stages must read the same input "
            "in the same order, with the same number of tasks. Then run again with --redo all."
        )
        yield stage.alert(AlertKind.POSITIONS_DIFFER, text, ranks, certain=True)


def check_counts(stage: StageRecords, total: Documents) -> Iterator[Alert]:
    if not stage.world_size:
        return
    if stage.is_complete and total.read == 0 and not total.written:
        text = "The stage read no document. Check the reader's text_key or adapter, and that its input holds any."
        yield stage.alert(AlertKind.NOTHING_WRITTEN, text)
        return
    if stage.is_complete and total.written == 0:
        of_all = f" of the {total.read:,} that it read" if total.read else ""
        yield stage.alert(AlertKind.NOTHING_WRITTEN, f"The stage wrote no document{of_all}. Check its filters.")
        return
    if total.read and (empty := [rank for rank, receipt in stage.noteworthy.items() if _read_nothing(receipt)]):
        text = f"No document came from the input files of {name_ranks(empty)}, although they are not empty."
        yield stage.alert(AlertKind.RANK_OUTLIER, text, empty, redo=True)
    # Deduplication keeps the copy that the lowest rank has, so its ranks differ by design.
    if total.written is None or any(each.applies for r in stage.noteworthy.values() for each in r.sequences):
        return
    # In one process, the user's own steps can pass what they have seen from rank to rank.
    if stage.setup.own_steps and stage.ledger.configured and stage.ledger.configured.shares_process:
        return
    if odd := far_from_siblings(stage.checked.counts()):
        own = [stage.checked[rank].documents for rank in odd]
        read, written = sum(each.read or 0 for each in own), sum(each.written or 0 for each in own)
        others = f"{total.written - written:,} of {(total.read or 0) - read:,}"
        text = (
            f"In {name_ranks(odd)}, {written:,} of {read:,} documents were kept, against {others} in the other ranks."
        )
        yield stage.alert(AlertKind.RANK_OUTLIER, text, odd, redo=True)


def _ranks_by_sentence(stage: StageRecords, sentences_of: Callable[[Receipt], Iterable[str]]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = defaultdict(list)
    for rank, receipt in stage.noteworthy.items():
        for sentence in sentences_of(receipt):
            found[sentence].append(rank)
    return found


def _skipped(stage: StageRecords, rank: int) -> tuple[str, ...]:
    if rank in stage.checked:
        return stage.checked[rank].skipped
    attempt = stage.completing_attempt(rank)
    return stage.receipt_of(attempt).skipped if attempt else ()


def _is_same(signed: Sequence, applied: Sequence, *, stops_early: bool) -> bool:
    """Either checksum will do: a pipeline may draw new ids, or tidy the text, and still keep the order."""
    if signed.count != applied.count:
        return stops_early and applied.count < signed.count
    return signed.ids == applied.ids or signed.texts == applied.texts


def _read_nothing(receipt: Receipt) -> bool:
    """A file of no documents may still have a header or a footer, of about a kilobyte at most."""
    whole = [reading for reading in receipt.readings if reading.strided and not reading.limited]
    sizes = (stamp.partition(":")[0] for reading in whole for stamp in reading.files.values())
    return receipt.documents.read == 0 and any(size.isdecimal() and int(size) > 1024 for size in sizes)
