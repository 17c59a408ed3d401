"""Fills fields such as `{input}` into the words of a command. Pure, and needs only the standard library."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from posixpath import splitext
from urllib.parse import unquote, urlsplit

OF_INPUT = frozenset({"input", "name", "stem", "folder"})
FIELDS = OF_INPUT | {"inputs", "rank", "world_size", "output", "slot"}

_PART = re.compile(r"\{\{|\}\}|(\$?)\{(output\.\w+|[^\W\d]\w*)\}")
_LOOKS_LIKE_A_FIELD = re.compile(r"[a-z_]+|output\.\w+")


def fields_in(words: Iterable[str], *, any_case: bool = False) -> set[str]:
    """Return the names in braces, known or not. An unknown `${name}` is a shell's variable, and not a mistake.

    `any_case` is for the columns of a table, whose names may have capitals and digits.
    """
    parts = (match for word in words for match in _PART.finditer(word) if match[2])
    named = (match[2] for match in parts if match[2] in FIELDS or not match[1])
    return {
        name.lower() if any_case and "." not in name else name
        for name in named
        if any_case or _LOOKS_LIKE_A_FIELD.fullmatch(name)
    }


def row_version(row: str) -> str:
    return f":{zlib.crc32(row.encode()):08x}"


def fill(word: str, values: Mapping[str, str]) -> str:
    """Fill each field once, so that braces in a value stay as they are."""
    if "{" not in word:
        return word
    open_braces = 0

    def replacement(match: re.Match[str]) -> str:
        nonlocal open_braces
        if match[2]:
            name = match[2] if match[2] in values or match[1] or match[2].lower() in FIELDS else match[2].lower()
            return match[1] + values[name] if name in values else match[0]
        if match[0] == "}}" and not open_braces:  # as in nested JSON
            return match[0]
        open_braces += 1 if match[0] == "{{" else -1
        return match[0][0]

    return _PART.sub(replacement, word)


def fill_command(words: Sequence[str], values: Mapping[str, str], inputs: Sequence[str]) -> list[str]:
    return [each for word in words for each in (inputs if word == "{inputs}" else [fill(word, values)])]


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
