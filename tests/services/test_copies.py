"""A table in a followed directory that is renamed or copied must not lose rows that its original kept."""

import shutil

import pytest
from reports import kinds
from tables import LIVE, ids, rows, write


def sweep(lake, name, code=0):
    return next(one for one in lake("sweep", code=code)["datasets"] if one["dataset"] == f"prod/{name}")


@pytest.fixture
def followed(lake, uri, tmp_path):
    write(uri, [rows(range(4000))])
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    return tmp_path / "db"


@pytest.mark.parametrize("how", ["copied", "renamed", "held"])
def test_a_copy_of_a_table_that_kept_more_waits_for_a_yes(lake, uri, followed, how):
    if how == "held":
        shutil.copytree(uri, followed.parent / "before-the-hold")
        lake("hold", "add", "prod/t", "--reason", "a case")
    else:
        lake("retention", "set", "prod/t", "--hot-days", 7, "--cold-days", 3650)
    lake("sweep")
    copy, code = followed / "copy.lance", int(how == "renamed")
    (shutil.move if code else shutil.copytree)(followed.parent / "before-the-hold" if how == "held" else uri, copy)
    for _ in range(2):
        assert "copy_waits" in kinds(sweep(lake, "copy", code))
    assert len(ids(copy)) == 4000

    lake("dataset", "set", "prod/copy", "--time-column", "ts", code=2)
    lake("dataset", "set", "prod/copy", "--time-column", "ts", "--yes")
    assert (kinds(sweep(lake, "copy", code)), ids(copy)) == (set(), LIVE)


def test_any_other_newcomer_joins_and_is_named(lake, uri, followed):
    shutil.copytree(uri, followed / "copy.lance")
    write(str(followed / "new.lance"), [rows(range(4000))])
    assert [(one["discovered"], one["rows_expired"]) for one in lake("sweep")["datasets"]] == [
        (True, 1000),
        (True, 1000),
        (False, 1000),
    ]
