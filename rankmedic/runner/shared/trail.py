"""Follows each document from its input file through the steps, in memory that the rank shares with its watcher.

Documents get serial numbers as they are read. Each step has a cell for the last one that it passed on, so that even
after a kill the cells of two neighbours say what lay between them.
"""

import struct
from enum import IntEnum
from itertools import groupby
from typing import Any

from rankmedic.model.culprits import Span, Suspect
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact

DOCUMENTS = 1 << 14
"""How many of the latest documents are remembered, which is more than a tokenizer's batch."""
FILES = 1 << 10

_DOCUMENT = struct.Struct("<qq240p")
_FILE = struct.Struct("<20s2028s")
_SERIAL, _NAMED, _FIRST_STEP = 0, 1, 2


class Holding(IntEnum):
    """How many documents a step holds at a time."""

    UNKNOWN = 0
    ONE = 1
    BATCH = 2
    LARGE_BATCH = 3
    """The step is slow on single documents, as a writer or a tokenizer is."""
    UNTIL_DONE = 4
    """It takes many ahead, and works on them after its input has ended."""


class Trail:
    @staticmethod
    def size(steps: int) -> int:
        return _DOCUMENT.size * DOCUMENTS + _FILE.size * FILES + 8 * (_FIRST_STEP + 2 * steps)

    def __init__(self, steps: int, memory: memoryview) -> None:
        files = _DOCUMENT.size * DOCUMENTS
        cells = files + _FILE.size * FILES
        self._documents = memory[:files]
        self._files = memory[files:cells]
        self._cells = memory[cells:].cast("q")
        self.passed_on = self._cells[_FIRST_STEP : _FIRST_STEP + steps]
        self.holding = self._cells[_FIRST_STEP + steps :]
        self.latest: object = None
        self.serial = self._file = 0
        self._serials: dict[str, int] = {}
        self._earlier_serials: dict[str, int] = {}

    def open_file(self, name: str, key: str) -> int:
        self._file += 1
        _FILE.pack_into(self._files, _FILE.size * (self._file % FILES), key.encode(), name.encode(errors="replace"))
        return self._file

    def read(self, document: Any, file: int, index: int) -> int:
        """Note a document that has come from its source. This runs for each, so it does little."""
        self.latest, name = document, str(getattr(document, "id", ""))
        self._cells[_SERIAL] = self._serials[name] = self.serial = serial = self.serial + 1
        slot = serial % DOCUMENTS
        _DOCUMENT.pack_into(self._documents, _DOCUMENT.size * slot, file, index, name.encode(errors="replace"))
        if not slot:
            self._earlier_serials, self._serials = self._serials, {}
        return serial

    def follow(self, document: Any, step: int, index: int) -> int:
        """Return the serial of a document that a step passes on, and that is not the one read last."""
        given = self.passed_on[step - 1] if step else 0
        if not given and not self._file:
            return self.read(document, 0, index)
        serial = self.serial_of(document) or given or self.serial
        if given and serial != given and self.holding[step] == Holding.UNKNOWN:
            self.holding[step] = Holding.BATCH
        return serial

    def serial_of(self, document: Any) -> int:
        name = str(getattr(document, "id", ""))
        if document is self.latest:
            return self.serial
        return self._serials.get(name) or self._earlier_serials.get(name, 0)

    def name(self, serial: int) -> None:
        """Say which document it was, where the exception shows that. 0 takes it back."""
        self._cells[_NAMED] = serial

    def suspect(self, step: int, taken: int, *, input_has_ended: bool, held: float = 0) -> Suspect | None:
        """Return what a step is holding. Any process that shares the memory may ask."""
        holding = self.holding[step]
        serials = self._held_serials(step, holding, input_has_ended=input_has_ended)
        if not serials:
            return None
        slots = [_DOCUMENT.unpack_from(self._documents, _DOCUMENT.size * (serial % DOCUMENTS)) for serial in serials]
        spans = []
        for file, of_file in groupby(slots, lambda slot: slot[0]):
            spans.append(self._span(file, [index for _, index, _ in of_file]))
        _, _, first_id = slots[0]
        return Suspect(
            step=step,
            spans=tuple(spans),
            id=_text(first_id) if len(serials) == 1 else None,
            taken=taken,
            held=round(held, 1),
            can_try_singly=holding == Holding.BATCH,
        )

    def _held_serials(self, step: int, holding: int, *, input_has_ended: bool) -> range | None:
        """Return the serials of the documents that a step holds, as far as they are still remembered."""
        last = self.passed_on[step - 1] if step else 0
        first = min(self.passed_on[step] + 1, last)
        if named := self._cells[_NAMED]:
            first = last = named
        elif holding == Holding.ONE or (holding == Holding.UNKNOWN and self.passed_on[step]):
            if input_has_ended:
                return None
            first = last
        elif input_has_ended and self.passed_on[step] == last:
            return None
        oldest_remembered = self._cells[_SERIAL] - DOCUMENTS + 1
        first = max(first, oldest_remembered)
        return range(first, last + 1) if 0 < first <= last else None

    def _span(self, file: int, indexes: list[int]) -> Span:
        if not file:
            return Span(None, None, indexes[0], indexes[-1])
        key, name = _FILE.unpack_from(self._files, _FILE.size * (file % FILES))
        return Span(_text(name), key.decode(), indexes[0], indexes[-1])


def _text(data: bytes) -> str:
    return redact(printable(data.rstrip(b"\0").decode(errors="replace")).replace("\n", " "))
