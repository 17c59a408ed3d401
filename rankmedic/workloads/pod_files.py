"""Finds the files and the variables that a pod needs from this machine."""

import glob
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from rankmedic.errors import PipelineError
from rankmedic.model.engines import POD_CODE, Copy, KubernetesConfig, PodFiles
from rankmedic.model.messages import Job
from rankmedic.storage.files import is_local
from rankmedic.workloads.code import OwnCode
from rankmedic.workloads.mentions import mentions_in_file, mentions_in_words, paths_in, variables_in
from rankmedic.workloads.shared_files import local_files

# The limits for all that is copied to the pods.
MAX_BYTES = 64 << 20
MAX_FILES = 20_000
# The limits for a file or a folder that is copied only because the work names it.
SMALL_BYTES = 16 << 20
SMALL_FILES = 1000


def in_pod(path: str) -> str:
    return POD_CODE + os.path.abspath(path)


def with_needs(config: KubernetesConfig, job: Job, code: OwnCode, words: Sequence[str]) -> tuple[KubernetesConfig, Job]:
    """Note what is to be copied, and what each attempt is to look for. `words` are the command line."""
    here = os.getcwd()
    config = replace(config, started_in=here)
    mentions = list(mentions_in_words(words, (here,)))
    for path in filter(os.path.isfile, code.paths):
        mentions += mentions_in_file(path, (here, os.path.dirname(path), os.path.dirname(os.path.realpath(path))))
    variables = variables_in(mentions)
    mentions += mentions_in_words((os.environ[name] for name in variables), (here,))
    named: dict[str, None] = {}
    expected: dict[str, str] = {}
    for mention in mentions:
        for path in paths_in(mention):
            named[path] = None
            if mention.may_go_unnoticed and config.is_only_here(path) and not glob.has_magic(mention.text):
                expected[path] = _where_a_pod_looks(path, mention.text)
    job = replace(
        job,
        working_folder=here if config.is_shared(here) else in_pod(here),
        expected_paths=expected,
        expected_variables=variables,
    )
    return replace(config, needed=(*config.needed, *sorted(code.paths | code.packages)), named=tuple(named)), job


def _where_a_pod_looks(path: str, text: str) -> str:
    if text.startswith("~"):
        return text
    return path if text.startswith("/") else in_pod(path)


def is_small(path: str) -> bool:
    sizes = [os.path.getsize(file) for file in islice(local_files(path), SMALL_FILES + 1)]
    return len(sizes) <= SMALL_FILES and sum(sizes) <= SMALL_BYTES


def read_files(config: KubernetesConfig, includes: Iterable[str]) -> PodFiles:
    """Read all that the pods need, and as much of what the work merely names as is small and fits."""
    included = [*filter(is_local, (*config.included, *includes))]
    needed = [*config.needed, *(path for path in included if not config.is_shared(path))]
    needed_files = chain.from_iterable(map(local_files, needed))
    files = dict.fromkeys(islice(needed_files, 2 * MAX_FILES))
    sizes = {file: os.path.getsize(file) for file in files}
    if sum(sizes.values()) > MAX_BYTES or len(sizes) > MAX_FILES:
        largest = max(sizes, key=sizes.__getitem__)
        raise PipelineError(
            f"the files to copy to the pods are over {MAX_BYTES >> 20} MB or {MAX_FILES:,} files. The largest is "
            f"{largest}, with {sizes[largest] / (1 << 20):,.0f} MB. Put it into the image, on a volume or at a URL"
        )
    room = MAX_BYTES - sum(sizes.values())
    for path in config.named:
        if config.is_only_here(path) and is_small(path):
            more = {file: os.path.getsize(file) for file in local_files(path) if file not in sizes}
            if sum(more.values()) <= room:
                sizes |= more
                room -= sum(more.values())
    return _read(sizes, linked=tuple(dict.fromkeys((*config.named, *included))))


def _read(files: Iterable[str], linked: tuple[str, ...]) -> PodFiles:
    copies = {}
    symlinks = {}
    times = {}
    for file in files:
        real = os.path.realpath(file) if os.path.islink(file) else file
        with suppress(PermissionError):  # the script could not read it either
            copies[real] = Copy(Path(real).read_bytes(), os.access(real, os.X_OK))
            if real != file:
                symlinks[file] = real
            for path in (real, os.path.dirname(file)):
                times[path] = os.stat(path).st_mtime_ns
    return PodFiles(copies, linked, symlinks, times, home=os.path.expanduser("~"))
