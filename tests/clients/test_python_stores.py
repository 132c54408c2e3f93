"""`lance_lake` works on the store of the handle that it is given, on each release of lancedb, and on no other.

Two stores have a bucket of the same name, with the same table. The handles name one, and the variables the other.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import servers
from clients import RELEASES, Application, ApplicationError

QUICK = ["0.21.2", "0.42.1"]
KINDS = ["connection", "created table", "opened table", "async connection", "async table", "dataset"]

MOTO = """
import sys
from moto.server import ThreadedMotoServer
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""
APPLICATION = """
import asyncio, os, lance_lake

loop = asyncio.new_event_loop()

def create(root, options):
    table = lancedb.connect(root, storage_options=options).create_table("t", [{"id": 0}])
    table.add([{"id": 1}])
    table.add([{"id": 2}])
    return table

async def open_async(kind, root, options):
    db = await lancedb.connect_async(root, storage_options=options)
    return db if kind == "async connection" else await db.open_table("t")

def handle(kind, root, options):
    created = create(root, options)
    if kind.startswith("async"):
        return loop.run_until_complete(open_async(kind, root, options))
    if kind == "dataset":
        import lance
        path, mark, query = root.partition("?")
        return lance.dataset(f"{path}/t.lance{mark}{query}", storage_options=options)
    db = lancedb.connect(root, storage_options=options)
    return {"connection": db, "created table": created, "opened table": db.open_table("t")}[kind]

def maintain(source, **given):
    # An async application calls lake while its event loop runs.
    async def call():
        return lance_lake.maintain(source, grace="0s", **given)["tables"]
    return loop.run_until_complete(call())
"""


def pytest_generate_tests(metafunc):
    releases = list(RELEASES) if metafunc.config.getoption("--all-clients") else QUICK
    metafunc.parametrize("release", releases, scope="module")


def since(first, release):
    return [*map(int, release.split("."))] >= [*map(int, first.split("."))]


def kinds_of(release):
    has_pylance = any(package.startswith("pylance") for package in RELEASES[release])
    return [kind for kind in KINDS if kind != "dataset" or has_pylance]


def reveals_options(kind, release):
    return since("0.30.0", release) if kind.endswith("table") else kind != "async connection"


@contextmanager
def moto():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", MOTO], **pipes) as server:
        try:
            endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
            # Older releases let AWS_ENDPOINT win over the spelling `endpoint`.
            options = {"aws_endpoint": endpoint, "dynamodb_endpoint": endpoint}
            yield SimpleNamespace(endpoint=endpoint, options=options, s3=servers.client("s3", endpoint))
        finally:
            server.kill()


@pytest.fixture(scope="module")
def stores():
    with mock.patch.dict(os.environ):
        for name in [name for name in os.environ if name.startswith("LAKE_") and name != "LAKE_BIN"]:
            del os.environ[name]
        servers.use_only_loopback()
        with moto() as own, moto() as other:
            os.environ.update(AWS_ENDPOINT=other.endpoint, DYNAMODB_ENDPOINT=other.endpoint)
            os.environ.update(LAKE_STORAGE_OPTIONS=json.dumps(other.options), LAKE_LANCE_RETAIN_VERSIONS="1")
            yield own, other


@pytest.fixture(scope="module")
def application(release, stores):
    with Application(release) as app:
        app.run(APPLICATION)
        yield app


@pytest.fixture
def app(application, tmp_path):
    application.run("os.environ['LAKE_HOME'] = home", home=tmp_path / "home")
    return application


def new_bucket(stores):
    bucket = servers.fresh_name()
    for store in stores:
        store.s3.create_bucket(Bucket=bucket)
    return bucket


def keys(store, bucket):
    return {file["Key"] for file in store.s3.list_objects_v2(Bucket=bucket).get("Contents", [])}


def plain(store):
    return {"aws_endpoint": store.endpoint}


@contextmanager
def only_cleaning_up(store, stores, bucket):
    """The block must remove a version from this store, and leave the other store as it is."""
    (other,) = [one for one in stores if one is not store]
    before, others = keys(store, bucket), keys(other, bucket)
    yield
    assert others and keys(other, bucket) == others
    assert any(key.endswith(".manifest") for key in before - keys(store, bucket))


def maintain(app, kind, release):
    """Maintains `source`. One that hides its options must be refused until they are given."""
    if reveals_options(kind, release):
        return app.run("maintain(source)")
    with pytest.raises(ApplicationError, match="UsageError: .*pass storage_options="):
        app.run("maintain(source)")
    return app.run("maintain(source, storage_options=options)")


def test_each_handle_is_maintained_in_its_own_store(app, release, stores, subtests):
    own, other = stores
    for kind in kinds_of(release):
        with subtests.test(kind):
            bucket = new_bucket(stores)
            app.run("create(root, options); None", root=f"s3://{bucket}/db", options=plain(other))
            app.run("source = handle(kind, root, options)", kind=kind, options=plain(own))
            with only_cleaning_up(own, stores, bucket):
                (table,) = maintain(app, kind, release)
            assert table["uri"] == f"s3://{bucket}/db/t.lance"


def test_each_handle_of_s3_ddb_is_maintained_with_its_dynamodb_table(app, release, stores, subtests):
    own, other = stores
    for kind in kinds_of(release):
        with subtests.test(kind):
            bucket, commits = new_bucket(stores), servers.new_commit_table(own.endpoint)
            app.run("create(root, options); None", root=f"s3://{bucket}/db", options=plain(other))
            root = f"s3+ddb://{bucket}/db?ddbTableName={commits}"
            app.run("source = handle(kind, root, options)", kind=kind, root=root, options=own.options)
            with only_cleaning_up(own, stores, bucket):
                (table,) = maintain(app, kind, release)
            assert table["uri"] == f"s3+ddb://{bucket}/db/t.lance?ddbTableName={commits}"
            assert table["records_removed"] > 0


def test_an_s3_ddb_connection_without_tables_is_refused_unless_it_names_its_dynamodb_table(app, release, stores):
    own, _ = stores
    root = f"s3+ddb://{new_bucket(stores)}/db?ddbTableName={servers.new_commit_table(own.endpoint)}"
    watch = "with lance_lake.watch(lancedb.connect(root, storage_options=options)) as watcher: pass\nwatcher.report"
    if since("0.25.3", release):
        with pytest.raises(ApplicationError, match=r"UsageError: .*\?ddbTableName=NAME as text"):
            app.run(watch, root=root, options=own.options)
    else:
        assert app.run(watch, root=root, options=own.options)["uri"] == root


def test_the_options_of_a_table_win_over_those_of_its_connection(app, release, stores):
    own, other = stores
    bucket = new_bucket(stores)
    app.run("create(root, own), create(root, other); None", root=f"s3://{bucket}", own=plain(own), other=plain(other))
    app.run("source = lancedb.connect(root, storage_options=other).open_table('t', storage_options=own)")
    app.run("options = own")
    with only_cleaning_up(own, stores, bucket):
        maintain(app, "opened table", release)


def test_a_handle_without_options_uses_the_variables_that_lancedb_reads(app, release, stores, subtests):
    own, other = stores
    for kind, given in [("connection", {}), ("async connection", {"storage_options": {}})]:
        with subtests.test(kind):
            bucket = new_bucket(stores)
            app.run("create(root, options); None", root=f"s3://{bucket}/db", options=plain(own))
            app.run("source = handle(kind, root, None)", kind=kind)
            code = """
from unittest import mock
with mock.patch.dict(os.environ, LAKE_STORAGE_OPTIONS=inherited):
    maintain(source, **given)"""
            with only_cleaning_up(other, stores, bucket):
                app.run(code, inherited=json.dumps(plain(own)), given=given)


def test_each_local_handle_finds_its_dataset_at_a_path_with_a_space_and_a_percent_sign(
    app, release, tmp_path, subtests
):
    policy = tmp_path / "lake.toml"
    kinds = kinds_of(release)
    roots = {kind: tmp_path / f"{kind} 100%41" for kind in kinds}
    app.run("sources = {kind: handle(kind, root, None) for kind, root in roots.items()}", roots=roots)
    policy.write_text("".join(f'[[env.e{n}.tables]]\npath = "{roots[kind]}"\n' for n, kind in enumerate(kinds)))
    app.run("lance_lake.apply(policy, yes=True)", policy=policy)
    for number, kind in enumerate(kinds):
        with subtests.test(kind):
            (dataset,) = app.run("lance_lake.status(sources[kind])['datasets']", kind=kind)
            assert (dataset["dataset"], dataset["rows"]) == (f"e{number}/t", 3)
            (table,) = app.run("maintain(sources[kind], dry_run=True)")
            assert table["uri"] == str(roots[kind] / "t.lance")


def test_an_encoded_path_in_a_bucket_is_refused_if_the_release_stores_it_under_other_keys(app, release, stores):
    own, other = stores
    bucket = new_bucket(stores)
    app.run("create(root, options); None", root=f"s3://{bucket}/my db 100%25", options=plain(other))
    app.run("source = handle('connection', root, options)", options=plain(own))
    prefix = min(key for key in keys(own, bucket) if "/t.lance/" in key).partition("/")[0]
    assert (prefix == "my db 100%") == since("0.37.1", release)
    if not since("0.37.1", release):
        with pytest.raises(ApplicationError, match="UsageError: .*write each % in them as %25"):
            app.run("maintain(source)")
        app.run("source = text", text=f"s3://{bucket}/{prefix.replace('%', '%25')}")
    with only_cleaning_up(own, stores, bucket):
        app.run("maintain(source, storage_options=options)")
