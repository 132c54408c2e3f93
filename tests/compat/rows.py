"""Small tables, written and read with stock pylance. A row's id is its day times PER_DAY, plus its place in the day."""

from datetime import timedelta

import lance
import pyarrow as pa

PER_DAY = 10


def of_days(days):
    return [day * PER_DAY + place for day in days for place in range(PER_DAY)]


def table(ids, start):
    """Day 0 begins at `start`."""
    times = [start + timedelta(days=i // PER_DAY, hours=6, minutes=i % PER_DAY) for i in ids]
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "ts": pa.array(times, pa.timestamp("us", "UTC")),
            "epoch": pa.array([int(time.timestamp()) for time in times], pa.int64()),
            "text": [text(i) for i in ids],
        }
    )


def text(row_id):
    return f"<row {row_id}>"


def append(uri, start, *fragments):
    """Writes a fragment, and so a version, for each list of days."""
    for days in fragments:
        dataset = lance.write_dataset(table(of_days(days), start), str(uri), mode="append")
    return dataset


def read(uri):
    dataset = lance.dataset(str(uri))
    dataset.validate()
    return dataset.to_table().sort_by("id")
