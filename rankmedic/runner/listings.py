"""Notes what a step saw in the folders that it listed by itself, as with `glob.glob`, where no pin can answer."""

import os
from collections.abc import Iterable
from contextlib import suppress
from posixpath import splitext

from rankmedic.text.sealing import digest, seal

MAX_FOLDERS = 200


class OwnListings:
    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}
        """By folder, with a closing slash and the beginning of the names that were asked for."""
        self._read: set[tuple[str, str]] = set()
        """The folder and the suffix of each file that the step opened."""

    def listing_on_disk(self, folder: str) -> None:
        if self._is_wanted(key := f"{folder}/"):
            self._names[key] = []  # first, because listing it calls this again
            with suppress(OSError):
                self._names[key] = os.listdir(folder)

    def listed(self, folder: str, prefix: str, urls: Iterable[str]) -> None:
        if self._is_wanted(key := f"{folder}/{prefix}"):
            self._names[key] = [url.removeprefix(f"{folder}/") for url in urls]

    def reading(self, url: str) -> None:
        if self._names:
            self._read.add((url.rpartition("/")[0], splitext(url)[1]))

    def digests(self, without: Iterable[str]) -> dict[str, str]:
        """Digest the folders that input came from. Of a folder, only the names that look like that input count."""
        folders = {key: key.rpartition("/")[0] + "/" for key in self._names}
        kinds = {top: {s for folder, s in self._read if f"{folder}/".startswith(top)} for top in folders.values()}
        excluded, found = tuple(f"{url}/" for url in without), dict[str, str]()
        for key, folder in folders.items():
            suffixes = {suffix for top, own in kinds.items() if folder.startswith(top) for suffix in own}
            if suffixes and not folder.startswith(excluded):
                names = sorted(name for name in self._names[key] if splitext(name)[1] in suffixes)
                names = names or sorted(name for name in self._names[key] if "." not in name)  # or its subfolders
                found[seal(key)] = digest("\n".join(names))
        return found

    def _is_wanted(self, key: str) -> bool:
        return key not in self._names and len(self._names) < MAX_FOLDERS
