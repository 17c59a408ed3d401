"""Finds the text in the user's code and command that may be a path or name a variable. Nothing is executed."""

import ast
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rankmedic.workloads.code import imports_in

_MAX_MATCHES = 1000
_WORD = re.compile(r"""[^\s=,:;'"<>|&()`]+""")
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|\$\w+")
_LOOKS_BEFORE_IT_READS = re.compile(
    r"glob|exists|is_?file|is_?dir|listdir|scandir|iterdir|walk|FileNotFoundError|OSError|IOError|\[ -[defrs] "
)
_PREFIX_OF_VARIABLES = re.compile(r"[A-Z]\w*_\*?")
_FROM_HOME = re.compile(r"(?:[\w.]+\()?[\w.]*(?:home\(\)|expanduser\('~'\)|environ\['HOME'\])")
_READS_DOTENV = re.compile(r"\b(?:dotenv|decouple|environs)\b")
_OF_THE_SESSION = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|PWD|OLDPWD|SHLVL|TERM|TMP|TEMP|TMPDIR|HOSTNAME|LANG|EDITOR|PAGER|DISPLAY|_"
    r"|VIRTUAL_ENV|KUBECONFIG|(?:PYTHON|LC_|XDG_|SSH_|CONDA_|PREFECT_|SLACK_|RANKMEDIC_)\w*"
)
"""Variables that describe this machine or the supervisor, and that no rank expects to inherit."""


@dataclass(frozen=True, slots=True)
class Mention:
    """Text in the code or the command that may be a path, or may name a variable."""

    text: str
    folders: tuple[str, ...]
    """The folders from which a relative path may start."""
    may_go_unnoticed: bool
    """The work might go on without an error if this were missing."""


def variables_in(mentions: Iterable[Mention]) -> tuple[str, ...]:
    """Return the mentioned variables that are set here, and that a rank may therefore expect."""
    names = set()
    for mention in mentions:
        names.update(re.findall(r"\w+", mention.text))
        if _PREFIX_OF_VARIABLES.fullmatch(mention.text):
            prefix = mention.text.removesuffix("*")
            names.update(name for name in os.environ if name.startswith(prefix))
    return tuple(sorted(name for name in names if name in os.environ and not _OF_THE_SESSION.fullmatch(name)))


def mentions_in_words(words: Iterable[str], folders: tuple[str, ...], *, may_look: bool = True) -> Iterator[Mention]:
    """A word without a dot or a slash is more often a subcommand than a path."""
    for word in words:
        for text in dict.fromkeys([word, *_WORD.findall(word)]):
            yield Mention(text, folders, may_look and ("/" in text or "." in text))


def mentions_in_file(path: str, folders: tuple[str, ...]) -> Iterator[Mention]:
    source = Path(path).read_bytes()
    text = source.decode(errors="replace")
    may_look = bool(_LOOKS_BEFORE_IT_READS.search(text))
    try:
        tree = ast.parse(source) if path.endswith(".py") else None
    except (SyntaxError, ValueError):
        tree = None
    if tree is None:
        lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
        yield from mentions_in_words(lines, folders, may_look=may_look)
        return
    yield from _literals_in(tree, folders, may_look=may_look)
    for module in imports_in(tree, None):  # a namespace package has no file by which its imports could be followed
        yield Mention(module.replace(".", "/"), folders, may_go_unnoticed=False)
    if re.search("(?i)home|expanduser", text):
        for file in _files_below_home(tree):
            yield Mention(file, folders, may_go_unnoticed=True)
    if _READS_DOTENV.search(text):
        yield Mention(".env", (*folders, *map(str, Path(path).parents)), may_go_unnoticed=True)
    if "BaseSettings" in text:  # pydantic reads each field from the variable of its name
        for node in ast.walk(tree):
            if isinstance(node, ast.AnnAssign):
                yield Mention(ast.unparse(node.target).upper(), folders=(), may_go_unnoticed=False)


def _files_below_home(tree: ast.AST) -> Iterator[str]:
    """Yield the files named as in `Path.home() / "a" / "b"`. A folder there may hold far more than the work needs."""
    for node in ast.walk(tree):
        is_joined = isinstance(node, ast.Call) or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div))
        if is_joined and _FROM_HOME.match(ast.unparse(node)):
            literals = [each for each in ast.walk(node) if isinstance(each, ast.Constant)]
            literals.sort(key=lambda each: (each.lineno, each.col_offset))
            file = "/".join(["~", *(str(each.value) for each in literals if each.value not in ("~", "HOME"))])
            if os.path.isfile(os.path.expanduser(file)):
                yield file


def _literals_in(tree: ast.AST, folders: tuple[str, ...], *, may_look: bool) -> Iterator[Mention]:
    keys: set[int] = set()
    docstrings: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript):
            keys.add(id(node.slice))
        elif isinstance(node, ast.Dict):
            keys.update(map(id, node.keys))
        elif isinstance(node, ast.Expr):
            docstrings.add(id(node.value))
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            parts = (str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
            yield Mention("".join(parts), folders, may_go_unnoticed=False)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
            yield Mention(node.value, folders, may_look and id(node) not in keys)


def paths_in(mention: Mention) -> Iterator[str]:
    """Yield what exists here under that name. A field or a variable in it stands for anything."""
    pattern = _PLACEHOLDER.sub("*", mention.text.removeprefix("file://"))
    if not re.search(r"\w", pattern) or re.search(r"://|[\0\n]", pattern) or len(pattern) > 1000:
        return
    if mention.text.startswith("$") and "/" in pattern:  # as in "$HERE/lists/hosts.txt"
        pattern = pattern.partition("/")[2]
    for folder in dict.fromkeys(mention.folders):
        matches = islice(glob.iglob(os.path.expanduser(pattern), root_dir=folder), _MAX_MATCHES)
        for match in matches:
            path = os.path.normpath(os.path.join(folder, match))
            if os.path.exists(path) and not Path(folder).is_relative_to(path):
                yield path
