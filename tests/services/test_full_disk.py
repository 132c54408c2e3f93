"""lake starts nothing that would leave a disk nearly full.

These tests mount a small disk, through sudo unless they run as root.
"""

import os
import shutil
import subprocess

import pyarrow as pa
import pytest
from reports import kinds
from tables import PER_DAY, ids, rows, write
from tiers import hot_ids, set_tier
from watching import fragments, idle, until, watching

MEGABYTES = 32


def as_root(*command):
    subprocess.run([*(["sudo"] if os.geteuid() else []), *map(str, command)], check=True)


@pytest.fixture
def disk(tmp_path):
    (path := tmp_path / "disk").mkdir()
    as_root("mount", "-t", "tmpfs", "-o", f"size={MEGABYTES}m,mode=1777", "tmpfs", path)
    yield path
    as_root("umount", "--lazy", path)


def write_megabytes(uri, count, day=0):
    """One fragment for each."""
    piece = rows(range(day * PER_DAY, day * PER_DAY + 10))
    return write(uri, [piece.append_column("blob", pa.array([os.urandom(100_000) for _ in range(10)]))] * count)


def has_room(disk):
    return shutil.disk_usage(disk).free > (MEGABYTES << 20) // 11


@pytest.mark.parametrize("how", ["sweep", "maintain", "watch"])
def test_what_fits_is_merged_and_the_rest_waits(lake, disk, how):
    write_megabytes(uri := str(disk / "t.lance"), 19)
    if how == "watch":
        idle(uri)
        with watching(lake, uri) as watcher:
            until(lambda: "compacted " in watcher.log())
        report = watcher.report
    elif how == "sweep":
        lake.register(uri)
        (forecast,), (report,) = lake("sweep", "--dry-run")["datasets"], lake("sweep")["datasets"]
        assert (kinds(forecast), forecast["fragments_compacted"]) == (kinds(report), report["fragments_compacted"])
    else:
        report = lake("maintain", uri)
    assert "disk_nearly_full" in kinds(report)
    assert 1 < fragments(uri) < 19
    assert has_room(disk)


def test_tables_that_are_maintained_together_share_the_room(lake, disk):
    for name in "abc":
        write_megabytes(disk / f"{name}.lance", 7)
    report = lake("maintain", disk)
    assert (report["fragments_compacted"] > 0, "disk_nearly_full" in kinds(report)) == (True, True)
    assert has_room(disk)


def test_a_scrub_that_does_not_fit_blocks_the_erasure_and_ends_over_several_runs(lake, disk):
    write_megabytes(uri := str(disk / "t.lance"), 19).delete("id = 0")
    lake.register(uri)
    report = lake("purge", "prod/t", "--grace", "7d", "--yes", code=1)
    assert "nearly full" in lake.last_output
    assert (report["erased"], has_room(disk)) == (False, True)
    for _ in range(3):
        lake.start("sweep", "--grace", "0s", LAKE_LANCE_RETAIN_VERSIONS="1").communicate()
    assert lake("purge", "prod/t", "--grace", "0s", "--yes")["erased"]


def test_a_move_fills_no_tier(lake, uri, disk):
    for day in range(10, 29):
        write_megabytes(uri, 1, day)
    (disk / "other").write_bytes(bytes(20 << 20))
    lake.register(uri)
    set_tier(lake, disk / "cold")
    report = lake.sweep()
    assert (kinds(report), 0 < report["fragments_moved"] < 19, has_room(disk)) == ({"disk_nearly_full"}, True, True)
    (disk / "other").unlink()
    assert (kinds(lake.sweep()), hot_ids(uri), len(ids(uri))) == (set(), [], 190)
