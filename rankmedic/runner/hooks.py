"""Makes Python and fsspec tell a `FileTracker` of each file. It changes the whole process, which is the attempt's own.

What a native library or another program opens by itself is not seen.
"""

import asyncio
import os
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from stat import S_ISDIR
from typing import Any, cast

from fsspec.asyn import AsyncFileSystem, sync
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.spec import AbstractBufferedFile

from rankmedic.model.receipts import UNKNOWN_STAMP, Role
from rankmedic.runner.files import FileTracker, Owner, local_stamp
from rankmedic.storage.files import stamp, url_of

_NOT_DATA = (".log", ".lock", ".pid")


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function or method with the decorated one, which gets the original as its first argument."""

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(original, *args, **kwargs)

        setattr(owner, name, wraps(original)(call_async if asyncio.iscoroutinefunction(wrapper) else call))

    return install


def install_hooks(tracker: Callable[[], FileTracker | None], *, probes: bool) -> None:
    """Install the hooks before any storage client is made. They do nothing while `tracker` returns None."""
    _hook_local_files(tracker, probes=probes)
    _hook_remote_files(tracker)
    classes = AsyncFileSystem.__subclasses__()
    for cls in classes:
        classes += cls.__subclasses__()
        if not issubclass(cls, DirFileSystem):
            _hook_remote_calls(cls, tracker, probes=probes)


def _absolute(path: Any) -> str | None:
    return None if path is None or isinstance(path, int) else os.path.abspath(os.fsdecode(path))


def _hook_local_files(current: Callable[[], FileTracker | None], *, probes: bool) -> None:
    def owner_of(tracker: FileTracker, path: str) -> Owner | None:
        owner = tracker.owner_of_call(path)
        return None if owner and owner.role is Role.PLAIN and path.endswith(_NOT_DATA) else owner

    def on_open(tracker: FileTracker, file: Any, mode: str | None, flags: int) -> None:
        if mode is None or (path := _absolute(file)) is None:  # `os.open` makes flags, locks and temporary files
            return
        if not flags & os.O_CREAT:
            tracker.reading(path, lambda: local_stamp(path))
        elif not tracker.ignores(path) and (tracker.knows(path) or os.path.isfile(path) or not os.path.exists(path)):
            appending = bool(flags & os.O_APPEND)
            tracker.writing(path, owner_of(tracker, path), lambda: local_stamp(path), appending=appending)

    def on_temporary(tracker: FileTracker, file: Any) -> None:
        """A draft that is made beside its final name stays in the output if the rank is killed."""
        if (path := _absolute(file)) and os.path.dirname(path) != tempfile.gettempdir() and not tracker.ignores(path):
            owner = owner_of(tracker, path)
            tracker.writing(path, owner and replace(owner, is_temporary=True), lambda: None)

    def on_rename(tracker: FileTracker, source: Any, target: Any, *_: Any) -> None:
        if (old := _absolute(source)) and (new := _absolute(target)) and not tracker.ignores(new):
            tracker.renaming(old, new, owner_of(tracker, new))

    def on_link(tracker: FileTracker, source: Any, target: Any, *_: Any) -> None:
        if (path := _absolute(target)) and not tracker.ignores(path):
            tracker.writing(path, None, lambda: None)

    def on_remove(tracker: FileTracker, file: Any, folder: int) -> None:
        if folder >= 0:  # as `shutil.rmtree` removes
            with suppress(OSError):
                file, folder = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), os.fsdecode(file)), -1
        if folder < 0 and (path := _absolute(file)) and not tracker.ignores(path):
            tracker.removing(path)

    def on_probe(tracker: FileTracker, file: Any, *_: Any) -> None:
        if path := _absolute(file):
            tracker.probing(path)

    def on_listing(tracker: FileTracker, folder: Any) -> None:
        if path := _absolute("." if folder is None else folder):
            tracker.probing(path)
            if (listings := tracker.listings_of_step(path)) and tracker.owner_of_call(path):  # and not an import
                listings.listing_on_disk(path)

    def on_program(tracker: FileTracker, *_: Any) -> None:
        tracker.started_a_program = True

    handlers: dict[str, Callable[..., None]] = {
        "open": on_open,
        "tempfile.mkstemp": on_temporary,
        "os.rename": on_rename,
        "os.remove": on_remove,
        **dict.fromkeys(("os.link", "os.symlink"), on_link),
        **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"), on_program),
        **dict.fromkeys(("os.listdir", "os.scandir"), on_listing),
    }

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in handlers and (tracker := current()):
            handlers[event](tracker, *arguments)

    sys.addaudithook(on_event)
    if probes:  # `os.path.exists` raises no audit event

        @around(os, "stat")
        def stat(original: Any, path: Any, **options: Any) -> Any:
            status = original(path, **options)
            if not S_ISDIR(status.st_mode) and (tracker := current()):  # `makedirs` looks at every output folder
                on_probe(tracker, path)
            return status

        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.add(os.stat)


def _hook_remote_files(current: Callable[[], FileTracker | None]) -> None:
    @around(AbstractBufferedFile, "__init__")
    def open_file(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if (tracker := current()) is None or tracker.ignores(url := url_of(self.fs, self.path)):
            return
        if "r" in self.mode:
            tracker.reading(url, lambda: stamp(self._details or {"size": self.size}))
            return
        file = weakref.ref(self)  # a file that nobody closes is uploaded by its destructor
        tracker.writing(
            url,
            tracker.owner_of_call(url) or Owner(Role.CUSTOM),
            lambda: _remote_stamp(self.fs, self.path),
            appending="a" in self.mode,
            is_closed=lambda: getattr(file(), "closed", True),
        )

    @around(AbstractBufferedFile, "flush")
    def flush(original: Any, self: Any, force: bool = False) -> None:
        tracker = current() if force and "r" not in self.mode else None
        if tracker is None or not tracker.knows(url := url_of(self.fs, self.path)):
            original(self, force)
            return
        tracker.save()  # for all the files that are open, so that a writer of many pays for one request
        original(self, force)
        tracker.committed(url, self.loc)


def _remote_stamp(fs: Any, path: str) -> str | None:
    # An exception through fsspec's `sync` would leave a reference cycle that holds the file being opened. The garbage
    # collector would then close it at any moment, also in the event loop, where its upload cannot run.
    if fs.async_impl:
        return cast(str | None, sync(fs.loop, _remote_stamp_async, fs, path))
    try:
        fs.invalidate_cache(path)
        return stamp(fs.info(path))
    except Exception as error:
        return None if isinstance(error, FileNotFoundError) else UNKNOWN_STAMP


async def _remote_stamp_async(fs: Any, path: str) -> str | None:
    try:
        if "s3" not in fs.protocol:
            fs.invalidate_cache(path)
            return stamp(await fs._info(path))
        bucket, key, _ = fs.split_path(path)  # `_info` would follow a miss with a listing
        head = await fs._call_s3("head_object", fs.kwargs, Bucket=bucket, Key=key, **fs.req_kw)
        return stamp({"size": head["ContentLength"], "ETag": head.get("ETag")})
    except Exception as error:
        return None if isinstance(error, FileNotFoundError) else UNKNOWN_STAMP


def _hook_remote_calls(cls: Any, current: Callable[[], FileTracker | None], *, probes: bool) -> None:
    """Hook the calls that need no file object. They run in the client's event loop, which must not be blocked."""

    def on_write(name: str, place: int, size_of: Callable[[tuple[Any, ...]], int | None]) -> None:
        @around(cls, name)
        async def write(original: Any, fs: Any, *args: Any, **kwargs: Any) -> Any:
            tracker = current() if len(args) >= 2 else None
            if tracker is None or tracker.ignores(url := url_of(fs, args[place])) or _is_folder(name, args[0]):
                return await original(fs, *args, **kwargs)
            before = None if tracker.knows(url) else await _remote_stamp_async(fs, args[place])
            await asyncio.to_thread(tracker.writing, url, Owner(Role.CUSTOM), lambda: before, is_closed=lambda: True)
            result = await original(fs, *args, **kwargs)
            tracker.committed(url, size_of(args))
            return result

    def on_paths(name: str, note: Callable[[FileTracker, str], None]) -> None:
        @around(cls, name)
        async def call(original: Any, fs: Any, *args: Any, **kwargs: Any) -> Any:
            result = await original(fs, *args, **kwargs)
            if args and (tracker := current()):
                for path in [args[0]] if isinstance(args[0], str) else args[0]:
                    note(tracker, url_of(fs, path))
            return result

    def on_listing(name: str) -> None:
        @around(cls, name)
        async def call(original: Any, fs: Any, *args: Any, **kwargs: Any) -> Any:
            found = await original(fs, *args, **kwargs)
            if args and (tracker := current()) and (listings := tracker.listings_of_step(url := url_of(fs, args[0]))):
                urls = (url_of(fs, each if isinstance(each, str) else each["name"]) for each in found)
                listings.listed(url, kwargs.get("prefix") or "", urls)
            return found

    def on_read(tracker: FileTracker, url: str) -> None:
        tracker.reading(url, lambda: "")

    writes: dict[str, tuple[int, Callable[[tuple[Any, ...]], int | None]]] = {
        "_pipe_file": (0, lambda args: len(args[1])),
        "_put_file": (1, lambda args: os.path.getsize(args[0])),
        "_cp_file": (1, lambda args: None),
    }
    notes = {
        **dict.fromkeys(("_rm_file", "_bulk_delete"), FileTracker.removing),
        **dict.fromkeys(("_cat_file", "_get_file"), on_read),
        **dict.fromkeys(("_info", "_exists", "_ls", "_find") if probes else (), FileTracker.probing),
    }
    for name in writes.keys() & vars(cls).keys():
        on_write(name, *writes[name])
    for name in (name for name in notes if hasattr(cls, name)):
        on_paths(name, notes[name])
    for name in {"_ls", "_find"} & vars(cls).keys():
        on_listing(name)


def _is_folder(call: str, source: Any) -> bool:
    return call == "_put_file" and os.path.isdir(source)
