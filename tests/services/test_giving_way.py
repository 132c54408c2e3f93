"""The watcher commits only where the application's next call will not notice, and keeps to the groups of sweeps."""

import itertools
import os
import time
import uuid
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from tables import PER_DAY, appends, ids, rows, write
from watching import append_until, commits_of_lake, fragments, idle, one_by_one, until, watching

CALLS = {
    "index": lambda dataset: dataset.create_scalar_index("id", "BTREE"),
    "column": lambda dataset: dataset.add_columns({"next": "id + 1"}),
    "cast": lambda dataset: dataset.alter_columns({"path": "id", "data_type": pa.int32()}),
    "optimize": lambda dataset: dataset.optimize.compact_files(),
}


def beside(uri, name):
    return str(Path(uri).with_name(f"{name}.lance"))


def after_a_look_at_every_table(uri, watcher):
    """Waits for the tidying of a table that appears now, which takes the watcher longer than a look at the others."""
    late = Path(uri).parents[1] / "late.lance"
    one_by_one(late, range(12))
    idle(late)
    late.rename(beside(uri, "late"))
    until(lambda: '"late: compacted ' in watcher.log())


def test_the_call_after_a_long_load_succeeds_on_the_same_handle(lake, uri):
    Path(uri).parent.mkdir()
    with watching(lake, Path(uri).parent) as watcher:
        handles = {}
        for name in CALLS:
            one_by_one(beside(uri, name), range(60))
            handles[name] = append_until(beside(uri, name), lambda name=name: f'"{name}: compacted ' in watcher.log())
        # The load goes on until the watcher has a merge ready, for which no further write comes.
        for number in range(45):
            handles["index"].insert(rows([number]))
        time.sleep(4)
        for name, call in CALLS.items():
            assert handles[name].version == lance.dataset(beside(uri, name)).version, "a write follows each of lake's"
            call(handles[name])
    for name in CALLS:
        dataset = lance.dataset(beside(uri, name))
        named = {
            file.path
            for version in dataset.versions()
            for fragment in dataset.checkout_version(version["version"]).get_fragments()
            for file in fragment.metadata.files
        }
        assert set(os.listdir(Path(dataset.uri, "data"))) == named, "a merge that was given up leaves no file"


def test_the_watcher_rests_while_an_index_is_being_built_beside_a_writer(lake, uri):
    one_by_one(uri, range(60))
    with watching(lake, uri) as watcher:
        append_until(uri, lambda: ": compacted " in watcher.log())
        Path(uri, "_indices", str(uuid.uuid4())).mkdir(parents=True)
        append_until(uri, lambda: fragments(uri) >= 120)
        lance.dataset(uri).create_scalar_index("id", "BTREE")
        append_until(uri, lambda: fragments(uri) < 120)


def test_a_short_load_and_a_table_that_was_just_written_are_left_alone(lake, uri):
    one_by_one(recent := beside(uri, "recent"), range(100))
    with watching(lake, Path(uri).parent) as watcher:
        one_by_one(uri, range(2))
        append_until(uri, lambda: fragments(uri) >= 55)
        time.sleep(4)
        after_a_look_at_every_table(uri, watcher)
    assert (commits_of_lake(uri), commits_of_lake(recent)) == (0, 0)


def test_an_idle_table_is_not_tidied_while_a_write_is_unfinished(lake, uri):
    one_by_one(uri, range(12))
    idle(uri, hours=30)
    fragment = lance.fragment.LanceFragment.create(uri, rows([12]))
    with watching(lake, Path(uri).parent) as watcher:
        after_a_look_at_every_table(uri, watcher)
    assert commits_of_lake(uri) == 0
    os.utime(Path(uri, "data", fragment.files[0].path), (time.time() - 25 * 3600,) * 2)
    with watching(lake, uri):
        until(lambda: fragments(uri) == 1)


def test_a_waiting_commit_is_dropped_if_another_cleanup_has_deleted_its_file(lake, uri):
    one_by_one(uri, range(70))
    dataset, data = lance.dataset(uri), Path(uri, "data")
    with watching(lake, uri):
        for number in itertools.count(70):
            dataset.insert(rows([number]))
            waiting, deadline = [], time.monotonic() + 1.5
            while not waiting and time.monotonic() < deadline:
                waiting = list(Path(uri, "_versions").glob("*.manifest#*"))
            if waiting:
                break
            assert number < 80
        named = {file.path for fragment in dataset.get_fragments() for file in fragment.metadata.files}
        (merged,) = set(os.listdir(data)) - named
        (data / merged).unlink()
        dataset.insert(rows([number + 1]))
        until(lambda: not waiting[0].exists())
    assert ids(uri) == list(range(number + 2))


def days_of_each_fragment(uri):
    parts = lance.dataset(uri).get_fragments()
    return sorted(sorted({number // PER_DAY for number in part.to_table()["id"].to_pylist()}) for part in parts)


@pytest.mark.parametrize("how", ["once", "watch"])
def test_maintenance_keeps_to_the_days_of_the_sweeps(lake, uri, how):
    write(uri, appends(range(2, 14), 1))
    lake.register(uri)
    lake("sweep")
    one_by_one(uri, [day * PER_DAY + number for number in range(10) for day in [0, 1]])
    if how == "once":
        lake("maintain", uri)
    else:
        idle(uri)
        with watching(lake, uri) as watcher:
            until(lambda: '"t: compacted ' in watcher.log())
    assert days_of_each_fragment(uri) == [[day] for day in range(14)]
