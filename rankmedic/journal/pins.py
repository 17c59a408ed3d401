"""Reads a stage's pins."""

from rankmedic.journal.store import load
from rankmedic.model.pins import FOLDER, Pin, pin_name
from rankmedic.storage.folder import Folder

_WAY_OUT = "It said which input each rank reads. Restore it, or delete it and run again with --redo all."


def pin_keys(folder: Folder) -> list[str]:
    return sorted(name.removesuffix(".json") for name in folder.files(FOLDER) if name.endswith(".json"))


def read_pin(folder: Folder, key: str) -> Pin | None:
    return load(folder, pin_name(key), Pin, _WAY_OUT)


def read_pins(folder: Folder) -> list[Pin]:
    return [pin for key in pin_keys(folder) if (pin := read_pin(folder, key))]
