"""Tables whose commits go through DynamoDB."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import lance
import pytest
import servers
from proxy import Answer, Proxy, s3_error
from tables import LIVE, appends, files, ids, rows, upload, versions, write

THREE = {"LAKE_LANCE_RETAIN_VERSIONS": "3"}


class Recorded:
    """A table at the path `t`, under both of its URIs."""

    def __init__(self, bucket, name, minio, moto):
        self.bucket, self.name = bucket.removeprefix("s3://"), name
        self.plain, self.uri = f"{bucket}/t", f"s3+ddb://{self.bucket}/t?ddbTableName={name}"
        self.s3, self.dynamodb = servers.client("s3", minio), servers.client("dynamodb", moto)

    def records(self):
        pages = self.dynamodb.get_paginator("scan").paginate(TableName=self.name)
        return dict(sorted((int(i["version"]["N"]), i["path"]["S"]) for page in pages for i in page["Items"]))

    def record(self, version, suffix="", size=1):
        values = {"base_uri": {"S": "t"}, "version": {"N": str(version)}, "size": {"N": str(size)}}
        self.dynamodb.put_item(TableName=self.name, Item=values | {"path": {"S": manifest(version) + suffix}})

    def stage(self, version):
        """Puts a commit back to where its writer had reserved the version, and not yet copied the manifest."""
        body = self.s3.get_object(Bucket=self.bucket, Key=manifest(version))["Body"].read()
        self.s3.put_object(Bucket=self.bucket, Key=f"{manifest(version)}-staged", Body=body)
        self.s3.delete_object(Bucket=self.bucket, Key=manifest(version))
        self.record(version, "-staged", len(body))


def manifest(version):
    return f"t/_versions/{2**64 - 1 - version:020}.manifest"


@pytest.fixture
def empty(bucket, minio, moto):
    return Recorded(bucket, servers.new_commit_table(moto), minio, moto)


@pytest.fixture
def table(empty):
    """Eight versions."""
    write(empty.uri, appends(range(28, 32)))
    return empty


@pytest.fixture
def dynamodb(lake, moto):
    with Proxy(moto) as proxy:
        lake.env["DYNAMODB_ENDPOINT"] = proxy.url
        yield proxy


def refusal(status, kind):
    return Answer(status, json.dumps({"__type": f"com.amazonaws.dynamodb#{kind}", "message": "Injected."}).encode())


def test_the_records_of_removed_versions_go_and_stock_lance_carries_on(lake, table):
    lance.dataset(table.uri).tags.create("audit", 2)
    lake.register(table.uri)
    before = table.records()
    lake("sweep", "--dry-run", "--grace", "0s", **THREE)
    assert table.records() == before

    report = lake.sweep(**THREE)
    assert (report["rows_expired"], report["versions_removed"], report["records_removed"]) == (200, 6, 6)
    assert table.records() == {version: manifest(version) for version in [2, 8, 9, 10]}
    assert lance.dataset(table.uri, version="audit").count_rows() == 100
    write(table.uri, [rows([-1])])
    assert ids(table.uri) == [-1, *LIVE[2800:]]
    assert [path for path in files(table.uri) if ".manifest-" in path] == []


def test_an_idle_table_costs_no_request_to_dynamodb(lake, table, dynamodb):
    lake.register(table.uri)
    lake.sweep(**THREE)
    dynamodb.log.clear()
    assert (lake.sweep(**THREE)["status"], dynamodb.log) == ("idle", [])


def test_the_latest_record_is_backfilled_before_plain_writers_versions_push_it_out(lake, table, s3):
    lake.env["AWS_ENDPOINT"] = s3.url
    for number in range(5):
        lance.dataset(table.plain).update_config({"number": str(number)})
    latest_at_first_delete = []
    s3.rule = lambda request: latest_at_first_delete.append(max(table.records())) if request.is_delete else None
    lake("dataset", "register", "prod/t", table.uri)
    lake.sweep("--max-rewrite-bytes", 0, **THREE)
    assert (latest_at_first_delete[0], list(table.records()), versions(table.uri)) == (13, [13], [11, 12, 13])
    assert ids(table.uri) == ids(table.plain) == list(range(2800, 3200))


def test_a_cleanup_that_knew_nothing_of_the_records_is_mended(lake, table):
    lake("maintain", table.uri, "--yes")
    write(table.plain, [rows([-1]), rows([-2])]).cleanup_old_versions(retain_versions=1)
    with pytest.raises(ValueError, match="not found"):
        lance.dataset(table.uri)
    lake("maintain", table.uri, "--yes")
    assert len(ids(table.uri)) == 402


def test_a_staged_commit_is_completed_and_never_pruned(lake, table):
    table.stage(8)
    lake("maintain", table.uri, "--yes", **THREE)
    assert ids(table.uri) == list(range(2800, 3200))
    assert table.records() == {version: manifest(version) for version in [7, 8, 9]}


def test_lake_does_not_write_over_a_plain_writers_version(lake, table, dynamodb):
    def race(request):
        if request.operation == "PutItem" and b".manifest-" in request.body and len(versions(table.plain)) == 8:
            write(table.plain, [rows([-1])])

    dynamodb.rule = race
    lake.register(table.uri)
    assert lake.sweep(**THREE)["rows_expired"] == 200
    assert ids(table.uri) == [-1, *LIVE[2800:]]


def test_a_reservation_whose_answer_is_lost_still_commits_once(lake, table, dynamodb):
    seen = set()

    def lose(request):
        if request.operation == "PutItem" and request.body not in seen:
            seen.add(request.body)
            request.forward()
            return refusal(500, "InternalServerError")

    dynamodb.rule = lose
    lake.register(table.uri)
    assert lake.sweep(**THREE)["rows_expired"] == 200
    assert (ids(table.uri), list(table.records())) == (LIVE[2800:], [8, 9, 10])


def test_a_stock_writer_beside_lake_loses_nothing(lake, table):
    lake.register(table.uri)
    stop = threading.Event()

    def work():
        count = 0
        while not stop.wait(0.05):
            count += 1
            write(table.uri, [rows([-count])])
        return count

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(work)
        try:
            reports = [lake("sweep", "--grace", "5s", **THREE)["datasets"][0] for _ in range(4)]
        finally:
            stop.set()
    assert writer.result() > 0 and sum(report["fragments_compacted"] for report in reports) > 0
    assert ids(table.uri) == [*range(-writer.result(), 0), *LIVE[2800:]]


@pytest.mark.parametrize("failing", ["cleanup", "absence"])
def test_no_record_goes_after_an_error_and_the_next_sweep_makes_up_for_it(lake, table, s3, failing):
    lake.register(table.uri)
    fails = {
        "cleanup": lambda request: request.is_delete and b".manifest<" in request.body,
        "absence": lambda request: request.method == "HEAD" and any(manifest(n) in request.target for n in range(8)),
    }[failing]
    s3.rule = lambda request: s3_error(403, "AccessDenied") if fails(request) else None
    lake("sweep", "--grace", "0s", code=1, AWS_ENDPOINT=s3.url, **THREE)
    assert list(table.records()) == list(range(1, 11))
    assert lake.sweep(**THREE)["records_removed"] == 7


def test_a_tagged_versions_record_stays_even_without_its_manifest(lake, table):
    lance.dataset(table.uri).tags.create("audit", 2)
    table.s3.delete_object(Bucket=table.bucket, Key=manifest(2))
    lake("maintain", table.uri, "--yes", **THREE)
    assert list(table.records()) == [2, 7, 8, 9]


def test_pruning_goes_page_by_page_and_resumes_after_a_kill(lake, empty, dynamodb, tmp_path):
    dataset = write(tmp_path / "local", [rows([1])])
    for version in range(1, 620):
        dataset.update_config({"number": str(version)})
        empty.record(version)
    dataset.cleanup_old_versions(retain_versions=1)
    upload(tmp_path / "local", [empty.plain])
    lance.dataset(empty.uri, version=620)
    lake.register(empty.uri)

    begun = threading.Semaphore(0)
    dynamodb.rule = lambda request: begun.release() if request.operation == "DeleteItem" else None
    with lake.start("sweep") as process:
        assert all(begun.acquire(timeout=60) for _ in range(50))
        process.kill()
    assert 1 < len(empty.records()) < 620
    assert lake.sweep()["records_removed"] > 0
    assert (list(empty.records()), ids(empty.uri)) == ([620], [1])


@pytest.mark.parametrize("other_days", [range(2), range(9)])
def test_the_records_of_the_same_path_in_another_bucket_are_left_alone(lake, table, minio, moto, other_days):
    other = Recorded(f"s3://{servers.new_bucket(minio)}", table.name, minio, moto)
    write(other.plain, [piece.drop_columns("text") for piece in appends(other_days)])
    before = table.records(), files(other.plain)
    assert "another table with this path" in lake("maintain", other.uri, "--yes", code=1, **THREE)["error"]
    assert (table.records(), files(other.plain)) == before
    assert lake("maintain", table.uri, "--yes", **THREE)["records_removed"] == 6


def test_an_exact_copy_in_another_bucket_is_told_by_lakes_mark(lake, table, minio, moto):
    lake("maintain", table.uri, "--yes")
    copy = Recorded(f"s3://{servers.new_bucket(minio)}", table.name, minio, moto)
    for key in files(table.uri):
        table.s3.copy_object(CopySource=f"{table.bucket}/{key}", Bucket=copy.bucket, Key=key)
    assert f"for the bucket `{table.bucket}`" in lake("maintain", copy.uri, "--yes", code=1, **THREE)["error"]


def test_a_table_is_registered_once_under_either_scheme(lake, table, bucket):
    lake.register(table.uri)
    assert "already registered as `prod/t`" in lake("dataset", "register", "prod/u", table.plain, code=2)["error"]
    assert [found["uri"] for found in lake("dataset", "discover", "prod", bucket)["datasets"]] == [table.uri]
    assert [report["dataset"] for report in lake("sweep")["datasets"]] == ["prod/t"]


def test_each_cause_of_failure_is_named(lake, table, dynamodb):
    assert "`missing` does not exist" in lake("maintain", table.uri.replace(table.name, "missing"), code=1)["error"]
    nowhere = f"http://127.0.0.1:{servers.free_port()}"
    assert "Connection refused" in lake("maintain", table.uri, code=1, DYNAMODB_ENDPOINT=nowhere)["error"]
    dynamodb.rule = lambda _: refusal(400, "AccessDeniedException")
    assert "AccessDeniedException" in lake("maintain", table.uri, code=1)["error"]
    assert versions(table.uri) == list(range(1, 9))
