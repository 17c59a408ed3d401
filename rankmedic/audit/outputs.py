"""Checks that each file of a completed rank is there and whole, and belongs to that rank alone."""

import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rankmedic.audit.records import StageRecords
from rankmedic.audit.successors import Successors, taken_at
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.receipts import Role, Written
from rankmedic.storage.files import is_local, size_in, stamps_differ
from rankmedic.storage.lookup import Contents, Found
from rankmedic.text.sealing import identity, shown, unsealed
from rankmedic.text.words import count, some

Claim = tuple[int | None, Written]
"""A file as it was written, with the rank that wrote it if that is known."""


class _Problem(NamedTuple):
    kind: AlertKind
    template: str
    can_be_certain: bool
    suggests_redo: bool = True


_MISSING = _Problem(
    AlertKind.OUTPUT_MISSING, "Output of the completed {ranks} is missing: {files}.", can_be_certain=True
)
_CHANGED = _Problem(
    AlertKind.OUTPUT_CHANGED,
    "Output of the completed {ranks} is no longer what was written: {files}.",
    can_be_certain=True,
)
_TOUCHED = _Problem(
    AlertKind.OUTPUT_CHANGED,
    "Output of the completed {ranks} was modified, and has kept its size: {files}.",
    can_be_certain=False,
)
_REPLACED = _Problem(
    AlertKind.OUTPUT_CHANGED,
    "Another stage wrote over output of {ranks} that is still needed: {files}.",
    can_be_certain=True,
)
_UNREAD = _Problem(
    AlertKind.OUTPUT_SHARED,
    "A later stage wrote over output of {ranks} that no stage had read: {files}. Give each its own folder.",
    can_be_certain=False,
    suggests_redo=False,
)
_ELSEWHERE = _Problem(
    AlertKind.NOT_CHECKED,
    "Output of {ranks} is not on this machine. It may be on the disk of the node that wrote it: {files}.",
    can_be_certain=False,
    suggests_redo=False,
)


def checkable(stage: StageRecords) -> Iterator[Sequence[Claim]]:
    """Yield the claims on each file that can be looked for. A file that the user's code read back may be a cache."""
    for claims in stage.outputs.values():
        written = claims[0][1]
        is_known = written.finished and not written.by_child and written.role is not Role.UPLOADED
        if is_known and (not written.was_read or stage.is_output(written)):
            yield claims


def absent_keys(stage: StageRecords, files: Iterable[Sequence[Claim]], contents: Contents) -> list[str]:
    """Return the keys of the files that are gone or changed, or that of their folder if all are gone."""
    keys: dict[str, None] = {}
    for claims in files:
        _, written = claims[0]
        file = written.file
        found = contents.files.get(file.key)
        if found and _difference(found, claims) is None:
            continue
        if file.folder in contents.errors or taken_at(stage, written):
            continue
        folder_key = identity(file.folder)
        keys[file.key if folder_key in contents.filled else folder_key] = None
    return list(keys)


def check_outputs(
    stage: StageRecords, files: Iterable[Sequence[Claim]], contents: Contents, successors: Successors
) -> Iterator[Alert]:
    claims_by_problem: dict[_Problem, list[Claim]] = defaultdict(list)
    for claims in files:
        if problem := _problem_of(stage, claims, contents, successors):
            claims_by_problem[problem] += claims
    for problem in (_MISSING, _CHANGED, _TOUCHED, _REPLACED, _UNREAD, _ELSEWHERE):
        if problem in claims_by_problem:
            yield _alert_on(stage, problem, claims_by_problem[problem])


def _problem_of(
    stage: StageRecords, claims: Sequence[Claim], contents: Contents, successors: Successors
) -> _Problem | None:
    """Return what is wrong with one file, if anything is."""
    rank, written = claims[0]
    found = contents.files.get(written.file.key)
    if found and successors.have_replaced(written):
        if not successors.can_do_without(written, is_gone=False):
            return _REPLACED
        return None if successors.have_read(written) else _UNREAD
    if written.file.folder in contents.errors or written.file.key in stage.removed:
        return None
    problem = _difference(found, claims) if found else _MISSING
    if problem is None or successors.can_do_without(written, is_gone=not found):
        return None
    if problem is _MISSING and _may_be_on_another_disk(stage, rank, written, contents):
        return _ELSEWHERE
    return problem


def _alert_on(stage: StageRecords, problem: _Problem, claims: Sequence[Claim]) -> Alert:
    files = [written for _, written in claims]
    # Outside the folders that the stage names, a file of the user's own code may have been a temporary one.
    certain = problem.can_be_certain and any(each.role is not Role.OWN or stage.is_named(each) for each in files)
    text = problem.template.format(**_template_fields(stage, claims))
    if any(each.role is Role.CHECKPOINT for each in files):
        text += " The step resumes from checkpoints, so remove those of these ranks first."
    return stage.alert(problem.kind, text, _ranks(claims), certain=certain, redo=problem.suggests_redo)


def check_sharing(stage: StageRecords) -> Iterator[Alert]:
    shared: list[Claim] = []
    for key in stage.checked.shared_keys:
        claims = stage.outputs[key]
        if all(written.role in (Role.DRAFT, Role.UPLOADED) for _, written in claims):
            shared += claims
    if shared:
        template = "Only the last of {ranks} to write each of these files kept its documents: {files}. "
        text = template.format(**_template_fields(stage, shared)) + "Put ${rank} into the writer's output_filename."
        yield stage.alert(AlertKind.OUTPUT_SHARED, text, _ranks(shared), certain=True, redo=True)


def check_contested(stage: StageRecords) -> Iterator[Alert]:
    claims: list[Claim] = []
    for rank, receipt in stage.noteworthy.items():
        keys = {file.key for file in receipt.contested} - stage.checked.shared_keys.keys()  # those have their own alert
        claims += ((rank, written) for written in receipt.written if written.file.key in keys)
    if claims:
        text = (
            "While {ranks} ran, something else wrote to its output too: {files}. Check that nothing is missing or "
            "doubled there. Where the rank's own file replaced the other, set_aside/ in the logging folder has a copy."
        )
        yield stage.alert(
            AlertKind.OUTPUT_SHARED, text.format(**_template_fields(stage, claims)), _ranks(claims), redo=True
        )


def _difference(found: Found, claims: Sequence[Claim]) -> _Problem | None:
    if any(written.appended_to is not None for _, written in claims):  # others may append too
        return _CHANGED if found.size < max(size_in(written.stamp) or 0 for _, written in claims) else None
    stamp = claims[0][1].stamp
    if len(claims) > 1 or not stamps_differ(stamp, found.stamp):
        return None
    # A disk has only the time to go by, which `touch` or a restore changes too.
    return _TOUCHED if is_local(found.url) and size_in(stamp) == found.size else _CHANGED


def _may_be_on_another_disk(stage: StageRecords, rank: int | None, written: Written, contents: Contents) -> bool:
    """A folder is taken for shared with the nodes if it exists here, or lies beside the logging folder."""
    folder = unsealed(written.file.folder) or ""
    if rank is None or not is_local(folder) or identity(written.file.folder) in contents.filled:
        return False
    is_beside = stage.folder.is_local and folder.startswith(stage.folder.root.rpartition("/")[0] + "/")
    return stage.checked[rank].host != socket.gethostname() and not (is_beside or os.path.exists(folder))


def _ranks(claims: Sequence[Claim]) -> list[int]:
    """Return the ranks that wrote the files, or none at all if one of them is not known."""
    ranks = [rank for rank, _ in claims]
    return [] if None in ranks else [rank for rank in ranks if rank is not None]


def _template_fields(stage: StageRecords, claims: Sequence[Claim]) -> dict[str, str]:
    files = sorted({written.file.key: shown(written.file) for _, written in claims}.values())
    number = f"{count(len(files), 'file')}, " if len(files) > 1 else ""
    ranks = _ranks(claims)
    return {
        "ranks": stage.ledger.numbering.name(ranks) if ranks else "stage",
        "files": number + some(files, 5),
    }
