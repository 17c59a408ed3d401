"""S3 settings that were given by a block or a connection, and how they reach the steps."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rankmedic.text.secrets import remember_secrets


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

    def __post_init__(self) -> None:
        remember_secrets([self.secret_access_key, self.session_token])

    def storage_options(self) -> dict[str, Any]:
        options = {
            "endpoint_url": self.endpoint_url,
            "key": self.access_key_id,
            "secret": self.secret_access_key,
            "token": self.session_token,
            "profile": self.profile,
            "client_kwargs": {"region_name": self.region} if self.region else None,
        }
        return {name: value for name, value in options.items() if value}

    def environment(self) -> dict[str, str | None]:
        """The user's steps make their own clients, which only the environment reaches. None means unset."""
        variables: dict[str, str | None] = {}
        if self.endpoint_url:
            variables |= {"AWS_ENDPOINT_URL": self.endpoint_url, "AWS_ENDPOINT_URL_S3": None}
        if self.region:
            variables |= {"AWS_REGION": self.region, "AWS_DEFAULT_REGION": self.region}
        if self.access_key_id or self.profile:
            variables |= {
                "AWS_ACCESS_KEY_ID": self.access_key_id or None,
                "AWS_SECRET_ACCESS_KEY": self.secret_access_key or None,
                "AWS_SESSION_TOKEN": self.session_token or None,
                "AWS_SECURITY_TOKEN": None,
                "AWS_PROFILE": self.profile or None,
            }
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
    apply(variables)
    try:
        yield
    finally:
        apply(before)
