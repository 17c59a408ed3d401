"""Checks that each file of a completed rank is there and whole, and belongs to that rank alone."""

import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rankmedic.audit.records import StageRecords
from rankmedic.audit.successors import Successors, taken_at
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.receipts import Role, Written
from rankmedic.storage.files import is_local, size_in, stamps_differ
from rankmedic.storage.lookup import Contents, Found
from rankmedic.text.ranges import name_ranks
from rankmedic.text.sealing import identity, shown
from rankmedic.text.words import count, some

Claim = tuple[int | None, Written]

_MISSING = AlertKind.OUTPUT_MISSING, True, "Output of the completed {ranks} is missing: {files}."
_CHANGED = AlertKind.OUTPUT_CHANGED, True, "Output of the completed {ranks} is no longer what was written: {files}."
_TOUCHED = (
    AlertKind.OUTPUT_CHANGED,
    False,
    "Output of the completed {ranks} was modified, and has kept its size: {files}.",
)
_REPLACED = AlertKind.OUTPUT_CHANGED, True, "Another stage wrote over output of {ranks} that is still needed: {files}."
_UNREAD = (
    AlertKind.OUTPUT_SHARED,
    False,
    "A later stage wrote over output of {ranks} that no stage had read: {files}. Give each its own folder.",
)
_ELSEWHERE = (
    AlertKind.NOT_CHECKED,
    False,
    "Output of {ranks} is not on this machine. It may be on the disk of the node that wrote it: {files}.",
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
        file = claims[0][1].file
        is_whole = (found := contents.files.get(file.key)) and _difference(found, claims) is None
        if not (is_whole or file.folder in contents.errors or taken_at(stage, claims[0][1])):
            keys[file.key if identity(file.folder) in contents.filled else identity(file.folder)] = None
    return list(keys)


def check_outputs(
    stage: StageRecords, files: Iterable[Sequence[Claim]], contents: Contents, successors: Successors
) -> Iterator[Alert]:
    problems: dict[tuple[AlertKind, bool, str], list[Claim]] = defaultdict(list)
    for claims in files:
        rank, written = claims[0]
        found, problem = contents.files.get(written.file.key), None
        if found and successors.have_replaced(written):
            if not successors.excuse(written, is_gone=False):
                problem = _REPLACED
            elif not successors.have_read(written):
                problem = _UNREAD
        elif written.file.folder not in contents.errors and written.file.key not in stage.removed:
            problem = _difference(found, claims) if found else _MISSING
            if problem and successors.excuse(written, is_gone=not found):
                problem = None
            elif problem is _MISSING and _may_be_on_another_disk(stage, rank, written, contents):
                problem = _ELSEWHERE
        if problem:
            problems[problem] += claims
    for problem in (_MISSING, _CHANGED, _TOUCHED, _REPLACED, _UNREAD, _ELSEWHERE):
        if claims := problems.get(problem, []):
            kind, can_be_certain, template = problem
            # Outside the folders that the stage names, a file of the user's own code may have been a temporary one.
            certain = can_be_certain and any(w.role is not Role.OWN or stage.is_named(w) for _, w in claims)
            text = template.format(**_named(claims))
            if any(written.role is Role.CHECKPOINT for _, written in claims):
                text += " The step resumes from checkpoints, so remove those of these ranks first."
            yield stage.alert(kind, text, _ranks(claims), certain=certain, redo=problem not in (_UNREAD, _ELSEWHERE))


def check_sharing(stage: StageRecords) -> Iterator[Alert]:
    shared: list[Claim] = [
        claim
        for claims in map(stage.outputs.__getitem__, stage.checked.shared_keys)
        if all(written.role in (Role.DRAFT, Role.UPLOADED) for _, written in claims)
        for claim in claims
    ]
    if shared:
        text = (
            "Only the last of {ranks} to write each of these files kept its documents: {files}. ".format(
                **_named(shared)
            )
            + "Put ${rank} into the writer's output_filename."
        )
        yield stage.alert(AlertKind.OUTPUT_SHARED, text, _ranks(shared), certain=True, redo=True)


def _difference(found: Found, claims: Sequence[Claim]) -> tuple[AlertKind, bool, str] | None:
    if any(written.appended_to is not None for _, written in claims):  # others may append too
        return _CHANGED if found.size < max(size_in(written.stamp) or 0 for _, written in claims) else None
    if len(claims) > 1 or not stamps_differ(stamp := claims[0][1].stamp, found.stamp):
        return None
    # A disk has only the time to go by, which `touch` or a restore changes too.
    return _TOUCHED if is_local(found.url) and size_in(stamp) == found.size else _CHANGED


def _may_be_on_another_disk(stage: StageRecords, rank: int | None, written: Written, contents: Contents) -> bool:
    """A folder is taken for shared with the nodes if it exists here, or lies beside the logging folder."""
    folder = shown(written.file.folder)
    if rank is None or not is_local(folder) or identity(written.file.folder) in contents.filled:
        return False
    is_beside = stage.folder.is_local and folder.startswith(stage.folder.root.rpartition("/")[0] + "/")
    return stage.checked[rank].host != socket.gethostname() and not (is_beside or os.path.exists(folder))


def _ranks(claims: Sequence[Claim]) -> list[int]:
    ranks = [rank for rank, _ in claims]
    return [] if None in ranks else [rank for rank in ranks if rank is not None]


def _named(claims: Sequence[Claim]) -> dict[str, str]:
    files = sorted({shown(written.file) for _, written in claims})
    number = f"{count(len(files), 'file')}, " if len(files) > 1 else ""
    return {"ranks": name_ranks(ranks) if (ranks := _ranks(claims)) else "stage", "files": number + some(files, 5)}
