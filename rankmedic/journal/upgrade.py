"""Converts the files of journal version 1 as they are read. No other module knows of that version.

Two releases wrote it. The first had no receipts, and knew a location only by its redacted URL.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from rankmedic.model import layout
from rankmedic.model.events import InputDropped
from rankmedic.model.layout import SUFFIX
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder
from rankmedic.text.redact import MASK, redact
from rankmedic.text.sealing import digest, locate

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
    alike = [pin for pin in pins.values() if pin.sealed_folder == redact(url) != url]
    # Two folders whose names were redacted alike shared one pin, which fits only one of them.
    for pin in (pin for pin in alike if pin.files.items() & list_now().files.items()):
        shown = {name: f"{pin.folder}/{name}" for name in pin.files}
        return pin, [
            InputDropped(url=u, key=digest(f"{url}/{name}")) for name, u in shown.items() if digest(u) in dropped
        ]
    return None


def _events(folder: Folder) -> Iterator[Fields]:
    for name in sorted(name for name in folder.files(layout.EVENTS) if name.endswith(".jsonl")):
        for line in (folder.read(f"{layout.EVENTS}/{name}") or b"").splitlines():
            with suppress(ValueError):
                if isinstance(event := json.loads(line), dict):
                    yield event
