"""Files that no reader of their folder sees until they are published. Ranks use this, so it needs only fsspec."""

import errno
import filecmp
import os
import shutil
import stat
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import Any

from fsspec.implementations.local import LocalFileOpener, LocalFileSystem

from rankmedic.storage.files import local_stamp, stamp_of, url_of


class DraftVanished(Exception):
    """Something has removed a file that the attempt wrote, before the attempt could commit it."""


class NameTaken(Exception):
    """A file has appeared or changed under a draft's final name since the draft last looked there."""


class Draft(ABC):
    def __init__(self, fs: Any, path: str) -> None:
        self.fs, self.path, self.url = fs, path, url_of(fs, path)
        self.replaces: str | None = None
        """The stamp of the file that `look` last found under the final name."""

    def look(self) -> None:
        self.replaces = stamp_of(self.fs, self.url)

    @property
    @abstractmethod
    def is_closed(self) -> bool: ...

    @property
    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def expected_stamp(self) -> str:
        """Return what is known beforehand of the published file."""

    @abstractmethod
    def open(self, mode: str) -> Any:
        """Return the binary file to write to."""

    @abstractmethod
    def publish(self) -> str:
        """Put the file into place, and return its stamp. Raise `NameTaken` if that would replace an unknown file."""

    def discard(self) -> None:  # noqa: B027 - a draft on a disk goes with its folder
        """Free what storage holds of a draft that will not be published."""


class _DraftFile(LocalFileOpener):  # type: ignore[misc]
    """Notes whether its writer asks where it is, as one does that hands the path to a native library."""

    was_located = False

    @property
    def name(self) -> str:
        self.was_located = True
        return str(vars(self)["path"])

    @property
    def path(self) -> str:
        return self.name

    @path.setter
    def path(self, path: str) -> None:
        self.__dict__["path"] = path


class DiskDraft(Draft):
    """A local file that is moved into place, or uploaded to a store that cannot hold an upload back."""

    def __init__(self, fs: Any, path: str, local: str) -> None:
        super().__init__(fs, path)
        self.local, self.stays_local = local, isinstance(fs, LocalFileSystem)
        self.has_moved = False
        """It went into place together with its folder."""
        self._file: Any = None
        self._state: dict[str, Any] = {}
        """The attributes of the writer's file. Holding the file itself would keep its destructor from closing it."""

    @property
    def is_closed(self) -> bool:
        return self._file is None or bool(self._file.closed)

    @property
    def is_empty(self) -> bool:
        return not os.path.islink(self.local) and os.path.getsize(self.local) == 0

    @property
    def was_located(self) -> bool:
        """Say whether its writer has asked for its path, and so may yet work on it there."""
        return bool(self._state.get("was_located"))

    def forget_location(self) -> None:
        self._state["was_located"] = False

    def expected_stamp(self) -> str:
        self._refuse_if_gone()
        if not self.stays_local:
            return f"{os.path.getsize(self.local)}:"
        # A file that is still open may grow, and one that is copied may be cut short.
        is_final = self.is_closed and can_rename(self.local, self._final)
        return local_stamp(self.local) or "" if is_final else ""

    def open(self, mode: str) -> Any:
        opener: Any = _DraftFile(self.local, mode, fs=self.fs)
        self._file, self._state = opener.f, opener.__dict__
        return opener

    def publish(self) -> str:
        if self.has_moved:
            return local_stamp(self.path) or ""
        self._refuse_if_gone()
        if not self.stays_local:
            return self._upload()
        final = self._final
        if self.is_closed and _has_same_bytes(self.local, final):
            os.unlink(self.local)  # the older file keeps its time, by which later stages know it
        elif local_stamp(final) not in (None, self.replaces):
            raise NameTaken
        else:
            os.makedirs(os.path.dirname(final), exist_ok=True)
            if self._file:
                _inherit_access(self.local, final)
            move_into_place(self.local, final)
        return local_stamp(final) or ""

    def _refuse_if_gone(self) -> None:
        if not os.path.lexists(self.local):
            raise DraftVanished(f"the draft of {self.url} was removed before its commit. It was at {self.local}")

    @cached_property
    def _final(self) -> str:
        return os.path.realpath(self.path) if self._file else self.path  # `open` writes through a link

    def _upload(self) -> str:
        if stamp_of(self.fs, self.url) not in (None, self.replaces):
            raise NameTaken
        self.fs.put_file(self.local, self.path)
        os.unlink(self.local)
        return stamp_of(self.fs, self.url) or ""


def can_rename(source: str, target: str) -> bool:
    """Say whether a file can be renamed from one place to the other. Neither has to exist yet."""
    one, other = nearest_folder(source), nearest_folder(target)
    missing = os.urandom(8).hex()
    try:
        os.rename(f"{one}/{missing}", f"{other}/{missing}")
    except OSError as error:
        # Linux compares the mounts before it looks for the file. A bind mount has the device of its source.
        return error.errno != errno.EXDEV and os.stat(one).st_dev == os.stat(other).st_dev
    return True


def nearest_folder(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def move_into_place(draft: str, final: str) -> None:
    try:
        os.replace(draft, final)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    if os.path.islink(draft):
        _remove(final)
        os.symlink(os.readlink(draft), final)
    else:
        _copy_into_place(draft, final)
        _redirect_open_files(draft, final)
    os.unlink(draft)


def _copy_into_place(draft: str, final: str) -> None:
    """Copy to a file without a name, which no reader sees and no kill leaves behind, and then name it."""
    try:
        unnamed = os.open(os.path.dirname(final), os.O_TMPFILE | os.O_WRONLY, 0o600)
    except OSError:  # the file system has none, so the file grows in place. The attempt's receipt already names it
        _remove(final)
        _copy(draft, final)
        return
    try:
        _copy(draft, path := f"/proc/self/fd/{unnamed}")
        _remove(final)
        os.link(path, final, src_dir_fd=unnamed)  # only with a descriptor does Python ask Linux to follow the link
    finally:
        os.close(unnamed)


def _copy(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    with suppress(OSError):  # a mounted bucket has neither modes nor times to set
        shutil.copystat(source, target)


def _redirect_open_files(draft: str, final: str) -> None:
    """Whoever still has the draft open must go on in its copy, as after a rename."""
    original = os.stat(draft)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), original):
                copy = os.open(final, os.O_RDWR)
                os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(copy, descriptor, inheritable=False)
                os.close(copy)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _has_same_bytes(draft: str, final: str) -> bool:
    if os.path.islink(draft) or os.path.islink(final) or not os.path.isfile(final):
        return False
    filecmp.clear_cache()
    return os.access(draft, os.X_OK) == os.access(final, os.X_OK) and filecmp.cmp(draft, final, shallow=False)


def _inherit_access(draft: str, final: str) -> None:
    """Give the draft the group and the mode that a file written in place would have."""
    with suppress(OSError):
        if (folder := os.stat(os.path.dirname(final))).st_mode & stat.S_ISGID:
            os.chown(draft, -1, folder.st_gid)
    with suppress(OSError):
        shutil.copymode(final, draft)
