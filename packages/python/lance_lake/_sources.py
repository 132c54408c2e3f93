"""Finds where a path, a connection or a table is, how to reach it, and which datasets are there."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import unquote, urlsplit

from ._errors import UsageError
from ._handles import Address, address_of, is_local
from ._namespaces import namespace_of
from ._process import Report, Variables, run


class Handle(Protocol):
    """A lancedb connection or table, sync or async, or a pylance dataset."""

    @property
    def uri(self) -> object: ...


Source = str | os.PathLike[str] | Handle
StorageOptions = Mapping[str, str]

# The spellings of one option that differ in more than a store's prefix.
_SYNONYMS = {
    "endpoint_url": "endpoint",
    "endpoint_url_s3": "endpoint",
    "token": "session_token",
    "access_key": "account_key",
    "master_key": "account_key",
    "sas_key": "sas_token",
}


def variables_of(options: StorageOptions | None, catalog: str | None = None) -> Variables:
    """Secrets reach lake as variables, since other users can read a command line.

    Any options, even empty ones, replace an inherited LAKE_STORAGE_OPTIONS, which may name another store.
    """
    variables = {} if catalog is None else {"LAKE_CATALOG_URL": catalog}
    if options is not None:
        variables["LAKE_STORAGE_OPTIONS"] = json.dumps({key: _text(key, value) for key, value in options.items()})
    return variables


def _text(key: str, value: object) -> str:
    if not isinstance(value, (str, int, os.PathLike)):
        raise UsageError(f"the storage option `{key}` must be text, not a {type(value).__name__}")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _setting(key: str) -> str:
    """One name for all the spellings of an option."""
    name = re.sub(r"^(aws|azure_storage|azure|google)_", "", key.lower())
    return _SYNONYMS.get(name, name)


def _overridden(own: StorageOptions, given: StorageOptions) -> StorageOptions:
    """Leaves no option under two spellings, since Lance would pick either."""
    replaced = {_setting(key) for key in given}
    if "access_key_id" in replaced:
        replaced.add("session_token")
    return {**{key: value for key, value in own.items() if _setting(key) not in replaced}, **given}


def _check_endpoint(address: Address, given: StorageOptions) -> None:
    """In the application's Lance, this one variable can win over an option."""
    variable = os.environ.get("AWS_ENDPOINT_URL_S3")
    if not variable or not address.uri.startswith("s3") or "endpoint" in map(_setting, given):
        return
    if any(_setting(key) == "endpoint" and value != variable for key, value in address.options.items()):
        raise UsageError(
            "AWS_ENDPOINT_URL_S3 and the object's own options name different endpoints, and Lance may be using either; "
            "unset the variable, or pass the right `endpoint` in storage_options="
        )


def locate(source: Source, options: StorageOptions | None, catalog: str | None = None) -> tuple[str, Variables]:
    """The path or the URI, and the variables with which lake reaches it."""
    if isinstance(source, (str, os.PathLike)):
        uri = os.fspath(source)
    elif namespace := namespace_of(source):
        own = getattr(getattr(source, "_conn", source), "storage_options", None)
        options = _overridden(own, options or {}) if own else options
        return namespace[0], {**variables_of(options, catalog), **namespace[1]}
    else:
        address = address_of(source)
        if options is None and not address.has_all_options and not is_local(address.uri):
            raise UsageError(
                f"this {type(source).__name__} does not reveal its storage options, so its store is unknown; "
                "pass storage_options= with those that it was opened with, or storage_options={} if there were none"
            )
        _check_endpoint(address, options or {})
        uri, options = address.uri, _overridden(address.options, options or {})
    if not is_local(uri) and "@" in urlsplit(uri).netloc:
        raise UsageError("a URI must not have credentials; give them in storage_options")
    return uri, variables_of(options, catalog)


def _place(uri: str) -> str:
    """The same text for every spelling of a location. It ends in a separator, so a directory's is a prefix."""
    if not is_local(uri):
        parts = urlsplit(uri)
        return f"{parts.scheme.removesuffix('+ddb')}://{parts.netloc}{unquote(parts.path)}".rstrip("/") + "/"
    # Only a URI is percent-encoded. In a path, `%20` is three characters of a name.
    path = unquote(urlsplit(uri).path) if uri.startswith("file:") else os.path.expanduser(uri)
    return os.path.join(os.path.realpath(path), "")


def _check_commits(uri: str, dataset: Report) -> None:
    """lake commits as the catalog says, and a commit that bypasses the writers' DynamoDB table can be overwritten."""
    if uri.startswith("s3+ddb://") and urlsplit(uri).query != urlsplit(dataset["uri"]).query:
        raise UsageError(
            f"{dataset['dataset']} is registered as {dataset['uri']}, which does not commit through the DynamoDB "
            f"table of {uri}; unregister it, and register it with that table"
        )


def scopes(target: Source | None, options: StorageOptions | None, catalog: str | None) -> tuple[list[str], Variables]:
    """The names of the environments and datasets that `target` stands for. With no target, there is none."""
    if target is None:
        return [], variables_of(options, catalog)
    if isinstance(target, str) and not (os.path.isabs(target) or "://" in target or target.startswith(("./", "../"))):
        return [target], variables_of(options, catalog)
    uri, variables = locate(target, options, catalog)
    environments: dict[str, dict[str, bool]] = {}
    for dataset in run(["dataset", "list"], variables)["datasets"]:
        is_there = _place(dataset["uri"]).startswith(_place(uri))
        if is_there:
            _check_commits(uri, dataset)
        if _place(dataset["uri"]) == _place(uri):
            return [dataset["dataset"]], variables
        environments.setdefault(dataset["dataset"].partition("/")[0], {})[dataset["dataset"]] = is_there
    names = []
    for environment, datasets in environments.items():
        there = [name for name, is_there in datasets.items() if is_there]
        names += [environment] if len(there) == len(datasets) else there
    if not names:
        raise UsageError(f"no dataset is registered at {uri}; apply a policy file that covers it")
    return names, variables
