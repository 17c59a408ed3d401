"""Stores a stage's manifest, and the listing from before its first rank by which unseen output is found."""

import json
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace

from rankmedic.journal.files import encode, load_if_whole
from rankmedic.model.layout import BASELINE, MANIFEST, VERSION
from rankmedic.model.locations import Sealed
from rankmedic.model.manifest import Entry, Manifest
from rankmedic.storage.folder import Folder
from rankmedic.storage.lookup import Found


@dataclass(frozen=True, slots=True)
class Listed:
    """A file as a listing showed it. One that was not there has an empty stamp."""

    url: Sealed
    stamp: str = ""
    written: float = 0


@dataclass(frozen=True, slots=True)
class Disturbance:
    """What happened to a file of the stage between two of its runs."""

    before: Listed
    after: Listed


@dataclass(frozen=True, slots=True)
class Baseline:
    folders: tuple[Sealed, ...] = ()
    stamps: dict[str, str] = field(default_factory=dict)
    """Of the files in them that are not the stage's, by key."""
    times: dict[str, float] = field(default_factory=dict)
    """Of those on an object store, where the same bytes get the same stamp again."""
    own: dict[str, Listed] | None = None
    """The stage's files when its last run ended. None while it runs, or if that run was killed."""
    disturbances: dict[str, Disturbance] = field(default_factory=dict)

    def before_disturbance(self, key: str, found: Found | None) -> Listed | None:
        """Return the file as the stage left it, if it was disturbed and no rank has written it since."""
        disturbance = self.disturbances.get(key)
        now = (found.stamp, found.written) if found else ("", 0)
        if disturbance and now == (disturbance.after.stamp, disturbance.after.written):
            return disturbance.before
        return None

    def dated_as_left(self, key: str, found: Found) -> Found:
        """Return the file with the time that it had when the stage left it."""
        before = self.before_disturbance(key, found)
        return replace(found, written=before.written) if before else found


def read_baseline(folder: Folder) -> Baseline:
    return load_if_whole(folder, BASELINE, Baseline) or Baseline()


def store_baseline(folder: Folder, baseline: Baseline) -> None:
    folder.write(BASELINE, encode(baseline))


def read_manifest(folder: Folder) -> Manifest | None:
    return load_if_whole(folder, MANIFEST, Manifest)


def store_manifest(folder: Folder, head: Manifest, inputs: Iterable[Entry], outputs: Iterable[Entry]) -> None:
    """The entries go through a local file, one a line, since there may be millions."""
    fields = {name: value for name, value in asdict(head).items() if name not in ("inputs", "outputs")}
    with tempfile.TemporaryDirectory(prefix="rankmedic-manifest-") as private:
        with open(local := f"{private}/manifest", "w") as file:
            file.write(json.dumps({"version": VERSION, **fields}).removesuffix("}"))
            for name, entries in (("inputs", inputs), ("outputs", outputs)):
                file.write(f',\n"{name}": [')
                for place, each in enumerate(entries):
                    line = json.dumps({"url": each.url, "size": each.size, "version": each.version, "rank": each.rank})
                    file.write(f",\n{line}" if place else f"\n{line}")
                file.write("]")
            file.write("}\n")
        folder.upload(MANIFEST, local)
