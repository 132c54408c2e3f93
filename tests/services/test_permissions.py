"""Files that lake may not write."""

import os
from pathlib import Path

import pytest
from tables import LIVE, PER_DAY, appends, files, ids, write


@pytest.fixture(autouse=True)
def bound_by_permissions(lake):
    if os.geteuid() == 0:
        lake.launcher = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


def test_a_file_that_cannot_be_deleted_fails_the_dataset(lake, uri):
    write(uri, appends(range(29, 32), each_day=1))
    lake.register(uri)
    data = Path(uri) / "data"
    data.chmod(0o555)
    (report,) = lake("sweep", "--grace", "0s", code=1, LAKE_LANCE_RETAIN_VERSIONS="1")["datasets"]
    data.chmod(0o755)
    assert "could not delete 2 files" in report["error"]
    assert (report["rows_expired"], ids(uri)) == (200, LIVE[29 * PER_DAY :])
    assert lake.sweep(LAKE_LANCE_RETAIN_VERSIONS="1")["versions_removed"] == 3
    assert len(files(data)) == 1


def test_a_read_only_catalog_is_named_and_no_table_changes(lake, uri):
    write(uri, appends(range(28, 32)))
    lake.register(uri)
    before = files(uri)
    (lake.home / "catalog.db").chmod(0o444)
    assert "catalog.db: the catalog is read-only" in lake("sweep", code=1)["error"]
    assert files(uri) == before
