"""Lists an input exactly as datatrove does, and names its pin. It runs in the supervisor and in each rank."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from datatrove.io import DataFolder, get_shard_from_paths_file

from rankmedic.journal import upgrade
from rankmedic.model.pins import Pin, Search
from rankmedic.runner.inside.receipts import PinnedInputVanished
from rankmedic.storage.files import is_journal_file, stamp, url_of
from rankmedic.text.names import KnownNames, is_sealed, name_of, shown_name, unsigned
from rankmedic.text.sealing import redacted, seal

_list_files = DataFolder.list_files  # a rank replaces the method


def pinned_name(name: str) -> str:
    """Return a path as a pin holds it. If its query has a secret, a rank takes the path from the list itself."""
    return name_of(name) if "?" in name else name


def name_among(names: KnownNames, path: str) -> str | None:
    name = names.find(path)
    return upgrade.find_under_former_name(names.find, path) if name is None else name


def real_paths(names: Sequence[str], read_list: Callable[[], Iterable[str]]) -> Iterator[str]:
    """Yield the path of each pinned name. Those that hold a secret come from the list as it is now."""
    hidden = {name for name in names if is_sealed(name) or upgrade.is_former_name_of_path(name)}
    known = KnownNames(hidden)
    paths: defaultdict[str | None, list[str]] = defaultdict(list)
    if hidden:
        for path in read_list():
            paths[name_among(known, path)].append(path)
    for name in names:
        if name not in hidden:
            yield name
            continue
        if len(set(map(unsigned, paths[name]))) != 1:
            raise PinnedInputVanished(f"the pinned input file {shown_name(name)} is gone from the list of paths")
        yield paths[name][0]


@dataclass(frozen=True)
class Listing:
    """One way of listing one folder."""

    folder: Any
    glob_pattern: str | None = None
    recursive: bool = True
    paths_file: Any = None
    subdirectory: str = ""
    include_directories: bool = False
    by_reader: bool = True
    """Another step's listing may come before the files do, so no reader may be held to it."""

    @classmethod
    def of(cls, reader: Any) -> "Listing":
        return cls(reader.data_folder, reader.glob_pattern, reader.recursive, reader.paths_file or None)

    @property
    def url(self) -> str:
        return url_of(self.folder.fs, self.folder.path)

    @property
    def paths_url(self) -> str | None:
        file = self.paths_file[0] if isinstance(self.paths_file, tuple) else self.paths_file
        return None if file is None else str(getattr(file, "path", file))

    def key(self) -> str:
        identity = [self.url, self.glob_pattern, self.recursive, str(self.paths_url)]
        if self.subdirectory or self.include_directories or not self.by_reader:
            identity += [self.subdirectory, self.include_directories, self.by_reader]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    def now(self, fs: Any = None) -> Pin:
        """List the files, through another client of the same storage if one is given."""
        if self.paths_file:
            names = list(map(pinned_name, get_shard_from_paths_file(self.paths_file, 0, 1)))
            infos: dict[str, Any] = {}
        else:
            names, infos = self._list(fs or self.folder.fs)
        files = {name: stamp(infos.get(name, {})) for name in names}
        is_search = not (self.paths_file or self.subdirectory or self.include_directories)
        return Pin(
            redacted(self.url),
            files,
            repeats=tuple(names) if len(files) < len(names) else None,
            sealed_folder=seal(self.url),
            search=Search(self.glob_pattern, self.recursive) if is_search else None,
            sealed_list=seal(_absolute(self.paths_file)) if isinstance(self.paths_file, str) else None,
        )

    def _list(self, fs: Any) -> tuple[list[str], dict[str, Any]]:
        # fsspec shares one instance among all users of a folder, and `copy.copy` would return that same one.
        folder = object.__new__(type(self.folder))
        vars(folder).update(vars(self.folder), fs=fs)
        fs.invalidate_cache()
        infos: dict[str, Any] = {}

        # `list_files` fetches each file's size and time and drops them. Keeping them saves a second listing.
        def keeping(method: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                found = method(folder, *args, **kwargs)
                if isinstance(found, dict):
                    infos.update(found)
                return found

            return call

        folder.find, folder.glob = keeping(type(folder).find), keeping(type(folder).glob)
        names = _list_files(folder, self.subdirectory, self.recursive, self.glob_pattern, self.include_directories)
        return [name for name in names if not is_journal_file(name)], infos


def _absolute(url: str) -> str:
    return url if "://" in url else os.path.abspath(url)
