"""A draft asks S3 for the same as a plain writer does."""

import os

import pytest
from s3fs import S3FileSystem

from rankmedic.storage.s3_drafts import S3Draft
from tests.conftest import require
from tests.support.servers import MINIO

PART = 5 << 20
_COMPARED = ("x-amz-acl", "x-amz-server-side", "x-amz-storage", "x-amz-checksum-algorithm", "x-amz-sdk-checksum")


@pytest.mark.parametrize("size", [10, 2 * PART + 10])
@pytest.mark.parametrize(
    "settings",
    [
        {"acl": "bucket-owner-full-control"},
        {"ACL": "private", "StorageClass": "REDUCED_REDUNDANCY"},
        {"ChecksumAlgorithm": "SHA256"},
        {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "alias/crawl"},
    ],
)
def test_the_headers_are_those_of_s3fs(bucket, proxy, settings, size):
    fs = S3FileSystem(endpoint_url=proxy.url, s3_additional_kwargs=settings, skip_instance_cache=True)
    seen = []
    proxy.on_headers = lambda given: seen.append(
        {k.lower(): v for k, v in given.items() if k.lower().startswith(_COMPARED)}
    )

    def headers_of(write):
        seen.clear()
        try:
            write()
        except OSError:  # the test server has no KMS, so only the first request of each is seen
            assert "SSEKMSKeyId" in settings
        return [dict(each) for each in dict.fromkeys(tuple(sorted(own.items())) for own in seen if own)]

    def plain():
        with fs.open(f"{bucket}/plain", "wb", block_size=PART) as file:
            file.write(b"x" * size)

    ours = headers_of(lambda: write_draft(fs, f"{bucket}/ours", b"x" * size))
    assert ours
    assert ours == headers_of(plain)


@pytest.mark.parametrize("algorithm", ["CRC32", "SHA1", "SHA256"])
def test_a_small_file_that_is_uploaded_in_parts_keeps_its_checksum(bucket, algorithm):
    require(MINIO, "MinIO")
    fs = S3FileSystem(s3_additional_kwargs={"ChecksumAlgorithm": algorithm}, skip_instance_cache=True)
    write_draft(fs, f"{bucket}/file", data := os.urandom(100), may_hold=False)
    assert fs.cat_file(f"{bucket}/file") == data


def write_draft(fs, url, data, may_hold=True):
    draft = S3Draft(fs, url.removeprefix("s3://"), lambda _: may_hold, bool, block_size=PART)
    with draft.open("wb") as file:
        file.write(data)
    draft.publish()
