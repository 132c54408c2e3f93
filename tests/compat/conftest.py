"""Checks the binary in LAKE_BIN against what each release had and stored. See docs/internals/compatibility.md."""

import os

import archive
import pytest
import releases
import servers
from program import Program

servers.use_only_loopback()


def pytest_configure(config):
    config.addinivalue_line("markers", "released_binary: runs a release's own binary, so the quick form leaves it out")
    config.addinivalue_line("markers", "repeated: the quick form checks the same state in the other catalog only")


def pytest_generate_tests(metafunc):
    """A test of a store runs on each release from its module's FIRST_RELEASE on."""
    if "packed" in metafunc.fixturenames:
        first = metafunc.module.FIRST_RELEASE
        # A directory's path differs from one machine to the next, so the release must write that store on the spot.
        sources = [
            pytest.param((release, catalog, place), id=f"{release}-{catalog}-{place}", marks=marks)
            for release in releases.RELEASES[releases.RELEASES.index(first) :]
            for catalog in releases.CATALOGS
            for place, marks in [
                ("bucket", [pytest.mark.repeated] if catalog == "postgres" and release != first else []),
                ("directory", [pytest.mark.released_binary]),
            ]
        ]
        metafunc.parametrize("packed", sources, indirect=True, scope="module")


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


@pytest.fixture(scope="module")
def packed(request, tmp_path_factory, minio, postgres):
    """An archive, the class of its store, and the place that it was written in."""
    release, catalog, place = request.param
    kind = releases.store_of(release)
    if place == "bucket":
        return releases.archive(release, catalog), kind, archive.Bucket(minio)
    scratch = tmp_path_factory.mktemp("released")
    path, directory = scratch / "store.tar.gz", archive.Directory(scratch / "store")
    released = Program(releases.binary(release), scratch)
    archive.write(path, kind, released, directory, postgres if catalog == "postgres" else None)
    return path, kind, directory


@pytest.fixture
def place(packed):
    return packed[2]


@pytest.fixture
def store(packed, lake, postgres):
    path, kind, place = packed
    return archive.restore(path, kind, lake, place, postgres)
