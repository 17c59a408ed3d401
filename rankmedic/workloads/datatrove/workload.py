"""One datatrove executor, as the supervisor has it. `planning` makes it, in the script's process."""

import json
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass

from datatrove.utils.stats import PipelineStats

from rankmedic.errors import describe
from rankmedic.model.events import Setup
from rankmedic.model.locations import Sealed
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import stats_name
from rankmedic.text.ranges import name_ranks
from rankmedic.text.sealing import seal
from rankmedic.workloads.base import Workload
from rankmedic.workloads.datatrove.listing import Listing


@dataclass(frozen=True, kw_only=True)
class DatatroveWorkload(Workload):
    step_folders: tuple[Mapping[str, str], ...]
    """The paths of each step's `data_folder` and `output_folder`."""

    def setup_in(self, description: bytes) -> Setup | None:
        """Compare only what `executor.json` gives for certain: the paths of the top-level readers and writers."""
        changed: dict[str, list[Sealed]] = {"data_folder": [], "output_folder": []}
        try:
            for before, folders in zip(json.loads(description)["pipeline"], self.step_folders, strict=True):
                for name, path in folders.items():
                    found = re.search(r"path='(.*)', fs=", before.get(name, "")) if isinstance(before, dict) else None
                    if found and found[1].rstrip("/") != path.rstrip("/"):
                        changed[name].append(seal(found[1]))
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
        inputs = tuple(changed["data_folder"])
        outputs = tuple(changed["output_folder"])
        return Setup(inputs=inputs if inputs and self.setup.inputs else self.setup.inputs, outputs=outputs)

    def merge_stats(self, folder: Folder, completed: Set[int]) -> list[str]:
        ranks = RankSet(completed)
        total = PipelineStats()
        missing = RankSet()
        try:
            files = folder.read_each(map(stats_name, ranks))
            for rank, data in zip(ranks, files, strict=True):
                if data:
                    total += PipelineStats.from_json(json.loads(data))
                else:
                    missing.add(rank)
            merged = total.to_json()
        except (AssertionError, ValueError, LookupError, TypeError) as error:
            return [f"stats.json is not written, because the ranks' stats do not add up: {describe(error)}"]
        folder.write("stats.json", merged.encode())
        return [f"stats.json lacks {name_ranks(missing)}, which left no stats."] if missing else []


def list_promptly(listing: Listing) -> Pin:
    """List through a client of our own, which names a dead endpoint in seconds."""
    return listing.now(Folder.on(listing.folder.fs, listing.folder.path).fs)
