"""Rows whose id tells their age: a row is `id // PER_DAY` days old, and some hours."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
from servers import client, container

NOW = datetime.now(UTC)
PER_DAY = 100
LIVE = list(range(30 * PER_DAY))


def vector(row_id):
    return np.random.default_rng(abs(row_id)).random(16, dtype=np.float32)


def rows(ids):
    ids = list(ids)
    times = [NOW - timedelta(days=max(i, 0) // PER_DAY, hours=6, seconds=i % PER_DAY) for i in ids]
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "ts": pa.array(times, pa.timestamp("us", "UTC")),
            "text": pa.array([f"row word{abs(i)}x" for i in ids], pa.string()),
            "vector": pa.array([vector(i) for i in ids], pa.list_(pa.float32(), 16)),
        }
    )


def appends(days, each_day=2):
    """The rows of these ages in days, oldest first, in several pieces a day."""
    size = PER_DAY // each_day
    starts = range(days.start * PER_DAY, days.stop * PER_DAY, size)
    return [rows(range(start, start + size)) for start in reversed(starts)]


def write(uri, pieces, **options):
    for piece in pieces:
        dataset = lance.write_dataset(piece, uri, mode="append", **options)
    return dataset


def ids(uri):
    dataset = lance.dataset(uri)
    dataset.validate()
    return sorted(dataset.to_table(columns=["id"])["id"].to_pylist())


def files(uri):
    """The size of each file, by path."""
    if "://" in str(uri):
        bucket, _, prefix = uri.partition("://")[2].partition("?")[0].partition("/")
        if uri.startswith("az://"):
            return {blob.name: blob.size for blob in container(bucket).list_blobs(prefix and f"{prefix}/")}
        listing = client("s3", os.environ["AWS_ENDPOINT"]).get_paginator("list_objects_v2")
        pages = listing.paginate(Bucket=bucket, Prefix=prefix and f"{prefix}/")
        return {file["Key"]: file["Size"] for page in pages for file in page.get("Contents", [])}
    return {path: path.stat().st_size for path in Path(uri).rglob("*") if path.is_file()}


def unmarked(uri):
    """The files without those by which every sweep marks a table."""
    return {path: size for path, size in files(uri).items() if not str(path).endswith(("lake/swept", "lake/groups"))}


def versions(uri):
    return [version["version"] for version in lance.dataset(uri).versions()]


def manifest(uri, version):
    return Path(uri, "_versions", f"{2**64 - 1 - version}.manifest")


def upload(directory, uris):
    """Copies a local table to each of these s3:// URIs."""
    s3 = client("s3", os.environ["AWS_ENDPOINT"])
    copies = [(path, *uri.removeprefix("s3://").split("/", 1)) for uri in uris for path in sorted(files(directory))]

    def put(path, bucket, prefix):
        s3.put_object(Bucket=bucket, Key=f"{prefix}/{path.relative_to(directory)}", Body=path.read_bytes())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda copy: put(*copy), copies))


def drop(uri):
    bucket = uri.removeprefix("s3://").partition("/")[0]
    for key in files(uri):
        client("s3", os.environ["AWS_ENDPOINT"]).delete_object(Bucket=bucket, Key=key)
