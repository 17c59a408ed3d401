"""Matches what a command has in braces with the headings of a table."""

import difflib
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rankmedic.errors import PipelineError
from rankmedic.text.tables import HEAD_LINES, Header, column_key, possible_headers
from rankmedic.text.words import some
from rankmedic.workloads.command.fields import COLUMN_PREFIX, FIELDS, OF_INPUT

_BRACED = re.compile(r"\{\{|\}\}|(?P<dollar>\$?)\{(?P<text>[^{}]+)\}")
_NAME = re.compile(r"[^\W\d]\w*")
_WORDS = re.compile(r"\w+(?:(?:[ -]+|\. ?)\w+)*")


def field_of(heading: str) -> str:
    """Return the field of a column, so that `Sample ID`, `sample-id` and `Sample_ID` are one."""
    return re.sub(r"\W+", "_", heading.strip().lower()).strip("_")


def fields_of(header: Header) -> list[str]:
    """Return the field of each column. Headings that differ only in a sign, as `CD4+` and `CD4-` do, get one each."""
    spellings = Counter(field_of(name) for name in {name.lower() for name in header.names})
    fields = []
    for name in header.names:
        field = field_of(name)
        if field and spellings[field] > 1:
            checksum = zlib.crc32(name.lower().encode(errors="replace"))
            field = f"{field}_{checksum:08x}"
        fields.append(field)
    return fields


@dataclass(frozen=True, slots=True)
class Columns:
    header: Header
    fields: dict[str, str]
    """The column that each text in braces means."""

    def named_in(self, words: Sequence[str]) -> list[str]:
        """Return the columns that these words use. A built-in field of the input comes from the first."""
        first = next(filter(None, fields_of(self.header)))
        texts = (text for text in _braced(words, after_dollar=False) if text in self.fields or text in OF_INPUT)
        return list(dict.fromkeys(self.fields.get(text, first) for text in texts))

    def respelled(self, word: str) -> str:
        """Give each column in the word a name that `fields.fill` knows, and that no built-in field has."""

        def replacement(match: re.Match[str]) -> str:
            text = match["text"]
            if text not in self.fields:
                return match[0]
            field = self.fields[text]
            is_plain = text in OF_INPUT or (text.lower() == field and _NAME.fullmatch(text) and field not in FIELDS)
            return match[0] if is_plain else f"{match['dollar']}{{{COLUMN_PREFIX}{field}}}"

        return _BRACED.sub(replacement, word)


def find_columns(table: str, location: str, words: Sequence[str], outputs: Sequence[str]) -> Columns:
    """The header is the first row that has the most of the columns which the command and its outputs name."""
    typed = _braced([*words, *outputs], after_dollar=False)
    headers = possible_headers(re.split(r"\r\n?|\n", table, maxsplit=HEAD_LINES)[:HEAD_LINES])
    if not headers:
        raise PipelineError(f"{location} is empty")

    def fit(header: Header) -> tuple[int, int]:
        matched = [text for text in typed if _headings_for(text, header)]
        return sum(text not in FIELDS for text in matched), sum(text in OF_INPUT for text in matched)

    header = max(headers, key=fit)
    if fit(header) == (0, 0):
        header = max(headers, key=lambda each: each.width)
    fields = {}
    for text in typed:
        if headings := _headings_for(text, header):
            _refuse_unclear(text, headings, location)
            fields[text] = fields_of(header)[header.names.index(headings[0])]
    _refuse_missing([text for text in typed if text not in fields], outputs, Columns(header, fields), location)
    for text in _braced(words, after_dollar=True):
        if text in map(field_of, header.names) and text not in FIELDS:
            raise PipelineError(
                f"${{{text}}} may be a shell's variable or a column of {location}. For the variable write "
                f"${{{{{text}}}}}, and for the column leave out the $"
            )
    return Columns(header, fields)


def _braced(words: Sequence[str], *, after_dollar: bool) -> list[str]:
    """Return each distinct text in braces, other than a named output: those after a `$`, or those without one."""
    texts = []
    for word in words:
        for match in _BRACED.finditer(word):
            text = match["text"]
            if text and bool(match["dollar"]) == after_dollar and not text.startswith("output."):
                texts.append(text)
    return list(dict.fromkeys(texts))


def _headings_for(text: str, header: Header) -> list[str]:
    """Text with other signs, such as `{.id}` for jq, is a column only if the heading has the same signs."""
    if text.strip() != text:
        return []
    headings = [name for name in header.names if name]
    exact = [name for name in headings if name.lower() == text.lower()]
    if exact:
        return exact
    if _WORDS.fullmatch(text):
        same_field = [name for name in headings if field_of(name) == field_of(text)]
        if same_field:
            return same_field
    return [name for name in headings if column_key(name) == column_key(text)]


def _refuse_unclear(text: str, headings: Sequence[str], location: str) -> None:
    if len(headings) > 1:
        raise PipelineError(f"{location} has two columns that are both {{{text}}}: {some(headings)}. Rename one")
    if not field_of(headings[0]):
        raise PipelineError(f"the heading {headings[0]} of {location} has no letter or digit. Rename it")
    if text == "output":
        other = "Output" if headings[0] == "output" else headings[0]
        raise PipelineError(
            f"{{output}} may be the command's own output or the column {headings[0]} of {location}. For the column "
            f"write {{{other}}}. For the command's output write --output NAME=TEMPLATE and {{output.NAME}}"
        )


def _refuse_missing(unmatched: Sequence[str], outputs: Sequence[str], columns: Columns, location: str) -> None:
    """Braces with other signs than a name has belong to a program such as awk, unless they resemble a heading."""
    headings = list(filter(None, columns.header.names))
    with_signs = [name for name in headings if not _WORDS.fullmatch(name) and field_of(name)]
    in_paths = _braced(outputs, after_dollar=False)
    missing = []
    for text in unmatched:
        if text in FIELDS:
            is_meant = text in OF_INPUT and not columns.fields
        else:
            is_name = bool(_WORDS.fullmatch(text) and _NAME.match(text))
            is_meant = is_name or text in in_paths or _resembles(text, with_signs)
        if is_meant:
            missing.append(text)
    if missing:
        raise PipelineError(
            f"{location} has no column {some(missing)}. Its columns are {some(headings, 20) or 'none'}. "
            "For a plain brace, write {{"
        )


def _resembles(text: str, headings: Sequence[str]) -> bool:
    if field_of(text) in map(field_of, headings):
        return True
    return bool(difflib.get_close_matches(text, headings, n=1, cutoff=0.8))
