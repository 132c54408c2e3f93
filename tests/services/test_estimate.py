"""`lake estimate`, beside what sweeps then leave."""

import lance
import numpy as np
import pyarrow as pa
import pytest
from conftest import Lake
from tables import appends, files, rows, write

KINDS = ["live_bytes", "deleted_bytes", "old_version_bytes", "manifest_bytes", "index_bytes", "orphan_bytes"]


def wide(table):
    vectors = np.random.default_rng(table["id"][0].as_py()).random(len(table) * 128, dtype=np.float32)
    return table.set_column(3, "vector", pa.FixedSizeListArray.from_arrays(vectors, 128))


def nightly(uri):
    write(uri, map(wide, appends(range(45), 4)))


def compacted(uri):
    for day in reversed(range(0, 45, 3)):
        write(uri, map(wide, appends(range(day, day + 3), 1))).optimize.compact_files()


def busy(uri):
    write(uri, (wide(rows([i])) for i in range(3600, 0, -9)))


def upserted(uri):
    write(uri, [wide(rows(range(0, 3600, 3)))])
    for i in range(0, 3600, 30):
        lance.dataset(uri).merge_insert("id").when_matched_update_all().execute(wide(rows([i])))


def indexed(uri):
    dataset = write(uri, map(wide, appends(range(5, 45), 2)))
    dataset.create_index("vector", "IVF_PQ", num_partitions=4, num_sub_vectors=16)
    dataset.create_scalar_index("id", "BTREE")
    dataset.create_scalar_index("text", "INVERTED")
    write(uri, map(wide, appends(range(5), 2)))


def size(uri):
    return sum(files(uri).values())


@pytest.mark.parametrize("keep", [[], ["--keep", "30d"]], ids=["all", "30d"])
@pytest.mark.parametrize("build", [nightly, compacted, busy, upserted, indexed])
def test_the_settled_size_is_within_a_tenth_of_what_sweeps_leave(tmp_path, uri, build, keep):
    build(uri)
    lake, before = Lake(tmp_path / "home"), files(uri)
    estimate = lake("estimate", tmp_path / "db", *keep)
    assert files(uri) == before and not lake.home.exists()
    assert estimate["bytes_now"] == size(uri) == sum(estimate[kind] for kind in KINDS)
    assert estimate["tables"][0]["time_columns"] == ["ts"]

    (file := tmp_path / "lake.toml").write_text(estimate["policy_file"] or '[[env.prod.tables]]\npath = "db"')
    lake("apply", file, "--yes")
    assert lake("sweep")["datasets"][0]["rows_expired"] == estimate["rows_due"]
    assert estimate["bytes_after_first_sweep"] == pytest.approx(size(uri), rel=0.1)
    lake.sweep()
    assert estimate["bytes_after"] == pytest.approx(size(uri), rel=0.1)


def test_each_table_gets_its_own_column_and_one_that_is_broken_stops_no_other(tmp_path, bucket):
    lake, data = Lake(tmp_path / "home"), rows(range(2900, 3100))
    seconds = pa.array([int(time.timestamp()) for time in data["ts"].to_pylist()])
    tables = {"a": data, "b": pa.table({"created_at": seconds}), "c": data.select(["id"])}
    for root in (bucket, tmp_path / "db"):
        for name, table in tables.items():
            write(f"{root}/{name}.lance", [table])
        estimate = lake("estimate", root, "--keep", 30)
        assert [(one["time_column"], one["rows_due"]) for one in estimate["tables"]] == [
            ("ts", 100),
            ("created_at", 100),
            (None, 0),
        ]
        (file := tmp_path / "lake.toml").write_text(estimate["policy_file"])
        assert lake("plan", file)["rows_due"] == 200
    assert "tss" in lake("estimate", root, "--time-column", "tss", code=2)["error"]
    assert lake("estimate", root / "a.lance")["next"][0] == f"lake maintain {root}/a.lance --watch"
    next((root / "b.lance" / "_versions").glob("*.manifest")).write_bytes(b"broken")
    estimate = lake("estimate", root, code=1)
    assert (estimate["errors"], estimate["rows"]) == (1, 400)
