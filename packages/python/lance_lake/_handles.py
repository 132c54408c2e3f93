"""Reads where a lancedb connection or table, or a pylance dataset, is stored, without importing either package.

What a handle reveals depends on its release, and tests/clients/test_python_stores.py checks each one.
"""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ._errors import UsageError

# From these releases on, Lance decodes the path of a bucket's URI, as lake does. Older ones encode it once or twice.
_DECODES_PATHS_FROM = {"lancedb": (0, 37), "lance": (10, 0)}
_PATH_THAT_NEEDS_NO_ENCODING = re.compile(r"[\w/.=+!'()$&,;:@-]*", re.ASCII)
_GIVE_TEXT = "give the URI as text, with storage_options="


@dataclass(frozen=True, repr=False)
class Address:
    """Where a handle points. It has no `repr`, since the options hold secrets."""

    uri: str
    options: Mapping[str, str]
    # False if the handle may have been opened with options that it does not reveal.
    has_all_options: bool


def is_local(uri: str) -> bool:
    scheme, separator, _ = uri.partition("://")
    return not separator or "/" in scheme or scheme == "file"


def address_of(handle: object) -> Address:
    uri = _uri_of(handle)
    if not is_local(uri):
        _check_path(handle, uri)
    else:
        _check_directory(handle, uri)
    if uri.startswith("s3+ddb://") and not urlsplit(uri).query:
        uri = f"{uri}?{_dynamodb_query(handle)}"
    options, has_all_options = _options_of(handle)
    # A connection shows the caller's own dict, which may have changed since. Its tables show Lance's copy.
    if options and not is_local(uri) and hasattr(handle, "open_table"):
        table = _first_table(handle)
        options = _options_of(table)[0] if hasattr(table, "latest_storage_options") else options
    if uri.startswith("s3://") and _package_of(handle) == "lance" and "dynamodb_endpoint" in options:
        raise UsageError(
            "this dataset may commit through DynamoDB, since to_lance() turns s3+ddb:// into s3://; "
            f"pass the lancedb table, or {_GIVE_TEXT}"
        )
    return Address(uri, options, has_all_options)


def _call(method: Callable[[], Any]) -> Any:
    """The result of a method, which may be async. That runs on another thread, as this one may have an event loop."""
    if not inspect.iscoroutinefunction(method):
        return method()
    import asyncio  # Only here, because the import is slow.

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, method()).result()


def _package_of(handle: object) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(handle).__mro__)
    return next((package for package in packages if package in _DECODES_PATHS_FROM), None)


def _uri_of(handle: object) -> str:
    table = getattr(handle, "_table", handle)
    description = repr(getattr(table, "_inner", None))
    if type(handle).__module__.startswith("lancedb.remote") or description.startswith("Remote"):
        raise UsageError("a LanceDB server maintains its own tables; lake works on those on a disk or in a bucket")
    uri = getattr(handle, "uri", None)
    if callable(uri):
        uri = _call(uri)
    # Before lancedb 0.30, only a table's description has its URI.
    elif uri is None and (found := re.fullmatch(r"NativeTable\(.*?, uri=(.*), read_consistency.*", description, re.S)):
        uri = found[1]
    if type(handle).__module__ == "lancedb.namespace":
        raise UsageError("a namespace's tables can be anywhere; give one of them, their directory, or a REST namespace")
    if not isinstance(uri, str):
        raise UsageError(f"a {type(handle).__name__} has no `uri` as text; give the table's path instead")
    # Up to lancedb 0.30, a table's URI ends in an empty query.
    return uri.removesuffix("?") if not is_local(uri) or uri.startswith("file://") else uri


def _check_path(handle: object, uri: str) -> None:
    package = _package_of(handle)
    if package is None or _PATH_THAT_NEEDS_NO_ENCODING.fullmatch(urlsplit(uri).path):
        return
    release = sys.modules[package].__version__
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _DECODES_PATHS_FROM[package]:
        raise UsageError(
            f"{package} {release} may store a path that has special characters under other keys than its URI says; "
            f"look up the keys in the bucket, write each % in them as %25, and {_GIVE_TEXT}"
        )


def _check_directory(handle: Any, path: str) -> None:
    """pylance shows a relative path as it was given, and the working directory may have changed since."""
    if _package_of(handle) != "lance" or os.path.isabs(path) or path.startswith(("file:", "~")):
        return
    files = (file for fragment in handle.get_fragments() for file in fragment.data_files())
    own = next((file.path for file in files if getattr(file, "base_id", None) is None), None)
    if own is not None and not os.path.exists(os.path.join(path, "data", own)):
        raise UsageError(f"this dataset's files are not in {os.path.abspath(path)}; open it by its absolute path")


def _options_of(handle: Any) -> tuple[Mapping[str, str], bool]:
    if hasattr(handle, "latest_storage_options"):
        return _call(handle.latest_storage_options) or {}, True
    # A sync connection has the first, and an older pylance's dataset the second.
    for name in ("storage_options", "_storage_options"):
        if hasattr(handle, name):
            return getattr(handle, name) or {}, True
    # An older sync table has its connection, but not the options that `open_table` added to the connection's.
    return getattr(getattr(handle, "_conn", None), "storage_options", None) or {}, False


def _first_table(connection: Any) -> object:
    """None if no table can be opened, for whatever reason."""
    asynchronous = getattr(connection, "_conn", connection)

    async def first_table() -> object:
        # The wrapper's `table_names` warns that it is deprecated, and its successor differs between releases.
        for name in await asynchronous._inner.table_names(start_after=None, limit=10):
            # A table that is damaged, or still being created, says nothing about the others.
            with suppress(Exception):
                return await asynchronous.open_table(name)
        return None

    with suppress(Exception):
        return _call(first_table)
    return None


def _dynamodb_query(connection: Any) -> str:
    """A connection's URI lacks `?ddbTableName=`, but the URIs of its tables have it."""
    if (table := _first_table(connection)) is not None and (query := urlsplit(_uri_of(table)).query):
        return query
    raise UsageError(
        "lancedb reveals a connection's DynamoDB table only through one of its tables, and none could be opened; "
        "give s3+ddb://BUCKET/PATH?ddbTableName=NAME as text, with storage_options="
    )
