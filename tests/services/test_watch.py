"""`maintain --watch` and the server's maintenance between sweeps, beside live writers."""

import itertools
import random
import shutil
import time
from pathlib import Path

import lance
import lancedb
import pytest
from clients import Application
from reports import kinds
from tables import PER_DAY, files, ids, manifest, rows, versions, write
from tiers import ONE
from watching import append_until, fragments, idle, one_by_one, until, watching


def test_a_watcher_waits_for_its_directory_picks_up_new_tables_and_needs_no_catalog(lake, uri, tmp_path):
    with watching(lake, Path(uri).parent, LAKE_HOME=str(tmp_path / "none"), **ONE) as watcher:
        assert not Path(uri).parent.exists()
        one_by_one(uri, range(3000, 3070))
        rows_written = append_until(uri, lambda: '"t: compacted ' in watcher.log()).count_rows()
        assert fragments(uri) < rows_written - 50
        assert ids(uri)[-70:] == list(range(3000, 3070)), "it deletes no row, however old"
        assert (len(ids(uri)), versions(uri)[0]) == (rows_written, 1)

        shutil.rmtree(Path(uri).parent)
        until(lambda: '"t: the table is gone' in watcher.log())
        one_by_one(earlier := tmp_path / "earlier.lance", range(12))
        idle(earlier)
        Path(uri).parent.mkdir()
        earlier.rename(uri)
        until(lambda: fragments(uri) == 1)
    assert [(table["table"], table["error"]) for table in watcher.report["tables"]] == [("t", None)]
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("stable_row_ids", [False, pytest.param(True, marks=pytest.mark.nightly)])
def test_no_write_fails_beside_a_watcher_and_the_indices_catch_up(lake, uri, stable_row_ids):
    dataset = write(uri, [rows(range(300))], enable_stable_row_ids=stable_row_ids)
    dataset.create_scalar_index("id", "BTREE")
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2)
    dice, texts = random.Random(1), {number: f"row word{number}x" for number in range(300)}
    with watching(lake, uri) as watcher:
        # One handle throughout, as an application has.
        for serial in range(300, 3000):
            if serial > 700 and watcher.log().count("compacted ") >= 3 and "indexed " in watcher.log():
                break
            time.sleep(0.01)
            chosen, kind = dice.choice(list(texts)[-60:] if serial % 2 else list(texts)), serial % 5
            if kind == 0:
                dataset.delete(f"id = {chosen}")
                del texts[chosen]
            elif kind == 1:
                dataset.update({"text": f"'at {serial}'"}, f"id = {chosen}")
                texts[chosen] = f"at {serial}"
            elif kind == 2:
                dataset.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(
                    rows([chosen])
                )
                texts[chosen] = f"row word{chosen}x"
            else:
                dataset.insert(rows([serial]))
                texts[serial] = f"row word{serial}x"
        assert watcher.log().count("compacted ") >= 3
        assert "indexed " in watcher.log(), "it needs no pause of the writer"
    assert watcher.report["errors"] == 0
    idle(uri)
    with watching(lake, uri) as watcher:
        until(lambda: lance.dataset(uri).stats.index_stats("id_idx")["num_unindexed_rows"] == 0)
        until(lambda: fragments(uri) < 12)
    table = lance.dataset(uri).to_table(filter="id >= 0")
    assert sorted(zip(table["id"].to_pylist(), table["text"].to_pylist(), strict=True)) == sorted(texts.items())
    assert watcher.report["errors"] == 0


def test_deleted_rows_and_their_files_go(lake, uri):
    dataset = write(uri, [rows(range(200))])
    for number in range(60):
        dataset.delete(f"id = {number}")
    idle(uri)
    with watching(lake, uri, "--grace", "1s", **ONE):
        until(lambda: not list(Path(uri, "_deletions").iterdir()))
    assert (ids(uri), len(versions(uri))) == (list(range(60, 200)), 1)


def test_a_failing_table_is_retried_and_stops_no_other(lake, uri):
    broken = str(Path(uri).with_name("broken.lance"))
    one_by_one(broken, range(12))
    content = manifest(broken, 12).read_bytes()
    manifest(broken, 12).write_bytes(content[:40])
    one_by_one(uri, range(12))
    idle(Path(uri).parent)
    with watching(lake, Path(uri).parent) as watcher:
        until(lambda: fragments(uri) == 1 and "broken: failed, and will try again in 4s" in watcher.log())
        manifest(broken, 12).write_bytes(content)
        idle(broken)
        until(lambda: "broken: compacted 12 fragments" in watcher.log())
    assert watcher.report["errors"] == 0


def test_cleanup_is_left_to_sweeps_and_a_held_table_is_left_alone(lake, uri):
    held, free = (str(Path(uri).with_name(f"{name}.lance")) for name in ["held", "free"])
    one_by_one(uri, range(3))
    lake.register(uri)
    lake("sweep")
    for table in [held, free]:
        one_by_one(table, range(12))
    one_by_one(uri, range(3, 15))
    lance.dataset(held).tags.create("lake-hold-dataset", 12)
    before = files(held)
    idle(Path(uri).parent)
    with watching(lake, Path(uri).parent, "--grace", "0s", **ONE) as watcher:
        until(lambda: fragments(uri) == 2 and fragments(free) == len(versions(free)) == 1)
        assert (versions(uri)[0], files(held)) == (1, before)
        lance.dataset(held).tags.delete("lake-hold-dataset")
        until(lambda: fragments(held) == len(versions(held)) == 1)
    assert versions(uri)[0] == 1
    assert [kinds(table) for table in watcher.report["tables"]] == [set(), {"held"}, {"cleanup_left_to_sweeps"}]


def test_a_clone_in_the_directory_keeps_its_rows(lake, uri):
    one_by_one(uri, range(12))
    clone = str(Path(uri).with_name("z.lance"))
    lance.dataset(uri).shallow_clone(clone, 1)
    assert lake("maintain", Path(uri).parent, "--grace", "0s", **ONE)["versions_removed"] > 0
    assert (versions(uri), ids(clone)) == ([1, 13], [0])


def test_a_writer_that_cannot_retry_is_not_compacted_unless_the_operator_says_so(lake, uri):
    with Application("0.21.2") as old:
        old.run("table = lancedb.connect(directory).create_table('t', [dict(id=0)])", directory=Path(uri).parent)
        old.run("for i in range(1, 60): table.add([dict(id=i)])")
        idle(uri)
        with watching(lake, uri) as watcher:
            until(lambda: "--compact-unattended" in watcher.log())
        assert "not_compacted_unattended" in kinds(watcher.report)
        old.run("table.delete('id = 0')")
    assert fragments(uri) == 59
    idle(uri)
    with watching(lake, uri, "--compact-unattended", "true"):
        until(lambda: fragments(uri) == 1)


def test_an_idle_table_in_a_bucket_costs_one_request_now_and_then(lake, bucket, s3):
    one_by_one(uri := f"{bucket}/db/t.lance", range(40))
    with watching(lake, f"{bucket}/db", AWS_ENDPOINT=s3.url) as watcher:

        def last_three():
            return [target for _, target, _ in s3.log if "t.lance" in target][-3:]

        until(lambda: all("prefix=db/t.lance/_versions" in target for target in last_three()))
        one_by_one(uri, range(40, 170))
        assert fragments(uri) >= 128, "it risks one commit for 128 of the writer's"
        pieces = (rows([number]) for number in itertools.count(170))
        rows_written = append_until(uri, lambda: '"t: compacted ' in watcher.log(), pieces, gap=1).count_rows()
    assert (ids(uri), fragments(uri) < 40) == (list(range(rows_written)), True)


def test_a_look_at_a_table_with_the_old_manifest_names_lists_nothing(lake, bucket, s3):
    lance.write_dataset(rows([0]), uri := f"{bucket}/t.lance", enable_v2_manifest_paths=False)
    with watching(lake, uri, AWS_ENDPOINT=s3.url) as watcher:
        until(lambda: sum(method == "HEAD" and target.endswith("/2.manifest") for method, target, _ in s3.log) > 1)
        assert all(method == "HEAD" for method, _, _ in s3.log[-2:])
        one_by_one(uri, range(1, 140))
        pieces = (rows([number]) for number in itertools.count(140))
        append_until(uri, lambda: '"t: compacted ' in watcher.log(), pieces, gap=1)


def test_status_says_when_manifests_take_the_space(lake, uri):
    one_by_one(uri, range(20))
    lake.register(uri)
    assert "manifests_dominate" not in kinds(lake("explain", "prod/t"))
    one_by_one(uri, range(20, 200))
    (status,) = lake("status")["datasets"]
    assert status["manifest_bytes"] == sum(path.stat().st_size for path in Path(uri, "_versions").glob("*.manifest"))
    assert "manifests_dominate" in kinds(status) & kinds(lake("explain", "prod/t"))


def test_servers_share_the_maintenance_keep_days_apart_and_record_nothing(worker, uri):
    held = str(Path(uri).with_name("held.lance"))
    for table, name in [(uri, "t"), (held, "held")]:
        one_by_one(table, [40 * PER_DAY])
        worker.register(table, name)
    worker("hold", "add", "prod/held", "--reason", "a case")
    flags = ["--sweep-at", "never", "--maintain-every", "200ms", "--grace", "2s"]
    with worker.serve(*flags), worker.serve(*flags):
        audited = worker("audit")
        for table in [held, uri]:
            pieces = (rows([day * PER_DAY + number % PER_DAY]) for number in itertools.count() for day in [0, 3])
            written = append_until(
                table, lambda table=table: fragments(table) < lance.dataset(table).count_rows() - 30, pieces
            )
        until(lambda: versions(uri)[0] > 1)
    assert (len(ids(uri)), versions(held)[0]) == (written.count_rows(), 1)
    for fragment in lance.dataset(uri).get_fragments():
        assert len({number // PER_DAY for number in fragment.to_table()["id"].to_pylist()}) == 1
    assert (worker("runs")["runs"], worker("audit")) == ([], audited)


def test_a_server_maintains_by_default_only_if_it_also_sweeps(lake, uri):
    lancedb.connect(Path(uri).parent).create_table("t", rows([0]))
    lake.register(uri)
    lake("sweep")
    for flags in [["--demo", "--maintain-every", "1s"], ["--sweep-at", "never"], ["--maintain-every", "never"]]:
        with lake.serve(*flags) as server:
            assert server.report["maintain_every_seconds"] is None
    with lake.serve():
        append_until(uri, lambda: fragments(uri) < lance.dataset(uri).count_rows() - 30)
    assert len(lake("runs")["runs"]) == 1
