"""The package `lance_lake`."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import lance_lake
import lancedb
import pytest
import servers
from tables import appends, ids, rows, write

DOCS = Path(__file__).parents[4] / "docs"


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
    policy = re.search(r"```toml\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.S)[1]
    (tmp_path / "lake.toml").write_text(policy)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S)
    names = {"run_my_application": lambda: events.add(data.slice(0, 1))}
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
    shutil.rmtree(other)
    with pytest.raises(lance_lake.LakeError, match="prod/u") as failed:
        lance_lake.sweep("prod", grace=timedelta(0))
    assert (failed.value.report["swept"], failed.value.report["errors"]) == (1, 1)
    with pytest.raises(lance_lake.UsageError, match="--help"):
        lance_lake.estimate("--help")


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


def test_the_watcher_works_within_its_block_and_a_bad_path_fails_at_once(uri, caplog):
    write(uri, appends(range(60), 1))
    with caplog.at_level("INFO", "lance_lake"), lance_lake.watch(Path("db")) as watcher:
        wait_until(lambda: "compact" in caplog.text)
    assert not watcher.is_running and watcher.report["fragments_compacted"] > 0
    with pytest.raises(lance_lake.UsageError, match="nowhere"), lance_lake.watch("nowhere"):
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
