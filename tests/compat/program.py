"""Runs one `lake` binary in a directory of its own, as a script would."""

import json
import os
import shlex
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import serving


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)


class Program:
    """Command lines are single strings, and paths in them are relative to `directory`."""

    def __init__(self, binary, directory):
        self.binary = os.path.abspath(binary)
        self.directory = directory
        self.env = {"LAKE_HOME": str(directory / "home")}

    def start(self, line, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **env):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LAKE_")}
        return subprocess.Popen(
            [self.binary, *shlex.split(line)],
            cwd=self.directory,
            env=inherited | self.env | env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def run(self, line, **env):
        with self.start(line, **env) as process:
            try:
                stdout, stderr = process.communicate(timeout=300)
            finally:
                process.kill()
        return subprocess.CompletedProcess(line, process.returncode, stdout, stderr)

    def __call__(self, line, code=0, **env):
        """The JSON report of a command that must exit with `code`."""
        done = self.run(f"{line} --json", **env)
        assert done.returncode == code, f"`lake {line}` exited {done.returncode}: {done.stdout}{done.stderr}"
        return json.loads(done.stdout)

    def serve(self, token, flags="--sweep-at never"):
        return serving.serving(self.start(f"{shlex.join(serving.ARGUMENTS)} {flags} --json"), token)

    @contextmanager
    def watch(self, arguments, **env):
        """A watcher runs during the block. `log()` is what it has logged. In the end it has a `code` and a `report`."""
        log = self.directory / "watcher.log"
        watching = SimpleNamespace(log=log.read_text)
        with (
            log.open("w") as stderr,
            self.start(f"maintain {arguments} --watch --json", stderr=stderr, **env) as process,
        ):
            try:
                yield watching
                process.terminate()
                output, _ = process.communicate(timeout=60)
            finally:
                process.kill()
        watching.code, watching.report = process.returncode, json.loads(output)
