"""An application that chooses its indices' settings. This runs in the client's process, on the client's packages."""

import inspect
from datetime import timedelta
from functools import cache
from pathlib import Path

import application
import lancedb
import numpy as np
import pyarrow as pa
from application import DIMENSIONS, FILTERS, NOW, ids, pylance
from tuned_layout import DUE, INDEXED, KEPT, PARTITIONS, ROWS_TO_FILL_A_PARTITION

TOKENIZERS = {
    "FTS": {"base_tokenizer": "whitespace", "stem": False, "remove_stop_words": False, "ascii_folding": False},
    "FTS with positions": {"with_position": True, "language": "French", "stem": True, "remove_stop_words": True},
    "FTS with n-grams": {"base_tokenizer": "ngram", "stem": False},
    "FTS with jieba": {"base_tokenizer": "jieba/default", "stem": False},
}
SCALAR_SETTINGS = {
    "BTREE": {"zone_size": 128},
    "ZONEMAP": {"rows_per_zone": 128},
    "BLOOMFILTER": {"number_of_items": 128, "probability": 0.01},
    "JSON": application.JSON_INDEX,
}
QUERIES, NEIGHBOURS = 60, 20
# One row in 50 has this word, and another has it in lower case. So a search shows how each row was tokenized.
MARK = "Zq7k"


@cache
def vectors():
    """They vary in few directions, as embeddings do, so that partitions improve the codes. The last are the queries."""
    dice, count = np.random.RandomState(1), 10_000
    points = dice.randn(count, 4) @ dice.randn(4, DIMENSIONS) + dice.randn(count, DIMENSIONS) / 10
    # At unit length every metric gives the same neighbours.
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype("float32")


def rows(kind, numbers, apart=0, together=0):
    def times(days):
        ages = [timedelta(days=60 if row in DUE else days, hours=6) for row in numbers]
        return pa.array([NOW - age for age in ages], pa.timestamp("us", "UTC"))

    table = pa.table({"id": pa.array(numbers, pa.int64()), "apart": times(apart), "together": times(together)})
    if kind.startswith("IVF"):
        flat = pa.array(vectors()[list(numbers)].ravel())
        return table.append_column("vector", pa.FixedSizeListArray.from_arrays(flat, DIMENSIONS))
    if kind.startswith("FTS"):
        texts = [f"the row {[MARK, MARK.lower(), 'plain'][min(row % 50, 2)]} {row % 97}" for row in numbers]
        return table.append_column("text", pa.array(texts, pa.string()))
    indexed = application.rows(kind, numbers)
    return table.append_column(indexed.field(3), indexed.column(3))


def metric(kind):
    return "dot" if kind == "IVF_FLAT" else "cosine"


def vector_settings(kind):
    settings = {"index_type": kind.split()[0], "metric": metric(kind)}
    if kind.endswith("by partition size"):
        settings["target_partition_size"] = ROWS_TO_FILL_A_PARTITION + 64
    else:
        settings["num_partitions"] = PARTITIONS
    if "PQ" in kind:
        settings |= {"num_sub_vectors": 8, "num_bits": 4}
    if "HNSW" in kind:
        settings |= {"m": 12, "ef_construction": 40}
    if kind == "IVF_RQ":
        settings["num_bits"] = 2
    return settings


def text_settings(kind):
    return {"with_position": False, "lower_case": False, "max_token_length": 25} | TOKENIZERS[kind]


class LanceDb(application.LanceDb):
    def create_index(self):
        kind, table = self.kind, self.table
        if kind.startswith("IVF"):
            settings = vector_settings(kind)
            # Older releases have one bit only, and the newest is the first with `ScalarPlugin`.
            if kind == "IVF_RQ" and not hasattr(lancedb.index, "ScalarPlugin"):
                settings["num_bits"] = 1
            table.create_index(**settings, max_iterations=10)
        elif kind.startswith("FTS"):
            settings = text_settings(kind)
            if kind == "FTS with n-grams":
                settings |= {"ngram_min_length": 4, "ngram_max_length": 4}
            if (
                kind == "FTS with positions"
                and "custom_stop_words" in inspect.signature(table.create_fts_index).parameters
            ):
                settings["custom_stop_words"] = ["plain"]
            table.create_fts_index("text", use_tantivy=False, **settings)
        elif kind in SCALAR_SETTINGS and hasattr(lancedb.index, "ScalarPlugin"):
            table.create_index(FILTERS[kind][0], config=lancedb.index.ScalarPlugin(kind, SCALAR_SETTINGS[kind]))
        else:
            super().create_index()

    def match(self, words):
        return ids(self.table.search(words, query_type="fts").limit(1000).to_arrow())

    def neighbours(self, query, count):
        return ids(self.table.search(query).metric(metric(self.kind)).nprobes(100).limit(count).to_arrow())

    def append(self, *batch):
        self.table.add(rows(self.kind, *batch))


class PyLance(application.PyLance):
    def create_index(self):
        kind, dataset = self.kind, self.dataset
        if kind.startswith("IVF"):
            dataset.create_index("vector", **vector_settings(kind), max_iters=10)
        elif kind.startswith("FTS"):
            lengths = {"min_ngram_length": 4, "max_ngram_length": 4} if kind == "FTS with n-grams" else {}
            dataset.create_scalar_index("text", "INVERTED", **text_settings(kind), **lengths)
        elif kind in SCALAR_SETTINGS:
            dataset.create_scalar_index(
                FILTERS[kind][0], pylance().indices.IndexConfig(kind.lower(), SCALAR_SETTINGS[kind])
            )
        else:
            super().create_index()

    def neighbours(self, query, count):
        nearest = {"column": "vector", "q": query, "k": count, "nprobes": 100, "metric": metric(self.kind)}
        return ids(self.dataset.to_table(columns=["id"], nearest=nearest))

    def append(self, *batch):
        self.dataset.insert(rows(self.kind, *batch))


def empty_table(kind):
    return rows(kind, []).schema.serialize().hex().decode()


def build(api, path, kind, stable):
    """Writes and indexes the table, which may exist already with no rows."""
    batches = list(INDEXED)
    if not Path(path).exists():
        api.create(path, rows(kind, *batches.pop(0)), stable)
    handle = api(path, kind)
    for batch in batches:
        handle.append(*batch)
    handle.create_index()


def append(api, path, kind, start, stop, apart, together):
    api(path, kind).append(range(start, stop), apart, together)


def append_in_commits_of(api, path, kind, size, start, stop):
    handle = api(path, kind)
    for row in range(start, stop, size):
        handle.append(range(row, row + size))


def recall(api, path, kind, covered):
    """The share of right answers. A vector search probes every partition, and is not refined, so its codes decide."""
    handle = api(path, kind)
    if kind.startswith("IVF"):
        right = 0
        for query in vectors()[-QUERIES:]:
            nearest = np.argsort(vectors()[KEPT.start : KEPT.stop] @ -query)[:NEIGHBOURS] + KEPT.start
            found = [row for row in handle.neighbours(query, 3 * NEIGHBOURS) if row in KEPT][:NEIGHBOURS]
            right += len(set(found) & set(nearest.tolist()))
        return right / (QUERIES * NEIGHBOURS)
    sought = {row for row in covered if row % 50 == 0}
    # Rows that the index does not cover are searched in other ways, which older clients get wrong.
    found = set(handle.match(MARK) if kind.startswith("FTS") else handle.search(sorted(sought))) & set(covered)
    return len(found & sought) / max(len(found | sought), 1)


def describe(path):
    """What the newest pylance reads of the table's index, whichever client made it."""
    dataset = pylance().dataset(path)
    (index,) = dataset.describe_indices()
    fragments = {fragment for segment in index.segments for fragment in segment.fragment_ids}
    covered = [fragment for fragment in dataset.get_fragments() if fragment.fragment_id in fragments]
    segments = dataset.stats.index_stats(index.name)["indices"]
    for statistics, segment in zip(segments, index.segments, strict=True):
        # A BTREE has its zone size only in this file.
        if (pages := Path(path, "_indices", segment.uuid, "page_lookup.lance")).exists():
            statistics["zone_size"] = (
                pylance().file.LanceFileReader(str(pages)).metadata().schema.metadata[b"batch_size"]
            )
    return {
        "definition": {"name": index.name, "type": index.index_type, "fields": index.fields, "details": index.details},
        "segments": segments,
        "live": ids(dataset.to_table(columns=["id"])),
        "covered": [row for fragment in covered for row in ids(fragment.to_table(columns=["id"]))],
    }
