"""Makes Python and fsspec tell of each file that an attempt uses.

A file that is written in place gets recorded. A draft that somebody asks for gets published early, so that it is there
as it would be without us. What a native library or another program does by itself is not seen.
"""

import asyncio
import builtins
import inspect
import io
import logging
import os
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.machinery import FileFinder
from stat import S_ISDIR
from typing import Any

from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractFileSystem

from rankmedic.model.layout import DRAFT_PREFIX
from rankmedic.runner.inside.commit import Drafts
from rankmedic.runner.inside.files import FileTracker, is_untracked, untracked
from rankmedic.runner.inside.patches import Patches, around
from rankmedic.storage.files import local_stamp, stamp, url_of


@dataclass(frozen=True)
class Watch:
    files: FileTracker
    drafts: Drafts
    programs_may_read: bool
    """Code of the user's runs after a writer, so a process that it starts may be meant to read the closed drafts."""
    is_in_own_code: Callable[[], bool]

    def reveal(self, url: str, *, is_folder: bool = False) -> None:
        """Publish the drafts that whoever asks for this file or folder would find without us."""
        if urls := self.drafts.concerned(url, is_folder=is_folder):
            self.drafts.publish(urls)


_watches: list[Watch] = []


def _current() -> Watch | None:
    return _watches[-1] if _watches and not is_untracked.get() else None


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    install_hooks()
    with Patches() as patches:
        _hook_open(patches)
        _hide_logs_and_imports(patches)
        _hook_stat(patches)
        _watches.append(watch)
        patches.callback(_watches.pop)
        yield


@cache
def install_hooks() -> None:
    """Call it before any storage client is made, since a client keeps the methods that its class had then."""
    sys.addaudithook(_on_event)

    @around(AbstractFileSystem, "__init__")
    def new_client(original: Any, fs: Any, *args: Any, **kwargs: Any) -> None:
        original(fs, *args, **kwargs)
        if not isinstance(fs, LocalFileSystem | DirFileSystem | CachingFileSystem):  # these pass each call on
            _hook_client(fs.__class__)


def _absolute(path: Any) -> str | None:
    return os.path.abspath(os.fsdecode(path)) if isinstance(path, str | bytes | os.PathLike) else None


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and (watch := _current()):
        with untracked():
            _HANDLERS[event](watch, *arguments)


def _on_open(watch: Watch, file: Any, mode: str | None, flags: int) -> None:
    if (path := _absolute(file)) is None:
        return
    watch.reveal(path)
    if flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
        watch.files.reading(path, lambda: local_stamp(path))
    if not flags & (os.O_CREAT | os.O_RDWR) or watch.files.ignores(path):
        return
    exists = os.path.exists(path)
    if exists and flags & os.O_EXCL:
        watch.files.looking_at(path)
        return
    is_regular_file = os.path.isfile(path) if exists else bool(flags & os.O_CREAT)
    if is_regular_file:
        watch.files.writing(path, appending=bool(flags & os.O_APPEND))


def _on_temporary(watch: Watch, path: Any) -> None:
    path = os.fsdecode(path)
    watch.files.making_temporary(path, is_out_of_the_way=os.path.dirname(path) == tempfile.gettempdir())


def _on_rename(watch: Watch, source: Any, target: Any, *_: Any) -> None:
    if (old := _absolute(source)) and (new := _absolute(target)):
        watch.reveal(old, is_folder=os.path.isdir(old))
        watch.reveal(new)
        watch.drafts.moving(old)
        watch.files.renaming(old, new)


def _on_link(watch: Watch, source: Any, target: Any, *_: Any) -> None:
    if (old := _absolute(source)) and (new := _absolute(target)):
        watch.reveal(old)
        watch.files.creating_in(os.path.dirname(new))


def _on_remove(watch: Watch, file: Any, folder: int) -> None:
    if folder >= 0:  # as `shutil.rmtree` removes
        with suppress(OSError):
            file, folder = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), os.fsdecode(file)), -1
    if folder < 0 and (path := _absolute(file)):
        watch.reveal(path)
        watch.drafts.moving(path)
        watch.files.removing(path)


def _on_look(watch: Watch, file: Any, *_: Any) -> None:
    if path := _absolute(file):
        watch.reveal(path)
        watch.files.looking_at(path)


def _on_listing(watch: Watch, folder: Any, *_: Any) -> None:
    if path := _absolute("." if folder is None else folder):
        watch.reveal(path, is_folder=True)
        watch.files.looking_at(path)
        if (listings := watch.files.listings()) and not watch.files.ignores(f"{path}/"):
            listings.listing_on_disk(path)


def _on_process(*, is_program: bool) -> Callable[..., None]:
    def handle(watch: Watch, *command: Any) -> None:
        if watch.programs_may_read:
            works_on_drafts = not is_program or DRAFT_PREFIX in repr(command)
            watch.drafts.publish(watch.drafts.finished(even_if_located=not works_on_drafts))
        watch.files.starting_a_process(is_program=is_program and watch.is_in_own_code())

    return handle


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.rename": _on_rename,
    "os.remove": _on_remove,
    "os.fork": _on_process(is_program=False),
    **dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), _on_temporary),
    **dict.fromkeys(("os.link", "os.symlink"), _on_link),
    **dict.fromkeys(("os.utime", "os.chmod", "os.chown"), _on_look),
    **dict.fromkeys(("os.listdir", "os.scandir", "shutil.rmtree"), _on_listing),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), _on_process(is_program=True)),
}


def _hook_stat(patches: Patches) -> None:
    """`os.path.exists` and its like raise no audit event."""

    def stat(original: Any, path: Any, **options: Any) -> Any:
        if (watch := _current()) is None or (url := _absolute(path)) is None:
            return original(path, **options)
        watch.reveal(url)
        status = original(path, **options)
        if not S_ISDIR(status.st_mode):  # `makedirs` looks at every output folder
            watch.files.looking_at(url)
        return status

    for name in ("stat", "lstat"):
        _around_os(patches, name, stat)


def _around_os(patches: Patches, name: str, wrapper: Callable[..., Any]) -> None:
    """Keep the function in the tables by which other code learns what it supports."""
    every = os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks
    tables = [each for each in every if getattr(os, name) in each]
    patches.around(os, name)(wrapper)
    for table in tables:
        table.add(getattr(os, name))
        patches.callback(table.discard, getattr(os, name))


def _hook_open(patches: Patches) -> None:
    """The audit event tells that a file is opened. These hooks tell when it is closed."""
    of_descriptor: dict[int, Callable[[], None]] = {}

    def open_file(original: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        opened = original(file, *args, **kwargs)
        buffered = getattr(opened, "buffer", opened)
        raw = getattr(buffered, "raw", buffered)
        if (watch := _current()) and isinstance(raw, io.FileIO) and raw.writable():
            path = _absolute(file)
            closed = _on_close(path, watch.files) if path else of_descriptor.pop(raw.fileno(), None)
            if closed is not None:
                vars(raw)["close"] = partial(_close_local, weakref.ref(raw), closed)
        return opened

    def open_descriptor(original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        descriptor = original(path, flags, *args, **kwargs)
        if (watch := _current()) and flags & (os.O_CREAT | os.O_RDWR) and (url := _absolute(path)):
            of_descriptor[descriptor] = _on_close(url, watch.files)
        return descriptor

    def close_descriptor(original: Any, descriptor: int) -> None:
        closed = of_descriptor.pop(descriptor, None)
        original(descriptor)
        if closed is not None:
            closed()

    patches.around(builtins, "open")(open_file)
    patches.around(io, "open")(open_file)
    _around_os(patches, "open", open_descriptor)
    _around_os(patches, "close", close_descriptor)


def _hide_logs_and_imports(patches: Patches) -> None:
    """Logs are no output, and the import system lists the script's folder for reasons of its own."""

    def unseen(original: Any, *args: Any, **kwargs: Any) -> Any:
        with untracked():
            return original(*args, **kwargs)

    # These names are private. Without one of them, a log file only counts as a file of the user's own.
    loguru_sink = getattr(sys.modules.get("loguru._file_sink"), "FileSink", None)
    for owner, name in ((FileFinder, "_fill_cache"), (logging.FileHandler, "_open"), (loguru_sink, "_create_file")):
        if inspect.isfunction(inspect.getattr_static(owner, name, None)):
            patches.around(owner, name)(unseen)


def _on_close(url: str, files: FileTracker) -> Callable[[], None]:
    """Return what to call once the file is closed. An exception that was handled as it opened does not count."""
    harmless_ids = id(sys.exc_info()[1]), id(None)

    def closed() -> None:
        if (watch := _current()) and watch.files is files:
            with untracked():
                files.closed(url, by_exception=id(sys.exc_info()[1]) not in harmless_ids)

    return closed


def _close_local(reference: "weakref.ref[io.FileIO]", closed: Callable[[], None]) -> None:
    """The reference is weak, or a cycle would delay the destructor. If it is dead, the file closes by itself."""
    if (raw := reference()) is not None and not raw.closed:
        io.FileIO.close(raw)
        closed()


@cache
def _hook_remote_close(cls: Any) -> None:
    @around(cls, "close")
    def close(original: Any, file: Any) -> None:
        original(file)
        closed = vars(file).pop("rankmedic_closed", None)
        if closed is not None:
            closed()


Note = Callable[[Watch, Any, str], None]


def _note_write(watch: Watch, fs: Any, url: str) -> None:
    watch.files.writing(url, fs, is_whole=True)


def _note_read(watch: Watch, _fs: Any, url: str) -> None:
    watch.files.reading(url, lambda: "")


def _note_removal(watch: Watch, _fs: Any, url: str) -> None:
    watch.files.removing(url)


def _note_look(watch: Watch, _fs: Any, url: str) -> None:
    watch.files.looking_at(url)


# The calls that need no file object: the place of the path among their arguments, and what to note.
_CALLS: dict[str, tuple[int, Note]] = {
    "pipe_file": (0, _note_write),
    **dict.fromkeys(("put_file", "cp_file"), (1, _note_write)),
    **dict.fromkeys(("cat_file", "get_file"), (0, _note_read)),
    **dict.fromkeys(("rm_file", "bulk_delete"), (0, _note_removal)),
    **dict.fromkeys(("info", "exists", "ls", "find"), (0, _note_look)),
}
_LISTINGS = ("ls", "find")


@cache
def _hook_client(cls: Any) -> None:
    around(cls, "_open")(_open_remote)
    for name in _CALLS:
        is_async = inspect.iscoroutinefunction(getattr(cls, f"_{name}", None))
        if is_async:
            around(cls, f"_{name}")(_async_call(name))
        # fsspec derives the blocking method from that one, unless the class has bound its own to the original.
        if hasattr(cls, name) and not (is_async and getattr(cls, name) is getattr(AbstractFileSystem, name, None)):
            around(cls, name)(_sync_call(name))


def _open_remote(original: Any, fs: Any, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
    if (watch := _current()) is None:
        return original(fs, path, mode, *args, **kwargs)
    with untracked():
        url = url_of(fs, path)
        watch.reveal(url)
        if "r" not in mode:
            watch.files.writing(url, fs, appending="a" in mode)
        file = original(fs, path, mode, *args, **kwargs)
        if "r" in mode:
            watch.files.reading(url, lambda: stamp(getattr(file, "_details", None) or {"size": file.size}))
        elif not watch.files.ignores(url):
            with suppress(AttributeError, TypeError):  # a class that is written in C stays as it is
                _hook_remote_close(file.__class__)
                file.rankmedic_closed = _on_close(url, watch.files)
    return file


def _preparation(name: str, fs: Any, args: tuple[Any, ...]) -> Callable[[], None] | None:
    """Note a call, and return what must be stored or published before it, if anything."""
    place, note = _CALLS[name]
    watch = _current()
    if watch is None or len(args) <= place:
        return None
    if name == "put_file" and os.path.isdir(args[0]):
        return None
    paths = args[place] if isinstance(args[place], list) else [args[place]]
    urls = [url_of(fs, path) for path in paths]
    asked = [*urls, url_of(fs, args[0])] if name == "cp_file" else urls
    drafts: list[str] = []
    for url in asked:
        drafts += watch.drafts.concerned(url, is_folder=name in _LISTINGS)

    def prepare() -> None:
        with untracked():
            watch.drafts.publish(drafts)
            for url in urls:
                note(watch, fs, url)

    if drafts or note is _note_write:
        return prepare
    for url in urls:
        note(watch, fs, url)
    return None


def _note_listing(name: str, fs: Any, args: tuple[Any, ...], prefix: str | None, found: Any) -> None:
    if name not in _LISTINGS or not args:
        return
    watch = _current()
    if watch is None:
        return
    listings = watch.files.listings()
    if listings is None:
        return
    url = url_of(fs, args[0])
    if not watch.files.ignores(f"{url}/"):
        urls = (url_of(fs, each if isinstance(each, str) else each["name"]) for each in found)
        listings.listed(url, prefix or "", urls)


def _sync_call(name: str) -> Callable[..., Any]:
    def call(original: Any, fs: Any, *args: Any, **kwargs: Any) -> Any:
        if prepare := _preparation(name, fs, args):
            prepare()
        found = original(fs, *args, **kwargs)
        _note_listing(name, fs, args, kwargs.get("prefix"), found)
        return found

    return call


def _async_call(name: str) -> Callable[..., Any]:
    async def call(original: Any, fs: Any, *args: Any, **kwargs: Any) -> Any:
        if prepare := _preparation(name, fs, args):
            await asyncio.to_thread(prepare)  # it makes requests of its own, in this very event loop
        found = await original(fs, *args, **kwargs)
        _note_listing(name, fs, args, kwargs.get("prefix"), found)
        return found

    return call
