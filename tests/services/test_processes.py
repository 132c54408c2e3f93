"""Other programs at work beside lake, and lake being killed."""

import json
import os
import pty
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import lance
import pytest
from tables import LIVE, appends, files, ids, rows, write


def wait_for(process, event):
    """Reads the log of a process that runs with -vv until `event` is in it."""
    assert any(event in line for line in process.stderr), f"the log ended without {event!r}"


def test_a_concurrent_stock_writer_loses_nothing(lake, uri):
    write(uri, appends(range(40)))
    lake.register(uri)
    stop = Event()

    def work():
        count = 0
        while not stop.wait(0.1):
            count += 1
            write(uri, [rows([-count])]).delete(f"id = {count * 37 % 3000}")
        return count

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(work)
        try:
            outputs = [lake.start("sweep").communicate(timeout=300)[0] for _ in range(4)]
        finally:
            stop.set()
    count = writer.result()

    reports = [json.loads(output)["datasets"][0] for output in outputs]
    assert [report["error"] for report in reports] == [None] * 4
    assert count > 0 and sum(report["fragments_compacted"] for report in reports) > 0
    deleted = {number * 37 % 3000 for number in range(1, count + 1)}
    assert ids(uri) == [*range(-count, 0), *(i for i in LIVE if i not in deleted)]


@pytest.mark.parametrize("event", ["reading the time column", '"expiry"', '"compaction"', '"index refresh"'])
def test_a_killed_sweep_loses_nothing_and_frees_its_lease_at_once(lake, uri, event):
    write(uri, appends(range(5, 40))).create_scalar_index("id", "BTREE")
    write(uri, appends(range(5)))
    lake.register(uri)
    with lake.start("sweep", "--grace", "0s", "-vv") as process:
        wait_for(process, event)
        process.kill()
    assert ids(uri) in (LIVE, list(range(4000)))
    assert lake("runs")["runs"][0]["status"] == "interrupted"

    assert lake.sweep()["status"] in ("swept", "idle")
    assert (ids(uri), len(lance.dataset(uri).versions())) == (LIVE, 10)


def test_a_second_sweep_leaves_alone_the_dataset_that_the_first_holds(lake, tmp_path):
    uris = [str(tmp_path / f"{name}.lance") for name in "ab"]
    for name, uri in zip("ab", uris, strict=True):
        write(uri, appends(range(40)))
        lake.register(uri, name)
    with lake.start("sweep", "--jobs", 1, "-vv") as first:
        wait_for(first, "reading the time column")
        first.send_signal(signal.SIGSTOP)
        try:
            second = lake("sweep")
        finally:
            first.send_signal(signal.SIGCONT)
        reports = [json.loads(first.communicate(timeout=300)[0]), second]
    statuses = [[dataset["status"] for dataset in report["datasets"]] for report in reports]
    assert statuses == [["swept", "skipped"], ["skipped", "swept"]]
    assert [ids(uri) for uri in uris] == [LIVE, LIVE]


def test_a_locked_catalog_is_named_and_no_table_changes(lake, uri):
    write(uri, appends(range(28, 32)))
    lake.register(uri)
    before = files(uri)
    other = sqlite3.connect(lake.home / "catalog.db", isolation_level=None)
    other.execute("BEGIN EXCLUSIVE")
    assert "catalog.db: the catalog is locked" in lake("sweep", code=1)["error"]
    other.close()
    assert files(uri) == before


@pytest.mark.parametrize(("answer", "code", "cold_days"), [("y", 0, 29), ("", 2, 30)])
def test_at_a_terminal_a_shortening_change_asks(lake, uri, answer, code, cold_days):
    write(uri, appends(range(28, 32)))
    lake.register(uri)
    keyboard, terminal = pty.openpty()
    command = ["retention", "set", "prod", "--hot-days", 7, "--cold-days", 29]
    with lake.start(*command, stdin=terminal, stderr=terminal) as process:
        os.close(terminal)
        screen = b""
        while b"[y/N]" not in screen:
            screen += os.read(keyboard, 4096)
        os.write(keyboard, f"{answer}\n".encode())
        assert process.wait(timeout=60) == code
    os.close(keyboard)
    assert b"would delete 300 rows" in screen
    assert lake("retention", "get", "prod")["cold_days"] == cold_days
