"""No step leaves an index with fewer partitions, other settings or fewer rows."""

import os
import shutil
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from reports import kinds
from tables import PER_DAY, appends, ids, rows, versions, write
from tiers import ONE
from watching import fragments

REUSE = "__lance_frag_reuse"


def partitions(uri):
    return {part["num_partitions"] for part in lance.dataset(uri).stats.index_stats("vector_idx")["indices"]}


def unindexed(dataset, name):
    return dataset.stats.index_stats(name)["num_unindexed_rows"]


def indexed_table(lake, uri, days, kind="IVF_PQ"):
    settings = {"num_sub_vectors": 4} if kind == "IVF_PQ" else {}
    write(uri, appends(days, 1)).create_index("vector", kind, num_partitions=8, metric="cosine", **settings)
    lake.register(uri)


def test_a_refresh_keeps_the_partitions(lake, uri):
    indexed_table(lake, uri, range(5, 28))
    write(uri, appends(range(2)))
    assert lake.sweep()["rows_indexed"] == 200
    assert partitions(uri) == {8}


def test_an_index_whose_rows_have_all_expired_keeps_its_partitions(lake, uri):
    indexed_table(lake, uri, range(35, 58))
    write(uri, appends(range(4)))
    assert lake.sweep()["rows_indexed"] == 400
    assert (partitions(uri), unindexed(lance.dataset(uri), "vector_idx")) == ({8}, 0)


@pytest.mark.parametrize(("kind", "rows_left"), [("IVF_PQ", 100), ("IVF_FLAT", 6)])
def test_an_index_that_an_erasure_left_with_too_few_rows_gets_its_partitions_back(lake, uri, kind, rows_left):
    indexed_table(lake, uri, range(5, 28), kind)
    lance.dataset(uri).delete(f"id >= {5 * PER_DAY + rows_left}")
    assert lake("purge", "prod/t", "--grace", "0s", "--yes")["erased"]
    write(uri, appends(range(4)))
    lake.sweep()
    stats = lance.dataset(uri).stats.index_stats("vector_idx")
    assert (partitions(uri), stats["num_unindexed_rows"], stats["indices"][0]["metric_type"]) == ({8}, 0, "cosine")


def test_an_index_that_zero_vectors_could_not_fill_gets_its_partitions_back(lake, uri):
    indexed_table(lake, uri, range(5, 28), "IVF_FLAT")
    dataset, first = lance.dataset(uri), 5 * PER_DAY
    dataset.delete(f"id >= {first + PER_DAY}")
    zeros = [0.0] * dataset.schema.field("vector").type.list_size
    dataset.update({"vector": str(zeros)}, f"id >= {first + 5}")
    assert lake("purge", "prod/t", "--grace", "0s", "--yes")["erased"]
    assert partitions(uri) != {8}
    write(uri, appends(range(4)))
    lake.sweep()
    assert partitions(uri) == {8}


def test_codes_that_were_trained_on_few_rows_are_trained_again_as_the_table_refills(lake, uri):
    def centroids():
        return lance.dataset(uri).centroids(index_name="vector_idx").tolist()

    indexed_table(lake, uri, range(35, 58))
    write(uri, appends(range(3), 1))
    lake.sweep()
    first = centroids()
    write(uri, appends(range(3, 6), 1))
    lake.sweep()
    assert centroids() == first
    write(uri, appends(range(6, 13), 1))
    lake.sweep()
    assert (centroids() != first, partitions(uri), unindexed(lance.dataset(uri), "vector_idx")) == (True, {8}, 0)


@pytest.mark.parametrize("stable_row_ids", [False, True])
@pytest.mark.parametrize("kind", ["ZONEMAP", "BLOOMFILTER", "BTREE"])
def test_no_version_of_a_compaction_has_lost_rows_from_an_index(lake, uri, kind, stable_row_ids):
    dataset = write(uri, appends(range(3)), enable_stable_row_ids=stable_row_ids)
    dataset.create_scalar_index("id", kind)
    dataset.delete("id = 7")
    assert lake("maintain", uri)["fragments_compacted"] == 6
    for version in versions(uri)[dataset.version - 1 :]:
        assert unindexed(lance.dataset(uri, version), "id_idx") == 0
    assert sorted(lance.dataset(uri).to_table(filter="id IN (6, 7, 299)")["id"].to_pylist()) == [6, 299]


def test_a_jieba_index_is_left_alone_without_its_model_and_kept_whole_with_it(lake, uri, tmp_path, monkeypatch):
    (model := tmp_path / "models" / "jieba" / "default").mkdir(parents=True)
    (model / "dict.txt").write_text("苹果 100 n\n香蕉 100 n\n")
    monkeypatch.setenv("LANCE_LANGUAGE_MODEL_HOME", str(tmp_path / "models"))

    def pieces(days):
        return [piece.append_column("body", pa.array(["苹果香蕉"] * 50)) for piece in appends(days)]

    write(uri, pieces(range(1, 2))).create_scalar_index("body", "INVERTED", base_tokenizer="jieba/default")
    write(uri, pieces(range(1)))
    lake.register(uri)
    for compacted in [2, 0]:
        report = lake.sweep(LANCE_LANGUAGE_MODEL_HOME=str(tmp_path / "nowhere"))
        assert (kinds(report), report["fragments_compacted"]) == ({"unknown_tokenizer"}, compacted)
        assert "jieba/default" in report["warnings"][0]
        assert unindexed(lance.dataset(uri), "body_idx") == 100
    report = lake.sweep()
    assert (kinds(report), report["fragments_compacted"], report["rows_indexed"]) == (set(), 2, 100)
    assert lance.dataset(uri).to_table(full_text_query="苹果").num_rows == 200


@pytest.mark.parametrize("damage", ["missing", "zeros"])
@pytest.mark.parametrize("work", ["refresh", "compaction"])
def test_a_damaged_index_fails_the_dataset_and_no_version_is_removed(lake, uri, damage, work):
    write(uri, appends(range(1, 2), 2 if work == "compaction" else 1)).create_scalar_index("text", "INVERTED")
    if work == "refresh":
        write(uri, [rows(range(50))])
    for path in Path(uri, "_indices").glob("*/*"):
        path.unlink() if damage == "missing" else path.write_bytes(bytes(path.stat().st_size))
    lake.register(uri)
    report = lake.sweep(code=1, **ONE)
    assert "is damaged" in report["error"]
    assert "`text_idx`" in report["error"]
    assert (kinds(report), versions(uri)) == (set(), [1, 2, 3])


@pytest.mark.parametrize("pattern", ["data/*/*.blob", "_deletions/*"])
def test_a_cleanup_alone_notices_a_missing_blob_and_a_short_deletion_file(lake, uri, pattern):
    blobs = pa.table({"id": [1, 2], "image": lance.blob_array([bytes(5 << 20), b"small"])})
    lance.write_dataset(blobs, uri, data_storage_version="2.2").delete("id = 2")
    (file,) = Path(uri).glob(pattern)
    file.unlink() if file.suffix == ".blob" else os.truncate(file, 20)
    assert "is damaged" in lake("maintain", uri, "--grace", "0s", code=1, **ONE)["error"]
    assert versions(uri) == [1, 2]


@pytest.mark.parametrize("directory", ["_indices", "data", "_deletions"])
def test_a_cleanup_alone_notices_a_missing_file_of_the_current_version(lake, uri, directory):
    dataset = write(uri, [rows(range(50))])
    dataset.create_scalar_index("id", "BTREE")
    dataset.delete("id = 0")
    shutil.rmtree(Path(uri, directory))
    assert "is damaged" in lake("maintain", uri, "--grace", "0s", code=1, **ONE)["error"]
    assert versions(uri) == [1, 2, 3]


@pytest.mark.parametrize("has_other_work", [False, True])
def test_the_fragment_reuse_index_is_emptied_and_gains_no_generation(lake, uri, has_other_work):
    dataset = write(uri, appends(range(3, 6)))
    for column, kind in [("id", "BTREE"), ("text", "INVERTED")]:
        dataset.create_scalar_index(column, kind)
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2)
    dataset.delete("id = 300")
    dataset.optimize.compact_files(defer_index_remap=True)
    assert lance.dataset(uri).stats.index_stats(REUSE)["num_versions"] == 1
    lake.register(uri)
    for day in range(3):
        if has_other_work:
            write(uri, appends(range(day, day + 1))).delete(f"id % 5 = {day + 1} AND id >= 300")
        lake.sweep()
        dataset, live = lance.dataset(uri), ids(uri)
        assert dataset.stats.index_stats(REUSE)["num_versions"] == 0
        assert [unindexed(dataset, f"{column}_idx") for column in ["id", "text", "vector"]] == [0, 0, 0]
        assert sorted(dataset.to_table(filter="id >= 0")["id"].to_pylist()) == live
        assert dataset.to_table(full_text_query="word599x")["id"].to_pylist() == [599]
        nearest = {"column": "vector", "q": rows([599])["vector"][0].as_py(), "k": 1000, "nprobes": 2}
        assert sorted(dataset.to_table(nearest=nearest)["id"].to_pylist()) == live
    assert lake.sweep()["status"] == "idle"
    assert fragments(uri) == (4 if has_other_work else 1)
