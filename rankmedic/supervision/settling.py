"""Deals with what an attempt leaves when it fails, or when its rank is to run again. Only drafts are deleted."""

import glob
import logging
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from rankmedic.audit.inventory import CLOCK_SLACK, new_in_listed_folders
from rankmedic.audit.leftovers import Leftover, is_unchanged, must_go_before_retry
from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import left_by, superseded
from rankmedic.errors import StorageError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.lease import RENEW_SECONDS
from rankmedic.journal.pins import read_pin
from rankmedic.journal.store import last_signs_of_life
from rankmedic.model.events import Event, Inspected, Result, SetAside
from rankmedic.model.layout import DRAFTS, FENCE, FINAL, SET_ASIDE, draft_prefix, receipt_name
from rankmedic.model.pins import Pin
from rankmedic.model.receipts import Reach, Reading, Receipt, Role, Written
from rankmedic.storage.drafts import abort_upload
from rankmedic.storage.files import has_version, is_local, stamps_differ
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import marker_name
from rankmedic.storage.lookup import Contents, FileLookup, Found, move
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, locate

_DISK_SLACK = 0.02
"""A file's time comes from a clock that ticks only so often."""
_NAMES_KEPT = 5

log = logging.getLogger(__name__)


def attempt_tag(run: str, attempt: int) -> str:
    return f"rankmedic: attempt {attempt} of run {run}"


def fence(folder: Folder, attempt: Attempt) -> None:
    """Forbid an attempt to commit, in case it is still alive. `runner.commit` has the other half."""
    rank, number = attempt.started.rank, attempt.started.attempt
    folder.write(receipt_name(rank, number, FENCE), attempt_tag(attempt.run, number).encode())


def finish_commit(stage: StageRecords, attempt: Attempt) -> bool:
    """Write the marker of an attempt that died after its whole commit, and return whether it was such a one."""
    rank = attempt.started.rank
    is_committed = stage.folder.info(receipt_name(rank, attempt.started.attempt, FINAL)) is not None
    if is_committed := is_committed and not stage.ledger.damaged:  # or the receipt may be another attempt's
        stage.folder.write(marker_name(rank), b"")
    return is_committed


def furthest_reach(stage: StageRecords, rank: int) -> Reach | None:
    """Return how far the rank's earlier attempts got, for its new attempt to be compared with."""
    found = []
    for attempt in superseded(stage, rank) if stage.setup.own_steps else ():
        receipt, progress = stage.receipt_of(attempt), attempt.ended.progress if attempt.ended else None
        # A completed rank is often run again because its code or its input has changed.
        is_alike = attempt.configured and attempt.configured.setup == stage.setup and _has_same_input(stage, receipt)
        if attempt.result is not Result.SUCCEEDED or is_alike:
            counted = tuple(step.yielded for step in progress.steps) if progress else ()
            found.append(Reach(max(counted, receipt.reach.given, key=sum), receipt.reach.first))
    return max(found, key=lambda each: (next(filter(None, each.given), 0), sum(each.given)), default=None)


def _has_same_input(stage: StageRecords, receipt: Receipt) -> bool:
    def is_same(reading: Reading) -> bool:
        pin = read_pin(stage.folder, reading.pin) or Pin("", {})
        return all(name in pin.files and not stamps_differ(pin.files[name], was) for name, was in reading.files.items())

    return all(map(is_same, receipt.readings))


def inspect(stage: StageRecords, ranks: Collection[int], lookup: FileLookup) -> list[Event]:
    """Discard the drafts of these ranks' attempts, and note the files that they left in place."""
    inspections = stage.ledger.inspections
    stage.store.read(stage.folder, stage.ledger, ranks)  # all at once
    earlier = (
        a for rank in ranks for a in superseded(stage, rank, including_last=rank not in stage.completed) if a.ended
    )
    attempts = [each for each in earlier if (each.started.rank, each.started.attempt) not in inspections]
    failed = [each for each in attempts if each.result is not Result.SUCCEEDED]
    for attempt in failed:
        _discard_drafts(stage, attempt, lookup)
    unstamped = [(a, w) for a in attempts for w in stage.receipt_of(a).written if not has_version(w.stamp)]
    folders = {written.file.folder for _, written in unstamped if written.role is not Role.UPLOADED}
    if not (failed or folders or (attempts and stage.listed_folders)):
        return []
    contents = lookup.list(folders, stage.listed_folders)
    signs = last_signs_of_life(stage.folder, stage.ledger) if contents.files else {}
    stamps = {
        written.file.key: found.stamp
        for attempt, written in unstamped
        if (found := contents.files.get(written.file.key)) and not stamps_differ(written.stamp, found.stamp)
        if _was_written_between(found, written.at or attempt.started.at, _end_of(attempt, signs))
    }
    unrecorded = _unrecorded(stage, attempts, contents, max(_end_of(each, signs) for each in attempts))
    named = tuple((each.started.rank, each.started.attempt) for each in attempts)
    return [Inspected(attempts=named, stamps=stamps, found=unrecorded)]


def _end_of(attempt: Attempt, signs_of_life: Mapping[str, float]) -> float:
    """Return until when an attempt can have written. If nobody saw it end, it died with its supervisor."""
    assert attempt.ended
    times = [attempt.ended.at] if attempt.invocation == attempt.started_in else []
    times += [progress.started + progress.seconds] if (progress := attempt.ended.progress) else []
    times += [signs_of_life[attempt.started_in] + RENEW_SECONDS] if attempt.started_in in signs_of_life else []
    return max(times, default=0)


def _was_written_between(found: Found, start: float, end: float) -> bool:
    slack = _DISK_SLACK if is_local(found.url) else CLOCK_SLACK
    return start - slack <= found.written <= end + CLOCK_SLACK


def _unrecorded(
    stage: StageRecords, attempts: Sequence[Attempt], contents: Contents, end: float
) -> tuple[Written, ...]:
    if not stage.listed_folders:
        return ()
    start = min(each.started.at for each in attempts)
    recorded = {written.file.key for receipt in stage.receipts.values() for written in receipt.written}
    return tuple(
        Written(file=locate(found.url), role=Role.OWN, stamp=found.stamp)
        for key, found in new_in_listed_folders(stage, contents)
        if key not in recorded and (not found.written or _was_written_between(found, start, end))
    )


def _discard_drafts(stage: StageRecords, attempt: Attempt, lookup: FileLookup) -> None:
    receipt = stage.receipt_of(attempt)
    prefix = draft_prefix(digest(stage.folder.url), attempt.started.rank, attempt.started.attempt)
    usual = [tempfile.gettempdir(), *[stage.folder.path(DRAFTS)] * stage.folder.is_local]
    folders = [found for above in usual for found in glob.glob(f"{glob.escape(above)}/{prefix}*")]
    for folder in (*folders, *filter(None, map(lookup.real_url, receipt.draft_folders))):
        if os.path.basename(folder).startswith(prefix):
            shutil.rmtree(folder, ignore_errors=True)
    for upload in receipt.uploads:
        if url := lookup.real_url(upload.url):
            above, name = lookup.file(url)
            try:
                above.patiently(
                    f"abort the upload of {url}", partial(abort_upload, above.fs, above.path(name), upload.id)
                )
            except StorageError as error:
                log.warning("%s", error)


def clear_the_way(stage: StageRecords, ranks: Iterable[int], lookup: FileLookup) -> list[Event]:
    """Move the files that would mislead the next attempts of these ranks, or a reader of the output."""
    choice, here, going = stage.ledger.declared.leftovers, digest(stage.folder.url), list[Leftover]()
    for rank in ranks:
        attempts = superseded(stage, rank, including_last=True)
        # A copy of the logging folder holds the original's receipts, and those files are not the copy's to move.
        own = {each.started.attempt for each in attempts if each.configured and each.configured.logging_dir == here}
        left = (each for each in left_by(stage, attempts).values() if must_go_before_retry(each, choice))
        going += (each for each in left if each.attempt in own and stage.may_write(each.written))
    if not going:
        return []
    writers: dict[str, set[int]] = defaultdict(set)
    for (rank, _), receipt in stage.receipts.items():
        for written in receipt.written:
            writers[written.file.key].add(rank)
    going = [each for each in going if writers[each.written.file.key] == {each.rank}]
    return set_aside(stage, going, lookup.list(each.written.file.folder for each in going), lookup)


def set_aside(stage: StageRecords, files: Iterable[Leftover], contents: Contents, lookup: FileLookup) -> list[Event]:
    """Move these files to the logging folder, if each is still as its attempt left it."""

    def move_one(pair: tuple[Leftover, Found]) -> tuple[int, str] | None:
        left, found = pair
        folder, name = lookup.file(found.url)
        place = f"{SET_ASIDE}/{left.rank:05d}.{left.attempt}/{folder.root.strip('/')}/{name}"
        # The logging folder may lie inside a data folder, where a glob would still find the file by its suffix.
        try:
            move(folder, name, stage.folder, f"{place}.set-aside")
        except StorageError as error:
            log.warning("%s", error)  # the audit then finds the file
            return None
        return left.rank, redact(found.url)

    there = ((each, contents.files.get(each.written.file.key)) for each in files)
    unchanged = ((each, found) for each, found in there if found and is_unchanged(each.written, found.stamp))
    moved: dict[int, list[str]] = defaultdict(list)
    for rank, url in filter(None, concurrently(move_one, unchanged, width=8)):
        moved[rank].append(url)
    return [SetAside(rank=rank, files=len(urls), names=tuple(urls[:_NAMES_KEPT])) for rank, urls in moved.items()]
