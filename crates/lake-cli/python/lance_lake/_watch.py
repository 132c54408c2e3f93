"""Runs `lake maintain --watch` for the life of an application."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ._commands import Duration
from ._process import Process, Report, flags
from ._sources import Source, StorageOptions, locate


class Watcher:
    """A running watcher. Once it has stopped, `report` has the sum of its work."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self.pid = process.popen.pid
        self.report: Report | None = None

    @property
    def is_running(self) -> bool:
        return self._process.popen.poll() is None


@contextmanager
def watch(
    source: Source, *, grace: Duration | None = None, storage_options: StorageOptions | None = None
) -> Iterator[Watcher]:
    """Keeps the tables compact while the block runs, and deletes no row.

    The watcher stops when the block ends, and also if this process is killed. It logs to the logger `lance_lake`.
    """
    uri, variables = locate(source, storage_options)
    options = flags(watch=True, stop_when_stdin_closes=True, grace=grace)
    process, parent = Process(["maintain", *options, "--", uri], variables), os.getpid()
    watcher = Watcher(process)
    try:
        process.started_or_ended.wait()
        if process.is_watching:
            yield watcher
    finally:
        # A forked child that leaves the block must leave its parent's watcher alone.
        if os.getpid() == parent:
            process.close_input()
            watcher.report = process.result()
