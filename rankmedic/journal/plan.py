"""The plan of a run, which every stage's folder holds before any stage starts."""

import posixpath
from dataclasses import dataclass, replace

from rankmedic.journal.store import load
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import PLAN
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import is_masked, seal


@dataclass(frozen=True, slots=True)
class PlannedStage:
    location: str
    """Its logging folder, as `location_from` gives it."""
    world_size: int
    parents: tuple[int, ...] = ()
    sources: tuple[str, ...] = ()
    """The digests of the folders that it may read."""


@dataclass(frozen=True, slots=True)
class StoredPlan:
    stages: tuple[PlannedStage, ...]
    own: int
    """The place of the stage whose folder holds this copy."""

    def ancestors(self, place: int) -> set[int]:
        found = {place}
        for earlier in range(place, -1, -1):
            if earlier in found:
                found.update(self.stages[earlier].parents)
        return found - {place}


def read_plan(folder: Folder) -> StoredPlan | None:
    return load(folder, PLAN, StoredPlan)


def location_from(origin: Folder, other: Folder) -> str:
    """Return a relative path where possible, so that a night's folders can be moved together, or else a sealed URL."""
    stores = [(each.fs.protocol, "" if each.is_local else each.root.partition("/")[0]) for each in (origin, other)]
    relative = seal(f"./{posixpath.relpath(f'/{other.root}', f'/{origin.root}')}")
    return relative if stores[0] == stores[1] and not is_masked(relative) else seal(other.url)


def planned_folders(origin: Folder, plan: StoredPlan, lookup: FileLookup) -> dict[int, Folder]:
    """Return the logging folder of each stage of the plan that `origin` holds, by place."""

    def find(location: str) -> Folder | None:
        if location.startswith("./"):
            return replace(origin, root=posixpath.normpath(origin.path(location)), bulk=None)
        return lookup.folder(location)

    return {place: folder for place, stage in enumerate(plan.stages) if (folder := find(stage.location))}
