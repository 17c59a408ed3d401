"""Finds what a command wrote to its private path, and reaches the stores of its input and output."""

import os
from collections.abc import Mapping
from typing import Any

from fsspec.core import url_to_fs

from rankmedic.storage.files import is_local, store_of

_clients: dict[str, Any] = {}


def file_system(url: str) -> Any:
    store = store_of(url)
    if store not in _clients:
        options = {} if is_local(url) else {"use_listings_cache": False}
        _clients[store] = url_to_fs(url, **options)[0]
    return _clients[store]


def files_beside(draft: str, url: str, elsewhere: str) -> dict[str, str]:
    """Return what the command wrote next to `{output}`, by its final URL.

    An index or a checksum is named after the output, and goes with it. Any other name may be the same in every rank, so
    that file goes `elsewhere`.
    """
    folder, own = os.path.split(draft)
    stem = own.partition(".")[0] or own
    found: dict[str, str] = {}
    for name in sorted(set(os.listdir(folder)) - {own}):
        target = url.rpartition("/")[0] if name.startswith((f"{stem}.", f"{stem}_", f"{stem}-")) else elsewhere
        found |= files_in(f"{folder}/{name}", f"{target}/{name}")
    return found


def files_in(draft: str, url: str) -> dict[str, str]:
    """Return each file that the command wrote, by its final URL. A disk keeps links, and a store gets their content."""
    if os.path.islink(draft) and is_local(url):
        leads_somewhere = os.path.exists(draft) or os.path.exists(
            os.path.join(os.path.dirname(url), os.readlink(draft))
        )
        return {url: draft} if leads_somewhere else {}
    if not os.path.isdir(draft):
        return {url: draft} if os.path.isfile(draft) else {}
    found = {}
    for top, folders, names in os.walk(draft, followlinks=not is_local(url)):
        # A link to a folder above it would be followed for ever.
        here = f"{os.path.realpath(top)}/"
        entries = [os.path.join(top, name) for name in (*names, *folders)]
        folders[:] = [name for name in folders if not here.startswith(f"{os.path.realpath(f'{top}/{name}')}/")]
        for path in entries:
            if os.path.isfile(path) or (is_local(url) and os.path.islink(path)):
                found[url + path.removeprefix(draft)] = path
    return found


def aim_links(files: Mapping[str, str], places: Mapping[str, str]) -> set[str]:
    """Make each link among the files lead where it does now, from its final place. Return the URLs of the links.

    `files` has the private path of each final URL, and `places` the final URL of each `{output}`.
    """
    links = {url: path for url, path in files.items() if is_local(url) and os.path.islink(path)}
    if not links:
        return set()
    finals = {_resolved(path): url for url, path in files.items()}
    finals |= {_resolved(draft): url for draft, url in places.items()}
    aims = {}
    for url, path in links.items():
        text = os.readlink(path)
        target = _resolved(os.path.join(os.path.dirname(path), text))
        final = _final_place(target, finals)
        if final and is_local(final):
            aim = final
        elif not final and not os.path.isabs(text) and os.path.exists(path):
            aim = target
        else:  # any other link is absolute, or was meant for the final place from the start
            continue
        if os.path.isabs(text):
            aims[path] = aim
        else:
            aims[path] = os.path.relpath(_resolved(aim), os.path.dirname(_resolved(url)))
    for path, aim in aims.items():
        os.unlink(path)
        os.symlink(aim, path)
    return set(links)


def _resolved(path: str) -> str:
    """Resolve the links in a path's folders, but not the path itself."""
    folder, name = os.path.split(path.rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _final_place(path: str, finals: Mapping[str, str]) -> str | None:
    above = path
    while above != "/" and above not in finals:
        above = os.path.dirname(above)
    return finals[above] + path.removeprefix(above) if above in finals else None
