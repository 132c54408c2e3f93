"""Runs the `lake` binary against tables that stock pylance and lancedb write and check."""

import json
import os
import subprocess

import pytest


class Lake:
    def __init__(self, home):
        self.binary = os.environ["LAKE_BIN"]
        self.launcher = []
        self.home = home
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("LAKE_")}
        self.env["LAKE_HOME"] = str(home)

    def start(self, *args, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **env):
        command = [*self.launcher, self.binary, *map(str, args), "--json"]
        return subprocess.Popen(
            command, env=self.env | env, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, text=True
        )

    def __call__(self, *args, code=0, **env):
        process = self.start(*args, **env)
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == code, stdout + stderr
        return json.loads(stdout)

    def register(self, uri, name="t"):
        return self("dataset", "register", f"prod/{name}", uri, "--time-column", "ts", "--yes")

    def sweep(self, *args, **env):
        """The report of the only dataset, after a sweep with no grace period."""
        (report,) = self("sweep", "--grace", "0s", *args, **env)["datasets"]
        return report


@pytest.fixture
def lake(tmp_path):
    """A catalog with the environment `prod`, which keeps 30 days."""
    lake = Lake(tmp_path / "home")
    lake("env", "create", "prod")
    lake("retention", "set", "prod", "--hot-days", 7, "--cold-days", 30)
    return lake


@pytest.fixture
def uri(tmp_path):
    return str(tmp_path / "db" / "t.lance")
