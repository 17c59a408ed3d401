"""What is particular to S3: a client that fails promptly, and a lighter one for reading thousands of files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from fsspec.asyn import sync

from rankmedic.storage.files import PAGE, Tail
from rankmedic.storage.threads import CONCURRENT_READS, concurrently

if TYPE_CHECKING:
    from obstore.store import S3Credential


def own_client(fs: Any) -> Any:
    """The same settings without the listing cache, which would hide what ranks write.

    s3fs repeats each call five times, and botocore each of those five times more. We keep s3fs's retries and one of
    botocore's, so that a dead endpoint is named in seconds. `Folder.patience` waits out the longer outages.
    """
    options = dict(fs.storage_options)
    config = {"retries": {"max_attempts": 1}, "max_pool_connections": CONCURRENT_READS}
    options |= {"config_kwargs": config | (options.get("config_kwargs") or {}), "use_listings_cache": False}
    return type(fs)(*fs.storage_args, **options, skip_instance_cache=True)


class BulkReader:
    """Reads through obstore, which takes a fraction of botocore's CPU time.

    It borrows the endpoint and the credentials of an s3fs client, and makes each request once: the caller repeats a
    failed one through s3fs, whose retries and errors therefore stay the only ones.
    """

    class Failure(Exception):
        pass

    def __init__(self, fs: Any, bucket: str) -> None:
        from obstore.store import S3Store

        client = fs.s3
        endpoint, region = client.meta.endpoint_url, client.meta.region_name
        if re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com", endpoint):
            # botocore follows S3's redirect to the bucket's region; obstore has to be told.
            headers = fs.call_s3("head_bucket", Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"]
            region = headers["x-amz-bucket-region"]
            endpoint = f"https://s3.{region}.amazonaws.com"

        def credentials() -> S3Credential:
            frozen = sync(fs.loop, client._get_credentials().get_frozen_credentials)
            return {
                "access_key_id": frozen.access_key,
                "secret_access_key": frozen.secret_key,
                "token": frozen.token,
                # obstore asks again five minutes before this, and botocore renews fifteen minutes before the real end.
                "expires_at": datetime.now(UTC) + timedelta(minutes=6),
            }

        self._store = S3Store(
            bucket,
            endpoint=endpoint,
            region=region or "us-east-1",
            virtual_hosted_style_request=False,
            skip_signature=fs.anon,
            request_payer=fs.requester_pays,
            credential_provider=None if fs.anon else credentials,
            client_options={"allow_http": endpoint.startswith("http://")},
            retry_config={"max_retries": 0},
        )

    @classmethod
    def checked(cls, fs: Any, known_path: str) -> BulkReader | None:
        """None unless it sees what s3fs sees: a proxy, a private CA or an odd key can each be beyond obstore."""
        if fs.config_kwargs.get("proxies"):
            return None
        try:
            reader = cls(fs, known_path.partition("/")[0])
            with _failures():
                etag = reader._store.head(_key(known_path))["e_tag"]
            return reader if etag == fs.info(known_path)["ETag"] else None
        except Exception:
            return None

    def read(self, path: str) -> bytes:
        with _failures():
            return bytes(self._store.get(_key(path)).bytes())

    def tail(self, path: str, size: int) -> Tail:
        with _failures():
            result = self._store.get(_key(path), options={"range": {"suffix": size}})
            meta = result.meta
            return Tail(bytes(result.bytes()), meta["size"], meta["last_modified"].timestamp())

    def files(self, path: str, splits: Sequence[str]) -> dict[str, float]:
        """Pages follow one another, so the stretches between `splits` are listed side by side."""
        prefix = f"{_key(path)}/"

        def stretch(bounds: tuple[str | None, str | None]) -> dict[str, float]:
            after, last = bounds
            found: dict[str, float] = {}
            for page in self._store.list(prefix, offset=after and prefix + after, chunk_size=PAGE):
                found |= {meta["path"].removeprefix(prefix): meta["last_modified"].timestamp() for meta in page}
                paths = [meta["path"] for meta in page]
                if last and paths[-1] >= prefix + last and paths == sorted(paths):  # a directory bucket has no order
                    break
            return found

        try:
            parts = concurrently(stretch, zip([None, *splits], [*splits, None], strict=True), width=16)
            return {name: time for part in parts for name, time in part.items() if "/" not in name}
        except Exception as error:
            raise self.Failure from error


def _key(path: str) -> str:
    return path.partition("/")[2]


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:
        raise BulkReader.Failure from error
