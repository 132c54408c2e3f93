"""An old release's compaction of an indexed table has a transaction that lake's own Lance refuses to read."""

import pytest
from clients import Application
from steps import Lake

BUILD = """
import datetime

def rows(ids, days):
    return pa.table({"id": ids, "ts": [datetime.datetime.now() - datetime.timedelta(days)] * len(ids)})

table = lancedb.connect(root).create_table("t", pa.concat_tables([rows(range(10), 200), rows(range(10, 40), 0)]))
table.create_scalar_index("id")
"""
COMPACT = """
table = lancedb.connect(root).open_table("t")
table.delete("id = 20")
table.optimize()
"""
ASK = 'table = lancedb.connect(root).open_table("t"); [table.count_rows(), table.count_rows("id = 30")]'


@pytest.mark.parametrize("directory", ["data", "_versions"])
def test_a_repair_an_undo_and_an_erasure_read_past_it(client, tmp_path, directory):
    lake, table = Lake(tmp_path / "home"), tmp_path / "t.lance"
    with Application(client.release) as app:
        app.run(BUILD, root=tmp_path)
        lake("env", "create", "prod")
        lake("dataset", "register", "prod/t", table, "--time-column", "ts", "--yes")
        lake("sweep")
        before = set((table / directory).iterdir())
        app.run(COMPACT)
        for file in set((table / directory).iterdir()) - before:
            file.write_bytes(b"")
        lake("repair", table, "--max-rows-lost", 0)
        assert app.run(ASK) == [29, 1]

        lake("undo", "prod/t", "--yes")
        assert app.run(ASK) == [39, 1]
        lake("forget", "prod", "--column", "id", "--value", 20, "--yes")
        assert "required field" not in str(lake.report("sweep", "--grace", "0s"))
