import os
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rankmedic.demo.proxy import FaultyProxy
from rankmedic.demo.receiver import SlackReceiver
from tests.support.amazon import AmazonDates
from tests.support.clusters import HAS_SLURM, slurm_cluster
from tests.support.each import Each
from tests.support.night import Night
from tests.support.player import playing
from tests.support.script import Script
from tests.support.servers import MINIO, s3_server, seal_environment

seal_environment()
_prefect_home = tempfile.TemporaryDirectory(prefix="prefect-home-")
os.environ["PREFECT_HOME"] = _prefect_home.name
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def require(present, what):
    """CI installs everything, so there a missing program is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{what} is not installed; scripts/install-tools does it"
        )


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if os.environ.get("CI"):
        require(MINIO, "MinIO")
    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        os.environ["AWS_ENDPOINT_URL"] = url
        yield url


@pytest.fixture(scope="module")
def slurm():
    require(HAS_SLURM, "Slurm, which also needs root,")
    with slurm_cluster() as cluster:
        yield cluster


@pytest.fixture
def bucket(s3):
    from s3fs import S3FileSystem

    name = f"b{uuid.uuid4().hex[:12]}"
    S3FileSystem(skip_instance_cache=True).mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def proxy(s3):
    with FaultyProxy(s3) as server:
        server.rewrite = AmazonDates()
        yield server


@pytest.fixture
def slack():
    with SlackReceiver() as receiver:
        yield receiver


@pytest.fixture
def make_night(tmp_path):
    nights = []

    def make(root=None):
        nights.append(Night(tmp_path / f"night{len(nights)}", root))
        return nights[-1]

    yield make
    for process in (process for night in nights for process in night.processes):
        process.kill()
        process.communicate()


@pytest.fixture
def night(make_night):
    return make_night()


@pytest.fixture
def s3_night(make_night, bucket, proxy):
    """The run reaches S3 through the proxy, and the test reaches it directly."""
    night = make_night(f"{bucket}/night")
    night.env["AWS_ENDPOINT_URL"] = proxy.url
    return night


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


@pytest.fixture
def each(tmp_path):
    return Each(tmp_path)


@pytest.fixture(scope="session")
def player():
    with tempfile.TemporaryDirectory() as folder, playing(Path(folder)) as run:  # a socket's path must be short
        yield run


@pytest.fixture(scope="session")
def data():
    return Path(__file__).with_name("data")
