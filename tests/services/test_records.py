"""The questions that an auditor asks of `lake runs` and `lake audit`, in either kind of catalog."""

import csv
import getpass
import io
from datetime import timedelta

import pytest
from people import ANN, forget, owned
from tables import NOW, write


@pytest.fixture(params=["lake", "worker"])
def used(request, tmp_path):
    """Run 1 expired rows of `a` and was undone, and runs 2 and 3 followed. `=b` was purged, and Ann forgotten."""
    lake = request.getfixturevalue(request.param)
    for name, first in [("a", 2990), ("=b", 0)]:
        write(uri := str(tmp_path / f"{name}.lance"), [owned(range(first, first + 20), {2991: ANN})])
        lake.register(uri, name)
    lake("sweep")
    lake("undo", "prod/a", "--yes")
    lake("sweep")
    lake("sweep")
    lake("purge", "prod/=b", "--grace", "0s", "--yes")
    forget(lake, ANN)
    return lake


def test_records_are_filtered_paged_and_written_as_csv(used):
    def runs(*flags):
        return [run["id"] for run in used("runs", *flags)["runs"]]

    def actions(*flags):
        return [record["action"] for record in used("audit", *flags)["records"]]

    yesterday, tomorrow = ((NOW + timedelta(days=days)).date() for days in (-1, 1))
    assert runs() == runs("--actor", getpass.getuser(), "--since", yesterday, "--until", tomorrow) == [3, 2, 1]
    assert runs("--actor", "nobody") == runs("--until", yesterday) == runs("--dataset", "prod/=b") == []
    assert runs("--dataset", "prod/a") == [2, 1]
    for kind, scope, rows in [("purge", "prod/=b", 0), ("forget", "prod", 1), ("undo", "prod/a", 10)]:
        assert [(run["scope"], run["rows"]) for run in used("runs", "--kind", kind)["runs"]] == [(scope, rows)]

    assert actions("--kind", "forget") == ["dataset.forgotten", "erasure.requested"]
    assert actions("--dataset", "prod/=b") == ["dataset.purged", "dataset.registered"]
    assert actions("--kind", "environment") == ["environment.lake_retention_set", "environment.created"]
    used("audit", "--kind", "prge", code=2)
    paged, page = [], used("audit", "--limit", 3)
    while page["next"]:
        paged, page = paged + page["records"], used("audit", "--limit", 3, "--before", page["next"])
    assert paged + page["records"] == used("audit", "--all")["records"]
    assert len(paged) == 6

    used("env", "create", "=1+1")
    records = list(csv.DictReader(io.StringIO(used("audit", "--all", "--csv")["csv"])))
    assert (len(records), records[0]["environment"]) == (9, "'=1+1")
    swept = csv.DictReader(io.StringIO(used("runs", "--csv")["csv"]))
    assert [(row["id"], row["rows_expired"]) for row in swept] == [("3", "0"), ("2", "10"), ("1", "10")]
