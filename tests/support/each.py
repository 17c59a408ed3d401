"""`rankmedic each` in a folder of its own, and what it must do on every engine."""

import gzip
import shlex
import socket
import struct
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fsspec.core import url_to_fs

from tests.support.night import finish, rankmedic, start


class Each:
    def __init__(self, home):
        self.home, self.env, self.options, self.logs = home, {}, [], "logs"

    def add(self, name, data=None):
        (file := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(name.encode() if data is None else data)
        return self

    def start(self, *words, as_json=True, **options):
        flags = ["--backoff=0.05", *["--json"] * as_json, *self.options]
        return start("each", self.logs, *flags, *words, env=self.env, cwd=self.home, **options)

    def __call__(self, *words, **options):
        return finish(self.start(*words, **options))

    def other(self, *words):
        return rankmedic(*words, env=self.env, cwd=self.home)

    def shell(self, command):
        """Run a command that a report gives."""
        return self.other(*shlex.split(command)[1:])

    def remote(self, url, files=None):
        """Store these files in a folder on S3, and return all that it holds."""
        fs, root = url_to_fs(url, skip_instance_cache=True)
        for name, data in (files or {}).items():
            fs.pipe_file(f"{root}/{name}", data)
        return {path.removeprefix(f"{root}/"): fs.cat_file(path) for path in fs.find(root)}

    def files(self, folder="out"):
        top = self.home / folder
        return {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}


@contextmanager
def flaky_server():
    """The first request for a name meets the fault of that name, and `missing` is never there."""
    asked = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("?")[0].strip("/")
            asked[name] += 1
            fault = name if asked[name] == 1 or name == "missing" else None
            if fault == "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()
                return
            self.send_response({"busy": 503, "throttled": 429, "missing": 404}.get(fault, 200))
            self.send_header("Content-Length", str(len(name) + 100 * (fault == "cut")))
            self.end_headers()
            self.wfile.write(name.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


COUNTING = """
n=$(cat "$1/count" 2>/dev/null || echo 0)
echo $((n + 1)) > "$1/count"
[ "$n" -ge 3 ] || kill -9 $$
echo "$n" > "$2"
"""
"""It is killed three times, and each time it has got further."""


class CommandContract:
    """A test class inherits this, and has an `each` on its own engine."""

    def test_a_checkpoint_outlives_failed_attempts_which_cost_no_retry(self, each):
        words = "--", "sh", "-c", COUNTING, "-", "{checkpoint}", "{output}"
        result = each("--tasks=1", "--max-retries=0", "--output=out/{rank}", *words)
        assert (result.status, each.files(), each.files("logs/rankmedic/checkpoints")) == (0, {"0": b"3\n"}, {})

    def test_curl_against_a_flaky_server(self, each):
        names = ["fine", "busy", "cut", "reset", "throttled", "missing"]
        with flaky_server() as (url, asked):
            each.add("urls.txt", "".join(f"{url}/{name}?sig=t0ps3cret\n" for name in names).encode())
            curl = ["curl", "--noproxy", "*", "-fsS", "-o", "{output}", "{input}"]
            result = each("--inputs-from", "urls.txt", "--output", "out/{name}", "--workers", 3, "--", *curl)
        assert (result.status, result.groups) == (1, {"MISSING_INPUT": [5]}), result.err
        assert each.files() == {name: name.encode() for name in names[:5]}
        assert [asked[name] for name in names] == [1, 2, 2, 2, 2, 1]
        phrases = {recovery["phrase"] for recovery in result.stage["recoveries"]}
        assert phrases == {"SERVER_ERROR", "TRUNCATED_DOWNLOAD", "CONNECTION_FAILED", "RATE_LIMITED"}
        assert b"t0ps3cret" not in b"".join(each.files("logs").values()) + result.out.encode()

    def test_gzip_on_a_corrupt_file_and_a_kill(self, each):
        for name in "abc":
            each.add(f"in/{name}.gz", gzip.compress(name.encode() * 1000)[: -9 if name == "b" else None])
        script = 'gzip -dc "$1" > "$2" || exit; [ $RANKMEDIC_RANK$ATTEMPT != 21 ] || kill -9 $$'
        result = each(
            "--inputs", "in/*.gz", "--output", "out/{stem}", "--", "sh", "-c", script, "-", "{input}", "{output}"
        )
        assert (result.status, result.groups, result.stage["recovered"]) == (1, {"CORRUPT_INPUT": [1]}, [2]), result.err
        assert result.stage["groups"][0]["input_files"] == ["b.gz"]
        assert each.files() == {"a": b"a" * 1000, "c": b"c" * 1000}
        assert each.other("diagnose", "logs", "--json").groups == result.groups
