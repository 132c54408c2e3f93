"""The benchmark's rows, and what it reads off the disk."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa

START = datetime(2020, 1, 1, 2, tzinfo=UTC)
APPENDS_A_DAY = 12
DIMENSIONS = 64
LIFETIMES = {"free": 7, "paid": 30, "audit": 55}


def night(number: int) -> datetime:
    return START + timedelta(days=number)


def clustered(random: np.random.Generator, count: int) -> Any:
    """Vectors near a surface of few dimensions, as embeddings are. Uniform ones have no neighbours to speak of."""
    surface = np.random.default_rng(0).normal(size=(6, DIMENSIONS))
    return (random.normal(size=(count, 6)) @ surface + random.normal(0, 0.05, (count, DIMENSIONS))).astype(np.float32)


def rows(first: int, end: int, daily_rows: int, text: bool = False) -> pa.Table:
    """A timestamp, an id and 64 floats. The rows of a day are spread evenly over it."""
    random = np.random.default_rng(first)
    ids = np.arange(first, end)
    micros = int(START.timestamp()) * 10**6 + ((ids + 0.5) * (86_400 * 10**6 / daily_rows)).astype(np.int64)
    floats = clustered(random, len(ids)).ravel() if text else random.random(len(ids) * DIMENSIONS, dtype=np.float32)
    columns = {
        "ts": pa.array(micros, pa.timestamp("us")),
        "id": pa.array(ids),
        "vector": pa.FixedSizeListArray.from_arrays(pa.array(floats), DIMENSIONS),
    }
    if text:
        words = random.zipf(1.3, (len(ids), 8)) % 20_000
        columns["text"] = pa.array([" ".join(f"w{word}" for word in row) for row in words])
    return pa.table(columns)


def appends(day: int, daily_rows: int, text: bool = False) -> Iterator[pa.Table]:
    for number in range(day * APPENDS_A_DAY, (day + 1) * APPENDS_A_DAY):
        first, end = (daily_rows * at // APPENDS_A_DAY for at in (number, number + 1))
        yield rows(first, end, daily_rows, text)


def late_appends(day: int, daily_rows: int) -> Iterator[pa.Table]:
    """Six appends, in which one row in fifty is up to 10 days late."""
    for number in range(day * 6, (day + 1) * 6):
        piece, random = (
            rows(daily_rows * number // 6, daily_rows * (number + 1) // 6, daily_rows),
            np.random.default_rng(number),
        )
        delays = random.integers(10 * 86_400 * 10**6, size=len(piece)) * (random.random(len(piece)) < 1 / 50)
        yield piece.set_column(0, "ts", pa.array(piece["ts"].to_numpy() - delays.astype("timedelta64[us]")))


def whole_late_appends(day: int, daily_rows: int) -> Iterator[pa.Table]:
    """Six appends, of which one in six is 1 to 10 days late as a whole."""
    for number in range(day * 6, (day + 1) * 6):
        piece = rows(daily_rows * number // 6, daily_rows * (number + 1) // 6, daily_rows)
        random = np.random.default_rng(number)
        delay = np.timedelta64(int(random.integers(1, 11)) if random.random() < 1 / 6 else 0, "D")
        yield piece.set_column(0, "ts", pa.array(piece["ts"].to_numpy() - delay))


def with_plans(piece: pa.Table) -> pa.Table:
    """Gives each row one of the plans of LIFETIMES, at random."""
    choices = np.random.default_rng(piece["id"][0].as_py()).integers(len(LIFETIMES), size=len(piece))
    return piece.append_column("plan", pa.array(list(LIFETIMES)).take(choices))


def append(table: Path | str, piece: pa.Table) -> None:
    lance.write_dataset(piece, table, mode="append")


def data_files(table: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in (table / "data").glob("*")}


def disk(table: Path) -> int:
    return sum(path.stat().st_size for path in table.rglob("*") if path.is_file())


def new_bytes(before: dict[str, int], table: Path) -> int:
    return sum(size for name, size in data_files(table).items() if name not in before)


def fsync(*paths: Path) -> None:
    for path in paths:
        os.fsync(descriptor := os.open(path, os.O_RDONLY))
        os.close(descriptor)


def evict(directory: Path) -> None:
    """Takes every file under the directory out of the page cache."""
    os.sync()
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check_same_rows(ours: Path | str, theirs: Path | str) -> None:
    a, b = (lance.dataset(table).to_table().sort_by("id") for table in (ours, theirs))
    if a.num_rows == 0 or not a.equals(b):
        raise RuntimeError(f"{ours} has {a.num_rows} rows and {theirs} has {b.num_rows}, or their values differ")
