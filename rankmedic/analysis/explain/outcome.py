"""Decides which rows of a table failed, by `--failed COLUMN=VALUE`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isnan

from rankmedic.analysis.explain import spelling
from rankmedic.analysis.explain.records import shown
from rankmedic.analysis.explain.sheet import Sheet
from rankmedic.errors import RankmedicError
from rankmedic.text.words import count, some

_SUCCESS = "0 0:0 ok success successful succeeded completed complete done passed pass good finished none false no"
SUCCESS_WORDS = frozenset(_SUCCESS.split())
_UNFINISHED = frozenset(("running", "pending", "queued", "waiting", "idle", "scheduled"))


@dataclass(frozen=True, slots=True)
class FailureFilter:
    column: str
    value: str
    negated: bool

    @classmethod
    def parse(cls, text: str) -> "FailureFilter":
        match = re.fullmatch(r"(?s)\s*(.*?[^\s!=])\s*(!=|==?)(.*)", text)
        if not match:
            raise RankmedicError(f"--failed takes COLUMN=VALUE or COLUMN!=VALUE, as in status=failed, not {text!r}")
        return cls(match[1], match[3].strip(), match[2] == "!=")


@dataclass(frozen=True, slots=True)
class FailureLabels:
    failed: list[bool | None]
    columns: list[str]
    notes: list[str]


def label_failures(sheet: Sheet, texts: Sequence[str]) -> FailureLabels:
    """Labels a row as failed if any of the `--failed` filters matches it."""
    tests: dict[str, list[FailureFilter]] = {}
    for test in map(FailureFilter.parse, texts):
        tests.setdefault(sheet.named(test.column, "--failed"), []).append(test)
    verdicts, notes = [], []
    for name, own in tests.items():
        cells = sheet.cells(name)
        uses = Counter(cells)
        meaning = _meanings(name, uses, own, alone=len(texts) == 1)
        verdicts.append(list(map(meaning.__getitem__, cells)))
        if unknown := {cell: number for cell, number in uses.items() if meaning[cell] is None}:
            notes.append(f"Left out {count(sum(unknown.values()), 'row')} whose {shown(name)} is {_list(unknown)}.")
        passing = [cell for cell, _ in uses.most_common() if meaning[cell] is False]
        if len(set(map(_canonical, passing))) > 1:
            notes.append(f"Counted as successes: the rows whose {shown(name)} is {_list(passing)}.")
    if len(verdicts) > 1:
        verdicts = [[True in row or (False if False in row else None) for row in zip(*verdicts, strict=True)]]
    return FailureLabels(verdicts[0], list(tests), notes)


def _meanings(name: str, uses: Counter[str], tests: list[FailureFilter], *, alone: bool) -> dict[str, bool | None]:
    values = {cell: _canonical(cell) for cell in uses}
    wanted = {_canonical(test.value) for test in tests if not test.negated}
    spared = {_canonical(test.value) for test in tests if test.negated}
    present = set(values.values())
    # A value that no row has is a slip of the hand, unless the table plainly holds successes alone.
    if alone and not present & (wanted | spared) and not (wanted and present <= SUCCESS_WORDS | {""}):
        found = _list(cell for cell, _ in uses.most_common(1000))
        raise RankmedicError(f"--failed: no row has {name}={tests[0].value}; that column holds {found}")
    # An empty `error` is a success. An empty `status`, where others say `ok`, is a job with no outcome yet.
    blank_is_unknown = bool(spared or (present - wanted) & SUCCESS_WORDS)

    def meaning(value: str) -> bool | None:
        if value in wanted or value in spared:
            return value in wanted
        return None if value in _UNFINISHED or (not value and blank_is_unknown) else bool(spared)

    return {cell: meaning(value) for cell, value in values.items()}


def _canonical(cell: str) -> str:
    """Normalises a cell, so that `TRUE`, `yes`, `1` and `1.0` are one value."""
    text = cell.casefold()
    if text in spelling.BLANKS:
        return ""
    if text in spelling.TRUTHS:
        return str(int(spelling.TRUTHS[text]))
    number = spelling.number(text.replace(",", "."))
    return text if isnan(number) else f"{number:.15g}"


def _list(cells: Iterable[str]) -> str:
    return some((shown(cell) or "empty" for cell in cells), 6)
