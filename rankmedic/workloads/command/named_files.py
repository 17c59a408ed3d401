"""Finds the files that a command's words name, and notes their versions around each call."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rankmedic.model.locations import Sealed
from rankmedic.model.receipts import ChangedFile
from rankmedic.storage.files import is_local, stamp, stamp_of, store_of, url_of
from rankmedic.text.sealing import digest, seal
from rankmedic.workloads.command.fields import fields_in, fill, fill_command
from rankmedic.workloads.command.outputs import file_system
from rankmedic.workloads.command.payload import Call, PackedCommand

_PATH = re.compile(r"(?:\w+://)?[^\s=,:;'\"<>|&()]+")
"""A part of a word that may be a path, as in `--in=a.bam` or in the text of a shell script."""
_QUOTED = re.compile(r"""(?<=")[^"]+(?=")|(?<=')[^']+(?=')|(?<==).+""")
_PREFIX = re.compile(r"^(?:@|-[A-Za-z])")
"""What may stand directly before a path, as in `@list.txt` and `-Rgenome.fa`."""
_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,7}$")
_REDIRECTED = re.compile(r""">>?\s*["']?[^\s;|&]+""")
_OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://", "abfss://")
_NO_FILES = ("/dev/fd/", "/dev/std", "/proc/", "/sys/")

_unreachable: set[str] = set()
"""The buckets that this process cannot look into, as when only the command has the credentials."""


def paths_in(word: str, folder: str) -> Iterator[str]:
    """Yield all that may be a path in a word. A relative one starts from `folder`."""
    parts = _PATH.findall(word)
    pieces = [word, *parts, *_QUOTED.findall(word), *(_PREFIX.sub("", each) for each in (word, *parts))]
    for piece in filter(None, dict.fromkeys(pieces)):
        piece = piece.removeprefix("file://")
        yield piece if "://" in piece else os.path.normpath(os.path.join(folder, piece))


def fixed_files(words: Sequence[str], folder: str) -> list[str]:
    """Return the URLs of the files that the command names in the same way for every rank."""
    found = []
    for place, word in enumerate(words):
        is_installed_program = place == 0 and ("/" not in word or os.path.isabs(word))
        if is_installed_program:
            continue
        for path in paths_in(_REDIRECTED.sub("", word), folder):
            if fields_in([path], any_case=True):
                continue
            url = _url_of(fill(path, {}))
            if url and _stamp_now(url):
                found.append(url)
    return list(dict.fromkeys(found))


@dataclass(frozen=True, slots=True)
class _Named:
    url: str
    word: int
    is_fixed: bool
    is_pinned: bool
    stamp: str


class NamedFiles:
    """The files that one call names, with their stamps from just before it begins."""

    def __init__(self, packed: PackedCommand, call: Call) -> None:
        self._packed = packed
        self._before = [] if packed.script else list(self._look(call))

    def read(self) -> dict[Sealed, str]:
        """Return the stamps of this input's own files. A missing file that may yet come has an empty stamp."""
        stamps = {}
        for each in self._before:
            if each.is_fixed or each.is_pinned:
                continue
            if each.stamp or (is_local(each.url) and _SUFFIX.search(each.url)):
                stamps[seal(each.url)] = each.stamp
        return stamps

    def changed(self) -> tuple[ChangedFile, ...]:
        """Call it before the commit, which may write one of the files."""
        found = []
        for each in self._before:
            now = _stamp_now(each.url)
            if now != each.stamp:
                url = seal(each.url)
                found.append(ChangedFile(url=url, word=each.word, is_fixed=each.is_fixed, before=each.stamp, after=now))
        return tuple(found)

    def stamps_now(self) -> dict[str, str]:
        """Return, by key, the stamps of this input's files that were there before the call, and still are."""
        stamps = {}
        for each in self._before:
            if not each.stamp or each.is_fixed:
                continue
            if now := _stamp_now(each.url):
                stamps[digest(each.url)] = now
        return stamps

    def _look(self, call: Call) -> Iterator[_Named]:
        packed = self._packed
        folder = os.getcwd()
        texts = [text for _, text in call.items]
        pinned = set(texts) if packed.has_files else set()  # the pin has their versions
        seen = set(call.outputs.values())
        for place, (word, fillings) in enumerate(_filled_words(packed, call)):
            fixed = set(paths_in(word, folder))
            paths = [path for filled in fillings for path in paths_in(filled, folder)]
            matches: list[str] = []
            for path in paths:
                if is_local(path) and path not in fixed and glob.has_magic(path):
                    matches += glob.iglob(path)
            for path in paths + matches:
                url = _url_of(path)
                is_known = path in fixed or path in pinned  # then only a look that costs no request is worth it
                if url and url not in seen and (is_local(url) or not is_known):
                    seen.add(url)
                    yield _Named(
                        url, word=place, is_fixed=path in fixed, is_pinned=path in pinned, stamp=_stamp_now(url)
                    )


def paths_of(packed: PackedCommand, call: Call) -> Iterator[str]:
    """Yield all that may be a path in one call."""
    for _, fillings in _filled_words(packed, call):
        for filled in fillings:
            yield from paths_in(filled, packed.working_folder)


def _filled_words(packed: PackedCommand, call: Call) -> Iterator[tuple[str, list[str]]]:
    texts = [text for _, text in call.items]
    for word in packed.words:
        yield word, fill_command([word], call.values, texts)
    if packed.names_its_table:
        yield "", list(call.values.values())


def _url_of(path: str) -> str | None:
    """Return None for what has no version that can be asked for, such as a web address."""
    if is_local(path):
        return None if path.startswith(_NO_FILES) else path
    if not path.startswith(_OBJECT_STORES) or "?" in path or _bucket_of(path) in _unreachable:
        return None
    try:
        return url_of(file_system(path), path)
    except (ImportError, ValueError):
        _unreachable.add(_bucket_of(path))
        return None


def _stamp_now(url: str) -> str:
    """Return a file's stamp. It is empty for a folder, and for a file that is not there."""
    try:
        if not is_local(url):
            found = stamp_of(file_system(url), url) or ""
            return found if found.partition(":")[2] != "0.0" else ""  # a prefix has no version
        state = os.stat(url)
    except Exception:  # a word need not be a path at all, and each store has errors of its own
        if not is_local(url):
            _unreachable.add(_bucket_of(url))
        return ""
    return stamp({"size": state.st_size, "mtime": state.st_mtime}) if stat.S_ISREG(state.st_mode) else ""


def _bucket_of(url: str) -> str:
    return store_of(url) + url.partition("://")[2].partition("/")[0]
