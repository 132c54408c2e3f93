"""`lake verify PATH` and `lake repair`, with no catalog: each kind of file, damaged in each way, at each age."""

import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import lance
import lancedb
import pytest
import servers
from damage import DAMAGE, INDICES, Story, content, index_settings, paths, piece, spoil, works
from tables import appends, files, manifest, rows, versions, write
from test_cold_moves import with_blobs
from tiers import ONE, set_tier

# The step that wrote the file, its directory, and the steps whose rows are lost with it.
FILES = [
    ("first", "data/", []),
    ("compaction", "data/", []),
    ("middle", "data/", ["middle"]),
    ("upsert", "data/", ["upsert"]),
    ("newest", "data/", ["newest"]),
    ("early delete", "_deletions/", []),
    ("delete", "_deletions/", []),
    ("upsert", "_deletions/", []),
    *(
        (step, start, [])
        for step in ["first", "compaction", "delete", "newest"]
        for start in ["_versions/", "_transactions/"]
    ),
]
SHAPES = {
    "plain": {},
    "stable row ids": {"enable_stable_row_ids": True},
    "format 2.0": {"data_storage_version": "2.0"},
    "blobs": {"shape": lambda numbers: with_blobs(piece(numbers), False), "data_storage_version": "2.2"},
}


def kinds(report):
    return [action["kind"] for table in report["tables"] for action in table["actions"]]


def mend(lake, uri, expected, lost):
    """Takes a damaged table through both commands, and has the application judge it."""
    assert all(
        problem["repairable"] and "lake repair" in problem["mend"]
        for problem in lake("verify", uri, code=1)["problems"]
    )
    before, forecast = files(uri), lake("repair", uri, "--dry-run")
    assert (forecast["rows_lost"], files(uri)) == (lost, before)
    done = lake("repair", uri, "--max-rows-lost", lost)
    assert done["tables"] == forecast["tables"]
    assert lake("verify", uri, "--deep")["problems"] == []
    works(uri, expected)
    return done


def matrix():
    """CI has each file once, with a damage and a shape in turn. The nightly run has them all."""
    for number, file in enumerate(FILES):
        for first, how in enumerate(DAMAGE):
            for second, shape in enumerate(SHAPES):
                is_quick = first == number % 4 and second == number // 2 % 4
                # A manifest that is gone from before the newest is no damage: a cleanup leaves the same.
                if not (how == "missing" and file[1] == "_versions/" and file[0] != "newest"):
                    name = f"{file[0]}-{file[1]}-{how}-{shape}"
                    yield pytest.param(*file, how, shape, id=name, marks=[] if is_quick else [pytest.mark.nightly])


@pytest.mark.parametrize(("step", "start", "lost", "how", "shape"), list(matrix()))
def test_each_file_is_mended_with_every_row_that_could_be_saved(alone, uri, step, start, lost, how, shape):
    story = Story(uri, "BTREE", **SHAPES[shape])
    damaged = [path for path in story.files(step, start) if not path.endswith(".blob")]
    spoil(uri, min(damaged) if start == "_versions/" else max(damaged), how)
    expected = story.without(*lost)
    mend(alone, uri, expected, len(story.rows) - len(expected))


@pytest.mark.parametrize(
    ("step", "start", "lost", "how"),
    [
        pytest.param(*file, how, marks=[] if number % 4 == 1 and how == "zeros" else [pytest.mark.nightly])
        for number, file in enumerate(FILES)
        for how in ["short", "zeros"]
    ],
)
def test_the_same_holds_in_a_bucket(alone, bucket, step, start, lost, how):
    story = Story(uri := f"{bucket}/t.lance", "BTREE")
    spoil(uri, story.files(step, start)[0], how)
    expected = story.without(*lost)
    mend(alone, uri, expected, len(story.rows) - len(expected))


@pytest.mark.parametrize(
    ("kind", "how", "stable"),
    [
        pytest.param(kind, how, stable, marks=[] if at == number % 4 and not stable else [pytest.mark.nightly])
        for number, kind in enumerate(INDICES)
        for at, how in enumerate(DAMAGE)
        for stable in [False, True]
    ],
)
def test_a_broken_index_is_built_again_with_its_settings(alone, uri, kind, how, stable):
    story = Story(uri, kind, enable_stable_row_ids=stable)
    settings, (index,) = index_settings(uri), lance.dataset(uri).describe_indices()
    own = sorted(path for path in paths(uri) if any(str(segment.uuid) in path for segment in index.segments))
    spoil(uri, random.Random(f"{kind}{how}").choice(own), how)
    assert "rebuild_index" in kinds(mend(alone, uri, story.rows, 0))
    assert index_settings(uri) == settings
    assert versions(uri)[: story.versions["newest"]] == list(range(1, story.versions["newest"] + 1))


def test_an_index_that_lost_every_file_gets_the_settings_of_the_manifest(alone, uri):
    write(uri, [piece(range(400))])
    lance.dataset(uri).create_scalar_index("text", "INVERTED", with_position=True, stem=False)
    lance.dataset(uri).create_scalar_index("kind", "BITMAP")
    settings, expected = index_settings(uri), content(uri)
    lance.dataset(uri).create_index("vector", "IVF_FLAT", num_partitions=2)
    shutil.rmtree(Path(uri, "_indices"))
    assert "since its own count was lost" in json.dumps(mend(alone, uri, expected, 0))
    assert settings.items() < index_settings(uri).items()


def test_a_compaction_that_lost_its_output_and_one_source_keeps_the_other(alone, uri):
    story = Story(uri, "BTREE")
    for step in ("compaction", "first"):
        spoil(uri, story.files(step, "data/")[0], "missing")
    expected = {number: row for number, row in story.rows.items() if number >= 200 or number in (20, 21)}
    mend(alone, uri, expected, len(story.rows) - len(expected))


def test_a_file_is_made_again_through_two_compactions_and_an_added_column(alone, uri):
    story = Story(uri)
    story.step("again", lambda: lance.dataset(uri).optimize.compact_files())
    lance.dataset(uri).add_columns({"twice": "id * 2"})
    lance.dataset(uri).delete("id = 300")
    lance.dataset(uri).tags.create("kept", story.versions["middle"])
    expected, tagged = content(uri), content(uri, version="kept")
    for step in ("compaction", "again"):
        spoil(uri, story.files(step, "data/")[0], "zeros")
    assert "retire_versions" not in kinds(mend(alone, uri, expected, 0))
    assert content(uri, version="kept") == tagged


def test_one_of_the_pieces_that_a_sweep_sorted_rows_into_is_made_again(lake, uri):
    numbers = random.Random(1).sample(range(-4000, 0), 4000)
    write(uri, [rows(numbers[start::4]) for start in range(4)])
    lake.register(uri)
    lake("rule", "add", "prod", "long", "--where", "id < -2000", "--keep", 300)
    before = paths(uri)
    lake("sweep")
    written = sorted(path for path in paths(uri) - before if path.startswith("data/"))
    assert len(written) > 1
    lance.dataset(uri).delete("id % 7 = 0")
    expected = content(uri)
    spoil(uri, written[1], "missing")
    assert "lake repair" in lake("sweep", "--grace", "0s", code=1, **ONE)["datasets"][0]["error"]
    mend(lake, uri, expected, 0)
    assert lake("audit")["records"][0]["action"] == "dataset.repaired"
    lake.sweep(**ONE)
    assert lake("verify")["problems"] == []


def test_a_cleanup_keeps_the_sources_of_an_output_that_is_all_zeros(alone, uri):
    story = Story(uri)
    spoil(uri, story.files("compaction", "data/")[0], "zeros")
    assert "lake repair" in alone("maintain", uri, "--grace", "0s", code=1, **ONE)["error"]
    mend(alone, uri, story.rows, 0)


def test_a_cold_file_is_replaced_by_its_original_and_a_tier_that_is_away_is_waited_for(lake, uri, tmp_path):
    write(uri, appends(range(5, 12), 1))
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    lake("sweep")
    expected, before = content(uri), files(uri)
    (tmp_path / "cold").rename(tmp_path / "away")
    assert not lake("verify", uri, code=1)["problems"][0]["repairable"]
    assert "mounted" in lake("repair", uri, "--yes", code=1)["tables"][0]["error"]
    assert files(uri) == before
    (tmp_path / "away").rename(tmp_path / "cold")
    spoil(tmp_path, min((tmp_path / "cold").rglob("*.lance")), "zeros")
    assert "use_copy" in kinds(mend(lake, uri, expected, 0))
    lake("sweep")
    assert lake("verify")["problems"] == []


@pytest.mark.parametrize("managed", [False, True])
def test_only_the_rows_of_a_lost_blob_go(alone, uri, managed):
    write(uri, [with_blobs(rows(range(40)), managed)], data_storage_version="2.2")
    expected = content(uri)
    spoil(
        uri,
        max((path for path in files(uri) if path.suffix == ".blob"), key=lambda path: path.stat().st_size),
        "missing",
    )
    lost = alone("repair", uri, "--yes")["rows_lost"]
    left = content(uri)
    assert 0 < lost == 40 - len(left) < 40
    works(uri, {number: expected[number] for number in left})


def test_a_lost_added_column_is_left_null_and_that_asks(alone, uri):
    write(uri, [rows(range(10))])
    before = paths(uri)
    lance.dataset(uri).add_columns({"note": "CAST(NULLIF(id, 3) AS STRING)"})
    spoil(uri, next(path for path in paths(uri) - before if path.startswith("data/")), "empty")
    assert alone("repair", uri, "--max-rows-lost", 9, "--yes", code=2)["plan"]["rows_incomplete"] == 10
    assert alone("repair", uri, "--yes")["rows_lost"] == 0
    assert [row["note"] for row in content(uri).values()] == [None] * 10


def test_rows_whose_deletes_are_unknown_never_come_back(alone, uri):
    write(uri, appends(range(2), 1))
    lance.dataset(uri).delete("id < 100 AND random() < 0.5")
    spoil(uri, next(path for path in paths(uri) if path.startswith("_deletions/")), "zeros")
    assert "lake rollback --to 2" in json.dumps(alone("repair", uri, code=2)["plan"])
    alone("repair", uri, "--yes")
    assert sorted(content(uri)) == list(range(100, 200))


def test_a_loss_asks_is_bounded_destroys_nothing_and_spares_held_rows(lake, uri):
    story = Story(uri)
    (path,) = story.files("middle", "data/")
    spoil(uri, path, "short")
    lake.register(uri)
    torn, before = Path(uri, path).read_bytes(), files(uri)
    (problem,) = lake("verify", uri, code=1)["problems"]
    question = lake("repair", uri, code=2)
    assert (problem["rows"], question["needs_confirmation"], question["plan"]["rows_lost"]) == (29, True, 29)
    assert f"version {story.versions['middle']} wrote on" in question["plan"]["tables"][0]["actions"][0]["message"]
    assert "is 28" in lake("repair", uri, "--max-rows-lost", 28, "--yes", code=2)["error"]
    assert files(uri) == before
    hold = lake("hold", "add", "prod/t", "--where", "id = 3", "--reason", "a case")["id"]
    for target in (uri, "prod/t", "prod"):
        assert "hold" in lake("repair", target, "--yes", code=1)["tables"][0]["error"]
    lake("hold", "release", "prod/t", "--id", hold, "--yes")
    lake("repair", "prod", "--yes")
    assert kinds(lake("repair", uri)) == []

    lake("sweep")
    assert [kept.read_bytes() for kept in Path(uri, "_lake").rglob(Path(path).name)] == [torn]
    assert any("set files aside" in blocker for blocker in lake("purge", "prod/t", "--yes", code=1)["blockers"])
    lake.sweep()
    assert not any(path.startswith("_lake") or "aside" in path for path in paths(uri))


def test_a_lost_commit_is_told_of_and_open_forgets_apply_again(lake, uri):
    write(uri, appends(range(2), 1))
    lake.register(uri)
    before = paths(uri)
    lake("forget", "prod", "--column", "id", "--value", 5, "--yes")
    for path in paths(uri) - before:
        if path.startswith(("_versions", "_transactions")):
            spoil(uri, path, "empty")
    (table,) = lake("repair", "prod/t", code=2)["plan"]["tables"]
    assert table["may_bring_rows_back"]
    assert "may have been a delete" in table["actions"][0]["message"]
    assert kinds(lake("repair", "prod/t", "--yes"))[-1] == "forget_again"
    assert sorted(content(uri)) == [number for number in range(200) if number != 5]
    lake.sweep()
    assert lake("verify")["problems"] == []


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.nightly) for seed in range(3, 60))])
def test_a_power_cut_loses_only_commits_whose_files_it_took(alone, tmp_path, seed):
    dice, uri = random.Random(seed), str(tmp_path / "t.lance")
    table = lancedb.connect(tmp_path).create_table("t", rows(range(50)))
    written = []
    for step in range(1, 7):
        before, new = paths(uri), range(100 * step, 100 * step + 5)
        action = dice.choice(["add", "add", "delete", "upsert"])
        if action == "add":
            table.add(rows(new))
        elif action == "delete":
            table.delete(f"id = {step}")
        else:
            table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(
                rows([10 + step, *new])
            )
        order = ["data", "_deletions", "_transactions", "_versions"]
        written += [
            (step, path) for path in sorted(paths(uri) - before, key=lambda path: order.index(path.split("/")[0]))
        ]
    live = set(content(uri))
    cut = written[-dice.randint(1, 8) :]
    taken = [file for file in cut if dice.random() < 0.7] or cut
    for _, path in taken:
        spoil(uri, path, dice.choice(["empty", "zeros"]))

    (report,) = alone("repair", uri, "--yes")["tables"]
    assert alone("verify", uri, "--deep")["problems"] == []
    table = lancedb.connect(tmp_path).open_table("t")
    found = table.to_arrow()["id"].to_pylist()
    assert len(found) == len(set(found))
    assert set(found) <= live or report["may_bring_rows_back"]
    # A commit survives if its data does, and its manifest or its transaction.
    harmed = {step: {path.split("/")[0] for at, path in taken if at == step} for step in range(1, 7)}
    lost = {step for step, hit in harmed.items() if "data" in hit or {"_versions", "_transactions"} <= hit}
    owed = live - {number for step in lost for number in [10 + step, *range(100 * step, 100 * step + 5)]}
    # Without their replacements or their commit, the first fragment's deleted rows are unknown.
    if (
        any("_deletions" in harmed[step] for step in lost)
        or lost
        and any("_deletions" in hit for hit in harmed.values())
    ):
        owed -= set(range(50))
    assert owed <= set(found)
    table.add(rows([999]))
    assert table.search(rows([999])["vector"][0].as_py()).limit(1).to_list()[0]["id"] == 999


def test_damage_inside_a_file_is_found_by_reading_it(alone, uri):
    story = Story(uri, "BTREE")
    for step, start in [("newest", "data/"), ("compaction", "_indices/")]:
        for path in story.files(step, start):
            whole = Path(uri, path).read_bytes()
            Path(uri, path).write_bytes(bytes(len(whole) - 8) + whole[-8:])
        assert alone("verify", uri)["problems"] == []
        assert "--deep" in alone("verify", uri, "--deep", code=1)["problems"][0]["mend"]
        alone("repair", uri, "--deep", "--yes")
    assert alone("verify", uri, "--deep")["problems"] == []
    works(uri, story.without("newest"))


def test_a_torn_tag_goes_and_a_torn_hold_is_renewed(lake, uri):
    write(uri, appends(range(40, 42), 1)).tags.create("old", 1)
    lake.register(uri)
    lake("hold", "add", "prod/t", "--reason", "a case")
    for name in ("old", "lake-hold-dataset"):
        spoil(uri, f"_refs/tags/{name}.json", "empty")
    assert len(lake("verify", uri, code=1)["problems"]) == 2
    assert sorted(kinds(lake("repair", uri))) == ["remove_tag", "restore_hold"]
    assert (list(lance.dataset(uri).tags.list()), lake("verify")["problems"]) == (["lake-hold-dataset"], [])


def test_a_writer_in_the_middle_of_a_commit_is_waited_for(alone, uri):
    write(uri, appends(range(2), 1))
    spoil(uri, manifest(uri, 2), "empty")
    Path(f"{manifest(uri, 2)}#1").write_bytes(b"half")
    before = files(uri)
    assert "middle of a commit" in alone("repair", uri, code=1)["tables"][0]["error"]
    assert files(uri) == before


def test_a_repair_that_is_killed_at_any_time_can_be_repeated(alone, uri, tmp_path):
    story = Story(model := str(tmp_path / "model.lance"), "BTREE")
    for step, start in [
        ("compaction", "data/"),
        ("compaction", "_indices/"),
        ("middle", "data/"),
        ("newest", "_versions/"),
    ]:
        spoil(model, story.files(step, start)[0], "zeros")
    for new_files in range(1, 30, 4):
        shutil.rmtree(uri, ignore_errors=True)
        shutil.copytree(model, uri)
        count, repair = len(paths(uri)), alone.start("repair", uri, "--yes")
        while repair.poll() is None and sum(len(names) for _, _, names in os.walk(uri)) < count + new_files:
            time.sleep(0.0005)
        repair.send_signal(signal.SIGKILL)
        repair.communicate()
        for staged in Path(uri, "_versions").glob("*#*"):
            os.utime(staged, (time.time() - 60,) * 2)
        alone("repair", uri, "--yes")
        assert alone("verify", uri)["problems"] == []
        assert list(index_settings(uri)) == ["it"]
        works(uri, story.without("middle"))


def test_the_records_in_dynamodb_follow_a_repair(alone, bucket, moto):
    plain = f"{bucket}/t.lance"
    story = Story(uri := f"{plain.replace('s3', 's3+ddb', 1)}?ddbTableName={servers.new_commit_table(moto)}")
    for step, start in [("compaction", "data/"), ("newest", "data/"), ("newest", "_versions/")]:
        spoil(plain, story.files(step, start)[0], "short")
    mend(alone, uri, story.without("newest"), 10)


def test_a_directory_is_checked_whole_and_a_half_deleted_table_is_named(lake, uri, tmp_path):
    for name in ("t", "half", "sound"):
        write(tmp_path / f"db/{name}.lance", appends(range(2), 1))
    shutil.rmtree(tmp_path / "db/half.lance/_versions")
    spoil(uri, manifest(uri, 2), "empty")
    sound = files(tmp_path / "db/sound.lance")
    assert [problem["dataset"] for problem in lake("verify", tmp_path / "db", code=1)["problems"]] == ["t", "half"]
    report = lake("repair", tmp_path / "db", code=1)
    assert [(one["table"], len(one["actions"]), bool(one["error"])) for one in report["tables"]] == [
        ("sound", 0, False),
        ("t", 1, False),
        ("half", 0, True),
    ]
    assert files(tmp_path / "db/sound.lance") == sound
    for command in (["estimate"], ["maintain"], ["dataset", "discover", "prod"]):
        assert "half.lance" in lake(*command, tmp_path / "db")["warnings"][-1]
