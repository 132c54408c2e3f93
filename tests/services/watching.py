"""Runs a watcher beside a test, and waits for what it does."""

import itertools
import json
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import lance
from tables import rows, write


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)


def fragments(uri):
    return len(lance.dataset(uri).get_fragments())


def one_by_one(uri, numbers):
    write(uri, (rows([number]) for number in numbers))


def idle(uri, hours=2):
    """Makes the table look as if it was last written that long ago."""
    for path in Path(uri).rglob("*"):
        os.utime(path, (path.stat().st_mtime - hours * 3600,) * 2)


def commits_of_lake(uri):
    dataset = lance.dataset(uri)
    transactions = (dataset.read_transaction(version["version"]) for version in dataset.versions())
    return sum("lake.run_id" in (transaction.transaction_properties or {}) for transaction in transactions)


def append_until(uri, condition, pieces=None, gap=0.03):
    """Commits one row at a time on one handle, and returns that handle. It slows down until a debug build keeps up."""
    dataset, started = lance.dataset(uri), time.monotonic()
    for piece in pieces or (rows([-number]) for number in itertools.count(1)):
        if condition():
            return dataset
        assert time.monotonic() < started + 120, "it did not happen"
        dataset.insert(piece)
        time.sleep(gap + (time.monotonic() - started) / 100)
    raise AssertionError("the rows ran out")


@contextmanager
def watching(lake, path, *flags, **env):
    """`log()` is what it has logged so far. It must end cleanly on SIGTERM, and then has a `report`."""
    with tempfile.NamedTemporaryFile() as log:
        process = lake.start("maintain", path, "--watch", *flags, stderr=log, **env)
        watcher = SimpleNamespace(log=Path(log.name).read_text)
        try:
            until(
                lambda: (
                    ": watching " in watcher.log() or ": waiting for it" in watcher.log() or process.poll() is not None
                )
            )
            yield watcher
        finally:
            process.terminate()
            try:
                output, _ = process.communicate(timeout=60)
            finally:
                process.kill()
                print(watcher.log())
        assert process.returncode == 0
        watcher.report = json.loads(output)
