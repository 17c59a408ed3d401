"""Reads a stage's pins, and its views of index folders."""

from collections.abc import Iterable

from rankmedic.journal.files import load, stems
from rankmedic.model.layout import PINS, pin_name, view_name
from rankmedic.model.pins import IndexView, Pin
from rankmedic.storage.folder import Folder
from rankmedic.text.sealing import digest

_WAY_OUT = "It said which input each rank reads. Restore it, or delete it and run again with --redo all."


def pin_keys(folder: Folder) -> list[str]:
    return sorted(stems(folder, PINS))


def read_pin(folder: Folder, key: str) -> Pin | None:
    return load(folder, pin_name(key), Pin, _WAY_OUT)


def read_pins(folder: Folder, keys: Iterable[str] | None = None) -> list[Pin]:
    """Return the pins with these keys, or all."""
    return [pin for key in (pin_keys(folder) if keys is None else keys) if (pin := read_pin(folder, key))]


def read_view(folder: Folder, index_url: str) -> IndexView | None:
    remedy = "It said which index files the stage reads. Restore it, or delete it and run again with --redo all."
    return load(folder, view_name(digest(index_url)), IndexView, remedy)
