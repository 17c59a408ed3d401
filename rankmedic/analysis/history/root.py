"""Finds what the ROOT of a history holds: logging folders, and the records of nights that could not start."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rankmedic.diagnosis.stages import open_stages
from rankmedic.errors import StorageError
from rankmedic.journal.store import read_ledger
from rankmedic.model.layout import CLAIMS
from rankmedic.model.report import Report
from rankmedic.outputs.archive import stored_refusals
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import EXECUTOR
from rankmedic.storage.lookup import FileLookup


@dataclass(frozen=True)
class HistoryRoot:
    folder: Folder
    stages: list[Folder]
    refusals: dict[str, Report]


def open_history(url: str, options: Mapping[str, Any] | None = None) -> HistoryRoot:
    """`url` is a parent of many logging folders, a glob, or the `STATE` of `--only-new`."""
    root = Folder.open(url, options)
    lookup = FileLookup(root, options=options)
    try:
        stages = open_stages(url, options, nested=True)[1]
    except StorageError:
        stages = _homes_of_nights(root, lookup)
        if not (stages or stored_refusals(root)):
            raise
    refusals = stored_refusals(root)
    with suppress(StorageError):  # a night without --history leaves its refusal in STATE
        claiming = read_ledger(stages[-1]).claiming if stages else None
        if claiming and (state := lookup.folder(claiming.state)):
            refusals |= stored_refusals(state)
    return HistoryRoot(root, stages, dict(sorted(refusals.items())))


def _homes_of_nights(state: Folder, lookup: FileLookup) -> list[Folder]:
    if not state.entries(CLAIMS):
        return []
    from rankmedic.journal.claims import Claims  # it needs numpy, which other folders need not wait for

    homes = dict.fromkeys(night.latest.home for night in Claims(state).nights.by_id.values())
    return [folder for folder in map(lookup.folder, homes) if folder and folder.info(EXECUTOR)]
