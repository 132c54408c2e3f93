"""Runs `lake maintain --watch` for the life of an application."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ._commands import Duration
from ._errors import UsageError
from ._process import Process, Report, flags
from ._sources import Source, StorageOptions, locate


class Watcher:
    """A running watcher. Once it has stopped, `report` has the sum of its work."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self.pid = process.popen.pid
        self.report: Report | None = None
        self._owner = os.getpid()
        # Guards the two counts and the pipe. It is never held during a wait, nor taken in a forked child.
        self._lock = threading.RLock()
        self._open_pauses = 0
        self._pauses_sent = 0

    @property
    def is_running(self) -> bool:
        return self._process.popen.poll() is None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Enters the block once lake has stopped committing and deleting, and lets lake go on when the block ends.

        Blocks may nest, and overlap across threads: lake goes on when the last one ends. If the watcher has stopped,
        the block just runs. A forked child has no pipe to the watcher, so there this raises `UsageError`.
        """
        if os.getpid() != self._owner:
            raise UsageError("only the process that started a watcher can pause it; pause it around the child's work")
        is_counted = False
        try:
            with self._lock:
                self._open_pauses += 1
                is_counted = True
                if self._open_pauses == 1:
                    self._pauses_sent += 1
                    self._process.send("pause")
                # Counting keeps the late answer to an abandoned request from passing for the answer to this one.
                request = self._pauses_sent
            self._process.wait_until_paused(request)
            yield
        finally:
            # A child that was forked inside the block must not end its parent's pause.
            if is_counted and os.getpid() == self._owner:
                with self._lock:
                    self._open_pauses -= 1
                    if self._open_pauses == 0:
                        self._process.send("resume")

    def _stop(self) -> None:
        # A forked child that leaves the block of `watch` must leave its parent's watcher alone.
        if os.getpid() == self._owner:
            with self._lock:
                self._process.close_input()
            self.report = self._process.result()


@contextmanager
def watch(
    source: Source,
    *,
    grace: Duration | None = None,
    listen: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Iterator[Watcher]:
    """Keeps the tables compact while the block runs, and deletes no row.

    A directory that does not exist yet is waited for. Run a step that a compaction could fail, such as `create_index`
    right after a long load, inside `Watcher.paused`.

    The watcher stops when the block ends, and also if this process is killed. It logs to the logger `lance_lake`.
    """
    uri, variables = locate(source, storage_options)
    options = flags(watch=True, stop_when_stdin_closes=True, grace=grace, listen=listen)
    process = Process(["maintain", *options, "--", uri], variables)
    watcher = Watcher(process)
    try:
        if process.wait_until_watching():
            yield watcher
    finally:
        watcher._stop()
