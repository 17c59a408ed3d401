"""Reads a stage's pins."""

from rankmedic.journal.store import load
from rankmedic.model.pins import FOLDER, Pin, pin_name
from rankmedic.storage.folder import Folder


def pin_keys(folder: Folder) -> list[str]:
    return sorted(name.removesuffix(".json") for name in folder.files(FOLDER) if name.endswith(".json"))


def read_pin(folder: Folder, key: str) -> Pin | None:
    return load(folder, pin_name(key), Pin)


def read_pins(folder: Folder) -> list[Pin]:
    return [pin for key in pin_keys(folder) if (pin := read_pin(folder, key))]
