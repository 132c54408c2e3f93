"""The package `lance_lake`."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import lance_lake
import lancedb
import pytest
import servers
from tables import appends, ids, rows, versions, write
from tiers import set_tier

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def home(lake, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKE_HOME", str(lake.home))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def commands(monkeypatch):
    """Every command line that is started."""
    seen, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda line, **options: (seen.extend(line), start(line, **options))[1])
    return seen


def test_the_examples_of_the_docs_run(tmp_path):
    data = rows(range(2900, 3100)).rename_columns(["user_id", "created_at", "text", "vector"])
    events = lancedb.connect("data/lancedb").create_table("events", data)
    policy = re.search(r"```toml\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.S)[1]
    (tmp_path / "lake.toml").write_text(policy)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "reference/python.md").read_text(), re.S)
    names = {"batches": [data.slice(0, 1)]}
    for example in [text for text in examples if "lance_lake.ray" not in text]:
        exec(example, names)
    events.checkout_latest()
    assert (len(examples), events.count_rows(), events.count_rows("user_id = 2950")) == (4, 100, 0)


def test_a_question_and_a_failure_are_exceptions_that_carry_the_report(lake, uri, tmp_path):
    write(uri, appends(range(28, 32), 1))
    write(other := tmp_path / "db" / "u.lance", appends(range(28, 32), 1))
    Path("lake.toml").write_text('[env.prod]\nkeep = 30\n[[env.prod.tables]]\npath = "db"\ntime_column = "ts"')
    with pytest.raises(lance_lake.NeedsConfirmation) as asked:
        lance_lake.apply()
    assert asked.value.report["rows_due"] == 400
    with pytest.raises(lance_lake.LakeError, match="differs from the file") as drift:
        lance_lake.plan(check=True)
    assert drift.value.report["changes"]
    with pytest.raises(lance_lake.UsageError, match="400 rows would come due"):
        lance_lake.apply(yes=True, max_rows_due=0)
    with pytest.raises(lance_lake.UsageError, match="no dataset is registered"):
        lance_lake.sweep(Path("db"))
    lance_lake.apply(yes=True)

    db = lancedb.connect("db")
    assert [one["dataset"] for one in lance_lake.status(db)["datasets"]] == ["prod/t", "prod/u"]
    assert [one["rows_expired"] for one in lance_lake.sweep(db.open_table("t"))["datasets"]] == [200]
    assert len(ids(other)) == 400
    shutil.rmtree(Path(other, "data"))
    with pytest.raises(lance_lake.LakeError, match="prod/u") as failed:
        lance_lake.sweep("prod", grace=timedelta(0))
    assert (failed.value.report["swept"], failed.value.report["errors"]) == (1, 1)
    with pytest.raises(lance_lake.UsageError, match="--help"):
        lance_lake.estimate("--help")


def test_one_table_keeps_its_recent_versions_unless_the_caller_says_yes(uri, monkeypatch):
    monkeypatch.setenv("LAKE_LANCE_RETAIN_VERSIONS", "1")
    write(uri, appends(range(2)))
    report = lance_lake.maintain(uri)
    assert (report["versions_removed"], versions(uri)[0]) == (0, 1) and report["versions_kept_by_grace"] > 0
    assert lance_lake.maintain(uri, yes=True)["versions_removed"] > 0 and versions(uri)[0] > 1


def test_a_stopped_sweep_is_an_error_and_starts_no_further_environment(lake, bucket, s3, monkeypatch):
    lake("env", "create", "test")
    for name in ["prod", "test"]:
        write(f"{bucket}/{name}.lance", appends(range(29, 31), 1))
        lake("dataset", "register", f"{name}/t", f"{bucket}/{name}.lance", "--time-column", "ts", "--yes")
    started, start, first = [], subprocess.Popen, threading.Lock()
    monkeypatch.setattr(subprocess, "Popen", lambda *line, **rest: started.append(start(*line, **rest)) or started[-1])

    def stop_at_the_first_write(request):
        if request.method == "PUT" and first.acquire(blocking=False):
            started[-1].terminate()
            time.sleep(1)

    s3.rule = stop_at_the_first_write
    with pytest.raises(lance_lake.LakeError, match="stopped before its end") as stopped:
        lance_lake.sweep(bucket, storage_options={"endpoint": s3.url})
    report = stopped.value.report
    assert (report["stopped"], [one["dataset"] for one in report["datasets"]]) == (True, ["prod/t"])
    report = lance_lake.sweep(bucket)
    assert (report["stopped"], [one["dataset"] for one in report["datasets"]]) == (False, ["prod/t", "test/t"])


def test_a_status_that_cannot_read_a_cold_tier_is_an_error_that_covers_every_dataset(lake, uri, tmp_path):
    write(uri, appends(range(8, 12), 1))
    write(other := tmp_path / "db" / "u.lance", appends(range(2), 1))
    lake.register(uri)
    lake("env", "create", "test")
    lake("dataset", "register", "test/u", other, "--yes")
    (tier := tmp_path / "cold").mkdir()
    set_tier(lake, tier)
    assert lake.sweep("--env", "prod")["bytes_moved"] > 0
    tier.rename(tmp_path / "unmounted")
    with pytest.raises(lance_lake.LakeError) as failed:
        lance_lake.status(Path("db"))
    assert [one["dataset"] for one in failed.value.report["datasets"]] == ["prod/t", "test/u"]


def test_no_secret_and_no_forgotten_value_is_on_a_command_line(worker, bucket, commands, monkeypatch):
    odd = ["line\nbreak", ' "quoted" ', "text"]
    keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT"]
    options = {key.removeprefix("AWS_").lower(): os.environ[key] for key in keys}
    table = lancedb.connect(bucket, storage_options=options).create_table(
        "t", [{"text": one} for one in [*odd, "line"]]
    )
    worker("dataset", "register", "prod/t", table.uri)
    for key in keys[:2]:
        monkeypatch.setenv(key, "wrong")
    monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{servers.free_port()}")
    catalog = worker.env["LAKE_CATALOG_URL"]

    assert lance_lake.estimate(table)["rows"] == 4
    with pytest.raises(lance_lake.NeedsConfirmation) as asked:
        lance_lake.forget(table, "text", odd, catalog=catalog)
    assert asked.value.report["rows_deleted"] == 3
    with pytest.raises(lance_lake.UsageError, match="not a NoneType"):
        lance_lake.forget(table, "text", [None], catalog=catalog, yes=True)
    assert lance_lake.forget(table, "text", odd, catalog=catalog, yes=True)["rows_deleted"] == 3
    table.checkout_latest()
    assert table.to_arrow()["text"].to_pylist() == ["line"]
    assert not any(text in word for word in commands for text in [*odd[:2], options["secret_access_key"], catalog])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_watcher_waits_for_its_directory_and_works_within_its_block(uri, caplog):
    numbers = itertools.count()
    with caplog.at_level("INFO", "lance_lake"), lance_lake.watch(Path("db")) as watcher:
        assert not Path("db").exists()
        deadline = time.monotonic() + 120
        while "compact" not in caplog.text:
            assert time.monotonic() < deadline
            write(uri, [rows([next(numbers)])])
            time.sleep(0.05)
    assert not watcher.is_running and watcher.report["fragments_compacted"] > 0


def test_a_watcher_with_a_bad_uri_fails_before_its_block():
    with pytest.raises(lance_lake.UsageError, match="nowhere"), lance_lake.watch("nowhere://db"):
        pytest.fail("the block ran")


APPLICATION = """
import os, time, lance_lake
with lance_lake.watch("db") as watcher:
    if child := os.fork():
        print(watcher.pid, child, flush=True)
    time.sleep(300)
"""


def test_the_watcher_does_not_outlive_an_application_that_is_killed_after_a_fork(uri):
    write(uri, appends(range(2), 1))
    with subprocess.Popen([sys.executable, "-c", APPLICATION], stdout=subprocess.PIPE, text=True) as application:
        watcher, child = map(int, application.stdout.readline().split())
        application.kill()
        try:
            # A process that has ended has no command line, even before it is reaped.
            wait_until(lambda: not (line := Path(f"/proc/{watcher}/cmdline")).exists() or not line.read_bytes())
        finally:
            os.kill(child, signal.SIGKILL)
