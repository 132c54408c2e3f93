"""Stores: a second MinIO with keys of its own, and a bucket of the same name on the process's."""

import json
import os
import time

import boto3
import lance
import namespaces
import pytest
import servers
from tables import LIVE, appends, files, ids, rows, write

KEYS = {"EU_KEY": "lake-other-key", "EU_SECRET": "lake-other-secret"}
FROM_ENV = ["--option-from-env", "access_key_id=EU_KEY", "--option-from-env", "secret_access_key=EU_SECRET"]


@pytest.fixture(scope="module")
def other_minio():
    with servers.minio(keys=tuple(KEYS.values())) as endpoint:
        yield endpoint


class Other:
    def __init__(self, endpoint, bucket):
        self.endpoint, self.bucket = endpoint, bucket
        self.keys = {"aws_access_key_id": KEYS["EU_KEY"], "aws_secret_access_key": KEYS["EU_SECRET"]}
        self.options = {"aws_endpoint": endpoint, **self.keys}
        self.s3 = boto3.client("s3", endpoint_url=endpoint, **self.keys)
        self.s3.create_bucket(Bucket=bucket.removeprefix("s3://"))

    def write(self, path):
        write(f"{self.bucket}/{path}", [rows(range(3000, 4000)), rows(LIVE)], storage_options=self.options)

    def ids(self, path):
        table = lance.dataset(f"{self.bucket}/{path}", storage_options=self.options)
        return sorted(table.to_table(columns=["id"])["id"].to_pylist())

    def paths(self):
        return [one["Key"] for one in self.s3.list_objects_v2(Bucket=self.bucket[5:]).get("Contents", [])]

    def add(self, lake, path="", *flags, **env):
        return lake("store", "add", "eu", self.bucket + path, "--option", f"endpoint={self.endpoint}", *flags, **env)


@pytest.fixture
def other(other_minio, bucket, lake):
    lake.env |= KEYS
    return Other(other_minio, bucket)


@pytest.fixture
def namespace(lake, tmp_path):
    with namespaces.serving(tmp_path / "warehouse") as served:
        served.token = lake.env["CATALOG_TOKEN"] = "the-catalog's-token"
        yield served


def test_one_server_sweeps_a_directory_two_stores_and_a_namespace(lake, other, bucket, minio, uri, namespace, tmp_path):
    namespace.create("sales/t", rows(range(4000)))
    namespace.create("sales/longer", rows(range(4000)))
    other.write("eu/t.lance")
    for table in (uri, f"{bucket}/eu/t.lance", f"{bucket}/europe/t.lance"):
        write(table, [rows(range(4000))])
    twin = files(f"{bucket}/eu/t.lance")
    entry = '[[env.{}.tables]]\npath = "{}"\ntime_column = "ts"\n'
    places = {"here": "db", "eu": f"{bucket}/eu", "us": f"{bucket}/europe"}
    (file := tmp_path / "lake.toml").write_text(
        f'[stores.us]\nprefix = "{bucket}/"\noptions = {{ endpoint = "{minio}", allow_http = true }}\n'
        f'[stores.eu]\nprefix = "{bucket}/eu"\noptions = {{ endpoint = "{other.endpoint}" }}\n'
        'options_from_env = { access_key_id = "EU_KEY", secret_access_key = "EU_SECRET" }\n'
        + "".join(f'[env.{name}]\nkeep = "30d"\n' + entry.format(name, path) for name, path in places.items())
        + f'[stores.zone]\nprefix = "{namespace.url}"\noptions_from_env = {{ token = "CATALOG_TOKEN" }}\n'
        f'[env.lakehouse]\nkeep = "30d"\n[[env.lakehouse.tables]]\nnamespace = "{namespace.url}/"\ntime_column = "ts"\n'
        f'[[env.lakehouse.tables]]\nnamespace = "{namespace.url}"\nmatch = "*/longer"\nkeep = "35d"\n'
    )
    with lake.serve("--sweep-at", "never") as server:
        plan = lake("plan", file)
        assert plan["rows_due"] == 4500 and plan["changes"][0]["target"] == "store eu"
        assert lake("store", "list")["stores"] == []
        lake("apply", file, "--yes")
        run, deadline = server.api("runs", "POST", status=202)["id"], time.monotonic() + 60
        while server.api(f"runs/{run}")["status"] == "running":
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert other.ids("eu/t.lance") == ids(uri) == ids(f"{bucket}/europe/t.lance") == LIVE
    assert files(f"{bucket}/eu/t.lance") == twin
    assert [namespace.open(f"sales/{name}").count_rows() for name in ("t", "longer")] == [3000, 3500]
    assert lake("verify")["problems"] == []
    assert lake("history", f"{bucket}/eu/t.lance")["versions"][0]["rows"] == len(LIVE)
    assert lake("plan", file, "--check")["changes"] == []
    file.write_text(lake("export")["toml"])
    assert lake("plan", file, "--check")["changes"] == [] and "[stores.eu]" in file.read_text()
    assert not any(KEYS["EU_SECRET"].encode() in path.read_bytes() for path in files(lake.home))


def test_a_worker_without_the_variable_fails_those_datasets_by_name(lake, other, bucket, uri):
    other.write("t.lance")
    write(f"{bucket}/t.lance", [rows(range(4000))])
    write(uri, [rows(range(4000))])
    other.add(lake, "", *FROM_ENV)
    lake.register(f"{bucket}/t.lance", "eu")
    lake.register(uri, "here")
    failed, swept = lake("sweep", code=1, EU_SECRET="")["datasets"]
    assert "store `eu`" in failed["error"] and "EU_SECRET" in failed["error"] and swept["rows_expired"] == 1000
    assert len(other.ids("t.lance")) == len(ids(f"{bucket}/t.lance")) == 4000
    for secret in ("", "wrong-secret"):
        assert len(lake("verify", code=1, EU_SECRET=secret)["problems"]) == 1
        assert "unregister" not in lake.last_output and "wrong-secret" not in lake.last_output
    lake("maintain", f"{bucket}/t.lance", code=1, EU_SECRET="", LAKE_STORAGE_OPTIONS='{"timeout": "9s"}')
    lake("sweep", AWS_SESSION_TOKEN="another's", AWS_ENDPOINT_URL_S3="http://127.0.0.1:1")
    assert other.ids("t.lance") == LIVE


def test_a_change_that_leads_to_other_tables_of_the_same_names_is_refused(lake, other, bucket, minio, tmp_path):
    other.write("db/t.lance")
    other.add(lake, "", *FROM_ENV)
    lake("dataset", "discover", "prod", f"{bucket}/db", "--time-column", "ts", "--yes")
    (file := tmp_path / "lake.toml").write_text(f'[stores.eu]\nprefix = "{bucket}"\n')
    changes = [
        ("store", "add", "eu", bucket, "--option", f"endpoint={minio}"),
        ("store", "add", "inner", f"{bucket}/db"),
        ("store", "remove", "eu"),
        ("apply", file, "--yes"),
    ]
    assert "not reach its table" in lake(*changes[0], code=2)["error"]
    write(f"{bucket}/db/t.lance", [rows(range(4000))])
    write(f"{bucket}/db/u.lance", [rows(range(4000))])
    assert all("another table" in lake(*change, code=2)["error"] for change in changes)
    (change,) = other.add(lake, "", *FROM_ENV, "--option", "region=us-east-1")["changes"]
    assert (change["setting"], change["after"]) == ("options.region", "us-east-1")
    lake("dataset", "unregister", "prod/t", "--yes")
    assert "never seen" in lake("store", "remove", "eu", code=2)["error"]
    lake("dataset", "discover", "prod", f"{bucket}/db", "--forget", "--yes")
    lake("store", "remove", "eu")
    assert [one["action"] for one in lake("audit")["records"] if "store" in one["action"]] == [
        "store.removed",
        "store.set",
        "store.set",
    ]


def test_a_copy_on_another_server_is_taken_only_if_it_is_whole_and_alone(lake, other, bucket):
    def copy():
        for path in files(f"{bucket}/db"):
            body = servers.client("s3", os.environ["AWS_ENDPOINT"]).get_object(Bucket=bucket[5:], Key=path)["Body"]
            other.s3.put_object(Bucket=bucket[5:], Key=path, Body=body.read())

    write(f"{bucket}/db/t.lance", [rows(range(10))])
    lake("dataset", "discover", "prod", f"{bucket}/db", "--time-column", "ts", "--yes")
    copy()
    write(f"{bucket}/db/t.lance", [rows([10])])
    assert "last versions" in other.add(lake, "", *FROM_ENV, code=2)["error"]
    copy()
    other.write("db/foreign.lance")
    assert "never seen" in other.add(lake, "", *FROM_ENV, code=2)["error"]
    lake("dataset", "discover", "prod", f"{bucket}/db", "--exclude", "foreign", "--yes")
    other.add(lake, "", *FROM_ENV)
    assert [one["dataset"] for one in lake("sweep")["datasets"]] == ["prod/t"]


def test_a_table_and_its_cold_tier_may_be_in_different_stores(lake, other, bucket):
    write(table := f"{bucket}/t.lance", appends(range(6, 10), 1))
    other.add(lake, "/cold", *FROM_ENV)
    lake.register(table)
    lake("env", "cold-tier", "set", "prod", f"{bucket}/cold", "--yes")
    assert lake.sweep()["fragments_moved"] > 0
    assert any(path.endswith(".lance") for path in other.paths()) and not files(f"{bucket}/cold")
    assert lake("verify", "--deep")["problems"] == []
    lake("store", "remove", "eu", code=1)
    lake("dataset", "recall", "prod/t")
    assert ids(table) == list(range(600, 1000))


def test_a_profile_gives_the_keys_and_nothing_else_does(lake, other, bucket, minio, tmp_path):
    (file := tmp_path / "credentials").write_text("[eu]\n" + "".join(f"{k} = {v}\n" for k, v in other.keys.items()))
    other.add(lake, "", "--profile", "eu", AWS_SHARED_CREDENTIALS_FILE=str(file))
    assert "credentials" in lake("store", "add", "us", f"{bucket}/us", "--profile", "eu", code=2)["error"]


@pytest.mark.parametrize(
    ("verb", "action"), [("list", "ListBucket"), ("write", "PutObject"), ("delete", "DeleteObject")]
)
def test_adding_a_store_says_what_it_may_not_do(lake, other, verb, action):
    allowed = [f"s3:{one}" for one in ("ListBucket", "PutObject", "GetObject", "DeleteObject") if one != action]
    policy = {
        "Version": "2012-10-17",
        "Statement": [{"Effect": "Allow", "Action": allowed, "Resource": "arn:aws:s3:::*"}],
    }
    role = {"RoleArn": "arn:aws:iam::0:role/unused", "RoleSessionName": "test", "Policy": json.dumps(policy)}
    found = boto3.client("sts", endpoint_url=other.endpoint, **other.keys).assume_role(**role)["Credentials"]
    keys = {"EU_KEY": found["AccessKeyId"], "EU_SECRET": found["SecretAccessKey"], "EU_TOKEN": found["SessionToken"]}
    refusal = other.add(lake, "", *FROM_ENV, "--option-from-env", "session_token=EU_TOKEN", code=2, **keys)
    assert f"cannot {verb} there" in refusal["error"] and lake("store", "list")["stores"] == []
    assert bool(other.paths()) == ("is left" in refusal["error"]) == (verb == "delete")
