"""Finds where a path, a connection or a table is, how to reach it, and which datasets are there."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import urlsplit

from ._errors import UsageError
from ._process import Variables, run


class HasUri(Protocol):
    """A lancedb connection or table, or a pylance dataset."""

    @property
    def uri(self) -> str: ...


Source = str | os.PathLike[str] | HasUri
StorageOptions = Mapping[str, str]

_PREFIXES = {"az": "AZURE_STORAGE_", "gs": "GOOGLE_"}
# An inherited variable would mix with a given option, or override it.
_REPLACES = {
    "AWS_ACCESS_KEY_ID": ["AWS_SESSION_TOKEN"],
    "AWS_ENDPOINT": ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"],
    "AWS_ENDPOINT_URL": ["AWS_ENDPOINT", "AWS_ENDPOINT_URL_S3"],
}


def variables_of(options: StorageOptions | None, catalog: str | None = None, uri: str = "") -> dict[str, str | None]:
    """Secrets reach lake as variables, since other users can read a command line."""
    prefix = _PREFIXES.get(uri.partition("://")[0], "AWS_")
    given = {}
    for key, value in (options or {}).items():
        name = key.upper()
        given[name if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "DYNAMODB_")) else prefix + name] = str(value)
    if catalog is not None:
        given["LAKE_CATALOG_URL"] = catalog
    return {**{other: None for name in given for other in _REPLACES.get(name, [])}, **given}


def locate(source: Source, options: StorageOptions | None, catalog: str | None = None) -> tuple[str, Variables]:
    """The path or the URI, and the variables with which lake reaches it."""
    uri = os.fspath(source) if isinstance(source, (str, os.PathLike)) else getattr(source, "uri", None)
    if not isinstance(uri, str):
        raise UsageError(f"a {type(source).__name__} has no `uri` as text; give the table's path instead")
    if "://" in uri and "@" in urlsplit(uri).netloc:
        raise UsageError("a URI must not have credentials; give them in storage_options")
    owner = getattr(source, "_conn", source)
    inherited = getattr(owner, "storage_options", None) or getattr(source, "_storage_options", None) or {}
    return uri, variables_of({**inherited, **(options or {})}, catalog, uri)


def _place(uri: str) -> str:
    if "://" in uri and not uri.startswith("file://"):
        parts = urlsplit(uri)
        return f"{parts.scheme.removesuffix('+ddb')}://{parts.netloc}{parts.path}".rstrip("/") + "/"
    return os.path.join(os.path.realpath(uri.removeprefix("file://")), "")


def scopes(target: Source | None, options: StorageOptions | None, catalog: str | None) -> tuple[list[str], Variables]:
    """The names of the environments and datasets that `target` stands for. With no target, there is none."""
    if target is None:
        return [], variables_of(options, catalog)
    if isinstance(target, str) and not (os.path.isabs(target) or "://" in target or target.startswith(("./", "../"))):
        return [target], variables_of(options, catalog)
    uri, variables = locate(target, options, catalog)
    environments: dict[str, dict[str, bool]] = {}
    for dataset in run(["dataset", "list"], variables)["datasets"]:
        if _place(dataset["uri"]) == _place(uri):
            return [dataset["dataset"]], variables
        is_there = _place(dataset["uri"]).startswith(_place(uri))
        environments.setdefault(dataset["dataset"].partition("/")[0], {})[dataset["dataset"]] = is_there
    names = []
    for environment, datasets in environments.items():
        there = [name for name, is_there in datasets.items() if is_there]
        names += [environment] if len(there) == len(datasets) else there
    if not names:
        raise UsageError(f"no dataset is registered at {uri}; apply a policy file that covers it")
    return names, variables
