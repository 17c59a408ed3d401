"""What datatrove's deduplication steps read from an index, and add to it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rankmedic.runner.inside.patches import Patches
from rankmedic.workloads.base import Index
from rankmedic.workloads.datatrove.steps import folder_url, index_read_by, index_written_by, is_a


def index_of(steps: Sequence[Any], world_size: int) -> Index:
    reads: list[str] = []
    writes: list[str] = []
    keeps_own_duplicates = False
    for step in steps:
        if (folder := index_read_by(step)) is not None:
            reads.append(folder_url(folder))
            settings = step if is_a(step, "MinhashDedupBuckets") else step.config
            keeps_own_duplicates |= bool(settings.only_dedup_in_index)
        if (folder := index_written_by(step)) is not None:
            writes += [f"{folder_url(folder)}/{name}" for name in _file_names(step, world_size)]
    return Index(reads=tuple(reads), writes=tuple(writes), keeps_own_duplicates=keeps_own_duplicates)


def pass_over_empty_signatures(steps: Sequence[Any], patches: Patches) -> None:
    """These steps raise on the empty file of a rank without documents, as on a night with fewer files than tasks."""
    for step in steps:
        if is_a(step, "ExactDedupBuildIndex", "SentenceDedupBuildIndex"):
            patches.around(step.data_folder, "list_files")(partial(_list_files_with_content, step.data_folder))


def _list_files_with_content(folder: Any, original: Any, *args: Any, **kwargs: Any) -> list[str]:
    return [name for name in original(*args, **kwargs) if folder.size(name)]


def _file_names(step: Any, world_size: int) -> list[str]:
    """`test_datatrove_contract.py` compares these names with the files that the steps write."""
    if is_a(step, "ExactDedupBuildIndex"):
        return [f"{step.index_name}.c4_index"]
    if is_a(step, "SentenceDedupBuildIndex"):
        return [f"{step.index_name}..c4_index"]
    buckets = [f"bucket_{number:03d}" for number in range(step.config.num_buckets)]
    if is_a(step, "MinhashBuildIndex"):
        return [f"{bucket}/{step.index_name}.minhash.index" for bucket in buckets]
    workers = range(world_size // len(buckets))
    return [f"{bucket}/{step.create_index_name}_{worker:02d}.minhash.index" for bucket in buckets for worker in workers]
