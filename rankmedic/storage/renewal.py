"""Keeps temporary S3 credentials fresh, for the supervisor and for every client that its ranks make.

botocore renews only what it fetched itself. So it gets a profile whose `credential_process` reads a file that the
supervisor rewrites. The file is in the home folder, which Slurm's nodes share, and keeps its name from one supervisor
to the next, for the jobs that are adopted.
"""

import fcntl
import hashlib
import json
import logging
import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from fsspec import AbstractFileSystem, config

from rankmedic.errors import RankmedicError
from rankmedic.storage.access import S3Access, environment, outer_environment
from rankmedic.storage.folder import Folder

RENEW_SECONDS = 120.0
CLIENT_SECONDS = 60.0
"""How long a client uses what it has read."""
_ADVISORY_SECONDS = 15 * 60
"""botocore asks again once credentials have less than this left."""

_LOCK = "lock"
_OF_CREDENTIALS = ("aws_", "credential_", "login_", "role_", "source_profile", "sso_", "web_identity_")
_READ = (
    "import datetime as d, json, sys; keys = json.load(open(sys.argv[1])); "
    "end = d.datetime.now(d.timezone.utc) + d.timedelta(seconds=float(sys.argv[2])); "
    "print(json.dumps(dict(keys, Version=1, Expiration=end.isoformat())))"
)

log = logging.getLogger(__name__)


@contextmanager
def s3_credentials(
    name: str, fetch: Callable[[], S3Access], jobs_go_on: Callable[[], bool] = bool
) -> Iterator[Callable[[], Mapping[str, str | None]]]:
    """Inside, new S3 clients use these settings. Yields a function that gives them, as of now, as variables.

    The files are deleted in the end, unless `jobs_go_on` says that a scheduler's jobs still read them.
    """
    access = fetch()
    if not access.session_token:
        with _in_force(access.environment()):
            yield access.environment
        return
    identity = json.dumps(
        [name, access.endpoint_url, os.environ.get("PREFECT_API_URL"), *filter(None, [os.environ.get("AWS_PROFILE")])]
    )
    home = Path.home() / ".cache/rankmedic/credentials" / hashlib.sha256(identity.encode()).hexdigest()[:16]
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder, over, storing = Folder.open(str(home)), threading.Event(), threading.Lock()

    def store() -> None:
        keys = {"AccessKeyId": access.access_key_id, "SecretAccessKey": access.secret_access_key}
        with storing:
            if not over.is_set():
                folder.write("keys.json", json.dumps(keys | {"SessionToken": access.session_token}).encode())

    def renew() -> None:
        nonlocal access
        while not over.wait(RENEW_SECONDS):
            try:
                access = fetch()
                store()
            except RankmedicError as error:
                log.warning("The S3 credentials were not renewed this time: %s", error)

    words = [sys.executable, "-IS", "-c", _READ, str(home / "keys.json"), str(_ADVISORY_SECONDS + CLIENT_SECONDS)]
    profile = replace(access, access_key_id=None, secret_access_key=None, session_token=None, profile="rankmedic")
    with _shared(home, jobs_go_on):
        store()
        own = f"\n[profile rankmedic]\ncredential_process = {shlex.join(words)}\n{_settings_of(access.profile)}"
        folder.write("config", _users_config() + own.encode())
        threading.Thread(target=copy_context().run, args=(renew,), name="rankmedic-credentials", daemon=True).start()
        try:
            with _in_force(profile.environment() | {"AWS_CONFIG_FILE": str(home / "config")}):
                yield lambda: access.environment()
        finally:
            with storing:
                over.set()


def _users_config() -> bytes:
    """Return the user's own profiles, which a step may name."""
    with suppress(OSError):
        return Path(outer_environment().get("AWS_CONFIG_FILE", "~/.aws/config")).expanduser().read_bytes()
    return b""


def _settings_of(profile: str | None) -> str:
    """Return what the user's profile says apart from credentials, such as its endpoint and its region."""
    from botocore.session import Session

    session = Session()
    settings = session.full_config["profiles"].get(profile or session.profile or "default", {})
    lines = []
    for name, value in ((name, value) for name, value in settings.items() if not name.startswith(_OF_CREDENTIALS)):
        nested = [f"  {key} = {text}" for key, text in value.items()] if isinstance(value, dict) else []
        lines += [f"{name} =", *nested] if nested else [f"{name} = {value}"]
    return "".join(f"{line}\n" for line in lines)


@contextmanager
def _shared(home: Path, jobs_go_on: Callable[[], bool]) -> Iterator[None]:
    """Share the folder with other runs that use the same block. The last one to leave empties it."""
    with (home / _LOCK).open("a+") as lock:
        with suppress(OSError):  # some network disks have no locks, and there the files stay
            fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            yield
        finally:
            with suppress(OSError):
                if not jobs_go_on():
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    for file in (file for file in home.iterdir() if file.name != _LOCK):
                        file.unlink()


@contextmanager
def _in_force(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set the variables. fsspec read its own when it was imported, so it is told again."""
    before = deepcopy(config.conf)
    config.set_conf_env(config.conf, {name: value for name, value in variables.items() if value})
    try:
        with environment(variables):
            yield
    finally:
        config.conf.clear()
        config.conf.update(before)


def forget_clients() -> None:
    """Empty fsspec's caches, since each client keeps the credentials of the environment that it was made in."""
    classes = [AbstractFileSystem]
    for cls in classes:
        classes += cls.__subclasses__()
        cls.clear_instance_cache()
