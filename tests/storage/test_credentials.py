"""Temporary credentials, from MinIO's own token service."""

import os
import runpy
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from botocore.session import Session
from s3fs import S3FileSystem

from rankmedic.errors import RankmedicError
from rankmedic.storage import renewal
from rankmedic.storage.access import S3Access
from rankmedic.storage.roles import token_service, with_role_assumed
from tests.conftest import require
from tests.support.servers import KEY, MINIO, ROOT, SECRET, free_port, until

CLIENT = """
import sys, s3fs
fs = s3fs.S3FileSystem(use_listings_cache=False)
for _ in sys.stdin:
    fs.ls(sys.argv[1])
    print(flush=True)
"""


@pytest.mark.system
def test_a_client_that_a_rank_made_long_ago_gets_the_renewed_keys(s3, bucket, proxy, tmp_path, monkeypatch):
    require(MINIO, "MinIO")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(renewal, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(renewal, "CLIENT_SECONDS", 0)
    # The role is assumed with the environment's keys. The web identity there must not win over it in the ranks.
    role = S3Access(endpoint_url=proxy.url, role_arn="arn:aws:iam::1:role/night")
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/pod")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "none"))
    signers = []
    proxy.on_headers = lambda headers: (
        "x-amz-security-token" in headers and signers.append(headers["authorization"][:48])
    )
    with renewal.s3_credentials("night", lambda: with_role_assumed(role)) as now:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", CLIENT, bucket], **pipes) as rank:
            for _ in range(2):
                print(file=rank.stdin, flush=True)
                assert rank.stdout.readline() == "\n"
                until_changed(now)
        assert not any(SECRET.encode() in data for data in stored(tmp_path))
    assert signers[0] != signers[-1]
    assert not any(stored(tmp_path))


def stored(home):
    return [path.read_bytes() for path in (home / ".cache").rglob("[!.]*") if path.is_file()]


def test_the_keys_stay_while_another_run_or_a_job_needs_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    access = S3Access(access_key_id="id", secret_access_key="temporary-key", session_token="temporary-token")
    with renewal.s3_credentials("night", lambda: access, jobs_go_on=lambda: True):
        with renewal.s3_credentials("night", lambda: access):
            pass
        assert any(b"temporary-token" in data for data in stored(tmp_path))
    assert any(b"temporary-token" in data for data in stored(tmp_path))


@pytest.mark.parametrize(("variable", "section"), [("SHARED_CREDENTIALS", "mine"), ("CONFIG", "profile mine")])
def test_a_step_keeps_its_own_profile(bucket, tmp_path, monkeypatch, variable, section):
    (tmp_path / "aws").write_text(f"[{section}]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(f"AWS_{variable}_FILE", str(tmp_path / "aws"))
    access = S3Access(access_key_id="id", secret_access_key="temporary-key", session_token="temporary-token")
    with renewal.s3_credentials("night", lambda: access):
        assert S3FileSystem(profile="mine", skip_instance_cache=True).ls(bucket) == []


@pytest.mark.parametrize("token", [None, "temporary-token"])
@pytest.mark.parametrize("section", ["default", "profile mine"])
def test_keys_leave_the_endpoint_and_the_region_of_the_users_profile(tmp_path, monkeypatch, section, token):
    settings = "region = eu-north-1\nendpoint_url = http://127.0.0.1:9\ns3 =\n  addressing_style = path"
    (tmp_path / "config").write_text(f"[{section}]\n{settings}\naws_access_key_id = old\naws_secret_access_key = old")
    for name in ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", section.split()[-1])
    with renewal.s3_credentials(
        "night", lambda: S3Access(access_key_id="id", secret_access_key=SECRET, session_token=token)
    ):
        client, key = (session := Session()).create_client("s3").meta, session.get_credentials().access_key
    assert (client.endpoint_url, client.region_name, key) == ("http://127.0.0.1:9", "eu-north-1", "id")
    assert client.config.s3["addressing_style"] == "path"


def test_a_web_identity_is_shown_to_the_connections_token_service(tmp_path):
    from moto.server import ThreadedMotoServer

    connections = runpy.run_path(str(ROOT / "rankmedic/airflow/connections.py"))  # its package imports Airflow
    (tmp_path / "token").write_text("a-token-of-the-pod")
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    extra = {
        "role_arn": "arn:aws:iam::123456789012:role/night",
        "endpoint_url": "http://127.0.0.1:1",
        "service_config": {"sts": {"endpoint_url": f"http://127.0.0.1:{port}"}},
        "assume_role_method": "assume_role_with_web_identity",
        "assume_role_with_web_identity_federation": "file",
        "assume_role_with_web_identity_token_file": str(tmp_path / "token"),
    }
    connection = SimpleNamespace(login=None, password=None, extra_dejson=extra)
    server.start()
    try:
        assert with_role_assumed(connections["s3_access"](connection)).session_token
        (tmp_path / "token").unlink()
        with pytest.raises(RankmedicError, match="No such file"):
            with_role_assumed(connections["s3_access"](connection))
    finally:
        server.stop()
    extra["assume_role_method"] = "assume_role_with_saml"
    with pytest.raises(RankmedicError, match="assume_role_with_saml"):
        connections["s3_access"](connection)


def test_an_endpoint_of_aws_counts_only_for_s3():
    private = S3Access(endpoint_url="https://bucket.vpce-1a2b.s3.eu-west-1.vpce.amazonaws.com")
    assert (token_service(private), list(private.environment())) == (None, ["AWS_ENDPOINT_URL_S3"])
    assert token_service(replace(private, endpoint_url="https://minio.example.org")) == "https://minio.example.org"


def test_the_choice_of_certificates_reaches_the_clients(tmp_path):
    with renewal.s3_credentials("night", lambda: S3Access(verify=False)):
        assert S3FileSystem(skip_instance_cache=True).client_kwargs == {"verify": False}
        program = "import s3fs; print(s3fs.S3FileSystem().client_kwargs)"
        assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{'verify': False}\n"
    with renewal.s3_credentials("night", lambda: S3Access(verify=str(tmp_path))):
        assert (os.environ["AWS_CA_BUNDLE"], S3FileSystem(skip_instance_cache=True).client_kwargs) == (
            str(tmp_path),
            {},
        )


def until_changed(now):
    for _ in range(2):  # the second change shows that the first is in the file
        before = now()
        until(lambda before=before: now() != before)
