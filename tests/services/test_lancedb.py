"""A LanceDB directory, from discovery to search."""

import lance
import lancedb
import pyarrow as pa
import pytest
from lancedb.index import FTS, BTree, IvfFlat
from tables import LIVE, NOW, PER_DAY, appends, ids, rows, vector, write


def create_indices(table):
    table.create_index("id", config=BTree())
    table.create_index("text", config=FTS())
    table.create_index("vector", config=IvfFlat(num_partitions=4))


def test_a_directory_with_sixty_days_of_rows_keeps_exactly_thirty(lake, tmp_path):
    root = tmp_path / "db"
    expiring = [str(root / f"{name}.lance") for name in ["clicks", "events"]]
    write(expiring[0], [rows(range(60 * PER_DAY))])
    write(expiring[1], appends(range(60)))
    lancedb.connect(root).create_table("users", rows(range(60 * PER_DAY)).drop_columns("ts"))

    found = lake("dataset", "discover", "prod", root, "--time-column", "ts", "--yes")["datasets"]
    assert [(table["dataset"], table["flag"] is not None) for table in found] == [
        ("prod/clicks", False),
        ("prod/events", False),
        ("prod/users", True),
    ]
    lancedb.connect(root).create_table("later", rows(range(60 * PER_DAY)))
    report = lake("sweep", "--grace", "0s")

    assert (report["swept"], report["errors"]) == (4, 0)
    for uri in [*expiring, str(root / "later.lance")]:
        assert ids(uri) == LIVE
        assert lance.dataset(uri).to_table().sort_by("id") == rows(LIVE)
        assert write(uri, [rows([-1])]).count_rows() == len(LIVE) + 1
    assert len(ids(str(root / "users.lance"))) == 60 * PER_DAY
    events = lance.dataset(expiring[1])
    assert (len(events.get_fragments()), len(events.versions())) == (32, 11)


def test_a_handle_opened_before_the_sweep_still_reads_and_writes(lake, tmp_path, uri):
    write(uri, appends(range(60)))
    stale = lancedb.connect(tmp_path / "db").open_table("t")
    stale_lance = lance.dataset(uri)
    lake.register(uri)
    (report,) = lake("sweep")["datasets"]
    assert (report["rows_expired"], report["versions_removed"]) == (3000, 0)

    assert stale.to_arrow().num_rows == stale_lance.to_table().num_rows == 6000
    stale_lance.delete("id = 7 OR id = 5000")
    stale.update(where="id = 8 OR id = 5001", values={"text": "changed"})
    stale.add(rows([-1]))
    assert ids(uri) == [-1, *(i for i in LIVE if i != 7)]
    assert lance.dataset(uri).to_table(filter="text = 'changed'")["id"].to_pylist() == [8]


@pytest.mark.parametrize("stable_row_ids", [False, True])
def test_indices_answer_correctly_and_cover_new_rows_night_after_night(lake, tmp_path, uri, stable_row_ids):
    dataset = write(uri, appends(range(8, 36)), enable_stable_row_ids=stable_row_ids)
    if stable_row_ids:
        # lancedb has a newer Lance inside. Once it writes to such a table, Lance 14 no longer can.
        dataset.create_scalar_index("id", "BTREE")
        dataset.create_scalar_index("text", "INVERTED")
        dataset.create_index("vector", "IVF_FLAT", num_partitions=4)
    table = lancedb.connect(tmp_path / "db").open_table("t")
    if not stable_row_ids:
        create_indices(table)
    lance.dataset(uri).delete("id = 1000")
    lake.register(uri)

    for day in reversed(range(8)):
        write(uri, appends(range(day, day + 1), each_day=4))
        assert lake.sweep()["rows_indexed"] == PER_DAY
        table.checkout_latest()
        assert [table.index_stats(index.name).num_unindexed_rows for index in table.list_indices()] == [0, 0, 0]

    live = [i for i in LIVE if i != 1000]
    assert ids(uri) == live
    for probe in [0, 450, 799, 800, 1000, 1001, 2999, 3000, 3599]:
        expected = [probe] if probe in live else []
        nearest = table.search(vector(probe)).nprobes(4).fast_search().limit(1).to_list()[0]["id"]
        assert [row["id"] for row in table.search().where(f"id = {probe}").to_list()] == expected
        assert [row["id"] for row in table.search(f"word{probe}x", query_type="fts").to_list()] == expected
        assert (nearest == probe) == bool(expected)
    assert "ScalarIndexQuery" in lance.dataset(uri).scanner(filter="id = 5").explain_plan()
    assert lake.sweep()["status"] == "idle"


def test_an_indexed_table_whose_rows_all_expire_goes_on_working(lake, tmp_path, uri):
    table = lancedb.connect(tmp_path / "db").create_table("t", rows(range(4000, 4600)))
    create_indices(table)
    lake.register(uri)
    assert lake.sweep()["rows_expired"] == 600

    table.add(rows(range(50)))
    lake.sweep()
    table.checkout_latest()
    assert table.search(vector(7)).limit(1).to_list()[0]["id"] == 7
    assert [row["id"] for row in table.search("word7x", query_type="fts").to_list()] == [7]
    assert lake.sweep()["status"] == "idle"


def test_a_large_index_stays_a_base_and_one_delta(lake, uri):
    def narrow(first, end):
        return pa.table({"id": range(first, end), "ts": pa.repeat(NOW, end - first)})

    write(uri, [narrow(0, 120_000)]).create_scalar_index("id", "BTREE")
    lake.register(uri)
    segments = []
    for first in range(120_000, 240_000, 20_000):
        write(uri, [narrow(first, first + 20_000)])
        lake.sweep()
        dataset = lance.dataset(uri)
        statistics = dataset.stats.index_stats("id_idx")
        assert (statistics["num_unindexed_rows"], dataset.count_rows("id >= 100")) == (0, first + 19_900)
        segments.append(statistics["num_indices"])
    assert segments == [2, 2, 2, 1, 2, 2]


def test_vector_segments_that_were_trained_apart_still_gain_the_new_rows(lake, uri):
    dataset = write(uri, [rows(range(300)), rows(range(1000, 1300))])
    segments = [
        dataset.create_index_uncommitted("vector", "IVF_FLAT", name="near", num_partitions=2, fragment_ids=[fragment])
        for fragment in (0, 1)
    ]
    dataset.commit_existing_index_segments("near", "vector", segments)
    write(uri, [rows([2000])])
    lake.register(uri)
    assert lake.sweep()["rows_indexed"] == 1
    nearest = {"column": "vector", "q": vector(2000), "k": 1, "nprobes": 2}
    assert lance.dataset(uri).to_table(nearest=nearest, fast_search=True)["id"].to_pylist() == [2000]
