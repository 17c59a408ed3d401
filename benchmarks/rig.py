"""What the benchmarks share: MinIO, and whole commands timed with their peak memory."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from obstore.store import S3Store
from s3fs import S3FileSystem

from tests.support.servers import KEY, MINIO, ROOT, SECRET, s3_server, seal_environment

BUCKET = "bench"
# Linux counts a parent's memory in its child's peak, so the command gets a small parent.
_LAUNCHER = """
import os, sys, time
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(os.waitstatus_to_exitcode(status), time.monotonic() - began, usage.ru_maxrss, file=file)
    print(usage.ru_utime + usage.ru_stime, file=file)
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    out: str
    cpu_seconds: float


@contextmanager
def minio():
    """Yields a scratch folder and the server's URL."""
    if not MINIO:
        sys.exit("The benchmarks need MinIO: run scripts/install-tools.")
    seal_environment()
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name)) as url:
        os.environ.update(AWS_ENDPOINT_URL=url, PREFECT_HOME=f"{name}/prefect", PYTHONPATH=str(ROOT))
        S3FileSystem(skip_instance_cache=True).mkdir(BUCKET)
        yield Path(name), url


def store(url):
    """A client that is cheap enough to fill a bucket with."""
    keys = {"access_key_id": KEY, "secret_access_key": SECRET}
    return S3Store(BUCKET, endpoint=url, client_options={"allow_http": True}, **keys)


def measure(*command, env=None, statuses=(0,), keeps_output=True):
    with tempfile.NamedTemporaryFile("r") as figures, tempfile.TemporaryFile("w+") as out:
        words = [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, command)]
        done = subprocess.run(
            words, env=os.environ | (env or {}), stdout=out, stderr=subprocess.PIPE, text=True, check=True
        )
        status, seconds, kilobytes, cpu_seconds = map(float, figures.read().split())
        out.seek(0)
        printed = out.read() if keeps_output else ""
    assert status in statuses, done.stderr[-3000:]
    return Measured(seconds, kilobytes / 1024, printed, cpu_seconds)
