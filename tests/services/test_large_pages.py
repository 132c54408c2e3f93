"""Fragments that were loaded in one batch, whose pages are too large to rewrite whole."""

import lance
import numpy as np
import pyarrow as pa
import pytest
from proxy import s3_error
from tables import files, ids, rows, unmarked, vector, write
from test_cold_moves import blobs_are_whole, with_blobs
from test_erasure import holders, purge
from tiers import ONE, data_files, keep, named, set_tier

ROW_BYTES = 70_000
BULK = range(2000)
"""140 MB, which is three slices."""


def wide(row_ids):
    payloads = [np.random.default_rng(abs(i)).bytes(ROW_BYTES) for i in row_ids]
    return rows(row_ids).append_column("payload", pa.array(payloads))


def content(uri, *columns):
    dataset = lance.dataset(uri)
    dataset.validate()
    return dataset.to_table(columns=["id", "ts", "text", "vector", "payload", *columns]).sort_by("id")


def fragment_rows(uri):
    return [fragment.physical_rows for fragment in lance.dataset(uri).get_fragments()]


def deletion_files(uri):
    return {path for path in files(uri) if "/_deletions/" in str(path)}


@pytest.mark.parametrize("kind", ["plain", "stable row ids", "spilled row ids", "deferred remap"])
def test_slices_keep_the_rows_their_ids_and_their_indices(lake, uri, kind):
    stable = kind.endswith("row ids")
    dataset = write(uri, [wide([-1]), wide([-2])], enable_stable_row_ids=stable)
    if kind == "spilled row ids":
        dataset.update_config({"lance.row_lineage.spill": "true", "lance.row_lineage.inline_max_bytes": "1"})
    if kind == "deferred remap":
        dataset.create_scalar_index("id", "BTREE")
    dataset.optimize.compact_files(defer_index_remap=kind == "deferred remap")
    dataset = write(uri, [wide(BULK), wide([-3, -4])])
    dataset.create_scalar_index("id", "BTREE")
    dataset.create_scalar_index("text", "INVERTED")
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2)
    dataset.delete("id BETWEEN 600 AND 1399 OR (id > 0 AND id % 7 = 0)")
    lineage = ["_rowid", "_row_created_at_version", "_row_last_updated_at_version"] if stable else []
    before, deletions = content(uri, *lineage), deletion_files(uri)
    lake.register(uri)

    planned, swept = (lake("sweep", *flags)["datasets"][0] for flags in (["--dry-run"], []))
    assert planned["fragments_compacted"] == swept["fragments_compacted"] == 3
    assert fragment_rows(uri) == [2, 515, 514, 2], "the middle slice has no live row"
    assert deletion_files(uri) == deletions

    def check():
        assert content(uri, *lineage).equals(before)
        dataset = lance.dataset(uri)
        for i in [-2, -4, 1, 599, 1401, 1999]:
            searches = [
                {"filter": f"id = {i}"},
                {"nearest": {"column": "vector", "q": vector(i), "k": 2, "nprobes": 2}},
                {"full_text_query": f"word{abs(i)}x"},
            ]
            for search in searches:
                assert i in dataset.to_table(columns=["id"], fast_search=True, **search)["id"].to_pylist()

    check()
    for _ in range(2):
        lake.sweep()
    check()
    assert lake.sweep()["status"] == "idle"


def test_a_large_fragment_of_small_pages_stays_in_one_piece(lake, uri):
    table = wide(BULK)
    lance.write_dataset(table.to_reader(100), uri).delete("id % 5 = 0")
    lake.register(uri)
    lake.sweep()
    assert fragment_rows(uri) == [1600]


@pytest.mark.parametrize("managed", [False, True])
def test_slices_keep_their_blobs(lake, uri, managed):
    write(uri, [with_blobs(wide(BULK), managed)], data_storage_version="2.2").delete("id % 5 = 4")
    lake.register(uri)
    lake.sweep(**ONE)
    assert len(fragment_rows(uri)) > 2
    assert blobs_are_whole(uri)
    assert ids(uri) == [i for i in BULK if i % 5 != 4]


def test_a_purge_brings_a_cold_fragment_home_in_slices(lake, uri, tmp_path):
    write(uri, [wide(range(1000, 3000))])
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    lake.sweep()
    keep(lake, 7, 29)
    lake.sweep()
    before = content(uri)
    assert (before.num_rows, len(named(uri, cold=True))) == (1900, 1)

    assert purge(lake, "--grace", "0s")["erased"]
    assert fragment_rows(uri) == [666, 667, 567]
    assert content(uri).equals(before)
    assert holders(tmp_path, vector(2950).tobytes()) == set()


def test_a_failed_slice_leaves_nothing_and_a_delete_between_slices_holds(lake, bucket, s3):
    uri = f"{bucket}/t.lance"
    write(uri, [wide(BULK)]).delete("id % 5 = 0")
    lake.env["AWS_ENDPOINT"] = s3.url
    lake.register(uri)
    before = unmarked(uri)

    def at_the_second_slice(act):
        masks = []

        def rule(request):
            if request.method == "PUT" and "/_deletions/" in request.target:
                masks.append(request.target)
                return act() if len(masks) == 2 else None
            return None

        s3.rule = rule

    at_the_second_slice(lambda: s3_error(403, "AccessDenied"))
    assert lake("sweep", code=1)["datasets"][0]["status"] == "failed"
    assert unmarked(uri) == before

    def delete():
        lance.dataset(uri).delete("id = 1")

    at_the_second_slice(delete)
    assert lake.sweep(**ONE)["fragments_compacted"] == 1
    assert ids(uri) == [i for i in BULK if i % 5 and i != 1]
    assert (data_files(uri), deletion_files(uri)) == (named(uri, cold=False), set())
