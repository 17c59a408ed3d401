"""Failures provoked for real, and judged by the log that datatrove itself wrote."""

import json
import os
import resource
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader, ParquetReader
from s3fs import S3FileSystem

import rankmedic
from rankmedic.demo.proxy import ACCESS_DENIED, INTERNAL_ERROR, RESET, SLOW_DOWN, Fault


def group_of(tmp_path, *steps):
    with suppress(Exception):
        LocalPipelineExecutor(list(steps), logging_dir=str(tmp_path / "logs")).run()
    (group,) = rankmedic.diagnose(tmp_path / "logs").stages[0].groups
    return group


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        (SLOW_DOWN, "STORAGE_THROTTLED"),
        (INTERNAL_ERROR, "STORAGE_SERVER_ERROR"),
        (RESET, "CONNECTION_FAILED"),
        (ACCESS_DENIED, "ACCESS_DENIED"),
        (Fault(403, "RequestTimeTooSkewed", "The difference between the times is too large."), "CLOCK_SKEW"),
        (Fault(400, "ExpiredToken", "The provided token has expired."), "CREDENTIALS_EXPIRED"),
        (Fault(403, "InvalidAccessKeyId", "The key does not exist in our records."), "BAD_CREDENTIALS"),
    ],
)
def test_s3fs(tmp_path, bucket, proxy, fault, phrase):
    fs = S3FileSystem(endpoint_url=proxy.url, skip_instance_cache=True)
    fs.retries = 1
    fs.pipe_file(f"{bucket}/in/part.jsonl", b'{"text": "words"}')
    proxy.rule = lambda method, path: fault if method == "GET" and "part.jsonl" in path else None
    group = group_of(tmp_path, JsonlReader((f"{bucket}/in", fs)))
    assert group.phrase == phrase
    assert "part.jsonl" in group.excerpt


@contextmanager
def hub(status, headers):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(status)
            for name, value in {**headers, "Content-Length": "0"}.items():
                self.send_header(name, value)
            self.end_headers()

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "headers", "phrase"),
    [
        (429, {}, "RATE_LIMITED"),
        (503, {}, "SERVER_ERROR"),
        (403, {}, "ACCESS_DENIED"),
        (404, {"X-Error-Code": "RepoNotFound"}, "NO_SUCH_BUCKET_OR_REPO"),
    ],
)
def test_huggingface_hub(tmp_path, monkeypatch, status, headers, phrase):
    from huggingface_hub import hf_hub_download

    monkeypatch.setattr("time.sleep", lambda _: None)  # the client's own waits between its retries
    with hub(status, headers) as url:

        def step(*_):
            hf_hub_download("org/model", "tokenizer.json", endpoint=url, cache_dir=tmp_path / "cache", token=False)

        assert group_of(tmp_path, step).phrase == phrase


def test_the_limit_on_open_files(tmp_path):
    def step(*_):
        limits, held = resource.getrlimit(resource.RLIMIT_NOFILE), []
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
        try:
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        finally:
            list(map(os.close, held))
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert group_of(tmp_path, step).needs == "file_handles"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's /dev/full")
def test_a_full_disk(tmp_path):
    def step(*_):
        with open("/dev/full", "wb", buffering=0) as file:
            file.write(b"x")

    assert group_of(tmp_path, step).needs == "disk"


def test_corrupt_input(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/broken.parquet").write_text("this is no Parquet file")
    group = group_of(tmp_path, ParquetReader(str(tmp_path / "in")))
    assert (group.phrase, group.input_files) == ("CORRUPT_INPUT", ("broken.parquet",))


def test_words_in_documents_and_variables_decide_nothing(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_text(json.dumps({"text": "MemoryError: 503 SlowDown, Connection reset by peer"}))

    def step(data, *_):
        for document in data:
            yield document.text + 1

    group = group_of(tmp_path, JsonlReader(str(tmp_path / "in")), step)
    assert group.phrase == "CODE_BUG"
    assert "SlowDown" not in group.excerpt
    assert "yield document.text + 1" in group.excerpt
