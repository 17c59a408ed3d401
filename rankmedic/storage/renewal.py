"""Keeps temporary S3 credentials fresh, for the supervisor and for every client that its ranks make.

botocore renews only what it fetched itself. So it gets a profile whose `credential_process` reads a file that the
supervisor rewrites. The file is in the home folder, which Slurm's nodes share, and keeps its name from one supervisor
to the next, for the jobs that are adopted.
"""

import hashlib
import json
import logging
import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

from fsspec import AbstractFileSystem

from rankmedic.errors import RankmedicError, describe
from rankmedic.storage.access import S3Access, environment
from rankmedic.storage.folder import Folder

RENEW_SECONDS = 120.0
CLIENT_SECONDS = 60.0
"""How long a client uses what it has read."""
_ADVISORY_SECONDS = 15 * 60
"""botocore asks again once credentials have less than this left."""

_READ = (
    "import datetime as d, json, sys; keys = json.load(open(sys.argv[1])); "
    "end = d.datetime.now(d.timezone.utc) + d.timedelta(seconds=float(sys.argv[2])); "
    "print(json.dumps(dict(keys, Version=1, Expiration=end.isoformat())))"
)

log = logging.getLogger(__name__)


def with_role_assumed(access: S3Access) -> S3Access:
    if not access.role_arn:
        return access
    from botocore.session import Session

    try:
        sts = Session(profile=access.profile).create_client(
            "sts",
            region_name=access.region or "us-east-1",
            endpoint_url=access.endpoint_url,  # a store other than AWS is its own token service
            aws_access_key_id=access.access_key_id,
            aws_secret_access_key=access.secret_access_key,
            aws_session_token=access.session_token,
        )
        keys = sts.assume_role(**{"RoleArn": access.role_arn, "RoleSessionName": "rankmedic", **access.role_options})
    except Exception as error:
        raise RankmedicError(f"cannot assume the role {access.role_arn}: {describe(error)}") from None
    key, secret, token = (keys["Credentials"][name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"))
    return replace(
        access, access_key_id=key, secret_access_key=secret, session_token=token, profile=None, role_arn=None
    )


@contextmanager
def s3_credentials(name: str, fetch: Callable[[], S3Access]) -> Iterator[Callable[[], Mapping[str, str | None]]]:
    """Inside, new S3 clients use these settings. Yields a function that gives them, as of now, as variables."""
    access = fetch()
    if not access.session_token:
        with environment(access.environment()):
            yield access.environment
        return
    identity = json.dumps([name, access.endpoint_url, os.environ.get("PREFECT_API_URL")])
    home = Path.home() / ".cache/rankmedic/credentials" / hashlib.sha256(identity.encode()).hexdigest()[:16]
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder, over = Folder.open(str(home)), threading.Event()

    def store() -> None:
        keys = {"AccessKeyId": access.access_key_id, "SecretAccessKey": access.secret_access_key}
        folder.write("keys.json", json.dumps(keys | {"SessionToken": access.session_token}).encode())

    def renew() -> None:
        nonlocal access
        while not over.wait(RENEW_SECONDS):
            try:
                access = fetch()
                store()
            except RankmedicError as error:
                log.warning("The S3 credentials were not renewed this time: %s", error)

    store()
    words = [sys.executable, "-IS", "-c", _READ, str(home / "keys.json"), str(_ADVISORY_SECONDS + CLIENT_SECONDS)]
    folder.write("credentials", f"[rankmedic]\ncredential_process = {shlex.join(words)}\n".encode())
    profile = replace(access, access_key_id=None, secret_access_key=None, session_token=None, profile="rankmedic")
    threading.Thread(target=copy_context().run, args=(renew,), name="rankmedic-credentials", daemon=True).start()
    try:
        with environment(profile.environment() | {"AWS_SHARED_CREDENTIALS_FILE": str(home / "credentials")}):
            yield lambda: access.environment()
    finally:
        over.set()


def forget_clients() -> None:
    """Empty fsspec's caches, since each client keeps the credentials of the environment that it was made in."""
    classes = [AbstractFileSystem]
    for cls in classes:
        classes += cls.__subclasses__()
        cls.clear_instance_cache()
