"""Notes what a step saw in the folders that it listed by itself, as with `glob.glob`, where no pin can answer."""

import os
from collections.abc import Iterable
from contextlib import suppress
from posixpath import splitext

from rankmedic.model.locations import Sealed
from rankmedic.text.sealing import digest, seal

MAX_FOLDERS = 200


class OwnListings:
    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}
        """The names in each listing. Its key is the folder, a slash, and the prefix that was asked for."""
        self._read: set[tuple[str, str]] = set()
        """The folder and the suffix of each file that the step opened."""

    def listing_on_disk(self, folder: str) -> None:
        key = f"{folder}/"
        if self._is_wanted(key):
            self._names[key] = []  # first, because listing it calls this again
            with suppress(OSError):
                self._names[key] = os.listdir(folder)

    def listed(self, folder: str, prefix: str, urls: Iterable[str]) -> None:
        key = f"{folder}/{prefix}"
        if self._is_wanted(key):
            self._names[key] = [url.removeprefix(f"{folder}/") for url in urls]

    def reading(self, url: str) -> None:
        if self._names:
            self._read.add((url.rpartition("/")[0], splitext(url)[1]))

    def digests(self, without: Iterable[str]) -> dict[Sealed, str]:
        """Digest the folders that input came from. Of a folder, only the names that look like that input count."""
        folder_of_key = {key: key.rpartition("/")[0] + "/" for key in self._names}
        suffixes_under = {folder: self._suffixes_read_under(folder) for folder in folder_of_key.values()}
        excluded = tuple(f"{url}/" for url in without)
        digests = {}
        for key, folder in folder_of_key.items():
            suffixes: set[str] = set()
            for listed_folder, read_suffixes in suffixes_under.items():
                if folder.startswith(listed_folder):
                    suffixes |= read_suffixes
            if not suffixes or folder.startswith(excluded):
                continue
            names = [name for name in self._names[key] if splitext(name)[1] in suffixes]
            if not names:  # then its subfolders count
                names = [name for name in self._names[key] if "." not in name]
            digests[seal(key)] = digest("\n".join(sorted(names)))
        return digests

    def _suffixes_read_under(self, top: str) -> set[str]:
        return {suffix for folder, suffix in self._read if f"{folder}/".startswith(top)}

    def _is_wanted(self, key: str) -> bool:
        return key not in self._names and len(self._names) < MAX_FOLDERS
