"""As much of the Hugging Face Hub as `datasets` needs to read one dataset of JSON lines."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

NAME, FILE = "acme/texts", "train.jsonl"


class Hub:
    def __init__(self):
        self.commits, self.main, self.url = {}, None, None

    def push(self, ids):
        data = "".join(json.dumps({"id": each, "text": f"text {each}"}) + "\n" for each in ids).encode()
        self.main = hashlib.sha1(data).hexdigest()
        self.commits[self.main] = data


@contextmanager
def hub_server():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            pattern = rf"(/api)?/datasets/{NAME}(?:/(revision|tree|paths-info|resolve)/([^/]+)(?:/(.*))?)?"
            asked = re.fullmatch(pattern, unquote(self.path.partition("?")[0]))
            commit = asked and (asked[3] if asked[3] in hub.commits else hub.main)
            data = hub.commits.get(commit, b"")
            entry = {"type": "file", "path": FILE, "size": len(data), "oid": commit}
            if not asked or (asked[4] and asked[4] != FILE):
                self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit or ""})
            elif asked[2] == "resolve":
                first, last = re.findall(r"(\d+)-(\d*)", self.headers.get("Range", "0-"))[0]
                part = data[int(first) : int(last) + 1 if last else None]
                self.reply(200, part, {"ETag": f'"{commit}"', "X-Repo-Commit": commit})
            elif asked[2] in ("tree", "paths-info"):
                self.reply(200, json.dumps([entry]).encode())
            else:
                self.reply(200, json.dumps({"id": NAME, "sha": commit, "siblings": [{"rfilename": FILE}]}).encode())

        do_GET = do_HEAD = do_POST = answer

        def reply(self, status, body, headers=None):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **(headers or {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        hub.url = f"http://127.0.0.1:{server.server_port}"
        yield hub
        server.shutdown()
