"""Fills fields such as `{input}` into the words of a command. Pure, and needs only the standard library."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from posixpath import splitext
from urllib.parse import unquote, urlsplit

OF_INPUT = frozenset({"input", "name", "stem", "folder"})
FIELDS = OF_INPUT | {"inputs", "rank", "world_size", "output", "slot", "checkpoint"}
COLUMN_PREFIX = "__column_"
"""This begins the field of a column whose heading is no plain name, or is that of a built-in field."""

_PART = re.compile(r"\{\{|\}\}|(\$?)\{(output\.\w+|[^\W\d]\w*)\}")
_LOOKS_LIKE_A_FIELD = re.compile(r"[a-z_]+|output\.\w+")


def fields_in(words: Iterable[str], *, any_case: bool = False) -> set[str]:
    """Return the names in braces, known or not. An unknown `${name}` is a shell's variable, and not a mistake.

    `any_case` is for the columns of a table, whose names may have capitals and digits.
    """
    fields = set()
    for word in words:
        for match in _PART.finditer(word):
            dollar, name = match.groups()
            if not name or (dollar and name not in FIELDS):
                continue
            if any_case:
                fields.add(name if "." in name else name.lower())
            elif _LOOKS_LIKE_A_FIELD.fullmatch(name):
                fields.add(name)
    return fields


def row_version(row: str) -> str:
    return f":{zlib.crc32(row.encode()):08x}"


def fill(word: str, values: Mapping[str, str]) -> str:
    """Fill each field once, so that braces in a value stay as they are."""
    if "{" not in word:
        return word
    open_braces = 0

    def replacement(match: re.Match[str]) -> str:
        nonlocal open_braces
        dollar, name = match.groups()
        if name:
            if name not in values and not dollar and name.lower() not in FIELDS:
                name = name.lower()  # a table's column may be written in any case
            return dollar + values[name] if name in values else match[0]
        if match[0] == "}}" and not open_braces:  # as in nested JSON
            return match[0]
        open_braces += 1 if match[0] == "{{" else -1
        return match[0][0]

    return _PART.sub(replacement, word)


def fill_command(words: Sequence[str], values: Mapping[str, str], inputs: Sequence[str]) -> list[str]:
    filled: list[str] = []
    for word in words:
        if word == "{inputs}":
            filled.extend(inputs)
        else:
            filled.append(fill(word, values))
    return filled


def values_of(name: str, text: str) -> dict[str, str]:
    """Return the fields of one input. `name` is its path below the glob's folder, or else its line of the list."""
    path = unquote(urlsplit(text).path) if text.startswith(("http://", "https://")) else text
    last = path.rstrip("/").rpartition("/")[2]
    folder = name.rpartition("/")[0] if name != text else ""
    return {"input": text, "name": last, "stem": splitext(last)[0], "folder": folder}


def fixed_folder(template: str) -> str:
    """Return the folder above the first field of a path."""
    first = next((match.start() for match in _PART.finditer(template) if match[2]), None)
    return fill(template[:first].rpartition("/")[0], {})
