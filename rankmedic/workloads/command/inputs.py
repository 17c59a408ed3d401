"""The inputs of a command: the files that a glob matches, or the lines of a list."""

import glob
import json
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from fsspec.utils import glob_translate

from rankmedic.errors import PipelineError
from rankmedic.model.layout import SUCCESS
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.model.pins import LIST_OF_INPUTS, Pin, Search
from rankmedic.storage.files import store_of
from rankmedic.storage.folder import Folder
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.names import KnownNames, identity_of, is_sealed, name_of, shown_name
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, redacted, seal
from rankmedic.workloads.command.fields import row_version

MAX_INPUTS = 10 * MAX_WORLD_SIZE
_EXPECTED = ":expected"
"""A stamp that differs from that of any real file."""


class Inputs(ABC):
    key: str
    url: str
    """What the names of the pin are relative to."""
    description: str

    @abstractmethod
    def list_now(self) -> Pin: ...

    @abstractmethod
    def text_of(self, name: str) -> str:
        """Return what the command is given for the input with this name in the pin."""


class GlobInputs(Inputs):
    def __init__(
        self, patterns: Sequence[str], patient: Callable[[Folder], Folder], expected: Sequence[str] = ()
    ) -> None:
        """Several globs are named from the folder that holds them all. `expected` files are yet to be written."""
        self._expected = expected
        split = [_split(pattern, patient) for pattern in patterns]
        self._takes_folders = all(each.endswith("/") and glob.has_magic(each) for each in patterns)
        self.folder = split[0][0]
        if len(split) > 1:
            if len({store_of(folder.url) + folder.root.partition("/")[0] for folder, _ in split}) > 1:
                raise PipelineError("all --inputs must be on the disk, or in one bucket. Otherwise use --inputs-from")
            self.folder = replace(self.folder, root=posixpath.commonpath([folder.root for folder, _ in split]))
        globs = []
        for folder, own_glob in split:
            subfolder = folder.root[len(self.folder.root) :].strip("/")
            globs.append(f"{glob.escape(subfolder)}/{own_glob}".lstrip("/"))
        self._search = Search(globs[0], more=tuple(globs[1:]))
        self.url = self.folder.url
        self.description = f"{self.url}/{' and '.join(globs)}"
        if self._takes_folders:
            self.description += "/"
        self.key = digest(self.description)

    def list_now(self) -> Pin:
        search = self._search
        found = FileLookup(self.folder).search(self.folder, search, folders=self._takes_folders)
        found.update(dict.fromkeys(self._expected_matches(), _EXPECTED))
        wants_markers = SUCCESS in str(search.glob)
        files = {name: found[name] for name in sorted(found) if wants_markers or name.rpartition("/")[2] != SUCCESS}
        return Pin(redacted(self.url), files, sealed_folder=seal(self.url), search=search, opaque=self._takes_folders)

    def text_of(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{name}"

    def _expected_matches(self) -> list[str]:
        top = f"{self.url.rstrip('/')}/"
        names = [url.removeprefix(top) for url in self._expected if url.startswith(top)]
        patterns = [re.compile(glob_translate(str(each))) for each in (self._search.glob, *self._search.more)]
        return [name for name in names if any(pattern.match(name) for pattern in patterns)]


def _split(pattern: str, patient: Callable[[Folder], Folder]) -> tuple[Folder, str]:
    """Return the folder before the first wildcard, and the glob below it."""
    parts = pattern.split("/")
    fixed = next((place for place, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    location = ("/".join(parts[:fixed]) or "/") if fixed else "."
    folder = patient(Folder.open(location))
    rest = "/".join(parts[fixed:]).rstrip("/")
    if not rest and (folder.info("") or {}).get("type") == "file":
        above, _, name = folder.url.rpartition("/")
        return patient(Folder.open(above or "/")), f"[{name[0]}]{name[1:]}"
    return folder, rest or "*"


class ListedInputs(Inputs):
    """A line may be anything, a signed URL too. If it holds a secret, the pin has only its name from `text.names`."""

    url = description = LIST_OF_INPUTS

    def __init__(self, lines: Sequence[str]) -> None:
        if len(lines) > MAX_INPUTS:
            raise PipelineError(f"a list may have at most {MAX_INPUTS:,} inputs")
        whole = "\n".join(lines)
        self._lines = lines
        self.names = list(lines) if redact(whole) == whole else list(map(name_of, lines))
        self.key = digest("\n".join(sorted(identity_of(name) if is_sealed(name) else name for name in self.names)))

    def take_names_from(self, pin: Pin) -> bool:
        """Give the lines the names that an earlier pin has for them, and say whether it has any of the lines."""
        known = KnownNames(pin.files)
        self.names = [known.find(line) or name for line, name in zip(self._lines, self.names, strict=True)]
        return not pin.files.keys().isdisjoint(self.names)

    def list_now(self) -> Pin:
        files = dict.fromkeys(self.names, "")
        repeats = tuple(self.names) if len(files) < len(self.names) else None
        return Pin(redacted(self.url), files, repeats, sealed_folder=seal(self.url), opaque=True)

    def text_of(self, name: str) -> str:
        if not is_sealed(name):
            return f"./{name}" if name.startswith("-") and os.path.lexists(name) else name
        if name not in self._secret_lines:
            raise PipelineError(f"the pinned input {shown_name(name)} holds a secret, so it must still be in the list")
        return self._secret_lines[name]

    @cached_property
    def _secret_lines(self) -> dict[str, str]:
        return {name: line for name, line in zip(self.names, self._lines, strict=True) if is_sealed(name)}


class TableInputs(ListedInputs):
    """The pin holds only the name and the version of each row. Its cells come from the table."""

    def __init__(self, rows: Mapping[str, Mapping[str, str]]) -> None:
        super().__init__(list(rows))
        self._cells = [json.dumps(row) for row in rows.values()]

    def list_now(self) -> Pin:
        return replace(super().list_now(), files={name: row_version(row) for name, row in self._rows.items()})

    def text_of(self, name: str) -> str:
        if name not in self._rows:
            raise PipelineError(
                f"the row {shown_name(name)} is no longer in the table. Put it back, or add --drop-input"
            )
        return self._rows[name]

    @cached_property
    def _rows(self) -> dict[str, str]:
        return dict(zip(self.names, self._cells, strict=True))
