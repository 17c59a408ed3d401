"""Finds what a command wrote to its private path, and reaches the stores of its input and output."""

import os
from typing import Any

from fsspec.core import url_to_fs

from rankmedic.storage.files import is_local, store_of

_clients: dict[str, Any] = {}


def file_system(url: str) -> Any:
    if (store := store_of(url)) not in _clients:
        _clients[store] = url_to_fs(url, **{} if is_local(url) else {"use_listings_cache": False})[0]
    return _clients[store]


def files_beside(draft: str, url: str, elsewhere: str) -> dict[str, str]:
    """Return what the command wrote next to `{output}`, by its final URL.

    An index or a checksum is named after the output, and goes with it. Any other name may be the same in every rank, so
    that file goes `elsewhere`.
    """
    folder, own = os.path.split(draft)
    stem, found = own.partition(".")[0] or own, dict[str, str]()
    for name in sorted(set(os.listdir(folder)) - {own}):
        target = url.rpartition("/")[0] if name.startswith((f"{stem}.", f"{stem}_", f"{stem}-")) else elsewhere
        found |= files_in(f"{folder}/{name}", f"{target}/{name}")
    return found


def files_in(draft: str, url: str) -> dict[str, str]:
    """Return each file that the command wrote, by its final URL."""
    if not os.path.isdir(draft):
        return {url: draft} if os.path.isfile(draft) else {}
    paths = (os.path.join(top, name) for top, _, names in os.walk(draft) for name in names)
    return {url + path.removeprefix(draft): path for path in paths if os.path.isfile(path)}  # not a broken link
