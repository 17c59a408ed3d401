"""What rankmedic knows about the steps of a datatrove pipeline. It runs in the supervisor and in each rank."""

from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from datatrove.io import DataFolder
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.readers.base import BaseDiskReader, BaseReader
from datatrove.pipeline.writers.disk_base import DiskWriter

from rankmedic.storage.files import url_of
from rankmedic.text.sealing import digest

WRITTEN_TO = ("output_folder", "local_working_dir")
"""The attributes in which steps keep the folders that they write to."""
# The step that records positions, and the step that drops documents by them.
POSITIONAL = {
    "MinHash": ("MinhashDedupSignature", "MinhashDedupFilter"),
    "exact": ("ExactDedupSignature", "ExactDedupFilter"),
    "sentence": ("SentenceDedupSignature", "SentenceDedupFilter"),
    "substring": ("ESDatasetToSequence", "ESRangeRemover"),
}


def is_a(step: object, *names: str) -> bool:
    """Test for datatrove's classes by name, since importing some of them needs libraries that may be missing."""
    return any(cls.__name__ in names and cls.__module__.startswith("datatrove.") for cls in type(step).__mro__)


def is_builtin(step: object) -> bool:
    return not callable(step) or type(step).__module__.startswith("datatrove.")


def has_builtin_run(step: object) -> bool:
    """Say whether a reader finds and shares out its files in datatrove's own way."""
    methods = (getattr(type(step), name, None) for name in ("__call__", "run", "read_files_shard"))
    return all(method.__module__.startswith("datatrove.") for method in methods if method)


def disk_readers(pipeline: Sequence[Any]) -> Iterator[tuple[int, Any, bool]]:
    """Yield each reader of files with its place, and whether code that may fetch those files runs before it."""
    may_fetch = False
    for place, step in enumerate(pipeline):
        if isinstance(step, BaseReader):
            may_fetch |= not has_builtin_run(step)
        else:
            may_fetch |= not is_builtin(step) or any(writers_in(step))
        if isinstance(step, BaseDiskReader):
            yield place, step, may_fetch


def attributes(holder: object, depth: int = 2) -> Iterator[tuple[object, str, Any]]:
    """Yield the attributes of a step and of the steps that it holds, such as an exclusion writer."""
    for name, value in getattr(holder, "__dict__", {}).items():
        is_short_list = isinstance(value, list | tuple) and len(value) < 100
        values = value if is_short_list else [value]
        for each in values:
            yield holder, name, each
            if depth and isinstance(each, PipelineStep):
                yield from attributes(each, depth - 1)


def with_held_values(step: object) -> list[Any]:
    """Return the step, followed by the values of its `attributes`."""
    return [step, *(value for _, _, value in attributes(step))]


def writers_in(step: object) -> Iterator[tuple[Any, bool]]:
    """Yield each writer that a step is or holds, and whether it takes the documents that a filter excludes."""
    if isinstance(step, DiskWriter):
        yield step, False
    for _, name, value in attributes(step):
        if isinstance(value, DiskWriter):
            yield value, name == "exclusion_writer"


def exclusion_writer_ids(pipeline: Sequence[Any]) -> set[int]:
    """Return the `id` of each writer that takes the documents which a filter excludes."""
    ids: set[int] = set()
    for step in pipeline:
        ids.update(id(writer) for writer, excludes in writers_in(step) if excludes)
    return ids


def folders_in(pipeline: Sequence[Any]) -> Iterator[tuple[Any, str, Any]]:
    """Yield each `DataFolder` of the steps, with its holder and its name there."""
    for step in pipeline:
        for holder, name, value in attributes(step):
            if isinstance(value, DataFolder):
                yield holder, name, value


def output_folders_of(pipeline: Sequence[Any]) -> list[str]:
    return [folder_url(folder) for _, name, folder in folders_in(pipeline) if name == "output_folder"]


def runs_own_code(step: object) -> bool:
    """Say whether it is the user's own step, or holds a step or a function of theirs."""
    if not is_builtin(step):
        return True
    for _, _, value in attributes(step):
        unwrapped = getattr(value, "__func__", getattr(value, "func", value))  # a method's or a partial's function
        if is_own_function(unwrapped) or (isinstance(unwrapped, PipelineStep) and not is_builtin(unwrapped)):
            return True
    return False


def is_own_function(value: object) -> bool:
    return isinstance(value, FunctionType) and not (value.__module__ or "").startswith("datatrove.")


def index_read_by(step: Any) -> Any:
    """Return the folder of the index that a step deduplicates against, or None."""
    is_finder = is_a(step, "MinhashDedupBuckets", "ExactFindDedups", "SentenceFindDedups")
    return step.index_folder if is_finder else None


def index_written_by(step: Any) -> Any:
    """Return the folder to which a step adds index files, or None."""
    if is_a(step, "MinhashBuildIndex", "ExactDedupBuildIndex", "SentenceDedupBuildIndex"):
        return step.output_folder
    return step.index_folder if is_a(step, "MinhashDedupBuckets") and step.create_index_name else None


def hub_dataset_key(reader: Any) -> str:
    return digest(f"{reader.dataset}@{reader.dataset_options.get('revision') or 'main'}")


def at_revisions(pipeline: Sequence[Any], revisions: Mapping[str, str]) -> None:
    """Point each reader of a dataset on the Hub at its pinned commit."""
    for step in pipeline:
        if is_a(step, "HuggingFaceDatasetReader") and (commit := revisions.get(hub_dataset_key(step))):
            step.dataset_options = {**step.dataset_options, "revision": commit}


def keeps_checkpoints(step: Any) -> bool:
    return is_a(step, "InferenceRunner") and bool(step.request_cache.enabled)


def folder_url(folder: Any) -> str:
    return url_of(folder.fs, folder.path)


def upload_target(writer: object) -> str | None:
    """Return where a Hub writer sends its files. Its own output folder is only a working folder."""
    fields = vars(writer)
    if is_a(writer, "HuggingFaceDatasetWriter"):
        return f"hf://datasets/{fields['dataset']}"
    if is_a(writer, "HuggingFaceBucketWriter"):
        return f"hf://buckets/{fields['bucket']}/{fields['prefix']}".rstrip("/")
    return None
