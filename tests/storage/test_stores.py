"""Stores that differ from S3, and credentials that may do less. A proxy in front of a real server plays each."""

import json
import threading
import time

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from rankmedic.demo.proxy import ACCESS_DENIED, Fault
from rankmedic.journal import lease
from rankmedic.storage.folder import Folder
from tests.support.night import documents_of


@pytest.mark.system
def test_a_store_without_deletes_or_conditional_writes_that_takes_one_write_a_second(s3_night, proxy):
    request, written, refused = threading.local(), {}, set()

    def rule(method, path):
        fault = None
        if method == "DELETE" or path.endswith("?delete"):
            fault = ACCESS_DENIED
        elif method == "PUT" and "If-None-Match" in request.headers:
            fault = Fault(501, "NotImplemented", "A header you provided implies functionality that is not implemented")
        elif method == "PUT" and "/rankmedic/" in path and time.monotonic() - written.get(path, -1) < 1:
            fault = Fault(429, "TooManyRequests", "Reduce your concurrent request rate for the same object.")
        elif method == "PUT":
            written[path] = time.monotonic()
        refused.add(fault and fault.status)
        return fault

    proxy.on_headers, proxy.rule = lambda headers: setattr(request, "headers", headers), rule
    assert s3_night.script(2, {1: ["bug"]}).run().status == 1
    (held,) = s3_night.fs.find(s3_night.path("logs0/rankmedic/leases"))
    s3_night.fs.pipe(held, json.dumps(json.loads(s3_night.fs.cat(held)) | {"process_table": "another host"}).encode())
    result = s3_night.run()
    assert (result.status, result.alerts, s3_night.output()) == (0, {}, documents_of(range(2))), result.err
    assert "Waiting to see" not in result.err
    assert refused == {None, 403, 429, 501}


def test_a_lease_in_a_repository_of_the_hub_is_renewed_less_often(monkeypatch):
    class Hub(MemoryFileSystem):
        protocol = "hf"

    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    renewals = {}
    for root in ("datasets/me/logs", "buckets/me/logs"):
        held = lease.Lease(Folder(Hub(), root), range(1))
        held.on_renew = lambda root=root: renewals.setdefault(root, True)
        held.acquire()
        time.sleep(0.6)
        held.release()
    assert list(renewals) == ["buckets/me/logs"]
