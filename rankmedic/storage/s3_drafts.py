"""Drafts on S3. Ranks use this, so it needs only fsspec."""

import errno
import hashlib
import io
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fsspec.spec import AbstractBufferedFile

from rankmedic.storage.drafts import Draft, NameTaken
from rankmedic.storage.files import stamp

_UNSUPPORTED = (errno.ENOSYS, errno.EINVAL)
"""What s3fs makes of a store's answer that it has no conditional writes."""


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
        of_store = fs.s3_additional_kwargs
        if acl := options.get("acl") or of_store.get("ACL") or of_store.get("acl"):  # in s3fs's own order
            self._options["ACL"] = acl
        self._upload: str | None = None
        self._parts: list[dict[str, Any]] = []
        self._held, self._size, self._is_whole = b"", 0, False
        self._file: Callable[[], Any] = lambda: None
        self._may_look = True
        """Credentials may allow writing and not reading."""

    @property
    def is_closed(self) -> bool:
        return bool(getattr(self._file(), "closed", True))

    @property
    def is_empty(self) -> bool:
        return self._size == 0

    def look(self) -> None:
        try:
            answer = self._call("head_object")
            self.replaces = stamp({"size": answer["ContentLength"], "ETag": answer.get("ETag")})
        except (FileNotFoundError, PermissionError) as error:
            self.replaces, self._may_look = None, isinstance(error, FileNotFoundError)
            traceback.clear_frames(error.__traceback__)  # or a cycle would keep the steps' open files alive

    def expected_stamp(self) -> str:
        """An older file with the same bytes must not pass for this one, so then only the size is given."""
        return f"{self._size}:" if self._own_stamp() == self.replaces else self._own_stamp()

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
            self._parts.append({"PartNumber": number, "ETag": answer["ETag"], **self._checksum_in(answer)})
        self._size, self._is_whole = self._size + len(data), is_last

    def publish(self) -> str:
        if not self._is_whole:
            raise OSError(errno.EIO, f"{self.url} could not be uploaded to its end")
        try:
            answer = self._complete(self._condition())
        except OSError as error:
            # Stores report a lost race in different ways (MinIO as errno 22), so look.
            before = self.replaces
            self.look()
            if self.replaces == before and error.errno not in _UNSUPPORTED:
                raise
            if self.replaces not in (None, before, self._own_stamp()):
                self.replaces = before
                raise NameTaken from None
            if self.replaces == self._own_stamp() != before:  # as when the client has repeated its request
                self.discard()
                return self._own_stamp()
            answer = self._complete({})
        self._upload, self._held = None, b""
        self.fs.invalidate_cache(self.path)
        return stamp({"size": self._size, "ETag": answer.get("ETag")})

    def discard(self) -> None:
        if file := self._file():
            file.closed = True
        if upload := self._upload:
            self._upload = None
            abort_upload(self.fs, self.path, upload)

    def _checksum_in(self, answer: dict[str, Any]) -> dict[str, str]:
        """An upload that was begun with a checksum algorithm can be completed only with each part's checksum."""
        algorithm = (self.fs.s3_additional_kwargs | self._options).get("ChecksumAlgorithm", "SHA256")
        name = f"Checksum{algorithm.upper()}"
        return {name: answer[name]} if name in answer else {}

    def _own_stamp(self) -> str:
        """Work out the ETag as S3 does, unless the bucket encrypts with a managed key."""
        if not self._upload:
            return f"{self._size}:{hashlib.md5(self._held, usedforsecurity=False).hexdigest()}"
        try:
            digests = b"".join(bytes.fromhex(part["ETag"].strip('"')) for part in self._parts)
        except ValueError:
            return f"{self._size}:"
        return f"{self._size}:{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(self._parts)}"

    def _condition(self) -> dict[str, str]:
        if not self._may_look:
            return {}
        return {"IfMatch": f'"{self.replaces.partition(":")[2]}"'} if self.replaces else {"IfNoneMatch": "*"}

    def _complete(self, condition: dict[str, str]) -> Any:
        if self._upload:
            parts = {"Parts": self._parts}
            return self._call("complete_multipart_upload", condition, UploadId=self._upload, MultipartUpload=parts)
        return self._call("put_object", condition, Body=self._held)

    def _call(self, method: str, *optional: dict[str, str], **request: Any) -> Any:
        """s3fs leaves out those of the `optional` parameters that this method, or this botocore, does not have."""
        return self.fs.call_s3(method, self._options, *optional, **self._request, **request)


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
