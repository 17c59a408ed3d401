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
from rankmedic.runner.inside import forking
from rankmedic.runner.shared.meter import Meter
from rankmedic.storage.folder import Folder
from rankmedic.text.redact import MASK, without_known_secrets
from rankmedic.text.sealing import seal
from rankmedic.text.secrets import is_secret, remember_secrets
from rankmedic.workloads import module_state
from rankmedic.workloads.base import Input
from rankmedic.workloads.code import OwnCode, is_own_file, note_loaded, own_code
from rankmedic.workloads.datatrove import attempt
from rankmedic.workloads.datatrove.engines import config_of
from rankmedic.workloads.datatrove.hub import hub_datasets, local_datasets
from rankmedic.workloads.datatrove.indexes import index_of
from rankmedic.workloads.datatrove.listing import Listing
from rankmedic.workloads.datatrove.packing import pack
from rankmedic.workloads.datatrove.settings import secrets_of, settings_of
from rankmedic.workloads.datatrove.stateless import logging_of
from rankmedic.workloads.datatrove.steps import (
    POSITIONAL,
    WRITTEN_TO,
    disk_readers,
    exclusion_writer_ids,
    folder_url,
    folders_in,
    has_builtin_run,
    index_written_by,
    is_a,
    is_builtin,
    keeps_checkpoints,
    runs_own_code,
    upload_target,
    with_held_values,
    writers_in,
)
from rankmedic.workloads.datatrove.workload import DatatroveWorkload, list_promptly
from rankmedic.workloads.pod_files import in_pod, with_needs
from rankmedic.workloads.pods import for_stage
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
        "lmdb",
        "minio",
        "netCDF4",
        "obstore",
        "polars",
        "pyarrow",
        "pyiceberg",
        "safetensors",
        "sqlite3",
        "tables",
    }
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
    ranks = _checked_share(given)
    executor = _detached_copy(given, depends_job_id)
    steps = executor.pipeline
    config = config_of(executor)
    code = _own_code(steps, file)
    reads_unseen = bool(code.libraries - sys.stdlib_module_names)
    secrets = secrets_of(steps)
    remember_secrets(secrets)
    job = Job(
        entry=attempt.__name__,
        payload=key,
        steps=len(steps),
        secrets=secrets,
        start_delay=executor.randomize_start_duration,
    )
    if not pods:  # a pod has copies of the code, which do not change
        job = replace(job, code=code.source_files())
    process = _rank_process(executor, file, can_run_ranks=can_run_ranks)
    logs = folder_url(executor.logging_dir)
    outputs = _outputs(steps)

    runner = None
    if pods:
        if not isinstance(config, LocalConfig):
            raise PipelineError(f"--engine kubernetes runs a LocalPipelineExecutor, and not a {type(given).__name__}")
        config = for_stage(pods, config.workers, [logs, *(url for _, url in outputs)])
        config, job = with_needs(config, job, code, file.source.args)
        job = _for_pods(job, executor, file, code, reads_unseen=reads_unseen)
    elif process is RankProcess.SCRIPT:
        runner = partial(attempt.run_in_script, given, steps, reads_unseen=reads_unseen)
    elif process is RankProcess.FORK:
        runner = partial(attempt.run_in_fork, executor, reads_unseen=reads_unseen)
    else:
        imports_file = isinstance(config, LocalConfig) and file.can_be_imported
        packed = pack(executor, file, import_source=imports_file)
        job = replace(job, payload=replace(packed, reads_unseen=reads_unseen))
    if isinstance(config, LocalConfig):
        config = replace(config, process=process)
        job = replace(job, search_path=tuple(sys.path))
    if not pods:
        job = replace(job, working_folder=os.getcwd())

    folders = [(name, folder) for _, name, folder in folders_in(steps)]
    positional_filters = [applies for _, applies in POSITIONAL.values()]
    workload = DatatroveWorkload(
        kind=type(executor).__name__,
        folder=Folder(executor.logging_dir.fs, executor.logging_dir.path),
        world_size=int(executor.world_size),
        ranks=ranks,
        config=config,
        job=job,
        setup=_setup(steps, outputs, code),
        description=_description(executor),
        inputs=tuple(_input(*each, waits=bool(depends_job_id)) for each in disk_readers(steps)),
        datasets=tuple(hub_datasets(steps)),
        shared_files=tuple(local_datasets(steps)),
        index=index_of(steps, int(executor.world_size)),
        steps=tuple(map(_step_name, steps)),
        step_logging=tuple(map(logging_of, steps)),
        step_folders=tuple(map(_top_level_folders, steps)),
        skips_completed=bool(executor.skip_completed),
        runs_after_failed_parent=bool(getattr(executor, "run_on_dependency_fail", False)),
        folders={folder_url(folder): folder.fs for _, folder in folders},
        source_folders=frozenset(folder_url(folder) for name, folder in folders if name not in WRITTEN_TO),
        output_folders=frozenset(url for _, url in outputs),
        output_patterns={
            f"{url}/{_file_names(holder)}": url for holder, url in outputs if index_written_by(holder) is None
        },
        lists_at_run_time=not all(map(is_builtin, steps)),
        shards_by_file=all(has_builtin_run(reader) for _, reader, _ in disk_readers(steps)),
        drops_by_position=any(is_a(step, *positional_filters) for step in steps),
        warnings=(_NO_LOGGING_DIR.format(logs),) if _DEFAULT_LOGGING_DIR.search(logs) else (),
    )
    return workload, runner


def _detached_copy(given: Any, depends_job_id: str | None) -> Any:
    """Copy the executor with at most its direct parent, and only if that is an executor.

    executor.json has no form for a command, and would hold the whole chain of parents for each of its links.
    """
    executor = copy.copy(given)
    if hasattr(executor, "depends_job_id"):
        executor.depends_job_id = depends_job_id
    parent = getattr(executor, "depends", None)
    if hasattr(parent, "pipeline"):
        executor.depends = copy.copy(parent)
        executor.depends.depends = None
    else:
        executor.depends = None
    return executor


def _for_pods(job: Job, executor: Any, file: PipelineFile, code: OwnCode, *, reads_unseen: bool) -> Job:
    """The user's files lie elsewhere in a pod, and it inherits only the variables that the script itself has set."""
    source = replace(file.source, path=in_pod(file.source.path), search_path=in_pod(file.source.search_path))
    packed = pack(executor, replace(file, source=source), import_source=False)
    not_imported = {file.source.module, *(launcher.__name__ for launcher in file.launchers)}
    packed = replace(packed, module_changes=module_state.changes(except_in=not_imported))
    search_path = []
    for folder in map(os.path.abspath, sys.path):
        if any(path.startswith(f"{folder}/") for path in code.paths):
            search_path.append(in_pod(folder))
    return replace(
        job,
        payload=replace(packed, reads_unseen=reads_unseen, copies={path: in_pod(path) for path in code.paths}),
        search_path=tuple(search_path),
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
    is_alone = can_run_ranks and executor.workers == 1
    if is_alone and (any(map(runs_own_code, executor.pipeline)) or forking.obstacle_to_spare() is None):
        return RankProcess.SCRIPT
    if executor.start_method == "fork" and executor.workers != 1:
        return RankProcess.FORK
    if is_alone:
        return RankProcess.FORK
    if not file.can_be_imported and (can_fork or can_run_ranks):
        return RankProcess.FORK
    return RankProcess.FRESH


def _input(place: int, reader: Any, may_fetch: bool, *, waits: bool) -> Input:
    listing = Listing.of(reader)
    folder = DataFolder(listing.folder.path, listing.folder.fs)
    paths = listing.paths_file
    if isinstance(paths, str) and "://" not in paths:
        paths = os.path.abspath(paths)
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
    outputs = []
    for holder, name, folder in folders_in(steps):
        if name == "output_folder":
            outputs.append((holder, upload_target(holder) or folder_url(folder)))
    for step in steps:
        path = getattr(step, "output_folder", None)
        if isinstance(path, str | os.PathLike):
            outputs.append((step, Folder.open(str(path)).url))
    return outputs


def _file_names(holder: Any) -> str:
    """Return a writer's template. Any other step names its files in a way of its own."""
    template = getattr(getattr(holder, "output_filename", None), "template", None)
    return str(template or f"({type(holder).__name__}{getattr(holder, 'save_filename', None) or ''})")


def _setup(steps: list[Any], outputs: list[tuple[Any, str]], code: OwnCode) -> Setup:
    excluding = exclusion_writer_ids(steps)
    main_outputs = {url for holder, url in outputs if id(holder) not in excluding}
    storage_libraries = () if all(map(is_builtin, steps)) else tuple(sorted(code.libraries & _WRITE_UNSEEN))
    return Setup(
        inputs=tuple(map(seal, _input_locations(steps))),
        outputs=tuple(seal(url) for _, url in outputs),
        arguments=settings_of(steps) | code.digests,
        side_outputs=tuple(seal(url) for _, url in outputs if url not in main_outputs),
        own_outputs=tuple(seal(url) for holder, url in outputs if not is_builtin(holder)),
        own_steps=tuple(place for place, step in enumerate(steps) if runs_own_code(step)),
        has_drafts=any(any(writers_in(step)) and not keeps_checkpoints(step) for step in steps),
        hides_output=bool(storage_libraries),
        storage_libraries=storage_libraries,
        index_outputs=tuple(seal(folder_url(each)) for each in map(index_written_by, steps) if each is not None),
    )


def _input_locations(steps: list[Any]) -> list[str]:
    locations = []
    for place, reader, may_fetch in disk_readers(steps):
        # A folder that an earlier step fetches into is left out, since it is often a new temporary one each time.
        if place == 0 or not may_fetch:
            locations.append(_pattern(Listing.of(reader)))
    for step in steps:
        if isinstance(step, BaseReader) and hasattr(step, "dataset"):
            locations.append(f"hf://datasets/{step.dataset}")
    return locations


def _own_code(steps: list[Any], file: PipelineFile) -> OwnCode:
    """Follow the imports of the pipeline's file, and of the user's modules that define a step or a callable in one."""
    files = []
    for step in steps:
        for held in filter(callable, with_held_values(step)):
            unwrapped = getattr(held, "func", held)
            module = sys.modules.get(getattr(unwrapped, "__module__", ""))
            if not module or module.__name__.startswith(("datatrove.", "fsspec.")):
                continue
            if is_own_file(getattr(module, "__file__", None)):
                files.append((str(module.__file__), module.__package__))
    code = own_code([*files, (file.source.path, file.source.package)], file.source.search_path)
    note_loaded(code.paths)
    return code


def _description(executor: Any) -> bytes:
    try:
        described = json.loads(json.dumps(executor, cls=ExecutorJSONEncoder, skipkeys=True))
        return json.dumps(_masked("", described), indent=4).encode()
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"the executor cannot be written as executor.json: {describe(error)}") from None


def _masked(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(key, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(name, each) for each in value]
    if isinstance(value, str):
        return MASK if is_secret(name, value) else without_known_secrets(value)
    return value


def _top_level_folders(step: Any) -> dict[str, str]:
    paths = {}
    for name in ("data_folder", "output_folder"):
        folder = getattr(step, name, None)
        if isinstance(folder, DataFolder) and not upload_target(step):
            paths[name] = folder.path
    return paths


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
    first = getattr(executor, "local_rank_offset", 0)
    share = getattr(executor, "local_tasks", size)
    if first < 0 or share < 1 or first + share > size:
        raise PipelineError(f"local_rank_offset={first} and local_tasks={share} name no share of {size} ranks")
    workers = getattr(executor, "workers", -1)
    if not isinstance(workers, int) or not (workers >= 1 or workers == -1):
        raise PipelineError(f"`workers` must be 1 or more, or -1 for no limit, not {workers!r}")
    if not isinstance(executor.pipeline, list | tuple):
        raise PipelineError(f"`pipeline` must be a list of steps, not a {type(executor.pipeline).__name__}")
    for place, step in enumerate(executor.pipeline, 1):
        if not callable(step) and not isinstance(step, list | tuple):
            raise PipelineError(
                f"step {place} is a {type(step).__name__}, not a step, a function or a list of documents"
            )
    return range(first, first + share)
