"""The plan of a run, which every stage's folder holds before any stage starts."""

import posixpath
from dataclasses import dataclass, replace
from functools import lru_cache

from rankmedic.journal.files import load
from rankmedic.model.layout import PLAN
from rankmedic.model.limits import MAX_STAGES
from rankmedic.model.locations import Sealed
from rankmedic.storage.folder import Folder
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import seal, unsealed

_ANY_SIBLING = "\1"
"""The name of no real folder."""


@dataclass(frozen=True, slots=True)
class PlannedStage:
    location: Sealed
    """Its logging folder, as `location_from` gives it."""
    world_size: int
    parents: tuple[int, ...] = ()
    sources: tuple[str, ...] = ()
    """The digests of the folders that it may read."""
    depends: tuple[int, ...] = ()
    """The parents that the user named, as opposed to those that a script merely ran before it."""


@dataclass(frozen=True, slots=True)
class ScriptState:
    """How far the script that launches the stages has got."""

    home: int
    """The place of the stage whose copy of the plan is the latest."""
    has_ended: bool = False
    problem: str | None = None
    """Why it did not get to its end."""
    is_own_error: bool = False

    @property
    def is_finished(self) -> bool:
        return self.has_ended and self.problem is None


@dataclass(frozen=True, slots=True)
class StoredPlan:
    stages: tuple[PlannedStage, ...]
    own: int
    """The place of the stage whose folder holds this copy."""
    script: ScriptState | None = None

    def ancestors(self, place: int) -> set[int]:
        found = {place}
        for earlier in range(place, -1, -1):
            if earlier in found:
                found.update(self.stages[earlier].parents)
        return found - {place}


def read_plan(folder: Folder) -> StoredPlan | None:
    return load(folder, PLAN, StoredPlan, "It lists the stages of the run. `rankmedic run` writes it again.")


def location_from(origin: Folder, other: Folder) -> Sealed:
    """Return a relative path where possible, so that a night's folders can be moved together, or else a sealed URL."""
    is_same_store = origin.fs.protocol == other.fs.protocol and (
        origin.is_local or origin.root.partition("/")[0] == other.root.partition("/")[0]
    )
    if not is_same_store:
        return seal(other.url)
    # Most logging folders of a run lie side by side, and so have the same path to each of the others.
    is_inside = f"{other.root}/".startswith(f"{origin.root}/")
    relative = _relative(other.root, origin.root if is_inside else f"{origin.root.rpartition('/')[0]}/{_ANY_SIBLING}")
    return relative if unsealed(relative) else seal(other.url)


@lru_cache(maxsize=4 * MAX_STAGES)
def _relative(path: str, start: str) -> Sealed:
    return seal(f"./{posixpath.relpath(f'/{path}', f'/{start}')}")


def planned_folders(origin: Folder, plan: StoredPlan, lookup: FileLookup) -> dict[int, Folder]:
    """Return the logging folder of each stage of the plan that `origin` holds, by place."""
    folders = (folder_at(origin, stage.location, lookup) for stage in plan.stages)
    return {place: folder for place, folder in enumerate(folders) if folder}


def folder_at(origin: Folder, location: Sealed, lookup: FileLookup) -> Folder | None:
    if (path := unsealed(location) or "").startswith("./"):
        return replace(origin, root=posixpath.normpath(origin.path(path)), bulk=None)
    return lookup.folder(location)


def latest_plan(origin: Folder, lookup: FileLookup) -> tuple[StoredPlan, dict[int, Folder]] | None:
    """Return a folder's plan with the folders of its stages. While a script runs, one folder has the latest copy."""
    if (plan := read_plan(origin)) is None:
        return None
    folders = planned_folders(origin, plan, lookup)
    home = folders.get(plan.script.home) if plan.script and not plan.script.has_ended else None
    if home and home.url != origin.url and (latest := read_plan(home)):
        theirs = planned_folders(home, latest, lookup)
        if plan.own in theirs and theirs[plan.own].url == origin.url:
            return replace(latest, own=plan.own), theirs
    return plan, folders
