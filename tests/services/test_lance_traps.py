"""Tables that stock Lance's own compaction or index refresh would damage."""

import shutil
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from tables import appends, ids, rows, unmarked, write


def test_indices_survive_on_a_table_whose_writer_deferred_a_remap(lake, uri):
    dataset = write(uri, appends(range(1), each_day=4))
    dataset.create_scalar_index("id", "BTREE")
    dataset.create_scalar_index("text", "INVERTED")
    dataset.optimize.compact_files(target_rows_per_fragment=50, defer_index_remap=True)
    write(uri, [rows([-1])])
    lake.register(uri)

    assert lake.sweep()["fragments_compacted"] == 2
    dataset = lance.dataset(uri)
    assert (dataset.count_rows("id >= -1"), dataset.to_table(full_text_query="row").num_rows) == (101, 101)


@pytest.mark.parametrize("version", ["2.0", "2.2"])
@pytest.mark.parametrize(("distinct", "compacted"), [(100, 0), (5, 4)])
def test_fragments_whose_dictionaries_would_overflow_their_keys_stay_apart(lake, uri, version, distinct, compacted):
    def labelled(piece):
        labels = pa.array([f"{i // 100}-{i % distinct}" for i in piece["id"].to_pylist()])
        return piece.append_column("label", labels.dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())))

    pieces = [labelled(rows(range(start, start + 100))) for start in range(-400, 0, 100)]
    labels = write(uri, pieces, data_storage_version=version).to_table()["label"].to_pylist()
    lake.register(uri)
    before = unmarked(uri)

    assert lake.sweep()["fragments_compacted"] == compacted
    assert lance.dataset(uri).to_table()["label"].to_pylist() == labels
    if not compacted:
        assert unmarked(uri) == before
        assert "dictionary column" in lake.sweep()["warnings"][0]


@pytest.mark.parametrize("kind", ["BITMAP", "BTREE"])
def test_with_stable_row_ids_an_index_forgets_the_values_that_were_overwritten(lake, uri, kind):
    def old(day):
        return rows(range(day * 100, day * 100 + 100)).append_column("state", pa.array(["old"] * 100))

    write(uri, [old(5)], enable_stable_row_ids=True).create_scalar_index("state", kind)
    write(uri, [old(15)]).optimize.optimize_indices(num_indices_to_merge=0)
    lance.dataset(uri).update({"state": "'new'"}, "id < 530")
    lake.register(uri)

    assert lake.sweep()["fragments_compacted"] > 0
    assert [lance.dataset(uri).count_rows(f"state = '{state}'") for state in ["old", "new"]] == [170, 30]


def test_a_shallow_clone_keeps_its_index_and_is_warned_of_its_source(lake, tmp_path, uri):
    source = write(str(tmp_path / "source.lance"), appends(range(1)))
    source.create_scalar_index("id", "BTREE")
    source.shallow_clone(uri, source.version)
    lake.register(uri)
    assert "source.lance, whose cleanup deletes them" in lake.sweep()["warnings"][0]
    assert lance.dataset(uri).count_rows("id = 2") == 1


def test_a_vector_index_that_cannot_be_trained_makes_no_version(lake, uri):
    write(uri, [rows(range(4000, 4600))]).create_index("vector", "IVF_PQ", num_partitions=2, num_sub_vectors=2)
    lake.register(uri)
    lake.sweep()
    version = write(uri, [rows(range(5))]).version
    for _ in range(2):
        assert "too few rows" in lake.sweep()["warnings"][0]
    assert lance.dataset(uri).version == version


def test_a_null_time_in_the_legacy_format_never_expires(lake, uri):
    piece = rows([0, 1, 4000])
    times = pa.array([piece["ts"][0].as_py(), None, piece["ts"][2].as_py()], piece["ts"].type)
    write(uri, [piece.set_column(1, "ts", times)], data_storage_version="legacy")
    lake.register(uri)
    assert (lake.sweep()["null_times"], ids(uri)) == (1, [0, 1])


def test_a_table_moved_behind_a_link_keeps_its_name_and_its_override(lake, tmp_path, uri):
    write(uri, [rows([0, 4000])])
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    lake("retention", "set", "prod/t", "--hot-days", 7, "--cold-days", 365)
    moved = shutil.move(uri, tmp_path / "moved.lance")
    Path(uri).symlink_to(moved)

    assert (lake.sweep()["dataset"], ids(uri)) == ("prod/t", [0, 4000])
    assert "already registered as `prod/t`" in lake("dataset", "register", "prod/u", moved, code=2)["error"]


def test_no_version_is_removed_from_a_table_that_has_lost_a_file(lake, uri):
    dataset = write(uri, appends(range(1), each_day=20))
    lake("dataset", "register", "prod/t", uri)
    (Path(uri) / "data" / dataset.get_fragments()[-1].data_files()[0].path).unlink()
    assert "is damaged" in lake("sweep", "--grace", "0s", code=1)["datasets"][0]["error"]
    assert len(lance.dataset(uri).versions()) == 20
