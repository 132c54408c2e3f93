"""pylance's REST namespace server, behind a proxy that can add a token, pages and vended credentials."""

import http.client
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import lance
from lance.namespace import RestAdapter, RestNamespace
from lance_namespace import CreateNamespaceRequest, ListNamespacesRequest
from proxy import Answer, Proxy, Request

JSON = [("content-type", "application/json")]
TABLE_NOT_FOUND, PERMISSION_DENIED, UNAUTHENTICATED, UNAVAILABLE = 4, 15, 16, 17


def error(status: int, code: int, message: str = "injected") -> Answer:
    return Answer(status, json.dumps({"code": code, "error": message}).encode(), JSON)


def call_of(target: str) -> str:
    """Such as `describe`, `table/list` or `version/create`."""
    return target.partition("?")[0].split("/", 4)[-1]


class Namespace:
    """lake goes through the proxy at `url`. The application's `client` goes straight to the server."""

    def __init__(self, proxy: Proxy, direct: str) -> None:
        self.proxy, self.url, self.client = proxy, proxy.url, RestNamespace(uri=direct)
        self.token: str | None = None
        self.page_size: int | None = None
        self.vend: Callable[[], dict[str, str]] | None = None
        self.rule: Callable[[Request], Answer | None] = lambda _: None
        proxy.rule = self._answer

    def _answer(self, request: Request) -> Answer:
        if self.token and (given := request.headers.get("authorization")) != f"Bearer {self.token}":
            return error(401, UNAUTHENTICATED, f"{given} is not valid")
        if (answer := self.rule(request)) is not None:
            return answer
        call, token = call_of(request.target), re.search(r"page_token=~(\d+)", request.target)
        answer = request.forward() if token is None else self._whole_list(request)
        if answer.status != 200 or call not in ("describe", "list", "table/list"):
            return answer
        body = json.loads(answer.body)
        if call == "describe" and self.vend:
            body["storage_options"] = self.vend()
        elif call != "describe" and self.page_size:
            key, start = "tables" if call == "table/list" else "namespaces", int(token[1]) if token else 0
            end = start + self.page_size
            body = {key: body[key][start:end], "page_token": f"~{end}" if end < len(body[key]) else None}
        return Answer(200, json.dumps(body).encode(), JSON)

    def _whole_list(self, request: Request) -> Answer:
        server = http.client.HTTPConnection(self.proxy.upstream)
        server.request("GET", quote(request.target.partition("?")[0]))
        response = server.getresponse()
        return Answer(response.status, response.read(), JSON)

    def count(self, call: str) -> int:
        return sum(call_of(target) == call for _, target, _ in self.proxy.log)

    def create(self, name: str, first: Any) -> Any:
        levels = name.split("/")
        for depth in range(1, len(levels)):
            if levels[depth - 1] not in self.children(levels[: depth - 1]):
                self.client.create_namespace(CreateNamespaceRequest(id=levels[:depth]))
        return lance.write_dataset(first, namespace_client=self.client, table_id=levels)

    def children(self, parent: list[str]) -> list[str]:
        return list(self.client.list_namespaces(ListNamespacesRequest(id=parent)).namespaces)

    def open(self, name: str) -> Any:
        return lance.dataset(namespace_client=self.client, table_id=name.split("/"))

    def append(self, name: str, piece: Any) -> Any:
        return lance.write_dataset(piece, namespace_client=self.client, table_id=name.split("/"), mode="append")


@contextmanager
def serving(root: object, is_managed: bool = True) -> Iterator[Namespace]:
    properties = {"root": str(root), "table_version_tracking_enabled": str(is_managed).lower()}
    with RestAdapter("dir", properties, host="127.0.0.1", port=0) as server:
        direct = f"http://127.0.0.1:{server.port}"
        with Proxy(direct) as proxy:
            yield Namespace(proxy, direct)
