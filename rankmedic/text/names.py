"""The name by which a pin knows a line of a list, or a path of a reader's `paths_file`.

A line may hold a secret, so its name is then sealed. A signed URL keeps its name when its signature is renewed.
"""

import re
from collections.abc import Collection
from functools import cached_property
from typing import cast

from rankmedic.model.locations import Redacted, Sealed
from rankmedic.text.redact import redact
from rankmedic.text.sealing import SEPARATOR, digest, seal

_SIGNING = {
    "x-amz-signature": r"x-amz-(?:algorithm|credential|date|expires|signedheaders|signature|security-token)",
    "x-goog-signature": r"x-goog-(?:algorithm|credential|date|expires|signedheaders|signature)",
    "signature": r"signature|expires|awsaccesskeyid|googleaccessid|x-amz-security-token|policy|key-pair-id",
    "sig": r"sig|s[vstepri]|spr|sip|srt|sdd|ses|sk(?:oid|tid|[tesv])|s[au]oid|scid",
}
"""By the parameter that holds the signature, all that S3, Google, CloudFront and Azure add to sign a URL."""


def unsigned(line: str) -> str:
    path, _, query = line.partition("?")
    if "=" not in query:
        return line
    parameters = [(each.partition("=")[0].lower(), each) for each in query.split("&")]
    signing = next((_SIGNING[name] for name, _ in parameters if name in _SIGNING), None)
    if signing is None:
        return line
    kept = "&".join(each for name, each in parameters if not re.fullmatch(signing, name))
    return f"{path}?{kept}" if kept else path


def name_of(line: str) -> str:
    if redact(line) == line:
        return line
    return f"{redact(unsigned(line))}{SEPARATOR}{digest(unsigned(line))}"


def is_sealed(name: str) -> bool:
    return SEPARATOR in name


def shown_name(name: str) -> Redacted:
    return cast(Redacted, name.partition(SEPARATOR)[0])


def sealed_name(folder_url: str, name: str) -> Sealed:
    """Return the location of an input, for a manifest. A line of a command's list has no folder."""
    text = f"{folder_url}/{name}".rstrip("/") if folder_url else name
    return cast(Sealed, redact(text)) if is_sealed(name) else seal(text)


def identity_of(name: str) -> str:
    """Return what is the same for one input in every process, whichever secrets that process knows."""
    return name.split(SEPARATOR)[1] if is_sealed(name) else digest(name)


class KnownNames:
    """Finds the name that a pin already has for a line."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def find(self, line: str) -> str | None:
        if line in self._names:
            return line
        return self._sealed.get(digest(unsigned(line))) or self._sealed.get(digest(line)) if self._sealed else None

    @cached_property
    def _sealed(self) -> dict[str, str]:
        return {identity_of(name): name for name in self._names if is_sealed(name)}
