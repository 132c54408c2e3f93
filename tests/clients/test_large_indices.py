"""From 100,000 rows on, lake may keep an index as a base and a delta. Older clients read only one segment."""

from clients import Application
from steps import Lake

BUILD = """
def rows(ids):
    return pa.table({"id": ids, "kind": [i % 4 for i in ids], "text": [f"word{i // 1000}x" for i in ids]})

table = lancedb.connect(root).create_table("t", rows(range(101_000)))
table.create_scalar_index("kind", index_type="BITMAP")
table.create_fts_index("text", use_tantivy=False)
table.add(rows(range(101_000, 101_010)))
"""
ASK = """
table = lancedb.connect(root).open_table("t")
found = table.search("word101x", query_type="fts").limit(100).to_arrow()["id"].to_pylist()
[sorted(found), table.count_rows("kind = 1"), sorted({index.name for index in table.list_indices()})]
"""


def test_an_application_searches_and_optimizes_a_large_index_that_lake_has_refreshed(client, tmp_path):
    lake = Lake(tmp_path / "home")
    with Application(client.release) as app:
        app.run(BUILD, root=tmp_path)
        before = app.run(ASK)
        assert before == [list(range(101_000, 101_010)), 25_253, ["kind_idx", "text_idx"]]

        lake("env", "create", "prod")
        lake("dataset", "register", "prod/t", tmp_path / "t.lance", "--yes")
        code, run = lake.report("sweep")
        assert (code, run["datasets"][0]["rows_indexed"]) == (0, 10)

        assert app.run(ASK) == before
        app.run("table.add(rows([0])); table.optimize()")
        assert app.run(ASK) == before
