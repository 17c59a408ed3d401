"""Files that no reader of their folder sees until they are published. Ranks use this, so it needs only fsspec."""

import errno
import io
import os
import shutil
import stat
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fsspec.implementations.local import LocalFileOpener, LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from rankmedic.storage.files import local_stamp, stamp, url_of


class Draft(ABC):
    def __init__(self, fs: Any, path: str) -> None:
        self.fs, self.path, self.url = fs, path, url_of(fs, path)

    @property
    @abstractmethod
    def is_closed(self) -> bool: ...

    @property
    @abstractmethod
    def stamp(self) -> str:
        """What is known beforehand of the published file."""

    @abstractmethod
    def open(self, mode: str) -> Any:
        """Return the binary file to write to."""

    @abstractmethod
    def publish(self) -> str:
        """Make all of the file appear at once, and return its stamp."""

    def discard(self) -> None:  # noqa: B027 - a draft on a disk goes with its folder
        """Free what storage holds of a draft that will not be published."""


class DiskDraft(Draft):
    """A local file that is renamed into place, or uploaded to a store that cannot hold an upload back."""

    def __init__(self, fs: Any, path: str, local: str) -> None:
        super().__init__(fs, path)
        self.local = local
        self._file: Any = None

    @property
    def is_closed(self) -> bool:
        return self._file is None or bool(self._file.closed)

    @property
    def is_renamed(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def stamp(self) -> str:
        return local_stamp(self.local) or "" if self.is_renamed else f"{os.path.getsize(self.local)}:"

    def open(self, mode: str) -> Any:
        opener = LocalFileOpener(self.local, mode, fs=self.fs)
        self._file = opener.f
        if self.is_renamed:
            opener.path = opener.f.raw.name = self.path  # gzip puts the name into the file
        return opener

    def publish(self) -> str:
        if not self.is_renamed:
            self.fs.put_file(self.local, self.path)
            os.unlink(self.local)
            self.fs.invalidate_cache()
            return stamp(self.fs.info(self.path))
        final = os.path.realpath(self.path) if self._file else self.path  # `open` writes through a link
        if not os.path.lexists(self.local) and (there := local_stamp(final)):  # it went with its folder
            return there
        os.makedirs(os.path.dirname(final), exist_ok=True)
        if self._file:
            _inherit_access(self.local, final)
        try:
            os.replace(self.local, final)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _copy_into_place(self.local, final)
        return local_stamp(final) or ""


def _inherit_access(draft: str, final: str) -> None:
    """Give the draft the group and the mode that a file written in place would have."""
    with suppress(OSError):
        if (folder := os.stat(os.path.dirname(final))).st_mode & stat.S_ISGID:
            os.chown(draft, -1, folder.st_gid)
    with suppress(OSError):
        shutil.copymode(final, draft)


def _copy_into_place(draft: str, final: str) -> None:
    beside = os.path.join(os.path.dirname(final), f".{uuid.uuid4().hex}.tmp")
    try:
        shutil.copy2(draft, beside)
        os.replace(beside, final)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(beside)


class S3Draft(Draft):
    """A multipart upload that is completed only on publishing. A small file waits in memory, and takes one request."""

    def __init__(
        self, fs: Any, path: str, may_hold: Callable[[int], bool], on_upload: Callable[[str], None], **options: Any
    ) -> None:
        """`may_hold` grants memory for so many bytes, and `on_upload` is told the id of the upload."""
        super().__init__(fs, path)
        self._may_hold, self._on_upload = may_hold, on_upload
        self.part_size: int = options.pop("block_size", None) or fs.default_block_size
        bucket, key, _ = fs.split_path(path)
        self._request = {"Bucket": bucket, "Key": key, **fs.req_kw}
        self._options = options | options.get("s3_additional_kwargs", {})
        self._upload: str | None = None
        self._parts: list[dict[str, Any]] = []
        self._held, self._size, self._is_whole = b"", 0, False
        self._file: Callable[[], Any] = lambda: None

    @property
    def is_closed(self) -> bool:
        return bool(getattr(self._file(), "closed", True))

    @property
    def stamp(self) -> str:
        return f"{self._size}:"

    def open(self, mode: str) -> Any:
        self._file = weakref.ref(file := _S3DraftFile(self))  # under gzip, only its destructor closes it
        return file

    def add(self, data: bytes, *, is_last: bool) -> None:
        if is_last and not self._upload and (not data or self._may_hold(len(data))):
            self._held = data
        elif data:
            if not self._upload:
                self._upload = self._call("create_multipart_upload")["UploadId"]
                self._on_upload(str(self._upload))
            number = len(self._parts) + 1
            answer = self._call("upload_part", UploadId=self._upload, PartNumber=number, Body=data)
            self._parts.append({"PartNumber": number, **{k: answer[k] for k in {"ETag", "ChecksumSHA256"} & {*answer}}})
        self._size, self._is_whole = self._size + len(data), is_last

    def publish(self) -> str:
        if not self._is_whole:
            raise OSError(errno.EIO, f"{self.url} could not be uploaded to its end")
        if self._upload:
            parts = {"Parts": self._parts}
            answer = self._call("complete_multipart_upload", UploadId=self._upload, MultipartUpload=parts)
        else:
            answer = self._call("put_object", Body=self._held)
        self._upload, self._held = None, b""
        self.fs.invalidate_cache(self.path)
        return stamp({"size": self._size, "ETag": answer.get("ETag")})

    def discard(self) -> None:
        if file := self._file():
            file.closed = True
        if upload := self._upload:
            self._upload = None
            abort_upload(self.fs, self.path, upload)

    def _call(self, method: str, **request: Any) -> Any:
        return self.fs.call_s3(method, self._options, **self._request, **request)


class _S3DraftFile(AbstractBufferedFile):  # type: ignore[misc]
    buffer: io.BytesIO

    def __init__(self, draft: S3Draft) -> None:
        self._draft = draft
        super().__init__(draft.fs, draft.path, "wb", draft.part_size)

    def _upload_chunk(self, final: bool = False) -> bool:
        self.buffer.seek(0)
        # Cloudflare R2 wants every part but the last to have the same size.
        while len(data := self.buffer.read(self.blocksize)) == self.blocksize:
            self._draft.add(data, is_last=False)
        self.buffer = io.BytesIO()
        if final:
            self._draft.add(data, is_last=True)
        else:
            self.buffer.write(data)
        return False


def abort_upload(fs: Any, path: str, upload: str) -> None:
    bucket, key, _ = fs.split_path(path)
    with suppress(FileNotFoundError):  # it was completed or aborted already
        fs.call_s3("abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload, **fs.req_kw)
