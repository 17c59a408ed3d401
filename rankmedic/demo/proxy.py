"""A proxy in front of a real S3 server, which fails the requests that it is told to fail, as S3 would."""

import http.client
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import unquote, urlsplit

Headers = list[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Fault:
    status: int
    """0 resets the connection."""
    code: str = ""
    message: str = ""


RESET = Fault(0)
SLOW_DOWN = Fault(503, "SlowDown", "Please reduce your request rate.")
INTERNAL_ERROR = Fault(500, "InternalError", "We encountered an internal error. Please try again.")
ACCESS_DENIED = Fault(403, "AccessDenied", "Access Denied")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request: object, client_address: object) -> None:
        pass  # clients that are killed hang up


class FaultyProxy:
    def __init__(self, upstream: str) -> None:
        self.rule: Callable[[str, str], Fault | None] = lambda method, path: None
        """Is given each request's method, and its path with the query."""
        self.on_headers: Callable[[Message], object] = bool
        self.rewrite: Callable[[str, str, Headers, bytes], tuple[Headers, bytes]] = lambda *given: given[2:]
        """Is given the method, the path, and the headers and the body of the server's answer."""
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def setup(self) -> None:
                super().setup()
                self.upstream = http.client.HTTPConnection(urlsplit(upstream).netloc, timeout=60)

            def finish(self) -> None:
                self.upstream.close()
                super().finish()

            def relay(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                proxy.on_headers(self.headers)
                fault = proxy.rule(self.command, unquote(self.path))
                if fault == RESET:
                    self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    self.connection.close()
                    self.close_connection = True
                elif fault:
                    error = f"<Error><Code>{fault.code}</Code><Message>{fault.message}</Message></Error>".encode()
                    self.reply(fault.status, [("Content-Type", "application/xml")], error)
                else:
                    # The Host header stays, since the signature covers it.
                    headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
                    self.upstream.request(self.command, self.path, body, headers)
                    answer = self.upstream.getresponse()
                    given = self.command, unquote(self.path), answer.getheaders(), answer.read()
                    self.reply(answer.status, *proxy.rewrite(*given))

            def reply(self, status: int, headers: Headers, body: bytes) -> None:
                is_head = self.command == "HEAD"
                own = ("transfer-encoding", "connection", *(() if is_head else ("content-length",)))
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() not in own:
                        self.send_header(name, value)
                if not is_head:
                    self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(b"" if is_head else body)

            do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = relay

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
