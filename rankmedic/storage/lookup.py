"""Finds the files that receipts and pins name, by listing their folders."""

import glob
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from rankmedic.errors import StorageError
from rankmedic.model.pins import Search
from rankmedic.storage.files import is_journal_file, modified, stamp, url_of
from rankmedic.storage.folder import Folder
from rankmedic.storage.listing import Entry
from rankmedic.storage.spill import SpillMap
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import MASK, redact
from rankmedic.text.sealing import digest, identity, is_masked, shown
from rankmedic.text.secrets import spellings

MAX_LISTINGS = 50
"""For more remote folders than this, the folders above them are listed whole."""


@dataclass(frozen=True, slots=True)
class Found:
    name: str
    size: int
    stamp: str
    modified: float


@dataclass(frozen=True, slots=True)
class Listed:
    folder: Folder | None = None
    files: Mapping[str, Found] = field(default_factory=dict)
    """By the digest of each one's URL. Folders that were listed together share one mapping."""
    error: str | None = None


class FileLookup:
    def __init__(
        self, home: Folder, known: Mapping[str, Any] | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        """Folders are reached through the file system of a `known` URL above them, or else like `home`."""
        self.home, self._known, self._options = home, dict(known or {}), options
        self._clients: dict[object, Folder] = {}
        self._revealed: dict[str, str | None] = {}

    def real_url(self, sealed: str) -> str | None:
        """Return None if the URL held a secret that neither this process nor a search of storage can supply."""
        if not is_masked(sealed):
            return sealed
        if sealed not in self._revealed:
            wanted = identity(sealed)
            self._revealed[sealed] = next((url for url in self._guesses(shown(sealed)) if digest(url) == wanted), None)
        return self._revealed[sealed]

    def folder(self, sealed: str) -> Folder | None:
        url = self.real_url(sealed)
        return None if url is None else self._open(url)

    def list(self, folders: Iterable[str]) -> dict[str, Listed]:
        """List these sealed folders. A failure is part of the result."""
        opened: dict[str, Folder] = {}
        result: dict[str, Listed] = {}
        for sealed in set(folders):
            try:
                if folder := self.folder(sealed):
                    opened[sealed] = folder
                else:
                    result[sealed] = Listed(error=f"part of the path {shown(sealed)} is redacted, and nothing fits it")
            except StorageError as error:
                result[sealed] = Listed(error=str(error))
        groups = _grouped(opened)
        for listed in concurrently(lambda root: self._list_group(root, groups[root]), groups, width=8):
            result |= listed
        return result

    def search(self, folder: Folder, search: Search, *, folders: bool = False) -> dict[str, str]:
        """Return the stamp of each file that a reader with these options finds, by its path in the folder."""
        depth, pattern = None if search.recursive else 1, search.glob

        def find() -> dict[str, Any]:
            folder.fs.invalidate_cache()
            if not pattern:
                return dict(folder.fs.find(folder.root, maxdepth=depth, detail=True))
            whole = f"{glob.escape(folder.root.rstrip('/'))}/{pattern if glob.has_magic(pattern) else f'*{pattern}'}"
            return dict(folder.fs.glob(whole, maxdepth=depth, detail=True))

        found = (each for each in folder.patiently(f"list {folder.url}", find).items() if not is_journal_file(each[0]))
        top = f"{folder.root.rstrip('/')}/"
        return {path.removeprefix(top): stamp(i) for path, i in found if (i["type"] == "directory") == folders}

    def _list_group(self, root: str, members: Mapping[str, Folder]) -> dict[str, Listed]:
        wanted = {folder.url for folder in members.values()}

        def collect(entries: Iterator[Entry]) -> tuple[SpillMap[str, Found], set[str]]:
            files, filled = SpillMap[str, Found](), set[str]()
            for path, info in entries:
                parent, _, name = (url := f"{root.rstrip('/')}/{path}").rpartition("/")
                if parent in wanted:
                    files[digest(url)] = Found(name, info["size"], stamp(info), modified(info))
                    filled.add(parent)
            return files, filled

        try:
            files, filled = self._open(root).scan("", collect, recursive=wanted != {root})
        except StorageError as error:
            return {sealed: Listed(folder, error=str(error)) for sealed, folder in members.items()}
        return {sealed: Listed(folder, files if folder.url in filled else {}) for sealed, folder in members.items()}

    def _open(self, url: str) -> Folder:
        above = max((known for known in self._known if f"{url}/".startswith(f"{known}/")), key=len, default=None)
        key = id(self._known[above]) if above else _protocol(url)
        if key not in self._clients:
            if above:
                client = Folder.on(self._known[above], above)
            else:
                client = self.home if key == _protocol(self.home.url) else Folder.open(url, self._options)
            patience = 0 if client.is_local else self.home.patience
            self._clients[key] = replace(client, patience=patience, give_up=self.home.give_up, bulk=None)
        client = self._clients[key]
        return replace(client, root=client.fs._strip_protocol(url).rstrip("/") or "/")

    def _guesses(self, text: str) -> Iterator[str]:
        for known in (*self._known, self.home.url):
            while known.strip("/"):
                yield known + text.removeprefix(redact(known))
                known = known.rpartition("/")[0]
        yield from (text.replace(MASK, secret) for secret in spellings())
        with suppress(Exception):
            top = self._open(text.partition(MASK)[0].rpartition("/")[0] or "/")
            pattern = "*".join(map(glob.escape, top.fs._strip_protocol(text).split(MASK)))
            yield from [url_of(top.fs, path) for path in top.fs.glob(pattern)]


def move(source: Folder, name: str, target: Folder, new_name: str) -> None:
    """Move a file, also between two stores. It is removed only once its copy is whole."""
    old, new = source.path(name), target.path(new_name)

    def copy_and_remove() -> None:
        if target.is_local:
            os.makedirs(os.path.dirname(new), exist_ok=True)
        if source.is_local and target.is_local:
            shutil.move(old, new)
            return
        if source.fs.protocol == target.fs.protocol and source.fs.storage_options == target.fs.storage_options:
            source.fs.cp_file(old, new)
        else:
            with source.fs.open(old, "rb") as reading, target.fs.open(new, "wb") as writing:
                shutil.copyfileobj(reading, writing, 8 << 20)
        source.fs.rm_file(old)

    source.patiently(f"move {source.url}/{name}", copy_and_remove)


def _protocol(url: str) -> str:
    return url.partition("://")[0] if "://" in url else ""


def _grouped(folders: Mapping[str, Folder]) -> dict[str, dict[str, Folder]]:
    """Group folders under the ones to list, so that an output with a folder for each file takes few requests."""
    roots = {sealed: folder.url for sealed, folder in folders.items()}
    remote = [sealed for sealed, folder in folders.items() if not folder.is_local]
    while len({roots[sealed] for sealed in remote}) > MAX_LISTINGS:
        deepest = max(roots[sealed].count("/") for sealed in remote)
        if deepest <= 2:  # buckets
            break
        roots |= {sealed: roots[sealed].rpartition("/")[0] for sealed in remote if roots[sealed].count("/") == deepest}
    groups: dict[str, dict[str, Folder]] = defaultdict(dict)
    for sealed, root in roots.items():
        groups[root][sealed] = folders[sealed]
    return groups
