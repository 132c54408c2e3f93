"""Looks at tables that have a cold tier."""

import os
import time
from pathlib import Path

import lance
from tables import PER_DAY, files

ONE = {"LAKE_LANCE_RETAIN_VERSIONS": "1"}
HOT = list(range(7 * PER_DAY))


def set_tier(lake, tier):
    return lake("env", "cold-tier", "set", "prod", tier, "--yes")


def keep(lake, hot, cold):
    lake("retention", "set", "prod", "--hot-days", hot, "--cold-days", cold, "--yes")


def hot_ids(uri):
    """The ids of the rows in fragments that have a data file in the table's own directory."""
    dataset = lance.dataset(uri)
    hot = [part for part in dataset.get_fragments() if any(file.base_id is None for file in part.metadata.files)]
    return sorted(i for part in hot for i in part.to_table(columns=["id"])["id"].to_pylist())


def data_files(uri):
    paths = [str(path) for path in files(uri) if "/_indices/" not in str(path)]
    return sorted(path.rpartition("/")[2] for path in paths if path.endswith(".lance"))


def named(uri, cold):
    found = [file for part in lance.dataset(uri).get_fragments() for file in part.metadata.files]
    return sorted(file.path for file in found if (file.base_id is not None) == cold)


def holds_only_what_is_named(uri, tier):
    return (data_files(uri), data_files(tier)) == (named(uri, cold=False), named(uri, cold=True))


def age(directory, days):
    for path in Path(directory).rglob("*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)
