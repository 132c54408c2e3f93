"""Runs the `lake` program, and turns its output into a report or an exception."""

from __future__ import annotations

import json
import logging
import os
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from importlib import metadata
from typing import Any

from ._errors import LakeError, NeedsConfirmation, UsageError

Report = dict[str, Any]
Variables = Mapping[str, str]

log = logging.getLogger("lance_lake")
_running: weakref.WeakSet[Process] = weakref.WeakSet()


def binary() -> str:
    """`LAKE_BIN`, or else the program that was installed with this package."""
    if given := os.environ.get("LAKE_BIN"):
        return given
    try:
        files = metadata.files("lance-lake") or []
    except metadata.PackageNotFoundError:
        files = []
    installed = (str(file.locate()) for file in files if file.name in ("lake", "lake.exe"))
    # `pip install --target` records a path that it does not use.
    beside = os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin")
    found = next(filter(os.path.isfile, installed), None) or shutil.which("lake", path=beside)
    if found is None:
        raise UsageError("the lake program is not installed with this package; set LAKE_BIN to its path")
    return found


def flags(**options: object) -> list[str]:
    """`dry_run=True` gives `--dry-run`. A value follows an `=`, so that it cannot be taken for a flag."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, timedelta):
            value = f"{-(-value // timedelta(seconds=1))}s"
        elif isinstance(value, datetime):
            value = value.astimezone().isoformat()
        if value is not None and value is not False:
            words.append(flag if value is True else f"{flag}={value}")
    return words


def _message_of(line: str) -> str:
    """A watcher's events are JSON, and all else is text."""
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(line)["message"])
    return line


class Process:
    """A running `lake`. What it writes to standard error goes to the logger `lance_lake`."""

    def __init__(self, arguments: Sequence[str], variables: Variables) -> None:
        self._output = tempfile.TemporaryFile()
        self._last_lines: deque[str] = deque(maxlen=10)
        self._times_paused = 0
        self._is_watching = self._has_ended = False
        self._changed = threading.Condition()
        self.popen = subprocess.Popen(
            [binary(), "--json", *arguments],
            env={**os.environ, **variables},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.PIPE,
            # An application may survive a Ctrl-C, and its watcher must then too.
            start_new_session="--watch" in arguments,
        )
        _running.add(self)
        self._reader = threading.Thread(target=self._read_log, name="lance_lake", daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        for data in self.popen.stderr or ():
            line = _message_of(data.decode(errors="replace").rstrip())
            self._last_lines.append(line)
            log.log(logging.WARNING if self._is_watching and line.startswith("error: ") else logging.INFO, "%s", line)
            with self._changed:
                self._is_watching |= line.startswith("Watching ")
                self._times_paused += line == "Paused"
                self._changed.notify_all()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def wait_until_watching(self) -> bool:
        """False if the program ended instead."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_watching or self._has_ended)
            return self._is_watching

    def wait_until_paused(self, times: int) -> None:
        """Waits until the watcher has answered this many requests to pause, or has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._times_paused >= times or self._has_ended)

    def send(self, line: str) -> None:
        """Does nothing if the program has ended, or has been told to."""
        if self.popen.stdin is not None and not self.popen.stdin.closed and not self._has_ended:
            with suppress(BrokenPipeError):
                self.popen.stdin.write(f"{line}\n".encode())

    def close_input(self) -> None:
        if self.popen.stdin is not None:
            self.popen.stdin.close()

    def result(self) -> Report:
        """Waits for the end. If the wait is interrupted, it stops the program first."""
        try:
            code = self.popen.wait()
        except BaseException:
            self.popen.terminate()
            self.popen.wait()
            raise
        finally:
            self.close_input()
        self._reader.join()
        with self._output as output, self.popen:
            output.seek(0)
            text = output.read()
        errors = [line.removeprefix("error: ") for line in self._last_lines if line.startswith("error: ")]
        try:
            report: Report = json.loads(text)
        except ValueError:
            raise LakeError(f"lake ended with code {code} and no report: {' '.join(self._last_lines)}") from None
        if code == 0:
            return report
        if report.get("needs_confirmation") and "error" in report:
            raise NeedsConfirmation(
                "this needs confirmation, and nothing was changed; check the report, then pass yes=True",
                {**report.pop("plan", {}), **report},
            )
        message = "; ".join(filter(None, [report.get("error") or " ".join(errors), report.get("hint")]))
        raise (UsageError if code == 2 else LakeError)(message, report)


def run(arguments: Sequence[str], variables: Variables, stdin: bytes | None = None) -> Report:
    """With no `stdin`, the pipe stays open until the end, so that `--stop-when-stdin-closes` can use it."""
    process = Process(arguments, variables)
    if stdin is not None and process.popen.stdin is not None:
        try:
            with open(process.popen.stdin.fileno(), "wb", closefd=False) as pipe:
                pipe.write(stdin)
        except BrokenPipeError:
            pass  # It has refused its arguments, and its report says why.
        process.close_input()
    return process.result()


def _let_go_in_child() -> None:
    """A forked child that kept a pipe open would keep lake running after the application has ended."""
    for process in _running:
        process.close_input()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_child)
