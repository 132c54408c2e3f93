"""Runs the `lake` binary against tables that stock pylance and lancedb write and check."""

import json
import os
import subprocess

import pytest
import servers
import serving
from browsing import chromium, watched_page
from proxy import Proxy

servers.use_only_loopback()


def pytest_configure(config):
    config.addinivalue_line("markers", "nightly: slow, and of a kind that another test covers, so CI leaves it out")


class Lake:
    def __init__(self, home):
        self.binary = os.environ["LAKE_BIN"]
        self.launcher = []
        self.token = None
        self.home = home
        self.env = {"LAKE_HOME": str(home)}

    def start(self, *args, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **env):
        command = [*self.launcher, self.binary, *map(str, args), "--json"]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LAKE_")}
        return subprocess.Popen(
            command, env=inherited | self.env | env, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, text=True
        )

    def __call__(self, *args, code=0, **env):
        process = self.start(*args, **env)
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == code, stdout + stderr
        self.last_output = stdout + stderr
        return json.loads(stdout)

    def set_up(self):
        self("env", "create", "prod")
        self("retention", "set", "prod", "--hot-days", 7, "--cold-days", 30)
        return self

    def register(self, uri, name="t"):
        return self("dataset", "register", f"prod/{name}", uri, "--time-column", "ts", "--yes")

    def serve(self, *args):
        """With the admin token `ada`."""
        self.token = self.token or self("token", "create", "ada", "--role", "admin")["token"]
        return serving.serving(self.start(*serving.ARGUMENTS, *args), self.token)

    def sweep(self, *args, **env):
        """The report of the only dataset, after a sweep with no grace period."""
        (report,) = self("sweep", "--grace", "0s", *args, **env)["datasets"]
        return report


@pytest.fixture
def lake(tmp_path):
    """A catalog with the environment `prod`, which keeps 30 days."""
    return Lake(tmp_path / "home").set_up()


@pytest.fixture
def alone(tmp_path):
    """The binary with no catalog, which it must not make either."""
    yield Lake(tmp_path / "no home")
    assert not (tmp_path / "no home").exists()


@pytest.fixture
def worker(tmp_path, postgres):
    """The same in PostgreSQL."""
    lake = Lake(tmp_path / "unused")
    lake.env["LAKE_CATALOG_URL"] = postgres.new_database()
    return lake.set_up()


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    with servers.minio() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def moto():
    with servers.moto() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(minio):
    return f"s3://{servers.new_bucket(minio)}"


@pytest.fixture
def timeless_bucket(monkeypatch):
    """One in moto, which unlike MinIO serves a client whose clock is wrong."""
    with servers.moto("s3") as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT", endpoint)
        yield f"s3://{servers.new_bucket(endpoint)}"


@pytest.fixture(scope="session")
def azurite():
    with servers.azurite():
        yield


@pytest.fixture
def container(azurite):
    servers.container(name := servers.fresh_name()).create_container()
    return f"az://{name}"


@pytest.fixture(params=["bucket", "container"])
def any_bucket(request):
    """One in MinIO, and one in Azurite."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def s3(minio):
    """A proxy for lake to reach MinIO through. pylance goes straight there."""
    with Proxy(minio) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture
def uri(tmp_path):
    return str(tmp_path / "db" / "t.lance")
