"""Lists a folder file by file. fsspec's own listings hold every entry at once, at over 500 bytes each."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fsspec.implementations.local import LocalFileSystem

Entry = tuple[str, dict[str, Any]]
"""A file's path from the listed folder, and its fsspec `info`."""


def scan(fs: Any, path: str, recursive: bool) -> Iterator[Entry]:
    """Yield the files of a folder, in any order. A missing folder is empty."""
    lister = _on_disk if isinstance(fs, LocalFileSystem) else _on_s3 if "s3" in fs.protocol else _elsewhere
    prefix = f"{path.rstrip('/')}/"
    return ((info["name"].removeprefix(prefix), info) for info in lister(fs, path, recursive))


def s3_code(error: BaseException) -> str:
    """Return S3's own name for the error that s3fs translated, if it was one."""
    response = getattr(error.__cause__, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def _on_disk(fs: Any, path: str, recursive: bool) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_dir():
                with suppress(FileNotFoundError):  # it was renamed meanwhile, or is a link to nothing
                    status = entry.stat()
                    yield {
                        "name": entry.path,
                        "size": status.st_size,
                        "mtime": status.st_mtime,
                        "ctime": status.st_ctime,
                    }
            elif recursive and not entry.is_symlink():
                with suppress(PermissionError):  # such as `lost+found`
                    yield from _on_disk(fs, entry.path, recursive)


def _on_s3(fs: Any, path: str, recursive: bool) -> Iterator[dict[str, Any]]:
    bucket, key, _ = fs.split_path(path)
    request = {"Bucket": bucket, "Prefix": key and f"{key}/", **fs.req_kw, **({} if recursive else {"Delimiter": "/"})}
    while True:
        page = fs.call_s3("list_objects_v2", **request)
        for each in page.get("Contents", ()):
            if not each["Key"].endswith("/"):  # some tools mark a folder with such a key
                yield {**each, "name": f"{bucket}/{each['Key']}", "size": each["Size"]}
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _elsewhere(fs: Any, path: str, recursive: bool) -> Iterator[dict[str, Any]]:
    fs.invalidate_cache()
    with suppress(FileNotFoundError, NotADirectoryError):
        found = fs.find(path, detail=True).values() if recursive else fs.ls(path, detail=True)
        yield from (info for info in found if info["type"] != "directory" and info["name"].rstrip("/") != path)
