"""Tables whose rows belong to people, and a search of every file for one of them."""

import pyarrow as pa
from tables import files, rows

ANN, BOB = "ann.qzx@example.org", "bob.jvk@example.org"
RAW = {"lance-encoding:compression": "none", "lance-encoding:dict-size-ratio": "0.0001"}


def owned(row_ids, owners):
    """`owners` gives some rows' owners by id. The others belong to nobody in particular."""
    emails = pa.array([owners.get(i, f"user{i}@example.org") for i in row_ids], pa.string())
    return rows(row_ids).append_column(pa.field("email", pa.string(), metadata=RAW), emails)


def files_with(value, directory):
    return [path for path in files(directory) if value.encode() in path.read_bytes()]


def forget(lake, *values, scope="prod", column="email", flags=(), **options):
    return lake("forget", scope, "--column", column, "--yes", *flags, *(f"--value={v}" for v in values), **options)


def receipt(lake, erasure):
    (request,) = lake("erasures", erasure)["erasures"]
    return request


def state(lake, erasure):
    return receipt(lake, erasure)["state"]
