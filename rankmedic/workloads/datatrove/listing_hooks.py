"""Sends datatrove's listings of a folder to the pins of the attempt that is running, if one is."""

import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from datatrove import io as datatrove_io
from datatrove.io import DataFolder

from rankmedic.runner.inside.patches import around
from rankmedic.runner.inside.receipts import PinnedInputVanished
from rankmedic.workloads.datatrove.listing import Listing, real_paths

running: list[Any] = []
"""The `PinnedInputs` of that attempt. Their module cannot be imported here, in the middle of datatrove's own import."""


def _current() -> Any:
    return running[-1] if running else None


@cache
def install() -> None:
    """Call it before the user's code is imported, so that its own patches wrap these and not the other way round."""

    @around(DataFolder, "list_files")
    def list_files(original: Any, folder: Any, *args: Any, **kwargs: Any) -> Any:
        options = dict(zip(("subdirectory", "recursive", "glob_pattern", "include_directories"), args, strict=False))
        inputs = _current()
        names = None if inputs is None else inputs.names(Listing(folder, **options, **kwargs))
        return original(folder, *args, **kwargs) if names is None else names

    @around(DataFolder, "get_shard")
    def get_shard(original: Any, folder: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = _current()
        if inputs is None:
            return original(folder, *args, **kwargs)
        inputs.sharding = True
        try:
            shard = original(folder, *args, **kwargs)
        finally:
            inputs.sharding = False
        if shard is None and inputs.has_nothing_new:
            return []
        if not shard:
            return shard
        # A dropped file keeps its place in the listing, so that no other file changes rank.
        return [name for name in shard if not inputs.is_dropped(folder, name)]

    @around(datatrove_io, "get_shard_from_paths_file")
    def from_paths_file(original: Any, paths_file: Any, rank: int, world_size: int) -> Iterator[str]:
        inputs = _current()
        reader = None if inputs is None else inputs.reader_of(paths_file)
        if reader is None:
            return (name for name in original(paths_file, rank, world_size))
        names = inputs.names(replace(Listing.of(reader), paths_file=paths_file)) or []
        share = [name for name in names[rank::world_size] if not inputs.is_dropped(reader.data_folder, name)]
        return real_paths(share, lambda: original(paths_file, 0, 1))

    if readers := sys.modules.get("datatrove.pipeline.readers.base"):
        vars(readers)["get_shard_from_paths_file"] = datatrove_io.get_shard_from_paths_file

    @around(DataFolder, "open")
    def open_file(original: Any, folder: Any, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        inputs = _current() if "r" in mode else None
        if inputs and inputs.is_dropped(folder, path):  # for a reader that shards the listing itself
            return io.BytesIO() if "b" in mode else io.StringIO()
        try:
            return original(folder, path, mode, *args, **kwargs)
        except FileNotFoundError as error:
            if inputs and inputs.is_pinned(folder, path):
                raise PinnedInputVanished(f"the pinned input file {path} is gone") from error
            raise
