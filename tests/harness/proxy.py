"""Stands between a client and one of the servers on loopback, to count, delay, fail or hold its requests."""

import http.client
import select
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: list[tuple[str, str]] = field(default_factory=list)


def s3_error(status: int, code: str) -> Answer:
    return Answer(status, f"<Error><Code>{code}</Code><Message>Injected.</Message></Error>".encode())


@dataclass
class Request:
    method: str
    target: str
    operation: str
    """DynamoDB's name for it, such as `DeleteItem`."""
    body: bytes
    forward: Callable[[], Answer]
    headers: dict[str, str] = field(default_factory=dict)
    """By their names in small letters."""

    @property
    def is_commit(self) -> bool:
        return self.method == "PUT" and self.target.endswith(".manifest")

    @property
    def is_delete(self) -> bool:
        return self.method == "DELETE" or self.target.endswith(("?delete", "?delete="))


class Proxy(ThreadingHTTPServer):
    """`rule` sees each request first, on the request's own thread. With no answer from it, the server gives one."""

    request_queue_size = 512
    block_on_close = False

    def __init__(self, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rule: Callable[[Request], Answer | None] = lambda _: None
        self.log: list[tuple[str, str, int]] = []
        """The method, the target and the bytes of both bodies, of each request."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients that are killed or time out leave broken connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def setup(self) -> None:
        super().setup()
        self.upstream = http.client.HTTPConnection(self.server.upstream)

    def finish(self) -> None:
        self.upstream.close()
        super().finish()

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        # The Host header stays the proxy's, since the signature covers it.
        send = partial(self.upstream.request, self.command, self.path, body or None, dict(self.headers))

        def forward() -> Answer:
            # The server closes a connection that has been idle.
            if self.upstream.sock and select.select([self.upstream.sock], [], [], 0)[0]:
                self.upstream.close()
            send()
            response = self.upstream.getresponse()
            return Answer(response.status, response.read(), response.getheaders())

        operation = self.headers.get("X-Amz-Target", "").rpartition(".")[2]
        received = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(self.path), operation, body, forward, received)
        answer = self.server.rule(request) or forward()
        self.server.log.append((self.command, request.target, len(body) + len(answer.body)))
        headers = {name.lower(): value for name, value in answer.headers}
        if self.command != "HEAD" or "content-length" not in headers:
            headers["content-length"] = str(len(answer.body))
        self.send_response_only(answer.status)
        for name in headers.keys() - {"transfer-encoding", "connection"}:
            self.send_header(name, headers[name])
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
