"""Converts what earlier releases stored, as it is read. No other module knows of their formats.

Two releases wrote journal version 1. The first had no receipts, and knew a location only by its redacted URL.
"""

from __future__ import annotations

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from rankmedic.model import layout
from rankmedic.model.events import InputDropped
from rankmedic.model.layout import SUFFIX
from rankmedic.model.locations import Sealed
from rankmedic.model.pins import Pin
from rankmedic.text.redact import MASK, redact
from rankmedic.text.sealing import digest, locate, redacted, shown, unsealed

if TYPE_CHECKING:  # a rank imports this module too, and may lack what that one needs
    from rankmedic.storage.folder import Folder

Fields = dict[str, Any]

_IN_LINES = (layout.EVENTS, layout.RECEIPTS)
_ROLES = {"documents": "step", "derived": "step", "custom": "own", "plain": "own"}
"""Version 1 had no drafts, so its writers wrote in place as the other steps do."""


def former_name(name: str) -> str | None:
    if not name.endswith(SUFFIX) or name in (layout.MANIFEST, layout.BASELINE):
        return None
    return name.removesuffix(SUFFIX) + (".jsonl" if name.startswith(_IN_LINES) else ".json")


def current_name(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem + SUFFIX if suffix in ("json", "jsonl") else name


def converted(folder: Folder, name: str, fields: Fields) -> Fields:
    """Convert a file, or one line of it."""
    if name.startswith(layout.RECEIPTS):
        return _receipt(fields)
    if name.startswith(layout.BUNDLES):
        return {"receipts": [(rank, number, _receipt(each)) for rank, number, each in fields["receipts"]]}
    if name.startswith(layout.PINS) and not fields.get("sealed_folder"):
        return _pin(folder, fields)
    if fields.get("event") == "input_dropped":
        return fields | {"key": fields.get("key") or digest(fields["url"])}
    return fields


def with_arguments(claim: Fields) -> Fields:
    """Release 0.3 kept a night's arguments only as a part of its command."""
    if "arguments" in claim or not claim.get("command"):
        return claim
    try:
        words = shlex.split(claim["command"])
    except ValueError:  # redaction may have taken a closing quote
        return claim
    if words[1:2] != ["run"]:
        return claim
    end = words.index("--") if "--" in words else len(words)
    params = [value.partition("=") for option, value in pairwise(words[:end]) if option == "--param"]
    arguments = {"pipeline": words[2], "args": words[end + 1 :], "params": {key: value for key, _, value in params}}
    return claim | {"arguments": arguments}


def index_files_among(urls: Iterable[Sealed]) -> set[Sealed]:
    """Release 0.3 did not log a night's index files, so they are told by the names that datatrove gives them."""
    return {url for url in urls if str(shown(url)).endswith((".minhash.index", ".c4_index"))}


def former_name_of_path(path: str) -> str:
    """Until release 0.3, a pin knew a path of a reader's list only by its redacted query."""
    name, mark, query = path.partition("?")
    return name + redact(mark + query)


def _receipt(fields: Fields) -> Fields:
    def written(old: Fields) -> Fields:
        size, before = old.get("size"), (old.get("before") or "").partition(":")[0]
        return old | {
            "role": _ROLES.get(old["role"], old["role"]),
            "stamp": "" if size is None else f"{size}:",
            "appended_to": (int(before) if before.isdecimal() else 0) if old.get("appended") else None,
        }

    return fields | {"written": list(map(written, fields.get("written", ()))), "looked_at": fields.get("probed", ())}


def _pin(folder: Folder, fields: Fields) -> Fields:
    """The first release kept the new stamp of a repaired file in its events."""
    events = (each for each in _events(folder) if each.get("event") == "input_replaced")
    replaced = {each["url"]: each["stamp"] for each in events}
    files = {name: replaced.get(f"{fields['folder']}/{name}", stamp) for name, stamp in fields["files"].items()}
    return fields | {"files": files, "sealed_folder": fields["folder"]}


def receipts_without_files(folder: Folder) -> Mapping[tuple[int, int], Fields]:
    """Return what the first release's events say of each attempt's files. Nothing tells which step wrote them."""
    found: dict[tuple[int, int], Fields] = defaultdict(dict)
    for event in (each for each in _events(folder) if each.get("event") == "ended" and each.get("progress")):
        urls = event["progress"].get("outputs", ())
        found[event["rank"], event["attempt"]] = {
            "written": [{"file": asdict(locate(url)), "role": "uploaded" if MASK in url else "own"} for url in urls],
            "skipped": event["progress"].get("skipped", ()),
        }
    return found


def pin_of_redacted_folder(
    pins: Mapping[str, Pin], url: str, list_now: Callable[[], Pin], dropped: Mapping[str, InputDropped]
) -> tuple[Pin, list[InputDropped]] | None:
    """Find the first release's pin of a folder whose URL holds a secret, and its drops by their real URLs."""
    alike = [pin for pin in pins.values() if unsealed(pin.sealed_folder) == redact(url) != url]
    # Two folders whose names were redacted alike shared one pin, which fits only one of them.
    for pin in (pin for pin in alike if pin.files.items() & list_now().files.items()):
        names = [name for name in pin.files if digest(f"{pin.folder}/{name}") in dropped]
        return pin, [InputDropped(url=redacted(f"{url}/{name}"), key=digest(f"{url}/{name}")) for name in names]
    return None


def _events(folder: Folder) -> Iterator[Fields]:
    for name in sorted(name for name in folder.files(layout.EVENTS) if name.endswith(".jsonl")):
        for line in (folder.read(f"{layout.EVENTS}/{name}") or b"").splitlines():
            with suppress(ValueError):
                if isinstance(event := json.loads(line), dict):
                    yield event


def names_rows_by_position(description: Mapping[str, Any]) -> bool:
    """Say whether a command's logging folder was begun before 0.4, going by its `executor.json`."""
    return bool(description.get("pin")) and description.get("row_names", "position") == "position"


def rows_named_by_position(rows: Iterable[dict[str, str]]) -> dict[str, dict[str, str]]:
    """The pin of such a folder knows a row by its first cell, and by how many rows above it have the same."""
    found: dict[str, dict[str, str]] = {}
    seen: Counter[str] = Counter()
    for row in rows:
        name = next(iter(row.values()), "")
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name} #{seen[name]}"] = {"input": name} | row
    return found


def row_naming(description: Mapping[str, Any]) -> str:
    """Return the `row_names` for a command's next `executor.json`. A folder keeps the naming that it began with."""
    return "position" if names_rows_by_position(description) else "columns"


def rows_with_former_names(rows: Iterable[dict[str, str]], naming: str) -> dict[str, dict[str, str]] | None:
    """Name the rows as an earlier release did, or return None if the folder has today's naming."""
    return rows_named_by_position(rows) if naming == "position" else None


def is_former_name_of_path(name: str) -> bool:
    """Say whether a pinned name may come from `former_name_of_path`, so that a secret is missing from it."""
    return MASK in name


def find_under_former_name(find: Callable[[str], str | None], path: str) -> str | None:
    """Look a path up under `former_name_of_path`. Only a path with a query had another name then."""
    return find(former_name_of_path(path)) if "?" in path else None
