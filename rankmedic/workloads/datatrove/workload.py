"""One datatrove executor as a workload."""

import inspect
import json
import re
import sys
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from typing import Any, Self

from datatrove.executor import LocalPipelineExecutor, SlurmPipelineExecutor
from datatrove.executor.base import ExecutorJSONEncoder
from datatrove.pipeline.readers.base import BaseReader
from datatrove.utils.stats import MetricStatsDict, PipelineStats

from rankmedic.errors import PipelineError, StorageError, describe
from rankmedic.model.culprits import Suspect
from rankmedic.model.engines import EngineConfig
from rankmedic.model.events import Setup, StepName
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.model.messages import Job
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet
from rankmedic.runner.meter import Meter
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import stats_name
from rankmedic.storage.threads import concurrently
from rankmedic.text.ranges import name_ranks
from rankmedic.text.sealing import seal
from rankmedic.workloads.base import Input, Workload
from rankmedic.workloads.code import OwnCode, is_own_file, own_code
from rankmedic.workloads.datatrove.engines import config_of
from rankmedic.workloads.datatrove.listing import Listing
from rankmedic.workloads.datatrove.packing import pack
from rankmedic.workloads.datatrove.replay import try_singly
from rankmedic.workloads.datatrove.settings import settings_of
from rankmedic.workloads.datatrove.steps import (
    POSITIONAL,
    WRITTEN_TO,
    attributes,
    disk_readers,
    folder_url,
    folders_in,
    has_builtin_run,
    is_a,
    is_builtin,
    keeps_checkpoints,
    runs_own_code,
    upload_target,
    writers_in,
)
from rankmedic.workloads.source import MAIN, PipelineFile

_ENTRY = "rankmedic.workloads.datatrove.attempt"
_DEFAULT_LOGGING_DIR = re.compile(r"/logs/\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_[a-z]{5}$")
_WRITE_UNSEEN = frozenset(
    {
        "aioboto3",
        "aiobotocore",
        "azure",
        "boto3",
        "botocore",
        "deltalake",
        "duckdb",
        "google",
        "h5py",
        "lance",
        "lancedb",
    }
    | {"lmdb", "minio", "netCDF4", "obstore", "polars", "pyarrow", "pyiceberg", "safetensors", "sqlite3", "tables"}
)
"""Libraries that store data without Python's `open` or fsspec."""
_NO_LOGGING_DIR = (
    "The executor has no logging_dir, so datatrove makes a new one each time, and the same command would run every "
    "rank again. To resume this run, set logging_dir={!r}."
)


@dataclass(frozen=True, kw_only=True)
class DatatroveWorkload(Workload):
    executor: Any
    file: PipelineFile

    @classmethod
    def of(cls, executor: Any, file: PipelineFile) -> Self:
        ranks = _checked_share(executor)
        folders = [(name, folder) for _, name, folder in folders_in(executor.pipeline)]
        logs, filters = folder_url(executor.logging_dir), [applies for _, applies in POSITIONAL.values()]
        return cls(
            executor=executor,
            file=file,
            kind=type(executor).__name__,
            folder=Folder.on(executor.logging_dir.fs, executor.logging_dir.path),
            world_size=int(executor.world_size),
            ranks=ranks,
            steps=tuple(map(_step_name, executor.pipeline)),
            skips_completed=bool(executor.skip_completed),
            runs_after_failed_parent=bool(getattr(executor, "run_on_dependency_fail", False)),
            folders={folder_url(folder): folder.fs for _, folder in folders},
            source_folders=frozenset(folder_url(folder) for name, folder in folders if name not in WRITTEN_TO),
            lists_at_run_time=not all(map(is_builtin, executor.pipeline)),
            shards_by_file=all(has_builtin_run(reader) for _, reader, _ in disk_readers(executor.pipeline)),
            launch_blocks=not isinstance(executor, SlurmPipelineExecutor),
            drops_by_position=any(is_a(step, *filters) for step in executor.pipeline),
            warnings=(_NO_LOGGING_DIR.format(logs),) if _DEFAULT_LOGGING_DIR.search(logs) else (),
        )

    def engine_config(self) -> EngineConfig:
        return config_of(self.executor)

    def inputs(self) -> list[Input]:
        waits_for_a_job = bool(getattr(self.executor, "depends_job_id", None))
        return [
            Input(
                key=(listing := Listing.of(reader)).key(),
                url=listing.url,
                step=place,
                list_now=partial(_list_promptly, listing),
                is_ready=not (may_fetch or waits_for_a_job),
                reads_all=reader.limit == -1,
            )
            for place, reader, may_fetch in disk_readers(self.executor.pipeline)
        ]

    def setup(self) -> Setup:
        steps = self.executor.pipeline
        # A folder that a step fetches into is often a new temporary one each time.
        readers = [step for place, step, fetched in disk_readers(steps) if not (fetched and place)]
        named = [
            (h, upload_target(h) or folder_url(folder))
            for h, name, folder in folders_in(steps)
            if name == "output_folder"
        ]
        named += (
            (s, Folder.open(str(f)).url)
            for s in steps
            if isinstance(f := getattr(s, "output_folder", None), str | PathLike)
        )
        excluding = {id(writer) for step in steps for writer, excludes in writers_in(step) if excludes}
        has_own_step = not all(map(is_builtin, steps))
        datasets = [f"hf://datasets/{s.dataset}" for s in steps if isinstance(s, BaseReader) and hasattr(s, "dataset")]
        return Setup(
            inputs=tuple(map(seal, [*(_pattern(Listing.of(reader)) for reader in readers), *datasets])),
            outputs=tuple(seal(url) for _, url in named),
            arguments=settings_of(steps) | self._code.digests,
            side_outputs=tuple(
                map(seal, {u for h, u in named if id(h) in excluding} - {u for h, u in named if id(h) not in excluding})
            ),
            own_outputs=tuple(seal(url) for holder, url in named if not is_builtin(holder)),
            own_steps=tuple(place for place, step in enumerate(steps) if runs_own_code(step)),
            has_drafts=any(not keeps_checkpoints(step) and any(writers_in(step)) for step in steps),
            hides_output=has_own_step and not self._code.libraries.isdisjoint(_WRITE_UNSEEN),
        )

    @cached_property
    def _code(self) -> OwnCode:
        source, steps = self.file.source, self.executor.pipeline
        held = (
            value for step in steps for value in (step, *(value for _, _, value in attributes(step))) if callable(value)
        )
        modules = filter(None, (inspect.getmodule(getattr(each, "func", each)) for each in held))
        own = (
            m
            for m in modules
            if is_own_file(getattr(m, "__file__", None)) and not m.__name__.startswith(("datatrove.", "fsspec."))
        )
        return own_code(
            [*((str(m.__file__), m.__package__) for m in own), (source.path, source.package)], source.search_path
        )

    def setup_in(self, description: bytes) -> Setup | None:
        """Compare only what `executor.json` gives for certain: the paths of the top-level readers and writers."""
        inputs, outputs = list[str](), list[str]()
        try:
            then = json.loads(description)["pipeline"]
            for before, step in zip(then, self.executor.pipeline, strict=True):
                for name, changed in (("data_folder", inputs), ("output_folder", outputs)):
                    found = re.search(r"path='(.*)', fs=", before.get(name, "")) if isinstance(before, dict) else None
                    folder = getattr(step, name, None)
                    if found and folder and not upload_target(step) and found[1].rstrip("/") != folder.path.rstrip("/"):
                        changed.append(seal(found[1]))
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
        now = self.setup()
        return Setup(inputs=tuple(inputs) if inputs and now.inputs else now.inputs, outputs=tuple(outputs))

    def pack(self) -> Job:
        return Job(
            entry=_ENTRY,
            payload=replace(
                pack(self.executor, self.file, import_source=self._ranks_import_the_file()),
                reads_unseen=bool(self._code.libraries - sys.stdlib_module_names),
            ),
            steps=len(self.steps),
            start_delay=self.executor.randomize_start_duration,
        )

    def describe(self) -> bytes:
        # datatrove's own method writes in place, so that a kill can leave half of the file.
        try:
            return json.dumps(self.executor, cls=ExecutorJSONEncoder, indent=4, skipkeys=True).encode()
        except (ValueError, RecursionError) as error:
            raise PipelineError(f"the executor cannot be written as executor.json: {describe(error)}") from None

    def merge_stats(self, folder: Folder, completed: Set[int]) -> list[str]:
        ranks, total, missing = RankSet(completed), PipelineStats(), RankSet()
        try:
            files = concurrently(lambda rank: folder.read(stats_name(rank)), ranks, folder.width)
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

    def replay(self, rank: int, suspect: Suspect) -> int:
        steps, spans = self.executor.pipeline, [(span.key, span.first, span.last) for span in suspect.spans]
        return try_singly(steps, min(suspect.step, len(steps) - 1), spans, rank, self.world_size, Meter(len(steps)))

    def result(self) -> PipelineStats | None:
        if not isinstance(self.executor, LocalPipelineExecutor):
            return None
        with suppress(StorageError, ValueError):  # the report has a warning if the ranks' stats did not add up
            merged = PipelineStats.from_json(json.loads(self.folder.read("stats.json") or b""))
            for step in merged.stats:  # `from_json` leaves these as plain numbers and dictionaries
                step.stats = MetricStatsDict.from_dict(step.stats)
            return merged
        return PipelineStats()

    def _ranks_import_the_file(self) -> bool:
        """As with datatrove, other nodes get only the steps, and a script is imported again only by a pool."""
        if not (isinstance(self.executor, LocalPipelineExecutor) and self.file.can_be_imported):
            return False
        return self.file.source.module != MAIN or (self.executor.workers != 1 and self.executor.start_method != "fork")


def _list_promptly(listing: Listing) -> Pin:
    """List through a client of our own, which names a dead endpoint in seconds."""
    return listing.now(Folder.on(listing.folder.fs, listing.folder.path).fs)


def _pattern(listing: Listing) -> str:
    if listing.paths_file:
        return f"{listing.url} (the files in {listing.paths_url})"
    return listing.url + (f"/{listing.glob_pattern}" if listing.glob_pattern else "")


def _step_name(step: Any) -> StepName:
    if not callable(step):
        return StepName("documents", type(step).__name__)
    own = getattr(step, "name", None) or getattr(getattr(step, "func", step), "__name__", None)
    return StepName(str(own or type(step).__name__), type(step).__name__)


def _checked_share(executor: Any) -> range:
    """Refuse an executor that cannot run, and return this machine's share of its ranks."""
    size = executor.world_size
    if not isinstance(size, int) or not 1 <= size <= MAX_WORLD_SIZE:
        raise PipelineError(f"`tasks` must be a whole number from 1 to {MAX_WORLD_SIZE:,}, not {size!r}")
    first, share = getattr(executor, "local_rank_offset", 0), getattr(executor, "local_tasks", size)
    if first < 0 or share < 1 or first + share > size:
        raise PipelineError(f"local_rank_offset={first} and local_tasks={share} name no share of {size} ranks")
    if not isinstance(workers := getattr(executor, "workers", -1), int) or not (workers >= 1 or workers == -1):
        raise PipelineError(f"`workers` must be 1 or more, or -1 for no limit, not {workers!r}")
    if not isinstance(executor.pipeline, list | tuple):
        raise PipelineError(f"`pipeline` must be a list of steps, not a {type(executor.pipeline).__name__}")
    for place, step in enumerate(executor.pipeline, 1):
        if not callable(step) and not isinstance(step, list | tuple):
            raise PipelineError(
                f"step {place} is a {type(step).__name__}, not a step, a function or a list of documents"
            )
    return range(first, first + share)
