"""Builds tables with a known history, damages their files, and says which rows could be saved."""

import os
import time
from pathlib import Path

import lance
import pyarrow as pa
from servers import client
from tables import files, rows, vector

DAMAGE = {
    "missing": None,
    "empty": lambda content: b"",
    "short": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
}
INDICES = {
    "BTREE": "id",
    "BITMAP": "kind",
    "LABEL_LIST": "labels",
    "INVERTED": "text",
    "NGRAM": "text",
    "ZONEMAP": "id",
    "BLOOMFILTER": "id",
    "IVF_FLAT": "vector",
    "IVF_PQ": "vector",
    "IVF_HNSW_SQ": "vector",
}


def spoil(uri, path, how):
    """Damages the file at `path` in a table, as if that had happened a minute ago."""
    if "://" in str(uri):
        s3 = client("s3", os.environ["AWS_ENDPOINT"])
        bucket, _, prefix = uri.partition("://")[2].partition("?")[0].partition("/")
        place = {"Bucket": bucket, "Key": f"{prefix}/{path}"}
        if how == "missing":
            s3.delete_object(**place)
        else:
            s3.put_object(**place, Body=DAMAGE[how](s3.get_object(**place)["Body"].read()))
        return
    file = Path(uri, path)
    content = file.read_bytes()
    file.unlink()
    if how != "missing":
        file.write_bytes(DAMAGE[how](content))
        os.utime(file, (time.time() - 60,) * 2)


def paths(uri):
    return {str(path).partition(".lance/")[2] for path in files(uri)}


def content(uri, **options):
    """Every live row by its id, with the bytes of its blob."""
    dataset = lance.dataset(uri, **options)
    return {row["id"]: row for row in dataset.to_table(blob_handling="all_binary").to_pylist()}


def piece(numbers):
    kinds = pa.array([f"kind{number % 3}" for number in numbers])
    return (
        rows(numbers).append_column("kind", kinds).append_column("labels", pa.array([[k] for k in kinds.to_pylist()]))
    )


def add_index(uri, kind):
    dataset = lance.dataset(uri)
    if kind.startswith("IVF"):
        codes = {"num_sub_vectors": 4} if kind == "IVF_PQ" else {}
        dataset.create_index("vector", kind, name="it", metric="cosine", num_partitions=3, **codes)
    else:
        options = {"with_position": True, "stem": False} if kind == "INVERTED" else {}
        dataset.create_scalar_index(INDICES[kind], kind, name="it", **options)


def index_settings(uri):
    found = {}
    for index in lance.dataset(uri).describe_indices():
        first = lance.dataset(uri).stats.index_stats(index.name)["indices"][0]
        found[index.name] = (
            index.index_type,
            first.get("num_partitions"),
            first.get("metric_type"),
            first.get("params"),
        )
    return found


def works(uri, expected):
    """Has the application open the table, search it in each way and write to it."""
    dataset = lance.dataset(uri)
    dataset.validate()
    found = content(uri)
    assert (sorted(found), dataset.count_rows()) == (sorted(expected), len(expected))
    assert found == expected
    for number in sorted(expected)[:: max(1, len(expected) // 3)]:
        for condition in [f"id = {number}", f"contains(text, 'word{abs(number)}x')"]:
            assert dataset.to_table(["id"], filter=condition)["id"].to_pylist() == [number]
        nearest = {"column": "vector", "q": vector(number), "k": 1, "nprobes": 99, "refine_factor": 50}
        assert dataset.to_table(["id", "_distance"], nearest=nearest)["id"].to_pylist() == [number]
        if any(index.index_type == "Inverted" for index in dataset.describe_indices()):
            assert dataset.to_table(["id", "_score"], full_text_query=f"word{number}x")["id"].to_pylist() == [number]
    if "kind" in dataset.schema.names:
        wanted = sum(row["kind"] == "kind1" for row in expected.values())
        assert [dataset.count_rows(test) for test in ("kind = 'kind1'", "array_has_any(labels, ['kind1'])")] == [
            wanted
        ] * 2
    for version in dataset.versions():
        lance.dataset(uri, version=version["version"]).to_table(columns=["text"])
    dataset.delete(f"id = {max(expected, default=0)}")
    assert lance.dataset(uri).count_rows() == max(0, len(expected) - 1)


class Story:
    """Appends, a compaction, deletes and an upsert. `new[name]` has the files of a step, and `ids` its rows."""

    def __init__(self, uri, index=None, shape=piece, **options):
        self.uri, self.new, self.ids, self.versions = uri, {}, {}, {}

        def append(name, numbers):
            self.ids[name] = set(numbers)
            self.step(name, lambda: lance.write_dataset(shape(numbers), uri, mode="append", **options))

        append("first", range(200))
        append("second", range(200, 400))
        self.step("early delete", lambda: lance.dataset(uri).delete("id % 50 = 1"))
        if index:
            self.step("early index", lambda: add_index(uri, index))
        self.step("compaction", lambda: lance.dataset(uri).optimize.compact_files())
        self.ids["compaction"] = set(range(400))
        append("middle", range(400, 430))
        self.step("delete", lambda: lance.dataset(uri).delete("id IN (7, 8, 405)"))
        upsert = lambda: lance.dataset(uri).merge_insert("id").when_matched_update_all().when_not_matched_insert_all()  # noqa: E731
        self.step("upsert", lambda: upsert().execute(shape([20, 21, 430])))
        self.ids["upsert"] = {20, 21, 430}
        append("newest", range(440, 450))
        self.rows = content(uri)

    def step(self, name, action):
        before = paths(self.uri) if self.new else set()
        action()
        self.new[name] = sorted(paths(self.uri) - before)
        self.versions[name] = lance.dataset(self.uri).version

    def files(self, step, start):
        return [path for path in self.new[step] if path.startswith(start) and not path.endswith("hint.json")]

    def without(self, *steps):
        lost = set().union(*(self.ids[step] for step in steps))
        return {number: row for number, row in self.rows.items() if number not in lost}
