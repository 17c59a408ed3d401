"""Stores a location so that it shows no secret and can still be recognised.

Redaction can turn two paths into the same text, and depends on the environment. So a location is known by the digest
of its real URL. A *sealed* URL is the URL itself if it holds no secret. Otherwise it is its redacted text, followed by
its own digest and those of the folders above it.
"""

import hashlib
from collections.abc import Iterator
from typing import cast

from rankmedic.model.locations import Redacted, Sealed
from rankmedic.model.receipts import Location
from rankmedic.text.redact import redact

SEPARATOR = "\0"  # no path holds it


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:20]


def redacted(url: str) -> Redacted:
    return cast(Redacted, redact(url))


def seal(url: str) -> Sealed:
    return _sealed(url, redact(url))


def locate(url: str) -> Location:
    folder, _, name = redact(url).rpartition("/")
    return Location(_sealed(url.rpartition("/")[0], folder), cast(Redacted, name), digest(url))


def sealed_url(file: Location) -> Sealed:
    text = str(shown(file))
    return cast(Sealed, text if digest(text) == file.key else SEPARATOR.join([text, file.key, *_digests(file.folder)]))


def _sealed(url: str, text: str) -> Sealed:
    return cast(Sealed, url if text == url else SEPARATOR.join([text, *enclosing_digests(url)]))


def unsealed(sealed: Sealed) -> str | None:
    """Return the real URL if it holds no secret. `FileLookup.real_url` can recover the others."""
    return None if SEPARATOR in (text := cast(str, sealed)) else text


def shown(sealed: Sealed | Location) -> Redacted:
    if isinstance(sealed, Location):
        return cast(Redacted, f"{shown(sealed.folder)}/{sealed.name}")
    return cast(Redacted, cast(str, sealed).partition(SEPARATOR)[0])


def identity(sealed: Sealed) -> str:
    """Return the digest of the real URL."""
    text, *digests = cast(str, sealed).split(SEPARATOR, 2)
    return digests[0] if digests else digest(text)


def lies_below(inner: Sealed, outer: Sealed) -> bool:
    """Say whether a location is this folder, or lies in it."""
    if (folder := unsealed(outer)) is not None and f"{shown(inner)}/".startswith(f"{folder}/"):
        return True
    return (folder is None or unsealed(inner) is None) and identity(outer) in _digests(inner)


def parent(sealed: Sealed) -> Sealed:
    text, *digests = cast(str, sealed).split(SEPARATOR)
    above = text.rpartition("/")[0]
    return cast(Sealed, SEPARATOR.join([above, *digests[1:]]) if digests[1:2] != [digest(above)] else above)


def digests_above(sealed: Sealed) -> list[str]:
    return _digests(sealed)[1:]


def depth(sealed: Sealed) -> int:
    return len(_digests(sealed))


def _digests(sealed: Sealed) -> list[str]:
    text, *digests = cast(str, sealed).split(SEPARATOR)
    return digests or list(enclosing_digests(text))


def enclosing_digests(url: str) -> Iterator[str]:
    """Yield the digests of a folder and of each folder above it."""
    while url.strip("/"):
        yield digest(url)
        url = url.rpartition("/")[0]
