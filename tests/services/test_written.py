"""Ages by commit. A row's real age is seconds, so lake's clock is set ahead, and `--now` chooses the cutoff."""

import random
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from clocks import ahead
from tables import files, ids
from tiers import ONE, age, set_tier
from watching import fragments, idle, until, watching

KEEP = timedelta(days=30)


def plain(numbers, text="a"):
    numbers = list(numbers)
    return pa.table({"id": pa.array(numbers, pa.int64()), "text": pa.array([text] * len(numbers), pa.string())})


def moment():
    """A time that is after every earlier write and before every later one, also by the coarse clock of files."""
    time.sleep(0.02)
    now = datetime.now(UTC)
    time.sleep(0.02)
    return now


def three_writes(uri, **options):
    """Rows 0 to 9, 10 to 19 and 20 to 29. Returns the moment after each."""
    return [
        lance.write_dataset(plain(range(n, n + 10)), uri, mode="append", **options) and moment() for n in (0, 10, 20)
    ]


def register(lake, uri):
    return lake("dataset", "register", "prod/t", uri, "--age-by", "written", "--yes")


def at(cutoff):
    return "--now", (cutoff + KEEP).isoformat(), "--yes"


def sweep(lake, *flags, **env):
    """The report of the only dataset. With no `--now`, no row is due."""
    return lake.sweep(*flags, **env, **(ahead(31) if "--now" in flags else {}))


def due(lake, *cutoffs):
    return [lake.sweep("--dry-run", *at(cutoff))["rows_expired"] for cutoff in cutoffs]


def kinds(report):
    return {notice["kind"] for notice in report["notices"]}


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_ages_outlive_a_compaction_a_cleanup_a_scrub_and_an_undo(lake, uri, place, request):
    uri = uri if place == "disk" else f"{request.getfixturevalue('timeless_bucket')}/t.lance"
    times = []
    for start in (0, 10, 20):
        lance.write_dataset(plain(range(start, start + 10)), uri, mode="append")
        time.sleep(0 if place == "disk" else 1)
        times.append(moment())
    registered = register(lake, uri)
    assert (registered["age_by"], registered["time_column"]) == ("written", None)
    lance.dataset(uri).delete("id = 3")
    report = sweep(lake, **ONE)
    assert (report["rows_expired"], fragments(uri), len(lance.dataset(uri).versions())) == (0, 1, 1)
    lance.dataset(uri).delete("id = 13")
    assert lake("purge", "prod/t", "--grace", "0s", "--yes")["erased"]
    assert due(lake, *times) == [9, 18, 28]
    assert sweep(lake, *at(times[1]))["rows_expired"] == 18
    assert lake("undo", "prod/t", "--yes")["rows_restored"] == 18
    sweep(lake, **ONE)
    assert due(lake, *times) == [9, 18, 28]
    sweep(lake, *at(times[0]))
    assert ids(uri) == [n for n in range(10, 30) if n != 13]


CHANGES = {
    "update": (lambda table: table.update({"text": "'b'"}, where="id = 1"), 9),
    "upsert": (lambda table: table.merge_insert("id").when_matched_update_all().execute(plain([1, 2])), 8),
    "added column": (lambda table: table.add_columns({"twice": "id * 2"}), 10),
    "cast": (lambda table: table.alter_columns({"path": "id", "data_type": pa.int32()}), 10),
    "dropped column": (lambda table: table.drop_columns(["text"]), 10),
    "index": (lambda table: table.create_scalar_index("id", "BTREE"), 10),
    "compaction": (lambda table: table.optimize.compact_files(), 10),
    "binary copy": (lambda table: table.optimize.compact_files(compaction_mode="try_binary_copy"), 10),
    "overwrite": (lambda table: lance.write_dataset(table.to_table(), table.uri, mode="overwrite"), 0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_a_write_of_a_row_makes_it_young(lake, uri, change):
    first, *_ = three_writes(uri)
    register(lake, uri)
    make, expected = CHANGES[change]
    make(lance.dataset(uri))
    assert due(lake, first) == [expected]


def test_an_update_in_place_makes_its_rows_young_and_with_stable_row_ids_no_others(lake, uri):
    first, *_ = three_writes(uri, enable_stable_row_ids=True)
    lance.dataset(uri).add_columns({"twice": "id * 2"})
    register(lake, uri)
    lance.dataset(uri).merge_insert("id").when_matched_update_all().execute(plain([4], "b"))
    sweep(lake, *at(first))
    assert ids(uri) == [4, *range(10, 30)]


@pytest.mark.parametrize("has_stable_ids", [False, True])
def test_filling_a_column_that_has_no_file_makes_its_rows_young(lake, uri, has_stable_ids):
    first, *_ = three_writes(uri, enable_stable_row_ids=has_stable_ids)
    lance.dataset(uri).add_columns(pa.field("note", pa.string()))
    lance.dataset(uri).create_scalar_index("id", "BTREE")
    register(lake, uri)
    lance.dataset(uri).merge_insert("id").when_matched_update_all().execute(pa.table({"id": [4], "note": ["new"]}))
    sweep(lake, *at(first))
    assert ids(uri) == [*([4] if has_stable_ids else range(10)), *range(10, 30)]


def test_a_rewrite_that_sorts_the_rows_is_not_taken_for_a_compaction(lake, uri):
    times = three_writes(uri)
    register(lake, uri)
    table = lance.dataset(uri)
    backwards = lance.fragment.write_fragments(table.to_table().sort_by([("id", "descending")]), uri)
    group = lance.LanceOperation.RewriteGroup([part.metadata for part in table.get_fragments()], backwards)
    lance.LanceDataset.commit(uri, lance.LanceOperation.Rewrite([group], []), read_version=table.version)
    assert due(lake, *times) == [0, 0, 30]


def test_a_compaction_with_no_history_takes_the_newest_bound_and_says_so(lake, uri):
    times = three_writes(uri)
    register(lake, uri)
    lance.write_dataset(plain([30]), uri, mode="append").optimize.compact_files()
    lance.dataset(uri).cleanup_old_versions(timedelta(0))
    assert due(lake, times[2], moment()) == [0, 31]
    (status,) = lake("status")["datasets"]
    assert "ages_put_off" in kinds(status) and "lake replaces `optimize()`" in " ".join(status["warnings"])


def test_no_row_is_due_by_a_files_time_and_lost_ages_make_rows_younger(lake, uri):
    times = three_writes(uri)
    age(uri, 400)
    register(lake, uri)
    assert sweep(lake, **ONE)["rows_expired"] == 0
    assert due(lake, times[0]) == [10]
    (stored,) = Path(uri).glob("_refs/lake/written-*")
    stored.write_bytes(stored.read_bytes().replace(b"17", b"16"))
    assert due(lake, times[2], moment()) == [0, 30]


def test_ages_follow_a_renamed_table_and_a_copy(lake, uri, tmp_path):
    first, *_ = three_writes(uri)
    lake("dataset", "discover", "prod", tmp_path / "db", "--age-by", "written", "--yes")
    sweep(lake, **ONE)
    shutil.copytree(uri, tmp_path / "db" / "copy.lance", copy_function=shutil.copy)
    shutil.move(uri, tmp_path / "db" / "moved.lance")
    assert [one["rows_expired"] for one in lake("sweep", *at(first), **ahead(31))["datasets"]] == [10, 10]


def test_rules_holds_the_cap_and_the_cold_tier_go_by_it(lake, uri, tmp_path):
    times = three_writes(uri)
    register(lake, uri)
    lake("rule", "add", "prod", "long", "--where", "id < 2", "--keep", 60, "--yes")
    lake("hold", "add", "prod", "--where", "id = 5", "--reason", "a case")
    set_tier(lake, tmp_path / "cold")
    assert sweep(lake, "--now", (times[2] + timedelta(days=8)).isoformat(), "--yes", **ONE)["fragments_moved"] == 1
    assert sweep(lake, *at(times[0]))["rows_expired"] == 7
    assert lake("explain", "prod/t")["age_by"] == "written"
    lake("dataset", "recall", "prod/t")
    assert due(lake, times[1]) == [10]

    big = tmp_path / "db" / "big.lance"
    for start in (0, 10, 20):
        noise = [random.Random(n).randbytes(10_000) for n in range(start, start + 10)]
        lance.write_dataset(pa.table({"id": range(start, start + 10), "noise": noise}), big, mode="append")
    lake("dataset", "register", "prod/big", big, "--age-by", "written", "--yes")
    lake("retention", "set", "prod/big", "--max-bytes", "215kB", "--yes")
    assert sweep(lake, "--dataset", "prod/big")["rows_expired"] == 0
    sweep(lake, "--dataset", "prod/big", "--now", (moment() + timedelta(days=2)).isoformat(), "--yes")
    assert ids(big) == [0, 1, 5, *range(13, 30)]


def test_the_watcher_keeps_the_ages(lake, uri):
    three_writes(uri)
    register(lake, uri)
    sweep(lake)
    times = [lance.write_dataset(plain([n]), uri, mode="append") and moment() for n in range(30, 50)]
    idle(uri)
    with watching(lake, uri):
        until(lambda: fragments(uri) <= 3)
    lake("maintain", uri, "--grace", "0s", **ONE)
    assert due(lake, times[4], times[14]) == [35, 45]


def test_a_policy_that_can_expire_nothing_says_so_and_estimate_proposes_ages_by_commit(lake, uri, tmp_path):
    three_writes(uri)
    lake("dataset", "discover", "prod", tmp_path / "db")
    assert "nothing_expires" in kinds(lake("retention", "set", "prod", "--keep", "6w"))
    assert "nothing_expires" in kinds(lake("status")["datasets"][0])
    (file := tmp_path / "lake.toml").write_text(lake("export")["toml"])
    assert "nothing_expires" in kinds(lake("plan", file))
    before = files(uri)
    file.write_text(lake("estimate", tmp_path / "db", "--keep", "30d")["policy_file"])
    assert files(uri) == before and 'age_by = "written"' in file.read_text()
    assert lake("apply", file, code=2)["needs_confirmation"]
    lake("apply", file, "--yes")
    assert not kinds(lake("status")["datasets"][0])
    file.write_text(lake("export")["toml"])
    assert lake("plan", file, "--check")["changes"] == [] and 'age_by = "written"' in file.read_text()


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.nightly) for seed in range(3, 20))])
def test_no_row_goes_early_and_none_late_while_the_history_is_whole(lake, uri, seed):
    dice, written, serial = random.Random(seed), {}, iter(range(10_000))
    lance.write_dataset(plain([]), uri, enable_stable_row_ids=seed % 3 == 2)
    register(lake, uri)
    moments, keeps_history = [moment()], seed % 2 == 0
    for _ in range(30):
        table, some = lance.dataset(uri), dice.sample(sorted(written), len(written) // 4)
        among = f"id IN ({', '.join(map(str, [-1, *some]))})"
        step = dice.choices(
            ["append", "update", "delete", "compact", "clean", "index", "sweep"], [8, 3, 3, 3, 2, 1, 4]
        )[0]
        if step == "append":
            new = [next(serial) for _ in range(dice.randint(1, 9))]
            table.insert(plain(new))
            written |= dict.fromkeys(new, len(moments))
        elif step == "update" and some:
            table.update({"text": "'b'"}, where=among)
            written |= dict.fromkeys(some, len(moments))
        elif step == "delete" and some:
            table.delete(among)
            written = {row: when for row, when in written.items() if row not in some}
        elif step == "compact":
            table.optimize.compact_files(target_rows_per_fragment=dice.choice([7, 1000]))
        elif step == "clean" and not keeps_history:
            table.cleanup_old_versions(timedelta(0))
        elif step == "index" and written:
            table.create_scalar_index("id", "BTREE")
        elif step == "sweep":
            cutoff = dice.randrange(len(moments) // 2 + 1)
            sweep(lake, *at(moments[cutoff]), **ONE)
            young, left = {row for row, when in written.items() if when > cutoff}, set(ids(uri))
            assert young == left if keeps_history else young <= left
            written = {row: written[row] for row in left}
        moments.append(moment())
    sweep(lake, *at(moment()))
    assert ids(uri) == []
