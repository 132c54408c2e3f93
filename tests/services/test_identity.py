"""A table is its id: its settings, holds and erasures follow it through renames, copies, swaps and drops."""

import shutil
from pathlib import Path

import lance
import pytest
from reports import kinds
from tables import LIVE, ids, rows, write

ALL = list(range(4000))


def sweep(lake, *flags, code=0):
    return {one["dataset"].removeprefix("prod/"): one for one in lake("sweep", *flags, code=code)["datasets"]}


@pytest.fixture
def db(lake, uri, tmp_path):
    """A followed directory with `t`, of which 1,000 rows are due, and `other`."""
    write(uri, [rows(ALL)])
    write(tmp_path / "db/other.lance", [rows([0])])
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    return tmp_path / "db"


PROTECTIONS = {
    "override": ["retention", "set", "prod/t", "--keep", "3650d"],
    "hold": ["hold", "add", "prod/t", "--reason", "a case"],
    "filter": ["hold", "add", "prod/t", "--where", "id >= 3000", "--reason", "a case"],
    "rule": ["rule", "add", "prod/t", "old", "--where", "id >= 3000", "--keep", "365d", "--yes"],
    "no column": ["dataset", "set", "prod/t", "--no-time-column"],
    "unregistered": ["dataset", "unregister", "prod/t"],
}


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_whatever_kept_a_tables_rows_follows_it_and_its_copy(lake, uri, db, protection):
    lake(*PROTECTIONS[protection])
    shutil.copytree(uri, db / "copy.lance")
    shutil.move(uri, db / "renamed.lance")
    for flags in [["--dry-run"], [], []]:
        assert {one["rows_expired"] for one in sweep(lake, *flags).values()} == {0}
    assert ids(db / "copy.lance") == ids(db / "renamed.lance") == ALL
    counts = len(lake("dataset", "list")["datasets"]), len({file.name for file in db.glob("*/_refs/lake/id-*")})
    assert counts == ((1, 2) if protection == "unregistered" else (3, 3))


def test_a_renamed_table_is_the_same_dataset_and_its_forget_goes_on(lake, uri, db):
    request = lake("forget", "prod/t", "--column", "id", "--value", 7, "--yes")["erasure"]
    shutil.move(uri, db / "renamed.lance")
    assert sweep(lake, "--grace", "0s").keys() == {"t", "other"}
    assert lake("dataset", "show", "prod/t")["uri"] == str(db / "renamed.lance")
    assert lake("erasures", request)["erasures"][0]["state"] == "done"


def test_a_table_that_takes_anothers_place_waits_for_a_yes(lake, uri, db):
    lake("retention", "set", "prod/t", "--keep", "3650d")
    shutil.rmtree(db / "other.lance")
    shutil.move(uri, db / "other.lance")
    assert lake("purge", "prod/other", "--yes", code=1)["erasure"] is None
    for flags in [["--dry-run"], [], []]:
        assert "copy_waits" in kinds(sweep(lake, *flags)["other"])
    assert ids(db / "other.lance") == ALL
    again = ["dataset", "set", "prod/other", "--time-column", "ts"]
    assert lake(*again, code=2)["question"]["datasets"][0]["rows_due"] == 1000
    lake(*again, "--yes")
    assert (kinds(sweep(lake)["other"]), ids(db / "other.lance")) == (set(), LIVE)


@pytest.mark.parametrize("returns", ["itself", "made again"])
def test_a_dropped_table_retires_and_its_settings_apply_when_it_returns(lake, uri, db, tmp_path, returns):
    lake(*PROTECTIONS["override"])
    shutil.move(uri, tmp_path / "away")
    assert kinds(sweep(lake)["t"]) == {"dropped"}
    assert (sweep(lake).keys(), lake("status")["errors"]) == ({"other"}, 0)
    back = shutil.move(tmp_path / "away", db / "back.lance") if returns == "itself" else write(uri, [rows(ALL)]).uri
    sweep(lake)
    assert ids(back) == ALL


@pytest.mark.parametrize("cause", ["hold", "unmounted"])
def test_a_missing_table_fails_if_it_is_held_or_its_disk_may_be_away(lake, uri, db, cause):
    lake(*PROTECTIONS["hold"]) if cause == "hold" else shutil.rmtree(db / "other.lance")
    shutil.rmtree(uri)
    assert sweep(lake, code=1)["t"]["status"] == "failed"


def test_a_table_with_no_id_waits_beside_a_missing_one_that_kept_more(lake, uri, db):
    lake(*PROTECTIONS["override"])
    shutil.rmtree(Path(uri, "_refs"))
    shutil.move(uri, db / "half.lance")
    assert ("copy_waits" in kinds(sweep(lake)["half"]), ids(db / "half.lance")) == (True, ALL)


def test_a_new_table_where_an_unregistered_one_was_is_new(lake, uri, db):
    lake(*PROTECTIONS["unregistered"])
    assert not Path(uri, "_refs/lake/swept").exists()
    shutil.rmtree(uri)
    write(uri, [rows(ALL)])
    assert (sweep(lake)["t"]["discovered"], ids(uri)) == (True, LIVE)


def test_an_id_makes_no_version_and_a_second_catalog_adopts_it(lake, uri, db, tmp_path):
    (mark,) = Path(uri, "_refs/lake").glob("id-*")
    lake.env["LAKE_HOME"] = str(tmp_path / "second")
    lake.set_up().register(uri)
    assert (list(Path(uri, "_refs/lake").glob("id-*")), lance.dataset(uri).version) == ([mark], 1)


def test_to_stop_following_an_inner_directory_asks_about_what_it_excluded(lake, db):
    write(db / "legal/contracts.lance", [rows(ALL)])
    lake("dataset", "discover", "prod", db / "legal", "--time-column", "ts", "--exclude", "contracts", "--yes")
    (asked,) = lake("dataset", "discover", "prod", db / "legal", "--forget", code=2)["question"]["datasets"]
    assert (asked["dataset"], asked["rows_due"]) == ("prod/legal/contracts", 1000)


@pytest.mark.parametrize("how", ["register", "another environment", "policy file", "swap"])
def test_a_hold_and_a_forget_go_with_the_table_to_whichever_dataset_gets_it(lake, uri, tmp_path, how):
    write(uri, [rows([1, 4000, 4001])])
    write(moved := tmp_path / "db/u.lance", [rows([2])])
    lake.register(uri)
    if how == "swap":
        lake.register(moved, "u")
    lake("hold", "add", "prod/t", "--where", "id = 4000", "--reason", "a case")
    lake("forget", "prod", "--column", "id", "--value", 4000, "--yes", code=1)
    shutil.rmtree(moved)
    shutil.move(uri, moved)
    if how == "swap":
        lake("sweep", code=1)
        lake("dataset", "set", "prod/u", "--time-column", "ts", "--yes")
    elif how == "policy file":
        (tmp_path / "lake.toml").write_text(
            '[env.prod]\nkeep = 30\n[[env.prod.tables]]\npath = "db/u.lance"\ntime_column = "ts"'
        )
        lake("apply", tmp_path / "lake.toml", "--yes")
    else:
        name = "prod" if how == "register" else lake("env", "create", "dev")["name"]
        lake("retention", "set", name, "--keep", 30)
        lake("dataset", "register", f"{name}/u", moved, "--time-column", "ts", "--yes")
    lake("sweep", "--grace", "0s", code=1)
    assert ids(moved) == [1, 4000]
    states = {part["dataset"].split("/")[1]: part["state"] for part in lake("erasures", 1)["erasures"][0]["datasets"]}
    assert states == {"t": "done", "u": "blocked"}


def test_registering_the_new_path_under_the_old_name_follows_a_rename(lake, uri, tmp_path):
    write(uri, [rows([1, 4000])])
    lake.register(uri)
    lake("retention", "set", "prod/t", "--keep", 90)
    shutil.move(uri, moved := tmp_path / "db/u.lance")
    lake.register(moved)
    assert (lake.sweep()["dataset"], ids(moved)) == ("prod/t", [1, 4000])


def test_a_copy_of_a_braked_table_is_braked(lake, uri, tmp_path):
    write(uri, [rows(range(100))])
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    lake("sweep")
    lance.dataset(uri).update({"ts": "TIMESTAMP '2001-01-01 00:00:00'"})
    shutil.copytree(uri, tmp_path / "db/backup.lance")
    assert [one["braked"] for one in lake("sweep", code=1)["datasets"]] == [True, True]
