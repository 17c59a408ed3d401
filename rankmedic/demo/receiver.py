"""A stand-in for Slack's incoming webhooks."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


class SlackReceiver:
    def __init__(self) -> None:
        self.messages: list[dict[str, Any]] = []
        self.requests = 0
        self.refusals: deque[tuple[int, str, dict[str, str]]] = deque()
        """The status, body and headers with which to answer the next requests."""
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, text, headers = receiver.answer(self.path, dict(self.headers), body)
                self.send_response(status)
                for name, value in {**headers, "Content-Length": str(len(text.encode()))}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text.encode())

            do_GET = do_POST  # a client follows a redirect with GET

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/services/T0000/B0000/not-a-real-secret"

    def answer(self, path: str, headers: dict[str, str], body: bytes) -> tuple[int, str, dict[str, str]]:
        self.requests += 1
        if self.refusals:
            return self.refusals.popleft()
        self.messages.append(json.loads(body))
        return 200, "ok", {}

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def as_plain_text(message: dict[str, Any]) -> str:
    """Roughly what Slack would show."""
    paragraphs = []
    for block in message.get("blocks") or [{"text": message}]:
        if block.get("type") != "rich_text":
            paragraphs.append(block["text"]["text"])
            continue
        parts = []
        for part in block["elements"]:
            text = "".join(element["text"] for element in part["elements"])
            is_code = part["type"] == "rich_text_preformatted"
            parts.append("\n".join(f"    {line}" for line in text.split("\n")) if is_code else text)
        paragraphs.append("\n".join(parts))
    return "\n\n".join(paragraphs)
