"""Tables that LangChain and LlamaIndex write have no time. Each goes from `estimate` to a sweep."""

from datetime import UTC, datetime, timedelta

import pytest
from clients import FRAMEWORKS, Application
from clocks import ahead

LANGCHAIN = """
from langchain_community.vectorstores import LanceDB
from langchain_core.embeddings import DeterministicFakeEmbedding

store = LanceDB(uri=root, embedding=DeterministicFakeEmbedding(size=8), mode="append")
add = lambda texts: store.add_texts(texts, [{"source": "a"} for _ in texts])
search = lambda: sorted(found.page_content for found in store.similarity_search("x", k=10))
"""
LLAMAINDEX = """
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores.types import VectorStoreQuery
from llama_index.vector_stores.lancedb import LanceDBVectorStore

store = LanceDBVectorStore(uri=root)
add = lambda texts: store.add([TextNode(text=text, embedding=[1.0, len(text)]) for text in texts])
query = VectorStoreQuery(query_embedding=[1.0, 1.0], similarity_top_k=10)
search = lambda: sorted(node.text for node in LanceDBVectorStore(uri=root).query(query).nodes)
"""


@pytest.mark.parametrize("store", [LANGCHAIN, LLAMAINDEX], ids=["LangChain", "LlamaIndex"])
def test_a_frameworks_store_expires_the_right_rows(lake, tmp_path, store):
    with Application(FRAMEWORKS) as app:
        app.run(store, root=tmp_path / "db")
        app.run("add(['old 1', 'old 2']); add(['old 3'])")
        cutoff = datetime.now(UTC)
        app.run("add(['new 1', 'new 2'])")
        estimate = lake("estimate", tmp_path / "db", "--keep", "30d")
        assert (estimate["tables"][0]["age_by"], estimate["rows_due"]) == ("written", 0)
        (tmp_path / "lake.toml").write_text(estimate["policy_file"])
        lake("apply", tmp_path / "lake.toml", "--yes")
        assert lake.sweep()["rows_expired"] == 0
        assert lake.sweep("--now", (cutoff + timedelta(days=30)).isoformat(), "--yes", **ahead(31))["rows_expired"] == 3
        app.run("add(['new 3'])")
        assert app.run("search()") == ["new 1", "new 2", "new 3"]
