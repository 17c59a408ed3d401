"""In the script's process: describes an executor to the supervisor, and chooses the process that its ranks get."""

import copy
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from datatrove.executor import LocalPipelineExecutor
from datatrove.executor.base import ExecutorJSONEncoder
from datatrove.io import DataFolder
from datatrove.pipeline.readers.base import BaseReader
from datatrove.utils.stats import MetricStatsDict, PipelineStats

from rankmedic.errors import PipelineError, describe
from rankmedic.model.engines import KubernetesConfig, LocalConfig, RankProcess
from rankmedic.model.events import Setup, StepName
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.model.messages import Job, Start
from rankmedic.runner import forking
from rankmedic.runner.meter import Meter
from rankmedic.storage.folder import Folder
from rankmedic.text.sealing import seal
from rankmedic.text.secrets import remember_secrets
from rankmedic.workloads.base import Input
from rankmedic.workloads.code import OwnCode, is_own_file, own_code
from rankmedic.workloads.datatrove import attempt
from rankmedic.workloads.datatrove.engines import config_of
from rankmedic.workloads.datatrove.listing import Listing
from rankmedic.workloads.datatrove.packing import pack
from rankmedic.workloads.datatrove.settings import secrets_of, settings_of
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
from rankmedic.workloads.datatrove.workload import DatatroveWorkload, list_promptly
from rankmedic.workloads.pods import for_stage, in_pod
from rankmedic.workloads.source import STARTED_WITH, PipelineFile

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
_DEFAULT_LOGGING_DIR = re.compile(r"/logs/\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_[a-z]{5}$")
_NO_LOGGING_DIR = (
    "The executor has no logging_dir, so datatrove makes a new one each time, and the same command would run every "
    "rank again. To resume this run, set logging_dir={!r}."
)


def plan_executor(
    given: Any,
    key: str,
    file: PipelineFile,
    depends_job_id: str | None,
    *,
    can_run_ranks: bool,
    pods: KubernetesConfig | None,
) -> tuple[DatatroveWorkload, Callable[[Job, Start, Meter], None] | None]:
    """Return the workload and, if its ranks run in this process or in forks of it, the function that runs one."""
    ranks, executor = _checked_share(given), copy.copy(given)
    if hasattr(executor, "depends_job_id"):
        executor.depends_job_id = depends_job_id
    if not hasattr(getattr(executor, "depends", None), "pipeline"):
        executor.depends = None  # executor.json has no form for a command
    steps, config = executor.pipeline, config_of(executor)
    code = _own_code(steps, file)
    reads_unseen = bool(code.libraries - sys.stdlib_module_names)
    remember_secrets(secrets := secrets_of(steps))
    delay = executor.randomize_start_duration
    job = Job(entry=attempt.__name__, payload=key, steps=len(steps), secrets=secrets, start_delay=delay)
    process, runner = _rank_process(executor, file, can_run_ranks=can_run_ranks), None
    logs, outputs = folder_url(executor.logging_dir), _outputs(steps)
    if pods:
        if not isinstance(config, LocalConfig):
            raise PipelineError(f"--engine kubernetes runs a LocalPipelineExecutor, and not a {type(given).__name__}")
        config = for_stage(pods, config.workers, code.paths, [logs, *(url for _, url in outputs)])
        job = _for_pods(job, executor, file, code, reads_unseen=reads_unseen)
    elif process is RankProcess.SCRIPT:
        runner = partial(attempt.run_in_script, given, steps, reads_unseen=reads_unseen)
    elif process is RankProcess.FORK:
        runner = partial(attempt.run_in_fork, executor, reads_unseen=reads_unseen)
    else:
        imports_file = isinstance(config, LocalConfig) and file.can_be_imported
        job = replace(job, payload=replace(pack(executor, file, import_source=imports_file), reads_unseen=reads_unseen))
    if isinstance(config, LocalConfig):
        config, job = replace(config, process=process), replace(job, search_path=tuple(sys.path))
    folders = [(name, folder) for _, name, folder in folders_in(steps)]
    workload = DatatroveWorkload(
        kind=type(executor).__name__,
        folder=Folder(executor.logging_dir.fs, executor.logging_dir.path),
        world_size=int(executor.world_size),
        ranks=ranks,
        config=config,
        job=replace(job, working_folder=None if pods else os.getcwd()),
        setup=_setup(steps, outputs, code),
        description=_description(executor),
        inputs=tuple(_input(*each, waits=bool(depends_job_id)) for each in disk_readers(steps)),
        steps=tuple(map(_step_name, steps)),
        step_folders=tuple(map(_top_level_folders, steps)),
        skips_completed=bool(executor.skip_completed),
        runs_after_failed_parent=bool(getattr(executor, "run_on_dependency_fail", False)),
        folders={folder_url(folder): folder.fs for _, folder in folders},
        source_folders=frozenset(folder_url(folder) for name, folder in folders if name not in WRITTEN_TO),
        output_folders=frozenset(url for _, url in outputs),
        output_patterns={f"{url}/{_file_names(holder)}": url for holder, url in outputs},
        lists_at_run_time=not all(map(is_builtin, steps)),
        shards_by_file=all(has_builtin_run(reader) for _, reader, _ in disk_readers(steps)),
        drops_by_position=any(is_a(step, *(applies for _, applies in POSITIONAL.values())) for step in steps),
        warnings=(_NO_LOGGING_DIR.format(logs),) if _DEFAULT_LOGGING_DIR.search(logs) else (),
    )
    return workload, runner


def _for_pods(job: Job, executor: Any, file: PipelineFile, code: OwnCode, *, reads_unseen: bool) -> Job:
    """The user's files lie elsewhere in a pod, and it inherits only the variables that the script itself has set."""
    source = replace(file.source, path=in_pod(file.source.path), search_path=in_pod(file.source.search_path))
    packed = pack(executor, replace(file, source=source), import_source=False)
    folders = (os.path.abspath(each) for each in sys.path)
    return replace(
        job,
        payload=replace(packed, reads_unseen=reads_unseen, copies={path: in_pod(path) for path in code.paths}),
        search_path=tuple(in_pod(f) for f in folders if any(path.startswith(f"{f}/") for path in code.paths)),
        environment={name: value for name, value in os.environ.items() if STARTED_WITH.get(name) != value},
    )


def result_of(executor: Any, stats: bytes | None) -> PipelineStats | None:
    """Return what a script gets from `run()`, once the stage has completed."""
    if not isinstance(executor, LocalPipelineExecutor):
        return None
    with suppress(ValueError):  # the report has a warning if the ranks' stats did not add up
        merged = PipelineStats.from_json(json.loads(stats or b""))
        for step in merged.stats:  # `from_json` leaves these as plain numbers and dictionaries
            step.stats = MetricStatsDict.from_dict(step.stats)
        return merged
    return PipelineStats()


def _rank_process(executor: Any, file: PipelineFile, *, can_run_ranks: bool) -> RankProcess:
    """Choose the process that datatrove would give a rank or, where its pool could not start, the closest to that."""
    if not isinstance(executor, LocalPipelineExecutor):
        return RankProcess.FRESH
    can_fork = forking.obstacle() is None
    # Without a spare there is no retry. That price is not worth paying for steps that keep nothing in the script.
    if can_run_ranks and executor.workers == 1 and (can_fork or any(map(runs_own_code, executor.pipeline))):
        return RankProcess.SCRIPT
    if executor.start_method == "fork" and executor.workers != 1:
        return RankProcess.FORK
    if can_run_ranks and executor.workers == 1:
        return RankProcess.FORK
    return RankProcess.FORK if not file.can_be_imported and (can_fork or can_run_ranks) else RankProcess.FRESH


def _input(place: int, reader: Any, may_fetch: bool, *, waits: bool) -> Input:
    listing = Listing.of(reader)
    folder, paths = DataFolder(listing.folder.path, listing.folder.fs), listing.paths_file
    paths = os.path.abspath(paths) if isinstance(paths, str) and "://" not in paths else paths
    return Input(
        key=listing.key(),
        url=listing.url,
        step=place,
        list_now=partial(list_promptly, replace(listing, folder=folder, paths_file=paths)),
        is_ready=not (may_fetch or waits),
        reads_all=reader.limit == -1,
    )


def _outputs(steps: list[Any]) -> list[tuple[Any, str]]:
    """Return each folder that a step names as its output, with the step or the writer that does."""
    found = [
        (h, upload_target(h) or folder_url(each)) for h, name, each in folders_in(steps) if name == "output_folder"
    ]
    paths = ((step, getattr(step, "output_folder", None)) for step in steps)
    return [
        *found,
        *((step, Folder.open(str(path)).url) for step, path in paths if isinstance(path, str | os.PathLike)),
    ]


def _file_names(holder: Any) -> str:
    """Return a writer's template. Any other step names its files in a way of its own."""
    template = getattr(getattr(holder, "output_filename", None), "template", None)
    return str(template or f"({type(holder).__name__}{getattr(holder, 'save_filename', None) or ''})")


def _setup(steps: list[Any], outputs: list[tuple[Any, str]], code: OwnCode) -> Setup:
    # A folder that a step fetches into is often a new temporary one each time.
    readers = [step for place, step, fetched in disk_readers(steps) if not (fetched and place)]
    datasets = [f"hf://datasets/{s.dataset}" for s in steps if isinstance(s, BaseReader) and hasattr(s, "dataset")]
    excluding = {id(writer) for step in steps for writer, excludes in writers_in(step) if excludes}
    main = {url for holder, url in outputs if id(holder) not in excluding}
    return Setup(
        inputs=tuple(map(seal, [*(_pattern(Listing.of(reader)) for reader in readers), *datasets])),
        outputs=tuple(seal(url) for _, url in outputs),
        arguments=settings_of(steps) | code.digests,
        side_outputs=tuple(seal(url) for _, url in outputs if url not in main),
        own_outputs=tuple(seal(url) for holder, url in outputs if not is_builtin(holder)),
        own_steps=tuple(place for place, step in enumerate(steps) if runs_own_code(step)),
        has_drafts=any(any(writers_in(step)) and not keeps_checkpoints(step) for step in steps),
        hides_output=not (all(map(is_builtin, steps)) or code.libraries.isdisjoint(_WRITE_UNSEEN)),
    )


def _own_code(steps: list[Any], file: PipelineFile) -> OwnCode:
    held = (each for step in steps for each in (step, *(value for _, _, value in attributes(step))) if callable(each))
    modules = filter(None, (sys.modules.get(getattr(getattr(each, "func", each), "__module__", "")) for each in held))
    own = (each for each in modules if not each.__name__.startswith(("datatrove.", "fsspec.")))
    files = [(str(each.__file__), each.__package__) for each in own if is_own_file(getattr(each, "__file__", None))]
    return own_code([*files, (file.source.path, file.source.package)], file.source.search_path)


def _description(executor: Any) -> bytes:
    try:
        return json.dumps(executor, cls=ExecutorJSONEncoder, indent=4, skipkeys=True).encode()
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"the executor cannot be written as executor.json: {describe(error)}") from None


def _top_level_folders(step: Any) -> dict[str, str]:
    named = ((name, getattr(step, name, None)) for name in ("data_folder", "output_folder"))
    return {name: each.path for name, each in named if isinstance(each, DataFolder) and not upload_target(step)}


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
