"""Finds the logging folders that a URL names: itself, those under it, or those that its glob matches."""

from dataclasses import replace
from glob import has_magic

from rankmedic.errors import NoStageError, StorageError, describe
from rankmedic.model.layout import SET_ASIDE
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import EXECUTOR
from rankmedic.storage.threads import concurrently

MAX_DEPTH = 8
MAX_FOLDERS = 20_000

_STAGE_PARTS = {"completions", "rankmedic"}


def find_stages(folder: Folder, *, nested: bool = False) -> list[Folder]:
    """A logging folder stands for itself alone, unless `nested` asks for those inside it too."""
    info = folder.info(EXECUTOR)
    if info and info["type"] != "directory" and not nested:
        return [folder]
    if folder.entries():
        found = _under([folder])
    elif has_magic(folder.root):
        found = _under(_matches(folder))
        if not found:
            raise StorageError(f"no logging folder matches {folder.url}")
    elif info := folder.info(""):
        what = "is empty: it has no" if info["type"] == "directory" else "is a file; name the folder that holds"
        raise StorageError(f"{folder.url} {what} {EXECUTOR}")
    else:
        raise StorageError(f"{folder.url} does not exist")
    if not found:
        raise NoStageError(f"no {EXECUTOR} in {folder.url} or under it: is this the executor's logging_dir?")
    return sorted(found, key=lambda stage: stage.root)


def stages_just_below(stage: Folder) -> list[Folder]:
    """Look briefly for logging folders inside this one. It may also hold a large output, which is not searched."""
    try:
        return [each for each in _under([stage], depth=2, most=100) if each.root != stage.root]
    except StorageError:
        return []


def _matches(folder: Folder) -> list[Folder]:
    try:
        paths = folder.fs.glob(folder.root, detail=True)
    except Exception as error:
        raise StorageError(f"cannot list {folder.url}: {describe(error)}") from None
    roots = {
        path.removesuffix(f"/{EXECUTOR}")
        for path, info in paths.items()
        if info["type"] == "directory" or path.endswith(f"/{EXECUTOR}")
    }
    return [replace(folder, root=root) for root in roots]


def _is_planned(folder: Folder) -> bool:
    return any(name.startswith("plan.") for name in folder.files("rankmedic"))


def _under(level: list[Folder], depth: int = MAX_DEPTH, most: int = MAX_FOLDERS) -> list[Folder]:
    found, seen = [], {folder.root for folder in level}
    for _ in range(depth + 1):
        below = []
        for folder, entries in zip(level, concurrently(Folder.entries, level, width=16), strict=True):
            names = {info["name"].rstrip("/").rpartition("/")[2]: info for info in entries}
            # A folder with markers and no executor.json is a broken stage, which must be reported, not passed over.
            is_stage = EXECUTOR in names or "completions" in names or ("rankmedic" in names and _is_planned(folder))
            if is_stage:
                found.append(folder)
            own = {*_STAGE_PARTS, "logs", "stats", "slurm_logs", SET_ASIDE} if is_stage else _STAGE_PARTS
            below += [folder.child(n) for n, i in names.items() if i["type"] == "directory" and n not in own]
        level = [folder for folder in below if folder.root not in seen]
        seen.update(folder.root for folder in level)
        if len(seen) > most:
            raise StorageError(f"more than {most:,} folders to search; name a deeper folder or a glob")
    return found
