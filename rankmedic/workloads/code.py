"""Finds the user's own source files, so that an edit between two invocations is noticed."""

import ast
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from itertools import pairwise
from pathlib import Path

from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest

MAX_FILES = 2000
MAX_SCRIPT_BYTES = 4 << 20

_NOT_OWN = ("rankmedic", "datatrove", "fsspec")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib"))
_SCRIPT_SUFFIXES = {
    ".py",
    ".sh",
    ".bash",
    ".r",
    ".pl",
    ".rb",
    ".js",
    ".mjs",
    ".jl",
    ".lua",
    ".awk",
    ".sed",
    ".sql",
    ".jq",
}


@dataclass(frozen=True, slots=True)
class OwnCode:
    digests: dict[str, str]
    """By the name that an alert gives each file."""
    libraries: frozenset[str]
    """The packages that these files import, other than datatrove and fsspec."""
    paths: frozenset[str]


def is_own_file(path: str | None) -> bool:
    return bool(path) and "-packages/" not in str(path) and not str(path).startswith((*_INSTALLED, "<"))


def own_code(files: Iterable[tuple[str, str | None]], search_path: str) -> OwnCode:
    """Follow the imports of these files, each with its package, through the user's own modules. Nothing is executed."""
    queue, digests, libraries = dict(files), dict[str, str](), set[str]()
    seen: set[str] = set()
    while queue and len(seen) < MAX_FILES:
        path, package = queue.popitem()
        seen.add(path)
        try:
            tree = ast.parse(Path(path).read_bytes())
        except (OSError, SyntaxError, ValueError):  # a notebook has no file
            continue
        digests[_name(path, search_path)] = digest(ast.unparse(tree))[:10]  # without comments and layout
        for name in (name for name in _imports(tree, package) if name.partition(".")[0] not in _NOT_OWN):
            own = dict(_own_modules(name, search_path))
            queue |= {file: inside for file, inside in own.items() if file not in seen}
            libraries |= set() if own else {name.partition(".")[0]}
    return OwnCode(digests, frozenset(libraries), frozenset(seen))


def scripts_in(words: Sequence[str]) -> OwnCode:
    """Digest the scripts that a command names, also inside the text for a shell, and the modules that those import."""
    pieces = list(words)
    for word in (word for word in words if " " in word):
        with suppress(ValueError):
            pieces += shlex.shlex(word, posix=True, punctuation_chars=True) if len(word) < 10_000 else ()
    here = os.getcwd()
    found = {os.path.abspath(each) for each in (shutil.which(words[0]) or "", *pieces) if each and _is_script(each)}
    python: dict[str, str | None] = {path: None for path in found if path.endswith(".py")}
    digests = {_name(path, here): digest(Path(path).read_bytes().hex())[:10] for path in found - python.keys()}
    modules = (word for before, word in pairwise(pieces) if before == "-m")
    imported = [own_code(_own_modules(f"{module}.__main__", here), here) for module in modules]
    imported += [own_code([(path, None)], os.path.dirname(path)) for path in python]
    for each in imported:
        digests |= each.digests
    return OwnCode(digests, frozenset(), frozenset(found.union(*(each.paths for each in imported))))


def _is_script(word: str) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isfile(word) and os.path.getsize(word) <= MAX_SCRIPT_BYTES:
            with open(word, "rb") as file:
                return file.read(2) == b"#!" or Path(word).suffix.lower() in _SCRIPT_SUFFIXES
    return False


def _name(path: str, folder: str) -> str:
    return redact(f"the code of {path.removeprefix(f'{folder}/')}")


def _imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{each.name}" for each in node.names)


def _own_modules(name: str, search_path: str) -> Iterator[tuple[str, str | None]]:
    """Yield the user's files that importing this name executes, each with its package."""
    parts, locations = name.split("."), [search_path, *sys.path]
    for end in range(1, len(parts) + 1):
        module = ".".join(parts[:end])
        with suppress(Exception):
            # By its last part, or finding a namespace package would look for its parent among the imported ones.
            spec = PathFinder.find_spec(parts[end - 1], locations) or (find_spec(module) if end == 1 else None)
            if spec and (spec.origin is None or is_own_file(spec.origin)):
                locations = list(spec.submodule_search_locations or ())
                if (spec.origin or "").endswith(".py"):
                    yield str(spec.origin), module if locations else module.rpartition(".")[0]
                continue
        return
