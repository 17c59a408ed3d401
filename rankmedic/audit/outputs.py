"""Checks that each file of a completed rank is there and whole, and belongs to that rank alone."""

import socket
from collections.abc import Iterator, Mapping

from rankmedic.audit.leftovers import is_data
from rankmedic.audit.records import StageRecords
from rankmedic.audit.successors import Successors, taken_at
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.receipts import Role, Written
from rankmedic.storage.lookup import Listed
from rankmedic.text.ranges import name_ranks
from rankmedic.text.sealing import identity, shown
from rankmedic.text.words import count, some

Claim = tuple[int, Written]


def checkable(stage: StageRecords) -> Iterator[list[Claim]]:
    """Yield the claims on each file that can be looked for."""
    for claims in stage.outputs.values():
        written = claims[0][1]
        if written.finished and written.role is not Role.UPLOADED and is_data(written, written.size):
            yield claims


def absent_keys(stage: StageRecords, listed: Mapping[str, Listed]) -> list[str]:
    """Return the keys of the files that are gone or have another size, or that of their folder if all are gone."""
    keys: dict[str, None] = {}
    for claims in checkable(stage):
        written = claims[0][1]
        folder = listed[written.file.folder]
        found = folder.files.get(written.file.key)
        if not (folder.error or (found and _fits(found.size, claims)) or taken_at(stage, written)):
            keys[written.file.key if folder.files else identity(written.file.folder)] = None
    return list(keys)


def check_outputs(stage: StageRecords, listed: Mapping[str, Listed], successors: Successors) -> Iterator[Alert]:
    missing: list[Claim] = []
    changed: list[Claim] = []
    replaced: list[Claim] = []
    unread: list[Claim] = []
    unseen: list[Claim] = []
    for claims in checkable(stage):
        rank, written = claims[0]
        folder = listed[written.file.folder]
        found = folder.files.get(written.file.key)
        if found and successors.have_replaced(written):
            if not successors.excuse(written, is_gone=False):
                replaced += claims
            elif not successors.have_read(written):
                unread += claims
            continue
        if folder.error or (found and _fits(found.size, claims)) or written.file.key in stage.removed:
            continue
        if successors.excuse(written, is_gone=not found):
            continue
        is_local = folder.folder is not None and folder.folder.is_local
        # The disk of another node cannot be told from a shared folder that has lost every file.
        elsewhere = is_local and not folder.files and stage.checked[rank].host != socket.gethostname()
        (changed if found else unseen if elsewhere and not _is_shared(stage, folder) else missing).extend(claims)
    for kind, claims, what in (
        (AlertKind.OUTPUT_MISSING, missing, "Output of the completed {ranks} is missing"),
        (AlertKind.OUTPUT_CHANGED, changed, "Output of the completed {ranks} no longer has the size that was written"),
        (AlertKind.OUTPUT_CHANGED, replaced, "Another stage wrote over output of {ranks} that is still needed"),
    ):
        if claims:
            ranks, files = _named(claims)
            certain = any(written.role is not Role.PLAIN or written.streamed for _, written in claims)
            text = f"{what.format(ranks=ranks)}: {files}."
            if any(written.role is Role.CHECKPOINT for _, written in claims):
                text += " The step resumes from checkpoints, so remove those of these ranks first."
            yield stage.alert(kind, text, _ranks(claims), certain=certain, redo=True)
    if unread:
        ranks, files = _named(unread)
        text = f"A later stage wrote over output of {ranks} that no stage had read: {files}. Give each its own folder."
        yield stage.alert(AlertKind.OUTPUT_SHARED, text, _ranks(unread))
    if unseen:
        ranks, files = _named(unseen)
        text = f"Output of {ranks} is not on this machine. It may be on the disk of the node that wrote it: {files}."
        yield stage.alert(AlertKind.NOT_CHECKED, text, _ranks(unseen))


def check_sharing(stage: StageRecords) -> Iterator[Alert]:
    shared = [
        claim
        for claims in stage.outputs.values()
        if len(claims) > 1 and all(w.role in (Role.DOCUMENTS, Role.UPLOADED) and not w.appended for _, w in claims)
        for claim in claims
    ]
    if shared:
        ranks, files = _named(shared)
        text = (
            f"Only the last of {ranks} to write each of these files kept its documents: {files}. "
            "Put ${rank} into the writer's output_filename."
        )
        yield stage.alert(AlertKind.OUTPUT_SHARED, text, _ranks(shared), certain=True, redo=True)


def _fits(size: int, claims: list[Claim]) -> bool:
    sizes = [written.size for _, written in claims if written.size is not None]
    if any(written.appended for _, written in claims):
        return size >= max(sizes, default=0)
    return not sizes or len(claims) > 1 or size in sizes


def _is_shared(stage: StageRecords, folder: Listed) -> bool:
    """Take a folder for shared with the nodes if it exists here, or lies beside the logging folder."""
    assert folder.folder
    beside = stage.folder.is_local and folder.folder.root.startswith(stage.folder.root.rpartition("/")[0] + "/")
    return beside or folder.folder.info("") is not None


def _ranks(claims: list[Claim]) -> list[int]:
    return [rank for rank, _ in claims]


def _named(claims: list[Claim]) -> tuple[str, str]:
    files = sorted({shown(written.file) for _, written in claims})
    number = f"{count(len(files), 'file')}, " if len(files) > 1 else ""
    return name_ranks(_ranks(claims)), number + some(files, 5)
