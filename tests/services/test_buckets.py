"""Tables on MinIO and Azurite, and what lake does when the store misbehaves."""

import itertools
import threading
import time
from pathlib import Path

import lance
import lancedb
import pytest
import servers
from proxy import s3_error
from tables import LIVE, PER_DAY, appends, files, ids, rows, vector, versions, write

POLICY = Path(__file__).parents[2] / "docs/deploy/iam-policy.json"
LAST_DAYS = LIVE[27 * PER_DAY :]
ONE = {"LAKE_LANCE_RETAIN_VERSIONS": "1"}


@pytest.fixture
def table(bucket, lake, s3):
    """Six days, half of them expired, which lake reaches through the proxy."""
    uri = f"{bucket}/db/t.lance"
    write(uri, appends(range(27, 33)))
    lake.env["AWS_ENDPOINT"] = s3.url
    lake.register(uri)
    return uri


def is_clean(uri):
    """Whether the bucket holds one version, and only its data."""
    named = [file.path for fragment in lance.dataset(uri).get_fragments() for file in fragment.metadata.files]
    stored = [path.rpartition("/")[2] for path in files(uri) if "/data/" in path]
    return len(versions(uri)) == 1 and sorted(named) == sorted(stored)


def test_every_command_works_on_a_bucket(lake, any_bucket):
    bucket = any_bucket
    db = lancedb.connect(f"{bucket}/db")
    events = db.create_table("events", rows(range(2500, 3500)))
    events.create_index("id", config=lancedb.index.BTree())
    events.create_index("text", config=lancedb.index.FTS())
    for piece in appends(range(23, 25)):
        events.add(piece)
    write(f"{bucket}/db/team/a%20b%25.lance", appends(range(29, 31)))
    write(f"{bucket}/db/.trash/old.lance", appends(range(29, 31)))
    write(f"{bucket}/db2/other.lance", appends(range(29, 31)))

    found = lake("dataset", "discover", "prod", f"{bucket}/db/", "--time-column", "ts", "--yes")["datasets"]
    assert [table["dataset"] for table in found] == ["prod/events", "prod/team/a b%"]
    assert lake("explain", "prod/events")["rows_due"] == 500
    before = files(bucket)
    planned = lake("sweep", "--dry-run", "--grace", "0s", **ONE)["datasets"]
    assert [table["rows_due"] for table in lake("status")["datasets"]] == [500, 100]
    assert files(bucket) == before

    write(f"{bucket}/db/new.lance", appends(range(29, 31)))
    swept = lake("sweep", "--grace", "0s", **ONE)["datasets"]
    assert [(table["rows_expired"], table["discovered"]) for table in swept] == [(500, 0), (100, 1), (100, 0)]
    for key in ["fragments_compacted", "rows_indexed", "versions_removed"]:
        assert planned[0][key] == swept[0][key] > 0
    assert ids(f"{bucket}/db/events.lance") == LIVE[2300:] and is_clean(f"{bucket}/db/events.lance")
    events = db.open_table("events")
    assert events.search("word2345x").to_arrow()["id"].to_pylist() == [2345]
    assert events.search(vector(2999)).limit(1).to_arrow()["id"].to_pylist() == [2999]


def test_the_cloud_engine_keeps_the_configured_number_of_versions(lake, any_bucket):
    bucket = any_bucket
    write(f"{bucket}/t", appends(range(7)))
    report = lake("maintain", f"{bucket}/t", "--yes", LAKE_LANCE_RETAIN_VERSIONS="3")
    assert (report["versions_removed"], versions(f"{bucket}/t"), ids(f"{bucket}/t")) == (12, [13, 14, 15], LIVE[:700])


def test_discovery_reads_past_the_first_page(lake, bucket, minio):
    client = servers.client("s3", minio)
    for number in range(1010):
        client.put_object(Bucket=bucket.removeprefix("s3://"), Key=f"notes-{number}", Body=b"")
    write(f"{bucket}/z.lance", [rows([1])])
    assert [table["dataset"] for table in lake("dataset", "discover", "prod", bucket)["datasets"]] == ["prod/z"]


def test_an_idle_table_costs_two_requests(lake, bucket, table, s3):
    lake("dataset", "discover", "prod", f"{bucket}/db")
    lake.sweep()
    s3.log.clear()
    assert lake.sweep()["status"] == "idle"
    assert [method for method, target, _ in s3.log if "t.lance" in target] == ["GET", "GET"]
    assert len(s3.log) == 4, "and two for the followed root"


def test_the_documented_permissions_are_enough_and_a_denial_is_named(lake, bucket, table, minio):
    def keys(without):
        policy = POLICY.read_text().replace("BUCKET", bucket.removeprefix("s3://")).replace("PREFIX", "db")
        # MinIO knows no DynamoDB action.
        policy = policy[: policy.rindex("},")].replace(without, "s3:GetBucketLocation") + "}]}"
        role = {"RoleArn": "arn:aws:iam::0:role/unused", "RoleSessionName": "test", "Policy": policy}
        found = servers.client("sts", minio).assume_role(**role)["Credentials"]
        names = {
            "ACCESS_KEY_ID": "AccessKeyId",
            "SECRET_ACCESS_KEY": "SecretAccessKey",
            "SESSION_TOKEN": "SessionToken",
        }
        return {f"AWS_{name}": found[key] for name, key in names.items()}

    for action in ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"]:
        credentials = keys(without=action)
        (report,) = lake("sweep", "--grace", "0s", "-vv", code=1, **credentials, **ONE)["datasets"]
        assert "was denied" in report["error"], action
        assert not any(secret in lake.last_output for secret in credentials.values())
    assert lake.sweep(**keys(without="nothing"), **ONE)["versions_removed"] > 0
    assert ids(table) == LAST_DAYS and is_clean(table)


def test_each_cause_of_failure_is_named(lake, bucket, table, minio):
    nowhere = f"http://127.0.0.1:{servers.free_port()}"
    for uri, env, code, cause in [
        ("s3://no-such-bucket/t", {}, 1, "the bucket `no-such-bucket` does not exist"),
        (f"{bucket}/nothing", {}, 2, "nothing exists"),
        (f"{table}/data", {}, 2, "is not a table"),
        (table, {"AWS_SECRET_ACCESS_KEY": "hunter2"}, 1, "because of the credentials (SignatureDoesNotMatch"),
        (table, {"AWS_ACCESS_KEY_ID": "hunter2"}, 1, "because of the credentials (InvalidAccessKeyId"),
        (table, {"AWS_ENDPOINT": nowhere}, 1, f"cannot reach the endpoint {nowhere}: Connection refused"),
        (table, {"AWS_ALLOW_HTTP": "false"}, 1, "set AWS_ALLOW_HTTP=true"),
        (table, {"AWS_ENDPOINT": minio.replace("//", "//user:hunter2@")}, 2, "AWS_ENDPOINT must be"),
        (table, {"AWS_ENDPOINT": minio.removeprefix("http://")}, 2, "AWS_ENDPOINT must be"),
    ]:
        assert cause in lake("maintain", uri, "--yes", "-vv", code=code, **env)["error"]
        assert "hunter2" not in lake.last_output


def test_credentials_come_from_a_profile_too(lake, table, tmp_path, monkeypatch):
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    (tmp_path / "keys").write_text("[lake]\n" + "".join(f"{name.lower()} = {servers.AWS[name]}\n" for name in names))
    for name in names:
        monkeypatch.delenv(name)
    assert "found no AWS credentials" in lake("maintain", table, code=1)["error"]
    assert lake.sweep(AWS_PROFILE="lake", AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "keys"))["rows_expired"] == 300


def test_throttling_and_passing_errors_are_retried(lake, table, s3):
    answers = itertools.cycle([s3_error(503, "SlowDown"), None, None, s3_error(500, "InternalError"), *[None] * 5])
    s3.rule = lambda _: next(answers)
    assert lake.sweep(**ONE)["rows_expired"] == 300
    assert ids(table) == LAST_DAYS and is_clean(table)


def test_a_commit_whose_answer_is_lost_is_recognised(lake, table, s3):
    def lose(request):
        if request.is_commit and request.forward().status == 200:
            return s3_error(500, "InternalError")

    s3.rule = lose
    report = lake.sweep(**ONE)
    assert (report["rows_expired"], report["fragments_compacted"], versions(table)) == (300, 4, [14])
    assert ids(table) == LAST_DAYS and is_clean(table)


def test_a_compaction_that_lands_after_it_seemed_to_lose_keeps_its_files(lake, bucket, s3):
    uri, late = f"{bucket}/t", []
    write(uri, appends(range(2)))

    def delay(request):
        if request.is_commit and not late:
            late.append(request)
            return s3_error(409, "ConditionalRequestConflict")
        if request.is_commit and len(late) == 1:
            # The first attempt arrives only now, and another writer makes it look like a stranger's.
            late.append(late[0].forward())
            return s3_error(412, "PreconditionFailed")
        if len(late) == 2 and request.target.endswith(".manifest"):
            late.append(None)
            return s3_error(404, "NoSuchKey")

    s3.rule = delay
    lake("maintain", uri, "--grace", "1h", AWS_ENDPOINT=s3.url)
    assert (len(late), late[1].status, ids(uri)) == (3, 200, LIVE[:200])


def test_failed_deletes_fail_the_dataset_and_the_next_sweep_collects_them(lake, table, s3):
    s3.rule = lambda request: s3_error(403, "AccessDenied") if request.is_delete and b"/data/" in request.body else None
    (report,) = lake("sweep", "--grace", "0s", code=1, **ONE)["datasets"]
    assert "could not delete" in report["error"] and "AccessDenied" in report["error"]
    assert (report["rows_expired"], ids(table), is_clean(table)) == (300, LAST_DAYS, False)
    s3.rule = lambda _: None
    assert lake.sweep(**ONE)["bytes_freed"] > 0
    assert is_clean(table)


def test_the_delete_rate_holds_over_all_datasets(lake, bucket, table, s3):
    write(f"{bucket}/u", appends(range(27, 33)))
    lake.register(f"{bucket}/u", "u")
    deletes = []
    s3.rule = lambda request: deletes.extend([time.monotonic()] * request.body.count(b"<Key>"))
    started = time.monotonic()
    lake("sweep", "--grace", "0s", "--delete-rate", 20, **ONE)
    assert len(deletes) > 60 and is_clean(table)
    # A batch is a tenth of a second's worth. A slow machine only makes this easier to meet.
    assert all(number < 2 + 20 * (at - started) for number, at in enumerate(sorted(deletes)))


@pytest.mark.parametrize(
    ("flags", "env", "cause"), [([], {"AWS_TIMEOUT": "3s"}, "did not answer"), (["--timeout", "10s"], {}, "timed out")]
)
def test_a_store_that_hangs_fails_only_its_dataset(lake, bucket, table, s3, flags, env, cause):
    write(f"{bucket}/hangs", appends(range(29, 31)))
    lake.register(f"{bucket}/hangs", "hangs")
    over = threading.Event()
    s3.rule = lambda request: over.wait() and s3_error(500, "Late") if "hangs" in request.target else None
    try:
        hung, other = lake("sweep", "--jobs", 1, *flags, code=1, OBJECT_STORE_CLIENT_RETRY_TIMEOUT="1", **env)[
            "datasets"
        ]
    finally:
        over.set()
    assert cause in hung["error"]
    assert (other["status"], ids(table)) == ("swept", LAST_DAYS)


def test_maintain_reads_a_long_history_only_once(alone, bucket, s3):
    table = write(uri := f"{bucket}/t.lance", [rows([1])])
    for number in range(110):
        table.update_config({"n": str(number)})
    reads = []
    for _ in range(2):
        s3.log.clear()
        alone("maintain", uri, "--grace", "7d", AWS_ENDPOINT=s3.url)
        reads.append(sum(method == "GET" and target.endswith(".manifest") for method, target, _ in s3.log))
        table.update_config({"n": "again"})
    assert reads[0] >= 111 and reads[1] <= 5
    assert alone("maintain", uri, "--grace", "0s")["versions_removed"] == 103 and ids(uri) == [1]
