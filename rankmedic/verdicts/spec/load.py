"""Reads the built-in specs and users' spec files."""

from collections.abc import Iterator
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from rankmedic.errors import SpecError
from rankmedic.verdicts.logs.spaces import plain_spaces
from rankmedic.verdicts.spec.blanks import Circumstances, filled
from rankmedic.verdicts.spec.model import Entry, Spec, SpecFile

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 24

_HERE = Path(__file__).parent


def load_spec(source: str | PathLike[str] | None = None) -> Spec:
    """Loads the built-in spec, the OpenPAI table for `openpai`, or a file's entries in front of the built-in ones."""
    if source is None:
        return _builtin()
    if source == "openpai":
        return _openpai()
    builtin = _builtin()
    stated = {entry.phrase.upper(): entry for entry in _read(Path(source).expanduser())}
    entries = []
    for entry in builtin.entries:
        change = stated.get(entry.phrase)
        if change is None:
            entries.append(entry)
        elif not change.pattern:
            entries.append(_amended(entry, stated.pop(entry.phrase)))
    entries[:0] = [entry.completed() for entry in stated.values()]
    unknown = next(entry for entry in entries if entry.phrase.upper() == "UNKNOWN")
    return Spec(tuple(entries), unknown, own=frozenset(e.phrase for e in entries if e not in builtin.entries))


def _amended(entry: Entry, change: Entry) -> Entry:
    """Updates a built-in entry with the fields that the user's entry of the same phrase states."""
    fields = change.model_fields_set - {"pattern"}
    if fields & {"behavior", "reaction", "needs"}:
        change, fields = change.completed(), fields | {"behavior", "reaction", "needs"}
    return entry.model_copy(update={name: getattr(change, name) for name in fields})


def builtin_solution(phrase: str, where: Circumstances) -> str | None:
    entry = _templates().get(phrase)
    return filled(entry.solution, where) if entry else None


@cache
def _templates() -> dict[str, Entry]:
    """Return the built-in entries, with the blanks in their solutions still open."""
    return {entry.phrase: entry.completed() for entry in _read(_HERE / "builtin.yaml", trusted=True)}


@cache
def _builtin() -> Spec:
    entries = tuple(
        entry.model_copy(update={"solution": filled(entry.solution, Circumstances())})
        for entry in _templates().values()
    )
    return Spec(entries, entries[-1])


@cache
def _openpai() -> Spec:
    by_code = {entry.code: entry for entry in _read(_HERE / "openpai.yaml", trusted=True)}
    return Spec(tuple(by_code.values()), by_code[255], catch_all=(by_code[256], by_code[-8000]))


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        # To YAML a no-break space is a letter, which would join an indentation to a key or stay at a value's end.
        self.buffer = plain_spaces(self.buffer)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read(path: Path, *, trusted: bool = False) -> tuple[Entry, ...]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise SpecError(f"{path}: a spec file may hold {MAX_BYTES:,} bytes at most")
        # The C loader is ten times faster, but deep nesting crashes it.
        data = yaml.load(content, getattr(yaml, "CSafeLoader", _Loader) if trusted else _Loader)
    except OSError as error:
        raise SpecError(f"cannot read the spec {path}: {error.strerror}") from None
    except RecursionError:
        raise SpecError(f"{path}: nested more than {MAX_DEPTH} levels deep") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise SpecError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SpecError(f"{path}: not valid YAML: {error}") from None
    for number, depth in enumerate(_depths(data, 0)):
        if number > MAX_VALUES or depth > MAX_DEPTH:
            raise SpecError(f"{path}: more than {MAX_VALUES:,} values, or nested more than {MAX_DEPTH} levels deep")
    if not isinstance(data, list | dict):
        raise SpecError(f"{path}: expected a list of entries, or a mapping with `entries`")
    return _validate(path, {"entries": data} if isinstance(data, list) else data)


def _depths(value: object, depth: int) -> Iterator[int]:
    """Yields the depth of each value, lazily, because aliases can make a small file hold endlessly many."""
    yield depth
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _depths(child, depth + 1)


def _validate(path: Path, data: dict[str, Any]) -> tuple[Entry, ...]:
    try:
        file = SpecFile.model_validate(data)
    except ValidationError as error:
        # A misspelt field explains the missing one, so it goes first.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        place, location = str(path), list(first["loc"])
        if len(location) > 1 and location[0] == "entries" and isinstance(location[1], int):
            raw = data["entries"][location[1]]
            place, location = _place(path, location[1], isinstance(raw, dict) and raw.get("phrase")), location[2:]
        problem = "no such field" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        if first["type"] in ("enum", "int_parsing", "literal_error", "string_pattern_mismatch"):
            problem += f", not {first['input']!r}"
        field = ".".join(part for part in location if isinstance(part, str))
        raise SpecError(f"{place}: {field + ': ' if field else ''}{problem}") from None

    seen: dict[tuple[str, object], int] = {}
    for index, entry in enumerate(file.entries):
        place = _place(path, index, entry.phrase)
        for key in (("code", entry.code), ("phrase", entry.phrase.upper())):
            if seen.setdefault(key, index) != index:
                raise SpecError(f"{place}: {key[0]}: {key[1]} is already used by entry {seen[key] + 1}")
        for field, allowed in (("issuer", file.issuers), ("causer", file.causers)):
            if allowed is not None and getattr(entry, field) not in (*allowed, "UNKNOWN"):
                raise SpecError(f"{place}: {field}: {getattr(entry, field)!r} is not among the file's {field}s")
    return file.entries


def _place(path: Path, index: int, phrase: object) -> str:
    return f"{path}, entry {index + 1}" + (f" ({phrase})" if phrase else "")
