"""The inputs of a command: the files that a glob matches, or the lines of a list."""

import glob
import json
import os
import posixpath
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import fsspec

from rankmedic.errors import PipelineError, describe
from rankmedic.model.layout import SUCCESS
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.model.pins import Pin, Search
from rankmedic.storage.files import store_of
from rankmedic.storage.folder import Folder
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, identity, is_masked, seal, shown
from rankmedic.workloads.command.fields import row_version

MAX_LIST_BYTES = 512 << 20
MAX_INPUTS = 10 * MAX_WORLD_SIZE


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
    def __init__(self, patterns: Sequence[str], patient: Callable[[Folder], Folder]) -> None:
        """Several globs are named from the folder that holds them all."""
        split = [_split(pattern, patient) for pattern in patterns]
        self._takes_folders = all(each.endswith("/") and glob.has_magic(each) for each in patterns)
        self.folder = split[0][0]
        if split[1:]:
            if len({store_of(folder.url) + folder.root.partition("/")[0] for folder, _ in split}) > 1:
                raise PipelineError("all --inputs must be on the disk, or in one bucket. Otherwise use --inputs-from")
            self.folder = replace(self.folder, root=posixpath.commonpath([folder.root for folder, _ in split]))
        below = (glob.escape(folder.root[len(self.folder.root) :].strip("/")) for folder, _ in split)
        globs = [f"{above}/{own}".lstrip("/") for above, (_, own) in zip(below, split, strict=True)]
        self._search, self.url = Search(globs[0], more=tuple(globs[1:])), self.folder.url
        self.description = f"{self.url}/{' and '.join(globs)}{'/' * self._takes_folders}"
        self.key = digest(self.description)

    def list_now(self) -> Pin:
        search = self._search
        found = FileLookup(self.folder).search(self.folder, search, folders=self._takes_folders)
        is_marker = (name for name in found if name.rpartition("/")[2] == SUCCESS and SUCCESS not in str(search.glob))
        files = dict(sorted(found.items() - {(name, found[name]) for name in is_marker}))
        return Pin(redact(self.url), files, sealed_folder=seal(self.url), search=search, opaque=self._takes_folders)

    def text_of(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{name}"


def _split(pattern: str, patient: Callable[[Folder], Folder]) -> tuple[Folder, str]:
    """Return the folder before the first wildcard, and the glob below it."""
    parts = pattern.split("/")
    fixed = next((place for place, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    folder = patient(Folder.open("/".join(parts[:fixed]) or ("/" if fixed else ".")))
    rest = "/".join(parts[fixed:]).rstrip("/")
    if not rest and (folder.info("") or {}).get("type") == "file":
        above, _, name = folder.url.rpartition("/")
        return patient(Folder.open(above or "/")), f"[{name[0]}]{name[1:]}"
    return folder, rest or "*"


class ListedInputs(Inputs):
    """A line may be anything, a signed URL too. The pin holds it redacted, and the real line comes from the list."""

    url = description = "the list of inputs"

    def __init__(self, lines: Sequence[str]) -> None:
        if len(lines) > MAX_INPUTS:
            raise PipelineError(f"a list may have at most {MAX_INPUTS:,} inputs")
        whole = "\n".join(lines)
        self._lines = lines
        self.names = list(lines) if redact(whole) == whole else list(map(seal, lines))
        self.key = digest("\n".join(sorted(map(shown, self.names))))

    def list_now(self) -> Pin:
        files = dict.fromkeys(self.names, "")
        repeats = tuple(self.names) if len(files) < len(self.names) else None
        return Pin(self.url, files, repeats, sealed_folder=self.url, opaque=True)

    def text_of(self, name: str) -> str:
        if is_masked(name):
            found = self._masked.get(identity(name)) or self._masked.get(shown(name))
            if found is None:
                raise PipelineError(f"the pinned input {shown(name)} holds a secret, so it must still be in the list")
            return found
        return f"./{name}" if name.startswith("-") and os.path.lexists(name) else name

    @cached_property
    def _masked(self) -> dict[str, str | None]:
        """Each line with a secret by its digest and, since signatures are renewed, by its redacted text if unique."""
        found: dict[str, str | None] = {}
        for name, line in zip(self.names, self._lines, strict=True):
            if is_masked(name):
                found[identity(name)] = line
                found[shown(name)] = line if found.get(shown(name), line) == line else None
        return found


class TableInputs(ListedInputs):
    """The pin holds only the name and the version of each row. Its cells come from the table."""

    def __init__(self, rows: Mapping[str, Mapping[str, str]]) -> None:
        super().__init__(list(rows))
        self._rows = {name: json.dumps(row) for name, row in zip(self.names, rows.values(), strict=True)}

    def list_now(self) -> Pin:
        return replace(super().list_now(), files={name: row_version(row) for name, row in self._rows.items()})

    def text_of(self, name: str) -> str:
        if name not in self._rows:
            raise PipelineError(f"the row {shown(name)} is no longer in the table. Put it back, or add --drop-input")
        return self._rows[name]


def read_list(location: str) -> list[str]:
    """Read one input from each line, or from between NULs as `find -print0` writes them. Blank lines are left out."""
    text = read_text(location)
    if "\0" in text:
        return list(filter(None, text.split("\0")))
    lines = (line.strip() for line in text.replace("\r", "\n").split("\n"))
    return list(filter(None, lines))


def read_text(location: str) -> str:
    try:
        if location == "-":
            data = sys.stdin.buffer.read(MAX_LIST_BYTES + 1)
        else:
            with fsspec.open(location, "rb", compression="infer", expand=False) as file:
                data = file.read(MAX_LIST_BYTES + 1)
    except Exception as error:
        raise PipelineError(f"cannot read the list {location}: {describe(error)}") from None
    if len(data) > MAX_LIST_BYTES:
        raise PipelineError(f"the list {location} is larger than {MAX_LIST_BYTES >> 20} MB")
    text = data.decode("utf-8-sig", "surrogateescape")
    if "\0" in text and (b"\0\n" in data or data.startswith((b"\xff\xfe", b"\xfe\xff"))):
        raise PipelineError(f"the list {location} looks like UTF-16. Save it as UTF-8")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise PipelineError(f"{location} is a spreadsheet's own format. Save it as CSV")
    return text
