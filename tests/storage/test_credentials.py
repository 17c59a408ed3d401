"""Temporary credentials, from MinIO's own token service."""

import subprocess
import sys

from rankmedic.storage import renewal
from rankmedic.storage.access import S3Access
from tests.conftest import require
from tests.support.servers import KEY, MINIO, SECRET, until

CLIENT = """
import sys, s3fs
fs = s3fs.S3FileSystem(use_listings_cache=False)
for _ in sys.stdin:
    fs.ls(sys.argv[1])
    print(flush=True)
"""


def test_a_client_that_a_rank_made_long_ago_gets_the_renewed_keys(s3, bucket, proxy, tmp_path, monkeypatch):
    require(MINIO, "MinIO")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(renewal, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(renewal, "CLIENT_SECONDS", 0)
    role = S3Access(
        endpoint_url=proxy.url, access_key_id=KEY, secret_access_key=SECRET, role_arn="arn:aws:iam::1:role/night"
    )
    signers = []
    proxy.on_headers = lambda headers: (
        "x-amz-security-token" in headers and signers.append(headers["authorization"][:48])
    )
    with renewal.s3_credentials("night", lambda: renewal.with_role_assumed(role)) as now:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", CLIENT, bucket], **pipes) as rank:
            for _ in range(2):
                print(file=rank.stdin, flush=True)
                assert rank.stdout.readline() == "\n"
                until_changed(now)
    assert signers[0] != signers[-1]
    assert all(SECRET.encode() not in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def until_changed(now):
    for _ in range(2):  # the second change shows that the first is in the file
        before = now()
        until(lambda before=before: now() != before)
