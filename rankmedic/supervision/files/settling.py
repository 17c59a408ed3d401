"""Deals with what an attempt leaves when it fails, or when its rank is to run again. Only drafts are deleted."""

import glob
import logging
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial

from rankmedic.audit.inventory import new_in_listed_folders
from rankmedic.audit.leftovers import Leftover, is_unchanged, must_go_before_retry
from rankmedic.audit.periods import (
    CLOCK_SLACK,
    Period,
    Periods,
    open_period,
    running_period,
    unwatched_period,
    with_late_writes,
)
from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import left_by, superseded
from rankmedic.errors import StorageError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.lease import RENEW_SECONDS
from rankmedic.journal.nights import NightFile
from rankmedic.journal.pins import read_pin
from rankmedic.journal.receipts import AttemptId
from rankmedic.journal.store import last_signs_of_life
from rankmedic.model.events import Event, Inspected, Result, SetAside
from rankmedic.model.layout import DRAFTS, FENCE, FINAL, draft_prefix, receipt_name, set_aside_name
from rankmedic.model.pins import EMPTY_PIN
from rankmedic.model.receipts import Reach, Reading, Receipt, Role, Written
from rankmedic.storage.files import has_version, stamps_differ
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import marker_name
from rankmedic.storage.lookup import Contents, FileLookup, Found, move
from rankmedic.storage.s3_drafts import abort_upload
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, locate

_NAMES_KEPT = 5

log = logging.getLogger(__name__)


def attempt_tag(run: str, attempt: int) -> str:
    return f"rankmedic: attempt {attempt} of run {run}"


def fence(folder: Folder, attempt: Attempt) -> None:
    """Forbid an attempt to commit, in case it is still alive. `runner.inside.commit` has the other half."""
    rank, number = attempt.started.rank, attempt.started.attempt
    folder.write(receipt_name(rank, number, FENCE), attempt_tag(attempt.run, number).encode())


def finish_commit(stage: StageRecords, attempt: Attempt) -> bool:
    """If the attempt died after it had finished its commit, write its marker and return True."""
    rank = attempt.started.rank
    if stage.folder.info(receipt_name(rank, attempt.started.attempt, FINAL)) is None:
        return False
    if stage.ledger.damaged:  # the receipt may then be another attempt's
        return False
    stage.folder.write(marker_name(rank), b"")
    return True


def furthest_reach(stage: StageRecords, rank: int) -> Reach | None:
    """Return how far the rank's earlier attempts got, for its new attempt to be compared with."""
    if not stage.setup.own_steps:
        return None
    found = []
    for attempt in superseded(stage, rank):
        receipt = stage.receipt_of(attempt)
        progress = attempt.ended.progress if attempt.ended else None
        # A completed rank is often run again because its code or its input has changed.
        is_alike = attempt.configured and attempt.configured.setup == stage.setup and _has_same_input(stage, receipt)
        if attempt.result is not Result.SUCCEEDED or is_alike:
            counted = tuple(step.yielded for step in progress.steps) if progress else ()
            found.append(Reach(max(counted, receipt.reach.given, key=sum), receipt.reach.first))
    return max(found, key=_how_far, default=None)


def _how_far(reach: Reach) -> tuple[int, int]:
    """Order by the count of the first step that gave any documents, and then by the total."""
    first_count = next((given for given in reach.given if given), 0)
    return first_count, sum(reach.given)


def _has_same_input(stage: StageRecords, receipt: Receipt) -> bool:
    def is_same(reading: Reading) -> bool:
        pin = read_pin(stage.folder, reading.pin) or EMPTY_PIN
        return all(name in pin.files and not stamps_differ(pin.files[name], was) for name, was in reading.files.items())

    return all(map(is_same, receipt.readings))


def inspect(stage: StageRecords, ranks: Collection[int], lookup: FileLookup) -> list[Event]:
    """Discard the drafts of these ranks' attempts, and note the files that they left in place."""
    inspections = stage.ledger.inspections
    stage.store.read(stage.folder, stage.ledger, ranks)  # all at once
    attempts = []
    for rank in ranks:
        for attempt in superseded(stage, rank, including_last=rank not in stage.completed):
            if attempt.ended and (attempt.started.rank, attempt.started.attempt) not in inspections:
                attempts.append(attempt)
    failed = [each for each in attempts if each.result is not Result.SUCCEEDED]
    for attempt in failed:
        discard_drafts(stage, attempt, lookup)
    unstamped = []
    for attempt in attempts:
        for written in stage.receipt_of(attempt).written:
            if not has_version(written.stamp):
                unstamped.append((attempt, written))
    folders = {written.file.folder for _, written in unstamped if written.role is not Role.UPLOADED}
    if not (failed or folders or (attempts and stage.listed_folders)):
        return []
    contents = lookup.list(folders, stage.listed_folders)
    signs = last_signs_of_life(stage.folder, stage.ledger) if contents.files else {}
    stamps = {}
    for attempt, written in unstamped:
        found = contents.files.get(written.file.key)
        if not found or stamps_differ(written.stamp, found.stamp):
            continue
        start, end = running_period(attempt, signs)
        # A receipt names the file, so its supervisor's whole life will do, which is known by storage's own clock.
        latest = max(end, signs.get(attempt.started_in, 0) + RENEW_SECONDS) + CLOCK_SLACK
        if Periods([Period(written.at or start, latest)]).may_hold(found):
            stamps[written.file.key] = found.stamp
    unrecorded = _unrecorded(stage, contents, Periods(with_late_writes(open_period(each), each) for each in attempts))
    found_files = []
    for found in unrecorded.values():
        found_files.append(Written(file=locate(found.url), role=Role.OWN, at=found.written, stamp=found.stamp))
    named = tuple((each.started.rank, each.started.attempt) for each in attempts)
    surely_theirs = _of_nobody_else(stage, unrecorded, set(named), signs)
    return [Inspected(attempts=named, stamps=stamps, found=tuple(found_files), surely_theirs=surely_theirs)]


def _unrecorded(stage: StageRecords, contents: Contents, periods: Periods) -> dict[str, Found]:
    """Return, by key, the files that no receipt names and that can have been written in these periods."""
    if not stage.listed_folders:
        return {}
    recorded = {written.file.key for receipt in stage.receipts.values() for written in receipt.written}
    unrecorded = {}
    for key, found in new_in_listed_folders(stage, contents):
        if key not in recorded and periods.may_hold(stage.baseline.dated_as_left(key, found)):
            unrecorded[key] = found
    return unrecorded


def _of_nobody_else(
    stage: StageRecords, files: Mapping[str, Found], inspected: Set[AttemptId], signs_of_life: Mapping[str, float]
) -> tuple[str, ...]:
    """Return the keys of the files that were written while a supervisor watched, and no other rank or retry ran."""
    is_shared_by_machines = len(stage.ledger.latest_runs()) > 1  # the ledger may lack the others' latest attempts
    if not files or is_shared_by_machines:
        return ()
    inspected_ranks = {rank for rank, _ in inspected}
    periods = []
    for rank, attempts in stage.ledger.attempts.items():
        for attempt in attempts:
            if (rank, attempt.started.attempt) in inspected:
                if unwatched := unwatched_period(attempt, signs_of_life):
                    periods.append(unwatched)
            elif rank not in inspected_ranks or attempt is attempts[-1]:
                periods.append(open_period(attempt))
    of_others = Periods(periods)
    keys = []
    for key, found in files.items():
        before = stage.baseline.before_disturbance(key, found)
        if before and stamps_differ(before.stamp, found.stamp):  # another job may have written it anew
            continue
        if not of_others.may_hold(stage.baseline.dated_as_left(key, found)):
            keys.append(key)
    return tuple(keys)


def discard_drafts(stage: StageRecords, attempt: Attempt, lookup: FileLookup) -> None:
    receipt = stage.receipt_of(attempt)
    prefix = draft_prefix(digest(stage.folder.url), attempt.started.rank, attempt.started.attempt)
    usual_places = [tempfile.gettempdir()]
    if stage.folder.is_local:
        usual_places.append(stage.folder.path(DRAFTS))
    folders = []
    for place in usual_places:
        folders += glob.glob(f"{glob.escape(place)}/{prefix}*")
    for sealed in receipt.draft_folders:
        if url := lookup.real_url(sealed):
            folders.append(url)
    for folder in folders:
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
    choice = stage.ledger.declared.leftovers
    here = digest(stage.folder.url)
    going = []
    for rank in ranks:
        attempts = superseded(stage, rank, including_last=True)
        # A copy of the logging folder holds the original's receipts, and those files are not the copy's to move.
        own = {each.started.attempt for each in attempts if each.configured and each.configured.logging_dir == here}
        for left in left_by(stage, attempts).values():
            if must_go_before_retry(left, choice) and left.attempt in own and stage.may_write(left.written):
                going.append(left)
    if not going:
        return []
    writers: dict[str, set[int]] = defaultdict(set)
    for (rank, _), receipt in stage.receipts.items():
        for written in receipt.written:
            writers[written.file.key].add(rank)
    going = [each for each in going if writers[each.written.file.key] == {each.rank}]
    contents = lookup.list(each.written.file.folder for each in going)
    return [*set_aside(stage.folder, going, contents, lookup)]


def withdraw_logged(logs: Folder, files: Sequence[NightFile], lookup: FileLookup) -> list[SetAside]:
    """Move aside the files that the log of `--only-new` names, if they are still as it says."""
    leftovers = []
    for each in files:
        if url := lookup.real_url(each.url):
            leftovers.append(Leftover(each.rank or 0, 0, Written(file=locate(url), role=Role.DRAFT, stamp=each.stamp)))
    return set_aside(logs, leftovers, lookup.list({each.written.file.folder for each in leftovers}), lookup)


def set_aside(logs: Folder, files: Iterable[Leftover], contents: Contents, lookup: FileLookup) -> list[SetAside]:
    """Move these files to the logging folder, if each is still as its attempt left it."""

    def move_one(pair: tuple[Leftover, Found]) -> tuple[Leftover, str] | None:
        left, found = pair
        folder, name = lookup.file(found.url)
        try:
            move(folder, name, logs, set_aside_name(left.rank, left.attempt, folder.path(name)))
        except StorageError as error:
            log.warning("%s", error)  # the audit then finds the file
            return None
        return left, redact(found.url)

    def unchanged() -> Iterator[tuple[Leftover, Found]]:
        for left in files:
            found = contents.files.get(left.written.file.key)
            if found and is_unchanged(left.written, found.stamp):
                yield left, found

    moved: dict[int, list[str]] = defaultdict(list)
    own_keys: dict[int, list[str]] = defaultdict(list)
    for left, url in filter(None, concurrently(move_one, unchanged(), width=8)):
        moved[left.rank].append(url)
        if left.written.role is Role.OWN:
            own_keys[left.rank].append(left.written.file.key)
    events = []
    for rank, urls in moved.items():
        names = tuple(urls[:_NAMES_KEPT])
        events.append(SetAside(rank=rank, files=len(urls), names=names, own_files=tuple(own_keys[rank])))
    return events
