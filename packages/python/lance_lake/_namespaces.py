"""Reads the URL of a REST namespace, or of one of its tables, from a lancedb or pylance object."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import quote

from ._errors import UsageError
from ._process import Variables


def _url(server: str, levels: list[str]) -> str:
    name = "/".join(quote(level, safe="") for level in levels)
    return server.rstrip("/") + (f"//{name}" if name else "")


def namespace_of(handle: Any) -> tuple[str, Variables] | None:
    """Its URL, and the variables that give lake its headers. None for an object that is in no REST namespace."""
    connection = getattr(handle, "_conn", handle)
    if getattr(connection, "_namespace_client_impl", None) == "rest":
        properties = connection._namespace_client_properties
        found = (re.fullmatch(r"headers?\.(.+)", key) for key in properties)
        headers = {key[1]: properties[key[0]] for key in found if key}
        levels = [] if handle is connection else [*handle._namespace_path, handle.name]
        variables = {"LAKE_NAMESPACE_HEADERS": json.dumps(headers), "LAKE_NAMESPACE_TOKEN": ""} if headers else {}
        return _url(properties["uri"], levels), variables
    client = getattr(handle, "_namespace_client", None) or handle
    # A client shows its server, and none of its headers.
    if hasattr(client, "namespace_id") and (server := re.search(r'endpoint: "(http[^"]+)"', client.namespace_id())):
        levels = [] if handle is client else getattr(handle, "_table_id", None) or []
        if handle is client or levels:
            return _url(server[1], levels), {}
    is_async_table = getattr(handle, "_route_pushdown_to_rust", False) and not hasattr(handle, "open_table")
    if getattr(handle, "_namespace_client_managed_versioning", False) or (is_async_table and handle is connection):
        raise UsageError("a namespace may make this table's commits; give its connection, or its URL as text")
    return None
