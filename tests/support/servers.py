"""Real servers on loopback, each ended by its own process id."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
KEY, SECRET = "minio-user", "minio-secret-0123"
MINIO = shutil.which("minio", path=f"{ROOT}/.tools/minio/bin{os.pathsep}{os.environ['PATH']}")

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_MAX_ATTEMPTS": "1",  # botocore's own retries would only draw each fault out
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "no_proxy": "127.0.0.1,localhost",
}


def seal_environment():
    """Nothing of the developer's own AWS, Slack, Prefect or cluster set-up is used."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "SLACK_", "RANKMEDIC_", "PREFECT_", "FSSPEC_", "RAY_", "SLURM_", "AIRFLOW")):
            del os.environ[name]
    os.environ.update(QUIET)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of commands would compile the package anew


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def until(condition, seconds=60, every=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {condition}")
        time.sleep(every)
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


@contextmanager
def serving(command, log, ready=None, **options):
    """A process in a group of its own, which ends with the block."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        if ready:
            until(lambda: process.poll() is not None or answers(ready), 240, 0.1)
            assert process.poll() is None, Path(log).read_text()[-3000:]
        yield process
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(10)


@contextmanager
def s3_server(folder, host="127.0.0.1"):
    """MinIO where it is installed, and else moto."""
    port = free_port()
    url = f"http://{host}:{port}"
    settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    if MINIO:
        command = [MINIO, "server", "--quiet", "--config-dir", folder / "config", "--address", url[7:], folder / "data"]
        ready = f"{url}/minio/health/cluster"
    else:
        command, ready = [sys.executable, "-m", "moto.server", "-H", host, "-p", port], url
    with serving(command, folder / "s3.log", ready, env=os.environ | settings):
        yield url
