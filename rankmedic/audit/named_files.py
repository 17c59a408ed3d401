"""Checks the files that a command's lines and rows name against the versions that its completed ranks began with."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rankmedic.audit.records import StageRecords, is_same_state
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.locations import Sealed
from rankmedic.storage.files import is_local, local_stamp
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import identity, parent, shown
from rankmedic.text.words import some


@dataclass(frozen=True, slots=True)
class NamedFileChanges:
    """Both fields hold the real URLs of files, by the completed rank that read them."""

    changed: dict[int, list[str]] = field(default_factory=dict)
    gone: dict[int, list[str]] = field(default_factory=dict)


def is_made_by_the_run(stage: StageRecords, url: Sealed) -> bool:
    """The planner follows such a file by the receipts of the stage that writes it."""
    key = identity(url)
    return any(key in each.outputs or key in each.changes_in_calls.own for each in stage.run_stages or [stage])


def changes_of_named_files(stage: StageRecords, lookup: FileLookup) -> NamedFileChanges:
    named = stage.checked.named_files
    found = NamedFileChanges()
    if not named:
        return found
    remote = (url for files in named.values() for url in files if not is_local(str(shown(url))))
    listed = lookup.list(set(map(parent, remote)))
    for rank, files in named.items():
        for sealed, then in files.items():
            url = lookup.real_url(sealed)
            if url is None or parent(sealed) in listed.errors:
                continue
            in_listing = listed.files.get(identity(sealed))
            if is_local(url):
                now = local_stamp(url) or ""
            else:
                now = in_listing.stamp if in_listing else ""
            if is_same_state(then, now):
                continue
            if stage.was_left_by_a_call(identity(sealed), now) or _is_output(stage, sealed):
                continue
            urls_by_rank = found.changed if now else found.gone
            urls_by_rank.setdefault(rank, []).append(url)
    return found


def check_named_files(stage: StageRecords, lookup: FileLookup) -> Iterator[Alert]:
    if changed := changes_of_named_files(stage, lookup).changed:
        files = some(dict.fromkeys(url for urls in changed.values() for url in urls))
        ranks = stage.ledger.numbering.name(changed)
        text = f"Input changed after {ranks} read it, so the output has the old content of: {files}."
        yield stage.alert(AlertKind.INPUT_CHANGED, text, changed, redo=True)
    if doubtful := stage.changes_in_calls.doubtful:
        readers = {rank for ranks in doubtful.values() for rank in ranks}
        for rank, stamps in stage.checked.named_files.items():
            for url in stamps.keys() & doubtful.keys():
                if not stage.was_left_by_a_call(identity(url), stamps[url]):
                    readers.add(rank)
        text = (
            f"Input changed while the command ran: {some(map(shown, doubtful))}. Unless the command did that itself, "
            "the output may have the old content."
        )
        yield stage.alert(AlertKind.INPUT_CHANGED, text, readers, redo=True)


def _is_output(stage: StageRecords, url: Sealed) -> bool:
    return any(identity(url) in each.outputs for each in stage.run_stages or [stage])
