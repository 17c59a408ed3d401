"""The versions of the files that all ranks of a stage share. It runs in the supervisor and in each rank."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from fsspec.core import url_to_fs

from rankmedic.errors import PipelineError
from rankmedic.storage.files import checksum_of, is_local, stamp, url_of
from rankmedic.text.sealing import digest

MAX_FILES = 100_000
"""How many files one included folder may have."""
MAX_CONTENT_BYTES = 16 << 20
"""Up to this size the content is the version, so that a new checkout changes nothing. Beyond it, size and time are."""
_NO_DATA = ("__pycache__", ".git")


def included(location: str) -> str:
    """Return the URL of an `--include`, or refuse it."""
    try:
        url = url_of(*url_to_fs(location))
    except (ValueError, ImportError) as error:
        raise PipelineError(f"--include {location}: {error}") from None
    if is_local(url) and not any(True for _ in local_files(url)):
        raise PipelineError(f"--include {location}: there is no such file, and no folder with a file in it")
    return url


def versions_of(urls: Iterable[str]) -> dict[str, str]:
    """Return the version of each URL, leaving out those that are gone or cannot be reached from here."""
    versions = {}
    for url in urls:
        if version := _version_of(url):
            versions[url] = version
    return versions


def local_files(path: str) -> Iterator[str]:
    """Yield the files that a file, a folder or a glob stands for."""
    tops = [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))
    for top in tops:
        if os.path.isfile(top):
            yield top
        for folder, folders, names in os.walk(top, followlinks=True):
            here = f"{os.path.realpath(folder)}/"  # a link to a folder above it would be followed for ever
            inner = (name for name in folders if not here.startswith(f"{os.path.realpath(f'{folder}/{name}')}/"))
            folders[:] = sorted(name for name in inner if name not in _NO_DATA)
            yield from filter(os.path.isfile, (f"{folder}/{name}" for name in sorted(names)))


def _version_of(url: str) -> str | None:
    try:
        versions = _local_versions(url) if is_local(url) else _remote_versions(url)
    except PipelineError:
        raise
    except Exception:  # each store has errors of its own
        return None
    return digest(repr(versions))[:10] if versions else None


def _local_versions(path: str) -> list[tuple[str, str]]:
    states = []
    for file in local_files(path):
        with suppress(FileNotFoundError):
            states.append((file, os.stat(file)))
        if len(states) > MAX_FILES:
            raise PipelineError(f"{path} has more than {MAX_FILES:,} files. Include the part that the work needs")
    is_small = sum(state.st_size for _, state in states) <= MAX_CONTENT_BYTES
    versions = []
    for file, state in states:
        if is_small:
            version = _checksum(file, state.st_ino, state.st_size, state.st_ctime_ns)
        else:
            version = f"{state.st_size}:{state.st_mtime}"
        versions.append((file.removeprefix(path), version))
    return versions


@lru_cache(maxsize=MAX_FILES)
def _checksum(path: str, *state: int) -> str:
    """`state` is only a part of the cache's key. It changes when the file does."""
    return checksum_of(path)


def _remote_versions(url: str) -> list[tuple[str, str]]:
    fs, path = url_to_fs(url, use_listings_cache=False)
    found = fs.glob(path, detail=True) if glob.has_magic(path) else fs.find(path, detail=True)
    return sorted((name.removeprefix(path), stamp(info)) for name, info in found.items() if info["type"] == "file")
