"""S3 settings that were given by a block or a connection, and how they reach the steps."""

import json
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from rankmedic.text.secrets import remember_secrets

_overridden: list[Mapping[str, str | None]] = []


@dataclass(frozen=True, kw_only=True)
class S3Access:
    endpoint_url: str | None = None
    region: str | None = None
    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    profile: str | None = None
    role_arn: str | None = None
    role_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    sts_endpoint_url: str | None = None
    identity_token_file: str | None = None
    """With it, the role is assumed as a web identity."""
    verify: bool | str = True
    """False accepts any certificate, and a path names the authorities to trust."""

    def __post_init__(self) -> None:
        remember_secrets([self.secret_access_key, self.session_token])

    @property
    def is_aws(self) -> bool:
        host = urlsplit(self.endpoint_url).hostname if self.endpoint_url else None
        return host is None or host.endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws"))

    def storage_options(self) -> dict[str, Any]:
        client = {"region_name": self.region, "verify": None if self.verify is True else self.verify}
        options = {
            "endpoint_url": self.endpoint_url,
            "key": self.access_key_id,
            "secret": self.secret_access_key,
            "token": self.session_token,
            "profile": self.profile,
            "client_kwargs": {name: value for name, value in client.items() if value not in (None, "")},
        }
        return {name: value for name, value in options.items() if value}

    def environment(self) -> dict[str, str | None]:
        """The user's steps make their own clients, which only the environment reaches. None means unset."""
        variables: dict[str, str | None] = {}
        if self.endpoint_url:
            variables["AWS_ENDPOINT_URL_S3"] = self.endpoint_url
        if not self.is_aws:  # more tools know this one, but it counts for every service
            variables["AWS_ENDPOINT_URL"] = self.endpoint_url
        if isinstance(self.verify, str):
            variables["AWS_CA_BUNDLE"] = self.verify
        elif not self.verify:  # botocore has no variable for it
            variables["FSSPEC_S3"] = json.dumps({"client_kwargs": {"verify": False}})
        if self.region:
            variables |= {"AWS_REGION": self.region, "AWS_DEFAULT_REGION": self.region}
        if self.access_key_id or self.profile:
            variables |= {
                "AWS_ACCESS_KEY_ID": self.access_key_id or None,
                "AWS_SECRET_ACCESS_KEY": self.secret_access_key or None,
                "AWS_SESSION_TOKEN": self.session_token or None,
                "AWS_SECURITY_TOKEN": None,
                # botocore would take these before a profile.
                **dict.fromkeys(("AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE")),
            }
        # Keys alone leave the user's profile in force, for its endpoint and its region.
        if self.profile and not self.session_token:
            variables |= {"AWS_PROFILE": self.profile, "AWS_DEFAULT_PROFILE": None}
        return variables


@contextmanager
def environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Sets the variables for this process and its children, and puts the old values back."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in variables}
    _overridden.append(before)
    apply(variables)
    try:
        yield
    finally:
        apply(before)
        _overridden.remove(before)


def outer_environment() -> dict[str, str]:
    """Return the environment as it was before any storage settings were put in force."""
    return {
        name: value for name, value in ChainMap[str, Any](*map(dict, _overridden), dict(os.environ)).items() if value
    }


def variables_in_force() -> dict[str, str | None]:
    """Return what `--env` and storage settings have set or unset, for a process that did not inherit it."""
    return {name: os.environ.get(name) for before in _overridden for name in before}
