"""Remembers the calls of a batch that have committed, so that a retry of the batch leaves them out."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from rankmedic.model.layout import SUFFIX, VERSION
from rankmedic.model.locations import Sealed
from rankmedic.model.receipts import ChangedFile, Location, Role, Written
from rankmedic.runner.inside.checkpoint_files import CheckpointFiles
from rankmedic.storage.files import stamp_of, stamps_differ
from rankmedic.text.sealing import sealed_url, unsealed
from rankmedic.workloads.command.outputs import file_system


@dataclass(frozen=True, slots=True, kw_only=True)
class CallResult:
    """What one call that succeeded adds to its attempt's receipt."""

    read: dict[str, str] = field(default_factory=dict)
    written: tuple[Written, ...] = ()
    contested: tuple[Location, ...] = ()
    named_files: dict[Sealed, str] = field(default_factory=dict)
    changed_files: tuple[ChangedFile, ...] = ()
    whole_folders: tuple[Sealed, ...] = ()
    deaths: dict[str, str] = field(default_factory=dict)
    empty_outputs: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()


class FinishedCalls:
    def __init__(self, files: CheckpointFiles, *, is_retry: bool) -> None:
        self._files = files
        self._names = set(files.names() if is_retry else ())

    def has(self, key: str) -> bool:
        return _name(key) in self._names

    def find(self, key: str, versions: Mapping[str, str]) -> CallResult | None:
        """Return the call's result if all that it depends on has these `versions` still, and its output is there."""
        with suppress(Exception):  # whatever is wrong with the record, the call is made again
            fields = json.loads(self._files.read(_name(key)) or b"")
            is_same = all(versions.get(name, was) == was for name, was in fields["versions"].items())
            if fields["version"] == VERSION and is_same:
                result = _result_of(fields["result"])
                return result if all(map(_is_there, result.written)) else None
        return None

    def add(self, key: str, versions: Mapping[str, str], result: CallResult) -> None:
        fields = {"version": VERSION, "versions": versions, "result": asdict(result)}
        with suppress(OSError):
            self._files.write(_name(key), json.dumps(fields).encode())


def _name(key: str) -> str:
    return f"{key}.done{SUFFIX}"


def _result_of(fields: dict[str, Any]) -> CallResult:
    written = []
    for each in fields["written"]:
        converted = each | {"file": Location(**each["file"]), "role": Role(each["role"])}
        written.append(Written(**converted))
    records: dict[str, Any] = {
        "written": tuple(written),
        "contested": tuple(Location(**each) for each in fields["contested"]),
        "changed_files": tuple(ChangedFile(**each) for each in fields["changed_files"]),
    }
    return CallResult(**fields | records)


def _is_there(written: Written) -> bool:
    url = unsealed(sealed_url(written.file))
    if not url:
        return False
    now = stamp_of(file_system(url), url)
    return bool(now) and not stamps_differ(written.stamp, str(now))
