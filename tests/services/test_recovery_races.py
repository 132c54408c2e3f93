"""What comes while a rollback or a repair is under way binds it too."""

import fcntl
import json
import os
import shutil
import signal
import time
from pathlib import Path

import lance
import pytest
from damage import spoil
from tables import ids, rows, versions, write


def interrupted(lake, uri, arguments, act):
    """Returns the report of a command that has made its plan before `act`. The lock makes it wait as for a cleanup."""
    directory = os.open(uri, os.O_RDONLY)
    fcntl.flock(directory, fcntl.LOCK_SH)
    with lake.start(*arguments, "--yes") as process:
        while not list(Path(uri).glob("_refs/lake/reusing-*[0-9]")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        os.close(directory)
        try:
            act()
        finally:
            process.send_signal(signal.SIGCONT)
        report = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 1
    return report


@pytest.fixture
def table(lake, uri):
    """Only version 1 has the row 3, and only version 3 the rows from 5 on."""
    write(uri, [rows(range(5))]).delete("id = 3")
    write(uri, [rows(range(5, 10))])
    lake.register(uri)
    return uri


@pytest.mark.parametrize("flags", [(), ("--where", "id = 7")])
def test_a_hold_stops_a_rollback(lake, table, flags):
    rollback, hold = ("rollback", "prod/t", "--to", 1), ("hold", "add", "prod/t", *flags, "--reason", "a case")
    assert "hold" in interrupted(lake, table, rollback, lambda: lake(*hold))["error"]
    assert versions(table) == [1, 2, 3] and len(list(Path(table, "_transactions").iterdir())) == 3


def test_a_hold_stops_a_rollback_that_has_no_catalog(lake, alone, table):
    rollback, hold = ("rollback", table, "--to", 1), ("hold", "add", "prod/t", "--reason", "a case")
    assert "on hold" in interrupted(alone, table, rollback, lambda: lake(*hold))["error"]
    assert versions(table) == [1, 2, 3]


def test_a_forget_that_finds_no_live_row_stops_a_rollback(lake, table):
    rollback, forget = ("rollback", "prod/t", "--to", 1), ("forget", "prod", "--column", "id", "--value", 3, "--yes")
    assert "forgotten" in interrupted(lake, table, rollback, lambda: lake(*forget))["error"]
    assert lake(*rollback, "--yes")["rows_forgotten"] == 1 and ids(table) == [0, 1, 2, 4]


def test_a_table_that_is_put_in_its_place_is_not_rolled_back(alone, table, tmp_path):
    def replace():
        shutil.copytree(table, tmp_path / "copy")
        os.rename(table, tmp_path / "old")
        os.rename(tmp_path / "copy", table)

    assert "replaced" in interrupted(alone, table, ("rollback", table, "--to", 1), replace)["error"]
    assert versions(table) == [1, 2, 3]


def test_a_hold_stops_a_repair_that_would_lose_rows(lake, table):
    spoil(table, f"data/{lance.dataset(table).get_fragments()[-1].data_files()[0].path}", "missing")
    hold = ("hold", "add", "prod/t", "--reason", "a case")
    report = interrupted(lake, table, ("repair", "prod/t"), lambda: lake(*hold))
    assert "hold" in report["tables"][0]["error"] and versions(table) == [1, 2, 3]
