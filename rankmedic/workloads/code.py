"""Finds the user's own source files, so that an edit between two invocations is noticed."""

import ast
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from itertools import pairwise
from pathlib import Path
from types import ModuleType

from rankmedic.model.messages import SourceFile
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest

MAX_FILES = 2000
MAX_SCRIPT_BYTES = 4 << 20

NOT_OWN = ("rankmedic", "datatrove", "fsspec")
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
_loaded: dict[str, str] = {}


@dataclass(frozen=True, slots=True)
class OwnCode:
    digests: dict[str, str]
    """The version of each file, by the name that an alert gives it."""
    libraries: frozenset[str]
    """The packages that these files import, other than datatrove and fsspec."""
    files: dict[str, str]
    """The path of each file, by the same name."""
    paths: frozenset[str]
    packages: frozenset[str] = frozenset()
    """The top folder of each package that one of these files belongs to."""

    def source_files(self) -> tuple[SourceFile, ...]:
        return tuple(SourceFile(name, self.files[name], version) for name, version in self.digests.items())


NO_CODE = OwnCode({}, frozenset(), {}, frozenset())


def is_own_file(path: str | None) -> bool:
    if not path:
        return False
    return "-packages/" not in str(path) and not str(path).startswith((*_INSTALLED, "<"))


def own_code(files: Iterable[tuple[str, str | None]], search_path: str) -> OwnCode:
    """Follow the imports of these files, each with its package, through the user's own modules. Nothing is executed."""
    unvisited = dict(files)
    seen: set[str] = set()
    digests: dict[str, str] = {}
    paths_by_name: dict[str, str] = {}
    libraries: set[str] = set()
    packages: set[str] = set()
    while unvisited and len(seen) < MAX_FILES:
        path, package = unvisited.popitem()
        seen.add(path)
        try:
            checksum, imports = _parsed(Path(path).read_bytes(), package)
        except (OSError, SyntaxError, ValueError):  # a notebook has no file
            continue
        if package:
            packages.add(os.path.normpath(path + "/.." * len(package.split("."))))
        name = _alert_name(path, search_path)
        digests[name] = loaded_version(path) or checksum
        paths_by_name[name] = path
        for module in imports:
            top_level = module.partition(".")[0]
            if top_level in NOT_OWN:
                continue
            own_files = dict(_own_modules(module, search_path))
            if not own_files:
                libraries.add(top_level)
            for file, its_package in own_files.items():
                if file not in seen:
                    unvisited[file] = its_package
    return OwnCode(
        digests=digests,
        libraries=frozenset(libraries),
        files=paths_by_name,
        paths=frozenset(seen),
        packages=frozenset(packages),
    )


@lru_cache(maxsize=256)  # a script asks at each of its launches
def _parsed(source: bytes, package: str | None) -> tuple[str, tuple[str, ...]]:
    """Return a digest that leaves out comments and layout, and the names that the source imports."""
    tree = ast.parse(source)
    return digest(ast.unparse(tree))[:10], tuple(imports_in(tree, package))


def scripts_in(words: Sequence[str]) -> OwnCode:
    """Digest the scripts that a command names, also inside the text for a shell, and the modules that those import."""
    pieces = _with_shell_words(words)
    here = os.getcwd()
    program = shutil.which(words[0]) or ""
    scripts = {os.path.abspath(each) for each in (program, *pieces) if each and _is_script(each)}
    python_scripts = dict.fromkeys(path for path in scripts if path.endswith(".py"))
    files = {_alert_name(path, here): path for path in scripts - python_scripts.keys()}

    imported = []
    for option, module in pairwise(pieces):
        if option == "-m":
            imported.append(own_code(_own_modules(f"{module}.__main__", here), here))
    for path in python_scripts:
        imported.append(own_code([(path, None)], os.path.dirname(os.path.realpath(path))))

    paths = frozenset(scripts)
    packages: frozenset[str] = frozenset()
    for code in imported:
        files |= code.files
        paths |= code.paths
        packages |= code.packages
    digests = {}
    for name, path in files.items():
        if version := version_on_disk(path):
            digests[name] = version
    return OwnCode(digests=digests, libraries=frozenset(), files=files, paths=paths, packages=packages)


def _with_shell_words(words: Sequence[str]) -> list[str]:
    """Return the words, followed by the parts into which a shell would split those that hold a space."""
    pieces = list(words)
    for word in words:
        if " " in word and len(word) < 10_000:
            with suppress(ValueError):
                pieces += shlex.shlex(word, posix=True, punctuation_chars=True)
    return pieces


def module_versions(module: str, package: str | None) -> tuple[list[str], frozenset[str]]:
    """Return the versions of the user's files that importing a module executes, and the libraries that it needs."""
    with suppress(ImportError):
        module = resolve_name(module, package)
    top_level = module.partition(".")[0]
    files = {} if top_level in NOT_OWN else dict(_own_modules(module, sys.path[0]))
    code = own_code(files.items(), sys.path[0])
    libraries = code.libraries if files else frozenset([top_level])
    return sorted(code.digests.values()), libraries


def version_on_disk(path: str) -> str | None:
    try:
        state = os.stat(path)
        return _version(path, state.st_ino, state.st_size, state.st_ctime_ns)
    except OSError:
        return None


@lru_cache(maxsize=MAX_FILES)
def _version(path: str, *state: int) -> str:
    """`state` is only a part of the cache's key. It changes when the file does."""
    source = Path(path).read_bytes()
    with suppress(SyntaxError, ValueError):
        if path.endswith(".py"):
            return _parsed(source, None)[0]
    return digest(source.hex())[:10]


def note_loaded(paths: Set[str]) -> None:
    """Remember the version of each of these files that this process has imported, since later edits do not reach it."""
    new = paths - _loaded.keys()
    if not new:
        return
    for module in list(sys.modules.values()):
        path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(path, str) and path in new and (version := version_on_disk(path)):
            _loaded[path] = version


def loaded_version(path: str) -> str | None:
    return _loaded.get(path)


def _is_script(word: str) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isfile(word) and os.path.getsize(word) <= MAX_SCRIPT_BYTES:
            with open(word, "rb") as file:
                return file.read(2) == b"#!" or Path(word).suffix.lower() in _SCRIPT_SUFFIXES
    return False


def _alert_name(path: str, folder: str) -> str:
    return redact(f"the code of {path.removeprefix(f'{folder}/')}")


def imports_in(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Call) and (module := _imported_by(node)):
            with suppress(ImportError):
                yield resolve_name(module, package)


def _imported_by(call: ast.Call) -> str:
    function = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    return _known_part_of(call.args[0]) if call.args and function in ("import_module", "__import__") else ""


def _known_part_of(name: ast.expr) -> str:
    """Return the name of a module, or only its package if the rest is computed, as in f"plugins.{name}"."""
    if isinstance(name, ast.JoinedStr) and name.values:
        return _known_part_of(name.values[0]).rpartition(".")[0]
    return name.value if isinstance(name, ast.Constant) and isinstance(name.value, str) else ""


def _own_modules(name: str, search_path: str) -> Iterator[tuple[str, str | None]]:
    """Yield the user's files that importing this name executes, each with its package."""
    parts = name.split(".")
    locations = [search_path, *sys.path]
    for end in range(1, len(parts) + 1):
        module = ".".join(parts[:end])
        with suppress(Exception):
            # Search by the last part only. Otherwise a namespace package would look for its parent in `sys.modules`.
            spec = PathFinder.find_spec(parts[end - 1], locations)
            if not spec and end == 1:
                spec = find_spec(module)
            if spec and (spec.origin is None or is_own_file(spec.origin)):
                locations = list(spec.submodule_search_locations or ())
                if (spec.origin or "").endswith(".py"):
                    package = module if locations else module.rpartition(".")[0]
                    yield str(spec.origin), package
                continue
        return
