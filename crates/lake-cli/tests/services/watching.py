"""Runs a watcher beside a test, and waits for what it does."""

import json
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


@contextmanager
def watching(lake, path, *flags, **env):
    """`log()` is what it has logged so far. It must end cleanly on SIGTERM, and then has a `report`."""
    with tempfile.NamedTemporaryFile() as log:
        process = lake.start("maintain", path, "--watch", *flags, stderr=log, **env)
        watcher = SimpleNamespace(log=Path(log.name).read_text)
        try:
            until(lambda: ": watching " in watcher.log() or process.poll() is not None)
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
