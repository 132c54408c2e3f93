"""Which store, and which datasets, `lance_lake` takes a source for. tests/clients has the other releases of lancedb."""

import json
import os
import subprocess
from pathlib import Path

import lance
import lance_lake
import lancedb
import pytest
import servers
from tables import rows, versions, write


@pytest.fixture(autouse=True)
def home(lake, monkeypatch):
    monkeypatch.setenv("LAKE_HOME", str(lake.home))


@pytest.fixture
def options(minio):
    """They reach MinIO, under the spellings that have no prefix."""
    keys = {name: os.environ[f"AWS_{name.upper()}"] for name in ["access_key_id", "secret_access_key"]}
    return {**keys, "endpoint": minio}


@pytest.fixture
def handed_over(monkeypatch):
    """The storage options of each lake that is started."""
    seen, start = [], subprocess.Popen

    def record(line, **arguments):
        seen.append(json.loads(arguments["env"].get("LAKE_STORAGE_OPTIONS", "null")))
        return start(line, **arguments)

    monkeypatch.setattr(subprocess, "Popen", record)
    return seen


def mislead(monkeypatch):
    """Points every variable away from MinIO."""
    nowhere = f"http://127.0.0.1:{servers.free_port()}"
    for name in ["AWS_ENDPOINT", "AWS_ENDPOINT_URL"]:
        monkeypatch.setenv(name, nowhere)
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]:
        monkeypatch.setenv(name, "wrong")
    monkeypatch.setenv("LAKE_STORAGE_OPTIONS", json.dumps({"aws_endpoint": nowhere}))


def test_every_function_reaches_the_store_of_its_options_and_logs_none(bucket, options, tmp_path, monkeypatch, caplog):
    db = lancedb.connect(bucket, storage_options=options)
    table = db.create_table("t", rows(range(2990, 3010)))
    policy = tmp_path / "lake.toml"
    policy.write_text(f'[env.prod]\nkeep = 30\n[[env.prod.tables]]\npath = "{bucket}"\ntime_column = "ts"')
    mislead(monkeypatch)
    caplog.set_level("DEBUG", "lance_lake")

    assert lance_lake.estimate(db)["rows"] == 20
    assert lance_lake.plan(policy, storage_options=options)["rows_due"] == 10
    lance_lake.apply(policy, yes=True, storage_options=options)
    assert lance_lake.sweep(db)["datasets"][0]["rows_expired"] == 10
    assert lance_lake.forget(table, "id", 2990, yes=True)["rows_deleted"] == 1
    assert lance_lake.status("prod", storage_options=options)["datasets"][0]["rows"] == 9
    assert lance_lake.maintain(table)["errors"] == 0
    with lance_lake.watch(db) as watcher:
        assert watcher.is_running
    with pytest.raises(lance_lake.LakeError) as denied:
        lance_lake.estimate(db, storage_options={"aws_secret_access_key": "mistyped-secret"})
    said = f"{caplog.text} {denied.value} {denied.value.report}"
    assert "Watching" in said and options["secret_access_key"] not in said and "mistyped-secret" not in said


def test_options_reach_the_engine_unchanged_and_given_ones_replace_each_spelling(tmp_path, options, handed_over):
    own = {**options, "aws_session_token": "own", "client_max_retries": "2"}
    (db := lancedb.connect(tmp_path / "db", storage_options=own)).create_table("t", rows([0]))
    lance_lake.estimate(db)
    lance_lake.estimate(db, storage_options={"timeout": "5m", "allow_http": True})
    given = {"AWS_ENDPOINT_URL": options["endpoint"], "aws_access_key_id": "a", "aws_secret_access_key": "b"}
    lance_lake.estimate(db, storage_options=given)
    assert handed_over == [own, {**own, "timeout": "5m", "allow_http": "true"}, {**given, "client_max_retries": "2"}]
    with pytest.raises(lance_lake.UsageError, match="`region` must be text, not a NoneType"):
        lance_lake.estimate(db, storage_options={"region": None})


def test_inherited_options_serve_only_a_uri_that_is_given_none(bucket, options, monkeypatch, handed_over):
    write(f"{bucket}/t.lance", [rows([0])])
    monkeypatch.setenv("LAKE_STORAGE_OPTIONS", json.dumps(options))
    lance_lake.estimate(bucket)
    lance_lake.estimate(bucket, storage_options={})
    lance_lake.estimate(lancedb.connect(bucket))
    assert handed_over == [options, {}, {}]


def test_a_connection_to_azure_brings_its_account(container, monkeypatch):
    names = {name: name.lower() for name in os.environ if name.startswith("AZURE_")}
    options = {key.replace("azure_allow", "allow"): os.environ[name] for name, key in names.items()}
    db = lancedb.connect(container, storage_options=options)
    db.create_table("t", rows(range(3)))
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://127.0.0.1:{servers.free_port()}/other")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "other")
    assert lance_lake.estimate(db)["rows"] == 3


def test_an_encoded_uri_finds_its_dataset_and_not_one_whose_name_looks_encoded(lake, bucket, tmp_path):
    namespace = lancedb.connect_namespace("dir", {"root": str(tmp_path / "my db")})
    table = namespace.create_table("t", rows([0]))
    assert "my%20db" in table.uri
    write(tmp_path / "my%20db" / "t.lance", [rows([0])])
    write(f"{bucket}/my db/t.lance", [rows([0])])
    lake.register(tmp_path / "my db" / "t.lance", "space")
    lake.register(tmp_path / "my%20db" / "t.lance", "percent")
    lake.register(f"{bucket}/my db/t.lance", "bucket")

    for target, name in [
        (table, "space"),
        ((tmp_path / "my db").as_uri(), "space"),
        (tmp_path / "my%20db", "percent"),
        ((tmp_path / "my%20db").as_uri(), "percent"),
        (f"{bucket}/my db", "bucket"),
        (lancedb.connect(f"{bucket}/my db"), "bucket"),
        (lance.dataset(f"{bucket}/my db/t.lance"), "bucket"),
    ]:
        assert [one["dataset"] for one in lance_lake.status(target)["datasets"]] == [f"prod/{name}"], target
    assert Path(lance_lake.maintain(table)["tables"][0]["uri"]) == tmp_path / "my db" / "t.lance"


def test_a_table_that_commits_through_dynamodb_is_not_swept_as_plain_s3(lake, bucket, moto):
    root = f"{bucket.replace('s3', 's3+ddb', 1)}/db?ddbTableName={servers.new_commit_table(moto)}"
    db = lancedb.connect(root, storage_options={"dynamodb_endpoint": moto})
    table = db.create_table("t", rows(range(2990, 3010)))
    lake.register(plain := f"{bucket}/db/t.lance")
    before = versions(plain)
    for target in [db, table, root]:
        with pytest.raises(lance_lake.UsageError, match="prod/t is registered as s3://"):
            lance_lake.sweep(target)
    with pytest.raises(lance_lake.UsageError, match="pass the lancedb table"):
        lance_lake.maintain(table.to_lance())
    assert versions(plain) == before

    lake("dataset", "unregister", "prod/t", "--yes")
    lake.register(table.uri)
    assert lance_lake.sweep(db)["datasets"][0]["rows_expired"] == 10


def test_a_handle_that_names_no_one_store_is_refused(tmp_path):
    server = f"http://127.0.0.1:{servers.free_port()}"

    class Wrapper:
        uri = "s3://data/db"

    for source, why in [
        (lancedb.connect("db://data", api_key="dummy", host_override=server), "a LanceDB server"),
        (lancedb.connect_namespace("dir", {"root": str(tmp_path)}), "a namespace's tables"),
        (Wrapper(), "pass storage_options="),
        (object(), "has no `uri`"),
    ]:
        with pytest.raises(lance_lake.UsageError, match=why):
            lance_lake.maintain(source)


def test_a_connection_keeps_its_store_when_its_dict_of_options_is_used_again(bucket, options, minio, handed_over):
    db = lancedb.connect(bucket, storage_options=options)
    db.create_table("t", rows(range(5)))
    options["endpoint"] = f"http://127.0.0.1:{servers.free_port()}"
    assert lance_lake.estimate(db)["rows"] == 5
    assert handed_over[-1]["endpoint"] == minio


def test_a_handle_whose_store_is_in_doubt_is_refused(bucket, options, tmp_path, monkeypatch):
    db = lancedb.connect(bucket, storage_options=options)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{servers.free_port()}")
    with pytest.raises(lance_lake.UsageError, match="different endpoints"):
        lance_lake.maintain(db)
    for directory in "ab":
        write(str(tmp_path / directory / "t.lance"), [rows(range(5))])
    monkeypatch.chdir(tmp_path / "a")
    dataset = lance.dataset("t.lance")
    assert lance_lake.maintain(dataset)["errors"] == 0
    monkeypatch.chdir(tmp_path / "b")
    with pytest.raises(lance_lake.UsageError, match="absolute path"):
        lance_lake.maintain(dataset)
