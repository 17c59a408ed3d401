"""Gives a column of text its type."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count, islice
from math import isnan, nan
from unicodedata import normalize

import numpy as np

from rankmedic.analysis.explain import names, spelling
from rankmedic.analysis.explain.columns import Column, Floats, Ints
from rankmedic.analysis.explain.records import shown
from rankmedic.analysis.explain.sheet import MEMBERS, ColumnType
from rankmedic.errors import RankmedicError

_STRAY_WORDS = 3
"""A column of numbers or dates may hold this many other words, such as `unknown`, which count as empty."""
_UNIT = re.compile(r"(?<=\d)(?:\s[A-Za-z]{1,8}|[KMGT]i?B?)$")
_BLANKS = frozenset(form for blank in spelling.BLANKS for form in (blank, blank.upper()))
_EPOCHS = (1e9, 4e9)


class ColumnParser:
    def __init__(self, decimal: str | None) -> None:
        self._decimal = decimal
        self.notes: list[str] = []

    def column(self, name: str, cells: Sequence[str], kind: ColumnType | None = None) -> Column:
        """Builds a typed column. Without a `kind`, the type is inferred from the cells."""
        if kind is ColumnType.SET:
            sets = [cell.split(MEMBERS) if cell else [] for cell in cells]
            members = self.column(name, list(chain.from_iterable(sets)), ColumnType.TEXT)
            owners = np.repeat(np.arange(len(sets)), list(map(len, sets)))
            return Column(name, kind, members.values, members.codes, len(sets), owners)
        if kind is not ColumnType.TEXT and not names.is_version(name) and (plain := _plain_numbers(cells)) is not None:
            doubtful = self._decimal != "." and any("." in cell for cell in cells)
            if not doubtful:
                return _ordered(name, kind or _kind_of_numbers(name, plain), plain)
        texts, places = _distinct(cells)
        if kind is not ColumnType.TEXT and (typed := self._typed(name, texts, np.bincount(places))):
            return _ordered(name, typed[0], typed[1][places])
        return _text(name, texts, places)

    def _typed(self, name: str, texts: list[str], uses: Ints) -> tuple[ColumnType, Floats] | None:
        known = [text for text in texts if text.lower() not in spelling.BLANKS]
        if all(text.lower() in spelling.TRUTHS for text in known):
            return ColumnType.FLAG, np.array([spelling.TRUTHS.get(text.lower(), nan) for text in texts], float)
        strays = {text for text in known if not any(map(str.isdigit, text))}
        readable = [text for text in known if text not in strays] if strays else known
        if len(strays) > min(_STRAY_WORDS, len(readable) - 1) or names.is_version(name):
            return None
        kind, values = ColumnType.NUMBER, self._numbers(name, readable)
        if values is None and (slips := _rare_non_numbers(texts, uses)):
            strays |= slips
            readable = [text for text in readable if text not in slips]
            values = self._numbers(name, readable) if readable else None
        if values is None:
            try:
                times = spelling.timestamps(readable)
            except spelling.AmbiguousError as error:
                self.notes.append(
                    f"{shown(name)} is compared as text, because in {shown(str(error))} either number may be the "
                    "month. Write dates as 2026-01-31."
                )
                return None
            if times is None:
                return None
            kind, values = ColumnType.TIME if times[1] else ColumnType.CLOCK, times[0]
        if strays:
            self.notes.append(f"In {shown(name)}, {', '.join(shown(s, name) for s in sorted(strays))} counts as empty.")
        lookup = dict(zip(readable, values, strict=True))
        return kind, np.array([lookup.get(text, nan) for text in texts])

    def _numbers(self, name: str, texts: list[str]) -> list[float] | None:
        texts = _without_shared_unit(texts)
        point, comma = (_all(texts, mark) for mark in ".,")
        if point is None or comma is None or point == comma:
            return point or comma
        if self._decimal is None:
            example = next(text for text, a, b in zip(texts, point, comma, strict=True) if a != b)
            raise RankmedicError(
                f"in the column {name}, {example} may be a fraction or a number of thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )
        return point if self._decimal == "." else comma

    def seconds(self, name: str, cells: Sequence[str]) -> Floats:
        """Reads durations. A cell may name its unit, as `90 min` does, or leave that to the column's name."""
        texts, places = _distinct(cells)
        if any(":" in text or (text[:1].isdigit() and text[-1].isalpha()) for text in texts):
            return np.array(list(map(spelling.seconds, texts)))[places]
        column = self.column(name, cells)
        if column.kind is not ColumnType.NUMBER:
            return np.full(len(cells), nan)
        values: Floats = np.concatenate(([nan], column.values))[column.codes]
        return values * names.seconds_in_unit(name)


def _plain_numbers(cells: Sequence[str]) -> Floats | None:
    """Converts a column of plain numbers quickly, or returns None if it holds anything else."""
    with suppress(ValueError):
        try:
            values = np.array(cells, float)
        except ValueError:
            values = np.fromiter((nan if cell in _BLANKS else float(cell) for cell in cells), float, len(cells))
        # Beyond 2**53 whole numbers run together, and they are ids in any case.
        if not (np.abs(values) >= 2**53).any():
            return values
    return None


def _rare_non_numbers(texts: list[str], uses: Ints) -> set[str]:
    """Finds the rare cell such as `#DIV/0!` or `about 5`, where nearly every cell is a number."""
    odd = (
        place
        for place, text in enumerate(texts)
        if any(map(str.isdigit, text)) and not (_all([text], ".") or _all([text], ","))
    )
    places = list(islice(odd, _STRAY_WORDS + 1))
    is_rare = len(places) <= _STRAY_WORDS and uses[places].sum() <= 0.02 * uses.sum()
    return {texts[place] for place in places} if is_rare else set()


def _without_shared_unit(texts: list[str]) -> list[str]:
    """Strips a unit that all cells share, as a column that is all in MB is best reported in MB."""
    unit = _UNIT.search(texts[0][-12:])
    if unit and all(text.endswith(unit[0]) and text[: -len(unit[0])][-1:].isdigit() for text in texts):
        return [text.removesuffix(unit[0]) for text in texts]
    return texts


def _all(texts: list[str], mark: str) -> list[float] | None:
    values = []
    for text in texts:
        value = spelling.number(text, mark)
        if isnan(value):
            value = spelling.seconds(text) if ":" in text or text[-1].isalpha() else nan
        if not abs(value) < 2**53:
            return None
        values.append(value)
    return values


def _kind_of_numbers(name: str, values: Floats) -> ColumnType:
    outside = (values < _EPOCHS[0]) | (values > _EPOCHS[1])
    return ColumnType.TIME if names.is_timestamp(name) and not outside.any() else ColumnType.NUMBER


def _distinct(cells: Sequence[str]) -> tuple[list[str], Ints]:
    places = dict(zip(dict.fromkeys(cells), count()))
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))


def _ordered(name: str, kind: ColumnType, numbers: Floats) -> Column:
    known = ~np.isnan(numbers)
    values, places = np.unique(numbers[known], return_inverse=True)
    codes = np.zeros(len(numbers), np.int32)
    codes[known] = places + 1
    if kind in (ColumnType.TIME, ColumnType.CLOCK) and len(values) and not 0 <= values[0] <= values[-1] < 2e11:
        kind = ColumnType.NUMBER  # no calendar has it
    return Column(name, kind, values, codes, len(codes))


def _text(name: str, texts: list[str], places: Ints) -> Column:
    """Builds a text column. Values that differ only in case take their commonest spelling, unless they are paths."""
    uses = Counter(dict(zip(texts, np.bincount(places, minlength=len(texts)).tolist(), strict=True)))
    spellings: dict[str, str] = {}
    for text, _ in uses.most_common():
        if text.lower() not in spelling.BLANKS:
            spellings.setdefault(_folded(text), text)
    order = sorted(spellings)
    code = dict(zip(order, count(1)))
    codes = np.array([code.get(_folded(text), 0) for text in texts], np.int32)[places]
    return Column(name, ColumnType.TEXT, [spellings[folded] for folded in order], codes, len(codes))


def _folded(text: str) -> str:
    return text if "/" in text else normalize("NFKC", text).casefold()
