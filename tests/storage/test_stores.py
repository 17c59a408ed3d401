"""Stores that differ from S3, and credentials that may do less. A proxy in front of a real server plays each."""

import json
import shutil
import socket
import threading
import time

import pytest
from fsspec.implementations.memory import MemoryFileSystem

import rankmedic
from rankmedic.demo.proxy import ACCESS_DENIED, Fault
from rankmedic.journal import lease
from rankmedic.journal.files import encode
from rankmedic.storage import folder as folder_module
from rankmedic.storage.folder import Folder
from rankmedic.storage.lookup import FileLookup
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


class Hub(MemoryFileSystem):
    """Its listings have no times."""

    protocol = "hf"

    def unstrip_protocol(self, name):
        return f"hf:/{name}"

    def ls(self, path, detail=True, **options):
        return [{key: each[key] for key in ("name", "size", "type")} for each in super().ls(path, True, **options)]


def test_a_lease_on_a_store_without_times_is_respected_and_lapses(monkeypatch):
    folder = Folder.on(Hub(), "buckets/me/timeless")
    rival = lease.Holder("far", 1, 0, 0, "another table", 0, settled=True, renewed=time.time())
    folder.write("rankmedic/leases/far.journal", encode(rival))
    assert lease.live_holders(folder) == [rival]
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 0.2)
    own = lease.Lease(folder, range(1))
    own.acquire()
    assert [holder.host for holder in lease.live_holders(folder)] == [socket.gethostname()]
    own.release()


def test_receipts_are_found_in_a_listing_of_any_order(night, monkeypatch):
    assert night.script(20, workers=4).run().status == 0
    shutil.rmtree(f"{night.logs}/rankmedic/receipt_bundles")
    in_order = folder_module.scan
    monkeypatch.setattr(folder_module, "scan", lambda *a: iter(sorted(in_order(*a), key=lambda entry: entry[0][::-1])))
    assert rankmedic.verify(night.logs).stages[0].checked == 20


def test_many_folders_are_never_listed_through_one_above_them(bucket, proxy):
    home = Folder.open(bucket, {"endpoint_url": proxy.url})
    folders = [f"{bucket}/team{number}/out" for number in range(60)]
    home.write("team7/out/file", b"x")
    requests = []
    proxy.rule = lambda method, path: requests.append(path)
    assert [each.url for each in FileLookup(home).list(folders).files.values()] == [f"{bucket}/team7/out/file"]
    assert len(requests) == 60
    assert all("prefix=team" in path for path in requests)


def test_a_lease_in_a_repository_of_the_hub_is_renewed_less_often(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    renewals = {}
    for root in ("datasets/me/logs", "buckets/me/logs"):
        held = lease.Lease(Folder(Hub(), root), range(1), lambda root=root: renewals.setdefault(root, True))
        held.acquire()
        time.sleep(0.6)
        held.release()
    assert list(renewals) == ["buckets/me/logs"]
