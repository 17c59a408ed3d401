"""Checks what the receipts say of the documents themselves: losses, positions, and counts that look wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rankmedic.audit.outliers import far_from_siblings
from rankmedic.audit.records import StageRecords
from rankmedic.journal.skips import as_culprits, skips_in
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.receipts import Documents, Dropped, Receipt, Sequence
from rankmedic.storage.files import stamps_differ
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import count, dropped_line, some

NOTICEABLE_SHARE = 0.05
"""A step gets an alert if errors cost it this share of its documents. Extractors time out on a few pages of every
crawl."""


def total_documents(stage: StageRecords) -> Documents:
    """Add up the completed ranks. A sum that would leave one of them out is not known."""
    return Documents() if stage.unchecked else stage.checked.documents


def total_files(stage: StageRecords) -> Documents:
    """Count inputs and output files for a stage without steps, which is a command."""
    if stage.unchecked or not stage.checked or not stage.is_command:
        return Documents()
    read = 0
    for readings in stage.readings.values():
        read += sum(len(reading.files) for reading in readings.values())
    if read:
        read -= sum(len(each.failed_inputs) for each in stage.noteworthy.values())
    return Documents(read or None, len(stage.outputs) or None)


def check_losses(stage: StageRecords) -> Iterator[Alert]:
    if losses := _ranks_by_sentence(stage, lambda receipt: receipt.losses):
        ranks = [rank for each in losses.values() for rank in each]
        causes = " ".join(f"In {name_ranks(each, 5)}: {sentence}" for sentence, each in list(losses.items())[:3])
        text = f"Documents of the completed {name_ranks(ranks)} are lost. {causes}"
        yield stage.alert(AlertKind.DOCUMENTS_LOST, text, ranks, certain=True, redo=True)
    yield from _check_corrupt_input(stage)


def _check_corrupt_input(stage: StageRecords) -> Iterator[Alert]:
    ranks: list[int] = []
    files: list[str] = []
    for rank in sorted({*stage.noteworthy, *stage.unchecked}):
        if skipped := _skipped_files(stage, rank):
            ranks.append(rank)
            files.extend(skipped)
    if files:
        text = (
            f"The reader skipped corrupt input in {count(len(files), 'file')}, so {name_ranks(ranks)} completed "
            f"without some documents: {some(files)}. Check that input, and replace it if you can."
        )
        yield stage.alert(AlertKind.INPUT_SKIPPED, text, ranks, redo=True)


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
    """Count the documents that a step was given.

    A reader is given none, so it counts the lines that it passed on and those that it could not read.
    """
    counts = (0, *receipt.reach.given)
    received = counts[place] if place < len(counts) else 0
    passed_on = counts[place + 1] if place + 1 < len(counts) else 0
    dropped = sum(receipt.dropped.get(place, {}).values())
    return max(received, passed_on + dropped)


def check_doubts(stage: StageRecords) -> Iterator[Alert]:
    doubts = _ranks_by_sentence(stage, lambda receipt: receipt.doubts)
    for text, ranks in list(doubts.items())[:5]:
        yield stage.alert(AlertKind.SIDE_EFFECT_LOST, text, ranks)


def check_skips(stage: StageRecords) -> Iterator[Alert]:
    """Count the documents that the completed ranks left out, by their receipts, and name them from the journal."""
    skips = skips_in(stage.ledger, stage.completed, ())
    named: list[str] = []
    for rank in sorted(skips):
        named.extend(map(str, as_culprits(stage.ledger, rank, skips[rank])))
    if named:
        number = sum(receipt.left_out for receipt in stage.noteworthy.values()) or len(named)
        text = f"{count(number, 'document')} left out with --skip-bad-documents: {'; '.join(named[:3])}"
        more = f"; and {len(named) - 3:,} more, which --json lists" if len(named) > 3 else ""
        yield stage.alert(AlertKind.DOCUMENTS_SKIPPED, f"{text}{more}.", skips)
    # A stage follows the skips of earlier ones, and these may have run again without them since.
    left_out = {rank: receipt.left_out for rank, receipt in stage.noteworthy.items() if receipt.left_out}
    if not named and left_out and sum(left_out.values()) > _left_out_by_other_stages(stage):
        text = f"The output of {name_ranks(left_out)} lacks documents that an earlier stage once skipped."
        yield stage.alert(AlertKind.DOCUMENTS_SKIPPED, text, left_out, redo=True)


def _left_out_by_other_stages(stage: StageRecords) -> int:
    total = 0
    for other in stage.run_stages:
        if other is not stage:
            total += sum(receipt.left_out for receipt in other.noteworthy.values())
    return total


def check_positions(stage: StageRecords) -> Iterator[Alert]:
    """Deduplication drops by rank and position, so it must be given the very documents that it took signatures of."""
    wrong: dict[str, list[int]] = defaultdict(list)
    for rank, receipt in stage.noteworthy.items():
        for applied in receipt.sequences:
            if applied.applies and _differs_from_signatures(stage, rank, receipt, applied):
                wrong[applied.family].append(rank)
    for family, ranks in wrong.items():
        has_changed = any(_read_other_versions(stage, rank) for rank in ranks)
        if has_changed:
            cure = "Its input has changed since the signatures were taken. To repair it, run again with --redo all."
        else:
            cure = (
                "Both stages must read the same input in the same order, with the same number of tasks. Then run "
                "again with --redo all."
            )
        text = (
            f"In {name_ranks(ranks)}, {family} deduplication was given other documents than it took signatures of. It "
            f"drops by position, so it dropped good documents and kept duplicates. {cure}"
        )
        alert = stage.alert(AlertKind.POSITIONS_DIFFER, text, ranks, certain=True)
        yield replace(alert, redo="all") if has_changed else alert


def _differs_from_signatures(stage: StageRecords, rank: int, receipt: Receipt, applied: Sequence) -> bool:
    """Say whether earlier stages took signatures in this rank, and none of them of the documents that it was given."""
    stops_early = any(reading.limited for reading in receipt.readings)
    # Most ids are a file and a position, and so stay the same when the file's lines do not.
    is_same_input = not _read_other_versions(stage, rank)
    has_signatures = has_match = False
    for ancestor in stage.ancestors:
        for signed in ancestor.checked.get(rank, Receipt()).sequences:
            if signed.applies or signed.family != applied.family:
                continue
            has_signatures = True
            is_same = _is_same(signed, applied, stops_early=stops_early, is_same_input=is_same_input)
            if is_same and ancestor.world_size == stage.world_size:
                has_match = True
    return has_signatures and not has_match


def _read_other_versions(stage: StageRecords, rank: int) -> bool:
    """Say whether this rank and the same rank of an earlier stage have read different versions of one file."""
    for reading in stage.checked[rank].readings:
        for ancestor in stage.ancestors:
            earlier = ancestor.readings.get(reading.pin, {}).get(rank)
            if earlier and any(stamps_differ(was, reading.files.get(name, was)) for name, was in earlier.files.items()):
                return True
    return False


def check_counts(stage: StageRecords, total: Documents) -> Iterator[Alert]:
    if not stage.world_size:
        return
    if stage.is_complete and total.read == 0 and not total.written:
        if stage.dropped and not any(each.files for own in stage.readings.values() for each in own.values()):
            return  # the user has left out all of its input
        text = "The stage read no document. Check the reader's text_key or adapter, and that its input holds any."
        yield stage.alert(AlertKind.NOTHING_WRITTEN, text)
        return
    if stage.is_complete and total.written == 0:
        of_all = f" of the {total.read:,} that it read" if total.read else ""
        yield stage.alert(AlertKind.NOTHING_WRITTEN, f"The stage wrote no document{of_all}. Check its filters.")
        return
    if total.read:
        yield from _check_ranks_that_read_nothing(stage)
    yield from _check_shares_kept(stage, total)


def _check_ranks_that_read_nothing(stage: StageRecords) -> Iterator[Alert]:
    empty = [rank for rank, receipt in stage.noteworthy.items() if _read_nothing(receipt)]
    if empty:
        text = f"No document came from the input files of {name_ranks(empty)}, although they are not empty."
        yield stage.alert(AlertKind.RANK_OUTLIER, text, empty, redo=True)


def _check_shares_kept(stage: StageRecords, total: Documents) -> Iterator[Alert]:
    if total.written is None:
        return
    # Deduplication keeps the copy that the lowest rank has, so its ranks differ by design.
    if any(sequence.applies for receipt in stage.noteworthy.values() for sequence in receipt.sequences):
        return
    # In one process, the user's own steps can pass what they have seen from rank to rank.
    if stage.setup.own_steps and stage.ledger.configured and stage.ledger.configured.shares_process:
        return
    if odd := far_from_siblings(stage.checked.counts()):
        own = [stage.checked[rank].documents for rank in odd]
        read = sum(each.read or 0 for each in own)
        written = sum(each.written or 0 for each in own)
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


def _skipped_files(stage: StageRecords, rank: int) -> tuple[str, ...]:
    if rank in stage.checked:
        return stage.checked[rank].skipped
    attempt = stage.completing_attempt(rank)
    return stage.receipt_of(attempt).skipped if attempt else ()


def _is_same(signed: Sequence, applied: Sequence, *, stops_early: bool, is_same_input: bool) -> bool:
    """Either checksum will do: a pipeline may draw new ids, or tidy the text, and still keep the order."""
    if signed.count != applied.count:
        return stops_early and is_same_input and applied.count < signed.count
    return signed.texts == applied.texts or (is_same_input and signed.ids == applied.ids)


def _read_nothing(receipt: Receipt) -> bool:
    """A file of no documents may still have a header or a footer, of about a kilobyte at most."""
    whole = [reading for reading in receipt.readings if reading.strided and not reading.limited]
    sizes = (stamp.partition(":")[0] for reading in whole for stamp in reading.files.values())
    return receipt.documents.read == 0 and any(size.isdecimal() and int(size) > 1024 for size in sizes)
