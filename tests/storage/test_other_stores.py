"""A night on Azure and on Google Cloud Storage, through their emulators."""

import json
import os
import shutil
import sys
import uuid

import fsspec
import pytest

from tests.conftest import require
from tests.support.night import rankmedic
from tests.support.script import Script
from tests.support.servers import ROOT, free_port, listens, serving, until

pytestmark = pytest.mark.system

AZURITE = shutil.which("azurite-blob", path=ROOT / ".tools/azurite/node_modules/.bin")
KEY = "bWFkZS11cC1rZXk="


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    require(AZURITE, "Azurite")
    home, port = tmp_path_factory.mktemp("azurite"), free_port()
    options = ["--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--disableTelemetry"]
    env = os.environ | {"AZURITE_ACCOUNTS": f"team:{KEY}"}
    with serving([AZURITE, *options, "--skipApiVersionCheck", "--silent"], home / "log", env=env, cwd=home):
        until(lambda: listens(port))
        account = f"DefaultEndpointsProtocol=http;AccountName=team;AccountKey={KEY}"
        yield {"AZURE_STORAGE_CONNECTION_STRING": f"{account};BlobEndpoint=http://127.0.0.1:{port}/team;"}


@pytest.fixture(scope="module")
def google(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("gcs"), free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-H", "127.0.0.1", "--port", port, "--in-memory"]
    with serving(command, home / "log", cwd=home):
        until(lambda: listens(port))
        # Without a token of `anon`, gcsfs would ask the metadata service for one.
        yield {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
            "FSSPEC_GCS": json.dumps({"token": "anon"}),
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }


@pytest.fixture
def script(request, tmp_path, monkeypatch):
    protocol = request.param
    if protocol == "s3a":
        return Script(tmp_path, request.getfixturevalue("bucket").replace("s3:", "s3a:"))
    is_azure = protocol in ("az", "abfss")
    for name, value in request.getfixturevalue("azure" if is_azure else "google").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
    name = f"b{uuid.uuid4().hex[:12]}"
    fsspec.filesystem(protocol, skip_instance_cache=True).mkdir(name)
    return Script(tmp_path, f"{protocol}://{name}" + "@team.dfs.core.windows.net" * (protocol == "abfss"))


@pytest.mark.parametrize("script", ["az", "gs"], indirect=True)
def test_a_retry_doubles_nothing_and_the_output_is_checked(script):
    script.add_input().write("""
        def own(data, rank, world_size):
            from datatrove.utils.batching import batched
            for batch in batched(data, 4):
                with fsspec.open(f"{ROOT}/own/{uuid.uuid4().hex}.jsonl", "wt") as file:
                    file.writelines(json.dumps({"id": each.id}) + "\\n" for each in batch)
                yield from batch
        writer = JsonlWriter(f"{ROOT}/out", "${rank}-${tag}.jsonl", max_file_size=100)
        executor = stage(JsonlReader(f"{ROOT}/in"), tag, own, writer, trouble(at=9))
    """)
    result = script.run("--leftovers", "set-aside")
    assert (result.status, result.alerts, result.stage["verified"]) == (0, {}, True), result.out + result.err
    assert script.ids() == script.ids("own") == script.ids("in")
    assert len(script.ids("logs/set_aside")) == 12
    path = script.files("out")[0]
    script.fs.pipe_file(path, script.fs.cat_file(path)[::-1])
    assert script.verify().alerts == {"output_changed": True}


@pytest.mark.parametrize("script", ["az", "abfss", "gcs", "s3a"], indirect=True)
def test_a_commands_output_under_any_spelling_of_the_store(script):
    output = script.url("out/{rank}")
    result = rankmedic(
        "each", "logs", "--tasks=2", "--json", "--output", output, "--stdout", "--", "echo", cwd=script.home
    )
    assert (result.status, result.alerts, len(script.files("out"))) == (0, {}, 2), result.out + result.err
    urls = rankmedic("manifest", "logs", cwd=script.home).out.split()
    assert ["@team." in url for url in urls] == ["@team." in script.root] * 2
