"""Stores a location so that it shows no secret and can still be recognised.

Redaction can turn two paths into the same text, and depends on the environment. So a location is known by the digest
of its real URL. A *sealed* URL is the URL itself if it holds no secret, and otherwise its redacted text and its digest.
"""

import hashlib
from collections.abc import Iterator

from rankmedic.model.receipts import Location
from rankmedic.text.redact import redact

_SEPARATOR = "\0"  # no path holds it


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:20]


def seal(url: str) -> str:
    return _sealed(url, redact(url))


def locate(url: str) -> Location:
    folder, _, name = redact(url).rpartition("/")
    return Location(_sealed(url.rpartition("/")[0], folder), name, digest(url))


def sealed_url(file: Location) -> str:
    text = shown(file)
    return text if digest(text) == file.key else f"{text}{_SEPARATOR}{file.key}"


def _sealed(url: str, redacted: str) -> str:
    return url if redacted == url else f"{redacted}{_SEPARATOR}{digest(url)}"


def is_masked(sealed: str) -> bool:
    return _SEPARATOR in sealed


def shown(sealed: str | Location) -> str:
    """Return the text for a person to read."""
    return f"{shown(sealed.folder)}/{sealed.name}" if isinstance(sealed, Location) else sealed.partition(_SEPARATOR)[0]


def identity(sealed: str) -> str:
    """Return the digest of the real URL."""
    return sealed.partition(_SEPARATOR)[2] or digest(sealed)


def enclosing_digests(url: str) -> Iterator[str]:
    """Yield the digests of a folder and of each folder above it."""
    while url.strip("/"):
        yield digest(url)
        url = url.rpartition("/")[0]
