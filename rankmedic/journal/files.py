"""Reads and writes single files of a journal, each of which carries the version of its format."""

import json
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from rankmedic.errors import DamagedFileError, StorageError
from rankmedic.journal import upgrade
from rankmedic.model.layout import SUFFIX, VERSION
from rankmedic.storage.folder import Folder

T = TypeVar("T")

_adapter = cache(TypeAdapter)


def adapter(cls: type[T]) -> TypeAdapter[T]:
    return _adapter(cls)  # type: ignore[arg-type]


def encode(record: object) -> bytes:
    fields = adapter(type(record)).dump_python(record)  # pydantic's JSON would mangle a file name that is not UTF-8
    return json.dumps({"version": VERSION, **fields}).encode()


def stems(folder: Folder, subfolder: str) -> dict[str, float]:
    """Return the journal's files in a subfolder, without their suffix, with their times."""
    files = ((upgrade.current_name(name), at) for name, at in folder.files(subfolder).items())
    return {name.removesuffix(SUFFIX): at for name, at in files if name.endswith(SUFFIX)}


def read(folder: Folder, name: str) -> bytes | None:
    data, former = folder.read(name), upgrade.former_name(name)
    return folder.read(former) if data is None and former else data


def remove(folder: Folder, name: str) -> None:
    for each in filter(None, (upgrade.former_name(name), name)):
        folder.remove(each)


def load(folder: Folder, name: str, cls: type[T], remedy: str = "Restore it or delete it.") -> T | None:
    data = read(folder, name)
    if data is None:
        return None
    try:
        return adapter(cls).validate_python(decode(folder, name, data))
    except (ValueError, LookupError, TypeError) as error:
        cause = str(error)[:200] if data else "it is empty"
        raise DamagedFileError(f"the journal file {folder.url}/{name} is damaged ({cause}). {remedy}") from None


def load_if_whole(folder: Folder, name: str, cls: type[T]) -> T | None:
    """Load a file that can be done without. A damaged one counts as missing."""
    with suppress(DamagedFileError):
        return load(folder, name, cls)
    return None


def decode(folder: Folder, name: str, data: bytes, version: int | None = None) -> dict[str, Any]:
    """Return a file or one of its lines in the current format. `version` is for a line that does not carry one."""
    fields = json.loads(data)
    if not isinstance(fields, dict) or not isinstance(version := version or fields.get("version"), int):
        raise ValueError("it has no version")
    if version > VERSION:
        raise StorageError(f"{folder.url}/{name} has format version {version}: upgrade rankmedic to read it")
    return fields if version == VERSION else upgrade.converted(folder, name, fields)
