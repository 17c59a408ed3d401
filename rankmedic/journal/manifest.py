"""Stores a stage's manifest, and the listing from before its first rank by which unseen output is found."""

import json
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from rankmedic.journal.files import encode, load_if_whole
from rankmedic.model.layout import BASELINE, MANIFEST, VERSION
from rankmedic.model.manifest import Entry, Manifest
from rankmedic.storage.folder import Folder


@dataclass(frozen=True, slots=True)
class Baseline:
    folders: tuple[str, ...] = ()
    """Sealed."""
    stamps: dict[str, str] = field(default_factory=dict)
    """Of the files that were in them, by key."""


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
                    file.write(f"{',' * bool(place)}\n{line}")
                file.write("]")
            file.write("}\n")
        folder.upload(MANIFEST, local)
