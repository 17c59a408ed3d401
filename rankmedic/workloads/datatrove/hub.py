"""What a `HuggingFaceDatasetReader` reads: a dataset on the Hub, or files on a disk."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from huggingface_hub import constants, get_token
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from rankmedic.workloads.base import Dataset
from rankmedic.workloads.datatrove.steps import hub_dataset_key, is_a

_COMMIT = re.compile(r"[0-9a-f]{40}")
_TIMEOUT_SECONDS = 20


def hub_datasets(steps: Sequence[Any]) -> Iterator[Dataset]:
    """Yield the datasets whose revision may move. Offline, `datasets` reads only its cache."""
    is_offline = constants.HF_HUB_OFFLINE or os.environ.get("HF_DATASETS_OFFLINE", "").upper() in ("1", "TRUE")
    if is_offline:
        return
    for reader in filter(_is_on_hub, steps):
        revision = reader.dataset_options.get("revision")
        token = reader.dataset_options.get("token")
        if not _COMMIT.fullmatch(str(revision)):
            token = get_token() if token in (None, True) else token
            commit_now = partial(_commit_of, constants.ENDPOINT, reader.dataset, revision and str(revision), token)
            yield Dataset(key=hub_dataset_key(reader), name=reader.dataset, commit_now=commit_now)


def local_datasets(steps: Sequence[Any]) -> Iterator[str]:
    """Yield the files, folders and globs on this machine that such readers name."""
    for reader in steps:
        if not is_a(reader, "HuggingFaceDatasetReader") or _is_on_hub(reader):
            continue
        options = reader.dataset_options
        if os.path.exists(reader.dataset):
            named = [reader.dataset]
        else:
            folder = options.get("data_dir") or ""
            named = [os.path.join(folder, each) for each in _flattened(options.get("data_files"))] or [folder]
        yield from (os.path.abspath(each) for each in named if each and "://" not in each)


def _is_on_hub(step: Any) -> bool:
    """A name such as `json`, with files of its own, is a format."""
    if not is_a(step, "HuggingFaceDatasetReader") or step.load_from_disk or os.path.exists(step.dataset):
        return False
    return "/" in step.dataset or not step.dataset_options.keys() & {"data_files", "data_dir"}


def _flattened(files: Any) -> Iterator[str]:
    if isinstance(files, str | os.PathLike):
        yield str(files)
        return
    parts = files.values() if isinstance(files, Mapping) else files
    for each in parts or ():
        yield from _flattened(each)


def _is_transient(error: BaseException) -> bool:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status is None or status == 429 or status >= 500


@retry(retry=retry_if_exception(_is_transient), stop=stop_after_attempt(4), wait=wait_exponential(), reraise=True)
def _commit_of(endpoint: str, name: str, revision: str | None, token: str | bool | None) -> str:
    from huggingface_hub import HfApi

    info = HfApi(endpoint, token or False).dataset_info(
        name, revision=revision, timeout=_TIMEOUT_SECONDS, expand=["sha"]
    )
    return str(info.sha)
