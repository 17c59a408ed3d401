"""Finds the files that receipts and pins name, by listing their folders."""

import glob
import os
import shutil
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rankmedic.errors import StorageError
from rankmedic.model.locations import Sealed
from rankmedic.model.pins import Search
from rankmedic.model.receipts import Location
from rankmedic.storage.files import is_journal_file, is_local, is_s3, modified, stamp, store_of, url_of
from rankmedic.storage.folder import Folder
from rankmedic.storage.listing import Entry
from rankmedic.storage.spill import SpillMap
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import MASK, redact
from rankmedic.text.sealing import digest, identity, locate, shown, unsealed
from rankmedic.text.secrets import spellings


@dataclass(frozen=True, slots=True)
class Found:
    url: str
    size: int
    stamp: str
    written: float
    """When it got there, or 0 if the store does not say."""


@dataclass
class Contents:
    """What some folders hold."""

    files: SpillMap[str, Found] = field(default_factory=SpillMap[str, Found])
    """By the digest of each one's URL."""
    filled: set[str] = field(default_factory=set)
    """The digests of the folders that have a file directly in them."""
    errors: dict[Sealed, str] = field(default_factory=dict)
    """By the folder that could not be listed."""


class FileLookup:
    def __init__(
        self, home: Folder, known: Mapping[str, Any] | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        """Folders are reached through the file system of a `known` URL above them, or else like `home`."""
        self.home, self._known, self._options = home, dict(known or {}), options
        self._clients: dict[object, Folder] = {}
        self._revealed: dict[Sealed, str | None] = {}

    def real_url(self, sealed: Sealed) -> str | None:
        """Return None if the URL held a secret that neither this process nor a search of storage can supply."""
        if (url := unsealed(sealed)) is not None:
            return url
        if sealed not in self._revealed:
            wanted, guesses = identity(sealed), self._guesses(str(shown(sealed)))
            self._revealed[sealed] = next((url for url in guesses if digest(url) == wanted), None)
        return self._revealed[sealed]

    def locate(self, sealed: Sealed) -> Location:
        """A file whose URL cannot be recovered gets a folder that cannot be listed."""
        url = self.real_url(sealed)
        return Location(sealed, shown(sealed), identity(sealed)) if url is None else locate(url)

    def folder(self, sealed: Sealed) -> Folder | None:
        url = self.real_url(sealed)
        return None if url is None else self._open(url)

    def list(self, folders: Iterable[Sealed], trees: Iterable[Sealed] = ()) -> Contents:
        """List these folders, and the `trees` with all below them. A failure is part of the result."""
        contents, lock = Contents(), threading.Lock()

        def collect(top: str, entries: Iterator[Entry]) -> None:
            for path, info in entries:
                url = f"{top.rstrip('/')}/{path}"
                written = max(modified(info), info.get("ctime", 0) if is_local(url) else 0)  # `cp -p` keeps the time
                with lock:
                    contents.files[digest(url)] = Found(url, info["size"], stamp(info), written)
                    contents.filled.add(digest(url.rpartition("/")[0]))

        def list_one(sealed: Sealed, *, recursive: bool) -> None:
            try:
                if (folder := self.folder(sealed)) is None:
                    raise StorageError(f"part of the path {shown(sealed)} is redacted, and nothing fits it")
                folder.scan("", partial(collect, folder.url), recursive=recursive)
            except StorageError as error:
                contents.errors[sealed] = str(error)

        tops = set(trees)
        deque(concurrently(partial(list_one, recursive=True), tops, width=8), maxlen=0)
        rest = (each for each in set(folders) - tops if identity(each) not in contents.filled)
        deque(concurrently(partial(list_one, recursive=False), rest, width=16), maxlen=0)
        return contents

    def file(self, url: str) -> tuple[Folder, str]:
        """Return the folder of a real URL, and the file's name in it."""
        folder, _, name = url.rpartition("/")
        return self._open(folder or "/"), name

    def search(self, folder: Folder, search: Search, *, folders: bool = False) -> dict[str, str]:
        """Return the stamp of each file that a reader with these options finds, by its path in the folder."""
        depth, pattern = None if search.recursive else 1, search.glob
        if search.more:
            found_by_each = (self.search(folder, Search(each), folders=folders) for each in (pattern, *search.more))
            return {name: stamp for each in found_by_each for name, stamp in each.items()}

        def find() -> dict[str, Any]:
            folder.fs.invalidate_cache()
            if not pattern:
                return dict(folder.fs.find(folder.root, maxdepth=depth, detail=True))
            whole = f"{glob.escape(folder.root.rstrip('/'))}/{pattern if glob.has_magic(pattern) else f'*{pattern}'}"
            return dict(folder.fs.glob(whole, maxdepth=depth, detail=True))

        found = (each for each in folder.patiently(f"list {folder.url}", find).items() if not is_journal_file(each[0]))
        top = f"{folder.root.rstrip('/')}/"
        # A reader may be given one file in place of a folder, and datatrove then calls it "".
        named = (("" if path == folder.root else path.removeprefix(top), info) for path, info in found)
        return {name: stamp(info) for name, info in named if (info["type"] == "directory") == folders}

    def _open(self, url: str) -> Folder:
        above = max((known for known in self._known if f"{url}/".startswith(f"{known}/")), key=len, default=None)
        key = id(self._known[above]) if above else store_of(url)
        if key not in self._clients:
            if above:
                client = Folder.on(self._known[above], above)
            else:
                client = self.home if key == store_of(self.home.url) else Folder.open(url, self._options)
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
        # Only S3's own copy is known to be over when it returns. Azure's goes on in the background.
        if is_s3(source.fs) and is_s3(target.fs) and source.fs.storage_options == target.fs.storage_options:
            source.fs.cp_file(old, new)
        else:
            with source.fs.open(old, "rb") as reading, target.fs.open(new, "wb") as writing:
                shutil.copyfileobj(reading, writing, 8 << 20)
        source.fs.rm_file(old)

    source.patiently(f"move {source.url}/{name}", copy_and_remove)
