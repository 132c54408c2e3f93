"""One forget covers every column and every table of its scope, and is done only when all of them are."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from reports import kinds
from tables import ids, rows, write

ANN = "row word3x"


@pytest.fixture
def db(lake, uri, tmp_path):
    write(uri, [rows(range(10))])
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    return tmp_path / "db"


def forget(lake, code=0):
    return lake("forget", "prod", "--column", "text", "--value", ANN, "--yes", code=code)


def state_after_sweeps(lake, code=0):
    for _ in range(2):
        lake("sweep", "--grace", "0s", code=code)
    return lake("erasures", 1)["erasures"][0]["state"]


def stores_ann(directory):
    return any(ANN.encode() in file.read_bytes() for file in Path(directory).rglob("*") if file.is_file())


def test_the_subject_columns_of_a_policy_file_give_one_receipt(lake, tmp_path):
    tables = {
        "users": {"User_ID": [1001, 2, 3]},
        "notes": {"metadata": [json.dumps({"owner": owner}) for owner in [1001, "1001", "10011"]]},
        "chats": {"participants": [[5, 1001], [5], None], "user_id": [1001, 1001, 7]},
    }
    for name, columns in tables.items():
        lance.write_dataset(pa.table({"id": [0, 1, 2]} | columns), tmp_path / f"db/{name}.lance")
    columns = ["user_id", "metadata.owner", "participants"]
    file = tmp_path / "lake.toml"
    file.write_text(f'[env.prod]\nsubject_columns = {json.dumps(columns)}\n[[env.prod.tables]]\npath = "db"')
    lake("apply", file, "--yes")
    (tmp_path / "tickets.csv").write_text("id,Customer\n2,1001\n")
    command = ["forget", "prod", "--values-from", tmp_path / "tickets.csv", "--yes"]
    assert "exact name" in lake(*command, code=2)["error"]
    assert lake(*command, "--csv-column", "Customer")["rows_deleted"] == 5
    assert "under the header `Customer`" in lake.last_output
    assert [ids(tmp_path / f"db/{name}.lance") for name in tables] == [[1, 2], [2], [2]]
    assert (state_after_sweeps(lake), lake("erasures", 1)["erasures"][0]["columns"]) == ("done", columns)


@pytest.mark.parametrize("later", ["mended", "dropped"])
def test_a_table_that_cannot_be_read_blocks_the_request(lake, db, later):
    write(db / "new.lance", [rows(range(10))])
    (manifest,) = db.glob("new.lance/_versions/*.manifest")
    whole = manifest.read_bytes()
    manifest.write_bytes(b"")
    forget(lake, code=1)
    assert state_after_sweeps(lake, code=1) == "blocked"
    manifest.write_bytes(whole) if later == "mended" else shutil.rmtree(db / "new.lance")
    assert (state_after_sweeps(lake), stores_ann(db)) == ("done", False)


@pytest.mark.parametrize("name", ["new", "lacking"])
def test_a_table_that_appears_or_is_made_again_joins_the_request(lake, db, name):
    write(db / "lacking.lance", [rows([0]).drop_columns("text")])
    forget(lake)
    lake("sweep")
    shutil.rmtree(db / f"{name}.lance", ignore_errors=True)
    write(db / f"{name}.lance", [rows(range(10))])
    assert (state_after_sweeps(lake), stores_ann(db)) == ("done", False)


@pytest.mark.parametrize("history", ["kept", "compacted", "cleaned"])
def test_the_bytes_of_a_dropped_column_are_scrubbed(lake, db, history):
    write(db / "old.lance", [rows(range(5)), rows(range(5, 10))]).drop_columns(["text"])
    if history == "compacted":
        lance.dataset(db / "old.lance").optimize.compact_files()
    if history == "cleaned":
        lance.dataset(db / "old.lance").cleanup_old_versions(retain_versions=1)
    forget(lake)
    assert (state_after_sweeps(lake), stores_ann(db), len(ids(db / "old.lance"))) == ("done", False, 10)


def test_a_renamed_column_blocks_the_request_until_it_has_its_name_back(lake, db):
    write(db / "old.lance", [rows(range(10))]).alter_columns({"path": "text", "name": "body"})
    assert "renamed to `body`" in json.dumps(forget(lake, code=1))
    assert state_after_sweeps(lake) == "blocked"
    lance.dataset(db / "old.lance").alter_columns({"path": "body", "name": "text"})
    assert (state_after_sweeps(lake), stores_ann(db)) == ("done", False)


def test_an_unregistered_table_and_a_near_miss_are_named(lake, uri, db):
    write(db / "left.lance", [rows(range(10))])
    lake("sweep")
    lake("dataset", "unregister", "prod/left")
    write(uri, [rows([20, 21]).set_column(2, "text", pa.array(["Row Word3x", " row word3x"]))])
    report = forget(lake)
    assert (report["rows_deleted"], kinds(report)) == (1, {"not_searched", "near_miss"})
    assert "leaves 2 rows" in report["warnings"][1]
    assert lake("erasures", 1)["erasures"][0]["tables_not_searched"] == [str(db / "left.lance")]


def test_a_later_delete_by_the_value_is_scrubbed_and_a_stray_file_blocks_nothing(lake, uri, db):
    Path(uri, "data/.DS_Store").write_bytes(b"no rows")
    forget(lake)
    lake("sweep")
    lance.dataset(uri).delete(f"text = '{ANN}'")
    lake("sweep", "--grace", "0s")
    assert (state_after_sweeps(lake), stores_ann(db)) == ("done", False)


def test_an_index_that_has_lost_rows_is_not_believed(lake, uri):
    table = write(uri, [rows(range(100))], max_rows_per_file=25)
    table.create_scalar_index("id", "BTREE")
    table.optimize.compact_files(target_rows_per_fragment=50, defer_index_remap=True)
    write(uri, [rows(range(100, 110))]).optimize.compact_files()
    lake.register(uri)
    assert lake("forget", "prod", "--column", "id", "--value", "3.0", "--yes")["rows_deleted"] == 1


def test_neither_a_holds_filter_nor_a_finished_requests_hashes_are_kept(lake, db):
    hold = lake("hold", "add", "prod/t", "--where", f"text = '{ANN}'", "--reason", "a case")["id"]
    with lake.serve("--sweep-at", "never"):
        assert ANN not in json.dumps([forget(lake, code=1), lake("sweep"), lake("erasures", 1)])
        with closing(sqlite3.connect(lake.home / "catalog.db")) as catalog:
            (stored,) = catalog.execute("SELECT selector FROM erasures").fetchone()
        lake("hold", "release", "prod/t", "--id", hold, "--yes")
        assert state_after_sweeps(lake) == "done"
        assert not any(stored[1:33] in file.read_bytes() for file in lake.home.rglob("*") if file.is_file())


def test_a_purge_takes_a_reference(lake, db):
    lake("purge", "prod/t", "--grace", "0s", "--reference", "DSR-1", "--yes")
    assert lake("erasures", 1)["erasures"][0]["reference"] == "DSR-1"


@pytest.mark.parametrize("version", ["2.0", "2.2"])
@pytest.mark.parametrize("shape", ["plain", "list"])
def test_a_dictionary_loses_the_values_that_no_row_uses(lake, uri, version, shape):
    def piece(numbers):
        keys = pa.array([None if number == 5 else 1 + (number == 3) for number in numbers], pa.int8())
        kind = pa.DictionaryArray.from_arrays(keys, ["unused", "plain", ANN])
        return rows(numbers).append_column(
            "kind", kind if shape == "plain" else pa.ListArray.from_arrays(range(11), kind)
        )

    dataset = write(uri, [piece(range(10)), piece(range(10, 20))], data_storage_version=version)
    dataset.create_scalar_index("id", "BTREE")
    expected = dataset.to_table(filter="id != 3").to_pylist()
    lake.register(uri)
    forget(lake)
    lake("sweep")
    assert (state_after_sweeps(lake), stores_ann(uri)) == ("done", False)
    assert sorted(lance.dataset(uri).to_table().to_pylist(), key=lambda row: row["id"]) == expected


def test_a_value_is_found_in_loose_json_a_map_and_columns_of_other_types(lake, uri):
    documents = [
        f'{{"owner": "{ANN}", "score": NaN}}',
        json.dumps(json.dumps({"owner": ANN})),
        '{"owner": "bob"',
        None,
        None,
    ]
    maps = pa.array([None, None, [("owner", "bob")], [("owner", ANN)], None], pa.map_(pa.string(), pa.string()))
    table = rows(range(5)).append_column("meta", pa.array(documents)).append_column("map", maps)
    write(uri, [table], data_storage_version="2.2")
    lake.register(uri)
    columns = [word for name in ("meta.owner", "map.owner", "id") for word in ("--column", name)]
    assert "`di`" in lake("forget", "prod", *columns, "--column", "di", "--value", ANN, "--yes", code=2)["error"]
    lake("forget", "prod", *columns, "--value", ANN, "--value", 4, "--yes")
    assert ids(uri) == [2]


@pytest.mark.parametrize("is_open", [False, True])
def test_a_new_column_of_the_same_name_hides_no_renamed_one(lake, uri, is_open):
    write(uri, [rows(range(3))])
    lake.register(uri)
    forget = ["forget", "prod", "--column", "text", "--value", "row word1x", "--yes"]
    if is_open:
        lake(*forget)
        write(uri, [rows([1])])
    lance.dataset(uri).alter_columns({"path": "text", "name": "old"})
    lance.dataset(uri).add_columns({"text": "'nobody'"})
    if not is_open:
        lake(*forget, code=1)
    lake.sweep()
    assert (lake("erasures", 1)["erasures"][0]["state"], ids(uri)) == (
        ("done", [0, 2]) if is_open else ("blocked", [0, 1, 2])
    )
