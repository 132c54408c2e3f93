"""What an application does with a table. This runs in the client's process, on the client's packages."""

import json
import zlib
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import lancedb
import layout
import numpy as np
import pyarrow as pa

NOW = datetime.now(UTC)
DIMENSIONS = 16
TEXT_SEARCHES = ["FTS", "FTS with positions", "Tantivy"]
# For each scalar index, its column and a filter that it answers, which matches one row.
FILTERS = {
    "no index": ("id", "id = {id}"),
    "BTREE": ("id", "id = {id}"),
    "BITMAP": ("id", "id = {id}"),
    "ZONEMAP": ("id", "id = {id}"),
    "BLOOMFILTER": ("id", "id = {id}"),
    "LABEL_LIST": ("tags", "array_has_any(tags, ['{word}'])"),
    "NGRAM": ("text", "contains(text, '{word}')"),
    "FM": ("text", "contains(text, '{word}')"),
    "JSON": ("document", "json_get_int(document, 'n') = {id}"),
    "RTREE": ("point", "ST_Intersects(point, ST_GeomFromText('POINT ({id} {id})'))"),
}
JSON_INDEX = {"target_index_type": "btree", "path": "n"}
earlier_handles = {}


def word(row):
    return f"word{row}x"


def text(row):
    return f"{word(row)} number{zlib.crc32(word(row).encode())}"


@cache
def vector(row):
    return np.random.RandomState(row).randn(DIMENSIONS).astype("float32")


def rows(kind, ids, apart=0, together=0):
    def times(days):
        ages = [timedelta(days=60 if row in layout.DUE else days, hours=6) for row in ids]
        return pa.array([NOW - age for age in ages], pa.timestamp("us", "UTC"))

    table = pa.table({"id": pa.array(ids, pa.int64()), "apart": times(apart), "together": times(together)})
    if kind.startswith("IVF"):
        vectors = pa.list_(pa.float32(), DIMENSIONS)
        return table.append_column("vector", pa.array([vector(row) for row in ids], vectors))
    if kind == "LABEL_LIST":
        return table.append_column("tags", pa.array([["all", word(row)] for row in ids], pa.list_(pa.string())))
    if kind == "JSON":
        return table.append_column("document", pa.array([json.dumps({"n": row}) for row in ids], pa.json_()))
    if kind == "RTREE":
        point = pa.struct([pa.field(axis, pa.float64(), False) for axis in "xy"])
        field = pa.field("point", point, metadata={"ARROW:extension:name": "geoarrow.point"})
        return table.append_column(field, pa.array([{"x": row, "y": row} for row in ids], point))
    return table.append_column("text", pa.array([text(row) for row in ids], pa.string()))


class Handle:
    """An open table, which has one index of this kind."""

    def search(self, sought=layout.SOUGHT):
        """Which of the sought rows the index finds, and any other row that it returns for them."""
        if self.kind.startswith("IVF") or self.kind == "MINHASHLSH":
            return [row for row in sought if self.nearest(row) == [row]]
        if self.kind in TEXT_SEARCHES:
            found = self.match(" ".join(map(word, sought)))
            if self.kind == "FTS with positions":
                found = [row for row in found if row != layout.IN_PHRASE] + self.phrase(text(layout.IN_PHRASE))
            return sorted(found)
        terms = [FILTERS[self.kind][1].format(id=row, word=word(row)) for row in sought]
        return sorted(self.where(" OR ".join(terms)))

    def candidates(self):
        """Few enough that wrong codes lose the row. A graph, or an old client's IVF_RQ, would lose it anyway."""
        return 500 if "HNSW" in self.kind or self.kind == "IVF_RQ" else 30

    def scan(self):
        return sorted(self.where("id + 0 >= 0"))


class LanceDb(Handle):
    def __init__(self, path, kind):
        # A connection has its own caches, so a new handle starts with none.
        self.table, self.kind = lancedb.connect(Path(path).parent).open_table(Path(path).stem), kind

    @staticmethod
    def create(path, data, stable):
        options = {"new_table_enable_stable_row_ids": "true"} if stable else None
        lancedb.connect(Path(path).parent, storage_options=options).create_table(Path(path).stem, data)

    def create_index(self):
        kind, table = self.kind, self.table
        if kind.startswith("IVF"):
            table.create_index(index_type=kind, num_partitions=2, num_sub_vectors=4, max_iterations=2)
        elif kind in TEXT_SEARCHES:
            table.create_fts_index("text", use_tantivy=kind == "Tantivy", with_position=kind != "FTS")
        elif kind in ["BTREE", "BITMAP", "LABEL_LIST"]:
            table.create_scalar_index(FILTERS[kind][0], index_type=kind)
        elif kind == "FM":
            table.create_index("text", config=lancedb.index.Fm())
        else:
            config = lancedb.index.ScalarPlugin(kind, JSON_INDEX if kind == "JSON" else None)
            table.create_index(FILTERS[kind][0], config=config)

    def indices(self):
        return sorted({f"{index.name} {index.index_type}" for index in self.table.list_indices()})

    def where(self, condition):
        return ids(self.table.search().where(condition).limit(1000).to_arrow())

    def match(self, words):
        return ids(self.table.search(words, query_type="fts").limit(20).to_arrow())

    def phrase(self, words):
        return self.match(f'"{words}"')

    def nearest(self, row):
        return ids(self.table.search(vector(row)).nprobes(20).refine_factor(self.candidates()).limit(1).to_arrow())

    def append(self, *batch):
        self.table.add(rows(self.kind, *batch))

    def delete(self, condition):
        self.table.delete(condition)

    def optimize(self):
        self.table.optimize()


class PyLance(Handle):
    def __init__(self, path, kind):
        self.dataset, self.kind = pylance().dataset(path), kind

    @staticmethod
    def create(path, data, stable):
        pylance().write_dataset(data, path, enable_stable_row_ids=stable)

    def create_index(self):
        kind, dataset = self.kind, self.dataset
        if kind.startswith("IVF"):
            dataset.create_index("vector", kind, num_partitions=2, num_sub_vectors=4, max_iters=2)
        elif kind in TEXT_SEARCHES:
            dataset.create_scalar_index("text", "INVERTED", with_position=kind != "FTS")
        elif kind == "JSON":
            dataset.create_scalar_index("document", pylance().indices.IndexConfig("json", JSON_INDEX))
        else:
            dataset.create_scalar_index("text" if kind == "MINHASHLSH" else FILTERS[kind][0], kind)

    def indices(self):
        return sorted(f"{index.name} {index.index_type}" for index in self.dataset.describe_indices())

    def where(self, condition):
        return ids(self.dataset.to_table(filter=condition))

    def match(self, query):
        return ids(self.dataset.to_table(full_text_query=query))

    def phrase(self, words):
        return self.match(pylance().query.PhraseQuery(words, "text"))

    def nearest(self, row):
        if self.kind == "MINHASHLSH":
            return ids(self.dataset.to_table(nearest=pylance().query.MinHashQuery(text(row), "text"), limit=1))
        query = {
            "column": "vector",
            "q": vector(row),
            "k": 1,
            "nprobes": 20,
            "refine_factor": self.candidates(),
        }
        return ids(self.dataset.to_table(nearest=query))

    def append(self, *batch):
        self.dataset.insert(rows(self.kind, *batch))

    def delete(self, condition):
        self.dataset.delete(condition)

    def optimize(self):
        self.dataset.optimize.compact_files()
        self.dataset.optimize.optimize_indices()


def pylance():
    """Most clients have no pylance, so it is imported on use."""
    import lance.file
    import lance.indices
    import lance.query

    return lance


def ids(table):
    return table["id"].to_pylist()


def empty_table(kind):
    """The schema, as bytes that JSON can carry."""
    return rows(kind, []).schema.serialize().hex().decode()


def build(api, path, kind, stable):
    """Writes and indexes the table, which may exist already with no rows."""
    first, *rest = layout.INDEXED
    if Path(path).exists():
        rest = layout.INDEXED
    else:
        api.create(path, rows(kind, *first), stable)
    handle = api(path, kind)
    for batch in rest:
        handle.append(*batch)
    if kind != "no index":
        handle.create_index()
    # Tantivy's index survives no delete, not even the application's own.
    if kind != "Tantivy":
        handle.delete(f"id = {layout.DELETED_BEFORE}")


def append_night(api, path, kind, night):
    api(path, kind).append(*layout.NIGHTLY[night])


def searches_fail_after_own_delete(api, path, kind):
    api(path, kind).delete(f"id < {layout.DUE.stop}")
    # Whether a search fails depends on a race within the client, which most searches lose.
    for _ in range(30):
        try:
            api(path, kind).search()
        except BaseException:
            return True
    return False


def open_early(api, path, kind):
    earlier_handles[path] = api(path, kind)


def observe_after_own_expiry(api, path, kind):
    api(path, kind).delete(f"id < {layout.DUE.stop}")
    return observe(api, path, kind)


def observe(api, path, kind):
    """Uses the table in every way, and returns each answer or error by what was done."""
    seen = {}

    def note(what, action):
        try:
            seen[what] = action()
        except BaseException as error:  # A panic in Rust is no `Exception`.
            seen[what] = {"error": f"{type(error).__name__}: {error}"[:300]}

    def read(when):
        handle = cache(lambda: api(path, kind))
        note(f"search {when}", lambda: handle().search())
        note(f"indices {when}", lambda: handle().indices())
        note(f"scan {when}", lambda: handle().scan())

    def delete_early():
        earlier.delete(f"id IN {layout.DELETED_BY_EARLIER_HANDLE}")
        return api(path, kind).where(f"id + 0 IN {layout.DELETED_BY_EARLIER_HANDLE}")

    read("at first")
    if earlier := earlier_handles.pop(path, None):
        note("search by the earlier handle", earlier.search)
        note("delete by the earlier handle", delete_early)
        note("append by the earlier handle", lambda: earlier.append([layout.APPENDED_BY_EARLIER_HANDLE]))
    else:
        note("first append", lambda: api(path, kind).append([layout.APPENDED_BY_EARLIER_HANDLE]))
    note("append", lambda: api(path, kind).append([layout.APPENDED_AFTER]))
    note("delete", lambda: api(path, kind).delete(f"id = {layout.DELETED_AFTER}"))
    read("after the writes")
    note("optimize", lambda: api(path, kind).optimize())
    read("after optimize")
    return seen
