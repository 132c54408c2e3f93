"""Checks the binary in LAKE_BIN against what each release had and stored. docs/compatibility.md has the method."""

import os

import pytest
import servers
from program import Program

servers.use_only_loopback()


def pytest_configure(config):
    config.addinivalue_line("markers", "released_binary: runs a release's own binary, so the quick form leaves it out")


@pytest.fixture
def lake(tmp_path):
    return Program(os.environ["LAKE_BIN"], tmp_path)


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        # Each test makes a database, and syncing their files would take longer than the tests.
        for statement in ["ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()"]:
            server.sql(server.url("postgres"), statement)
        yield server


@pytest.fixture(scope="session")
def minio():
    with servers.minio() as endpoint:
        yield endpoint
