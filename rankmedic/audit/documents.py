"""Checks what the receipts say of the documents themselves: losses, positions, and counts that look wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from rankmedic.audit.outliers import far_from_siblings
from rankmedic.audit.records import StageRecords
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.receipts import Documents, Receipt, Sequence
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import count, some


def total_documents(stage: StageRecords) -> Documents:
    """Add up the completed ranks. A sum that would leave one of them out is not known."""
    if len(stage.checked) < len(stage.completed):
        return Documents()
    counts = [receipt.documents for receipt in stage.checked.values()]
    read, written = ([n for each in counts if (n := getattr(each, name)) is not None] for name in ("read", "written"))
    return Documents(sum(read) if read else None, sum(written) if written else None)


def check_losses(stage: StageRecords) -> Iterator[Alert]:
    losses: dict[str, list[int]] = defaultdict(list)
    for rank, receipt in stage.checked.items():
        for sentence in receipt.losses:
            losses[sentence].append(rank)
    if losses:
        ranks = [rank for each in losses.values() for rank in each]
        causes = " ".join(f"In {name_ranks(each, 5)}: {sentence}" for sentence, each in list(losses.items())[:3])
        text = f"Documents of the completed {name_ranks(ranks)} are lost. {causes}"
        yield stage.alert(AlertKind.DOCUMENTS_LOST, text, ranks, certain=True, redo=True)
    skipped = {
        rank: files
        for rank in sorted(stage.completed & stage.ledger.attempts.keys())
        if (files := _skipped(stage, rank))
    }
    if files := tuple(file for each in skipped.values() for file in each):
        text = f"The reader skipped corrupt input in {count(len(files), 'file')}, so {name_ranks(skipped)} completed"
        yield stage.alert(AlertKind.INPUT_SKIPPED, f"{text} without some documents: {some(files)}.", skipped)


def check_positions(stage: StageRecords) -> Iterator[Alert]:
    """Deduplication drops by rank and position, so it must be given the very documents that it took signatures of."""
    wrong: dict[str, list[int]] = defaultdict(list)
    for rank, receipt in stage.checked.items():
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
    if stage.is_complete and total.read == 0 and not total.written:
        text = "The stage read no document. Check the reader's text_key or adapter, and that its input holds any."
        yield stage.alert(AlertKind.NOTHING_WRITTEN, text)
        return
    if stage.is_complete and total.written == 0:
        read = f" of the {total.read:,} that it read" if total.read else ""
        yield stage.alert(AlertKind.NOTHING_WRITTEN, f"The stage wrote no document{read}. Check its filters.")
        return
    if total.read and (empty := [rank for rank, receipt in stage.checked.items() if _read_nothing(receipt)]):
        text = f"No document came from the input files of {name_ranks(empty)}, although they are not empty."
        yield stage.alert(AlertKind.RANK_OUTLIER, text, empty, redo=True)
    counts = {r: (d.read, d.written or 0) for r, each in stage.checked.items() if (d := each.documents).read}
    # Deduplication keeps the copy that the lowest rank has, so its ranks differ by design.
    deduplicates = any(each.applies for receipt in stage.checked.values() for each in receipt.sequences)
    if total.written is not None and not deduplicates and (odd := far_from_siblings(counts)):
        text = f"In {name_ranks(odd)}, {_share(counts, odd)} documents were kept"
        others = _share(counts, counts.keys() - set(odd))
        yield stage.alert(AlertKind.RANK_OUTLIER, f"{text}, against {others} in the other ranks.", odd, redo=True)


def _skipped(stage: StageRecords, rank: int) -> tuple[str, ...]:
    if rank in stage.checked:
        return stage.checked[rank].skipped
    attempt = stage.completing_attempt(rank)
    return attempt.ended.progress.skipped if attempt and attempt.ended and attempt.ended.progress else ()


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


def _share(counts: Mapping[int, tuple[int, int]], ranks: set[int] | list[int]) -> str:
    read, written = (sum(counts[rank][side] for rank in ranks) for side in (0, 1))
    return f"{written:,} of {read:,}"
