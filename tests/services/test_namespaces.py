"""Tables of a REST namespace: pylance's server behind a proxy, and an application that commits through it."""

import json
import os
import time

import lance
import lance_lake
import lancedb
import namespaces
import pytest
import servers
from clocks import ahead
from lance_namespace import (
    DeclareTableRequest,
    DeregisterTableRequest,
    DescribeTableRequest,
    DropTableRequest,
    RegisterTableRequest,
)
from namespaces import JSON, PERMISSION_DENIED, TABLE_NOT_FOUND, UNAVAILABLE, call_of, error
from proxy import Answer, s3_error
from tables import LIVE, files, rows
from watching import idle, until, watching

TOKEN = "a-token-that-must-not-leak"
ONE = {"LAKE_LANCE_RETAIN_VERSIONS": "1"}


@pytest.fixture
def namespace(tmp_path):
    with namespaces.serving(tmp_path / "warehouse") as served:
        yield served


def fill(namespace, name="sales/t"):
    namespace.create(name, rows(range(2900, 4000)))
    namespace.append(name, rows(range(2900)))


def ids(namespace, name="sales/t"):
    return sorted(namespace.open(name).to_table(columns=["id"])["id"].to_pylist())


def follow(lake, namespace, **env):
    return lake("dataset", "discover", "prod", "--namespace", namespace.url, "--time-column", "ts", "--yes", **env)


def path_of(namespace, name="sales/t"):
    return namespace.client.describe_table(DescribeTableRequest(id=name.split("/"))).location.removeprefix("file://")


def rename(namespace, old, new):
    """The server has no rename of its own."""
    folder = os.path.basename(path_of(namespace, old))
    namespace.client.deregister_table(DeregisterTableRequest(id=old.split("/")))
    namespace.client.register_table(RegisterTableRequest(id=new.split("/"), location=folder))


def expired(report):
    return sum(one["rows_expired"] for one in report["datasets"])


def on(wanted, answer):
    return lambda request: answer(request) if call_of(request.target) == wanted else None


def test_every_page_of_every_child_namespace_is_followed(lake, namespace):
    names = ["a/b/deep", "a/x-é", "c/1", "c/2", "c/3", "top"]
    for name in names:
        namespace.create(name, rows([1, 3500]))
    namespace.client.declare_table(DeclareTableRequest(id=["c", "declared"]))
    namespace.page_size, namespace.token = 1, TOKEN
    refusal = lake(
        "dataset", "discover", "prod", "--namespace", namespace.url, code=1, LAKE_NAMESPACE_TOKEN="wrong-one"
    )
    assert "denied access" in refusal["error"] and "wrong-one" not in lake.last_output
    lake.env["LAKE_NAMESPACE_TOKEN"] = TOKEN
    assert [one["dataset"] for one in follow(lake, namespace)["datasets"]] == [f"prod/{name}" for name in names]
    namespace.create("d/new", rows([1, 3500]))
    assert expired(lake("sweep", "-vv")) == 7 and TOKEN not in lake.last_output
    assert all(ids(namespace, name) == [1] for name in [*names, "d/new"])
    lake("sweep")
    namespace.page_size, before = None, len(namespace.proxy.log)
    assert expired(lake("sweep")) == 0
    # Two lists for each of five namespaces, and the declared table.
    assert len(namespace.proxy.log) - before <= 7 + 2 * 5 + 1
    assert not any(TOKEN.encode() in path.read_bytes() for path in files(lake.home))


@pytest.mark.parametrize("is_managed", [True, False])
def test_each_commit_goes_through_a_namespace_that_manages_versions(lake, tmp_path, is_managed):
    with namespaces.serving(tmp_path / "warehouse", is_managed) as namespace:
        fill(namespace)
        namespace.open("sales/t").create_scalar_index("id", "BTREE")
        for number in range(1, 9):
            namespace.append("sales/t", rows([-number]))
        first = namespace.open("sales/t").version
        follow(lake, namespace)
        assert expired(lake("sweep")) == 1000
        assert lake("undo", "prod/sales/t", "--yes") and len(ids(namespace)) == 4008
        lake("rollback", f"{namespace.url}//sales/t", "--to", 2, "--yes")
        lake("forget", "prod", "--column", "id", "--value", 5, "--yes")
        lake.sweep("--now", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), **ONE)
        assert ids(namespace) == [number for number in LIVE if number != 5]
        assert namespace.count("version/create") == is_managed * (namespace.open("sales/t").version - first)
        assert bool(namespace.count("version/delete")) == is_managed and lake("verify")["problems"] == []


def test_the_records_of_removed_versions_are_deleted_and_no_others(lake, namespace):
    fill(namespace)
    for number in range(1, 5):
        namespace.append("sales/t", rows([-number]))
    namespace.open("sales/t").tags.create("keep", 3)
    follow(lake, namespace)
    deleted = []

    def note(request):
        ranges = json.loads(request.body)["ranges"]
        deleted.extend(number for one in ranges for number in range(one["start_version"], one["end_version"]))

    namespace.rule = on("version/delete", note)
    lake.sweep(**ONE)
    table = namespace.open("sales/t")
    assert [one["version"] for one in table.versions()] == [3, table.version]
    assert deleted == [number for number in range(1, table.version) if number != 3]


def test_a_managed_table_is_not_changed_by_its_path(lake, namespace, tmp_path):
    fill(namespace)
    follow(lake, namespace)
    path = path_of(namespace)
    assert "is the table of `prod/sales/t`" in lake("dataset", "register", "prod/twin", path, code=2)["error"]
    elsewhere = {"LAKE_HOME": str(tmp_path / "no catalog")}
    assert "namespace's URL" in lake("rollback", path, "--to", 1, "--yes", code=1, **elsewhere)["error"]
    assert lake("maintain", path, "--grace", "0s", **ONE) and "managed_by_namespace" in lake.last_output
    assert [one["version"] for one in namespace.open("sales/t").versions()] == [1, 2]


def test_a_dataset_goes_from_its_path_to_the_namespace_with_its_holds(lake, namespace):
    fill(namespace)
    lake.register(path_of(namespace))
    lake("hold", "add", "prod/t", "--where", "id = 3500", "--reason", "a case")
    follow(lake, namespace)
    assert [(one["dataset"], one["rows_expired"]) for one in lake("sweep")["datasets"]] == [("prod/t", 999)]
    assert namespace.count("version/create") == namespace.open("sales/t").version - 2


@pytest.mark.parametrize("way", ["its path", "another host", "a new name"])
def test_a_hold_binds_a_rollback_under_any_name_of_its_table(lake, namespace, way):
    fill(namespace)
    follow(lake, namespace)
    lake("hold", "add", "prod/sales/t", "--where", "id = 5", "--reason", "a case")
    path, target = path_of(namespace), f"{namespace.url.replace('127.0.0.1', 'localhost')}//sales/t"
    if way == "a new name":
        rename(namespace, "sales/t", "sales/u")
        target = f"{namespace.url}//sales/u"
    process = lake.start("rollback", path if way == "its path" else target, "--to", 1, "--yes")
    assert "hold" in json.loads(process.communicate()[0])["error"] and lance.dataset(path).version == 2


def test_a_child_namespace_that_is_forbidden_is_passed_over_unless_it_has_a_dataset(lake, namespace):
    for name in ("hr/t", "sales/t"):
        fill(namespace, name)
    forbidden = ["/hr/"]
    namespace.rule = lambda request: error(403, PERMISSION_DENIED) if forbidden[0] in request.target else None
    assert [one["dataset"] for one in follow(lake, namespace)["datasets"]] == ["prod/sales/t"]
    forbidden[0] = "/sales/"
    assert lake("sweep", code=1) and "list the tables of `sales`" in lake.last_output


def test_an_application_that_commits_meanwhile_loses_no_row(lake, namespace):
    fill(namespace)
    follow(lake, namespace)
    added = []

    def get_in_first(request):
        if len(added) < 3:
            added.append(-1 - len(added))
            namespace.append("sales/t", rows(added[-1:]))

    namespace.rule = on("version/create", get_in_first)
    assert lake.sweep(**ONE)["rows_expired"] == 1000
    assert ids(namespace) == [-3, -2, -1, *LIVE] and not any(
        ".manifest-" in str(file) for file in files(path_of(namespace))
    )


@pytest.mark.parametrize("fault", ["killed before", "killed after", "answer lost", "refused"])
def test_a_commit_that_is_cut_off_leaves_a_whole_table(lake, namespace, fault):
    fill(namespace)
    follow(lake, namespace)

    def cut_off(request):
        if fault in ("killed after", "answer lost"):
            request.forward()
        if fault.startswith("killed"):
            sweep.kill()
        return error(403, PERMISSION_DENIED) if fault == "refused" else error(503, UNAVAILABLE)

    namespace.rule = on("version/create", cut_off)
    sweep = lake.start("sweep")
    sweep.communicate()
    assert len(ids(namespace)) == (3000 if fault in ("killed after", "answer lost") else 4000)
    assert (sweep.returncode == 0) == (fault == "answer lost")
    staged = [file for file in files(path_of(namespace)) if ".manifest-" in str(file)]
    assert bool(staged) == (fault == "killed before")
    for file in staged:
        os.utime(file, (time.time() - 7200,) * 2)
    namespace.rule = lambda _: None
    lake.sweep(**ONE)
    assert ids(namespace) == LIVE and lake("verify")["problems"] == [] and not any(file.exists() for file in staged)


def test_a_name_that_comes_to_mean_another_table_gets_no_commit(lake, namespace):
    fill(namespace)
    fill(namespace, "sales/next")
    lake.register(f"{namespace.url}//sales/t")

    def swap(request):
        namespace.rule = lambda _: None
        answer = request.forward()
        rename(namespace, "sales/t", "sales/old")
        rename(namespace, "sales/next", "sales/t")
        return answer

    namespace.rule = on("version/list", swap)
    assert "renamed" in lake("sweep", code=1)["datasets"][0]["error"]
    assert namespace.count("version/create") == 0 and len(ids(namespace)) == len(ids(namespace, "sales/old")) == 4000


@pytest.mark.parametrize("latest", [{"version": 1}, {"version": 3}, {"manifest_path": "elsewhere/2"}])
def test_nothing_is_deleted_while_the_records_and_the_manifests_disagree(lake, namespace, latest):
    fill(namespace)
    follow(lake, namespace)

    def disagree(request):
        record = json.loads(request.forward().body)["versions"][0]
        return Answer(200, json.dumps({"versions": [record | latest]}).encode(), JSON)

    before, namespace.rule = files(path_of(namespace)), on("version/list", disagree)
    assert "the namespace does not" in lake("sweep", "--grace", "0s", code=1, **ONE)["datasets"][0]["error"]
    assert files(path_of(namespace)) == before


def test_a_renamed_table_goes_on_and_an_unlisted_one_stops(lake, namespace):
    for name in ("sales/t", "sales/gone", "other/dropped"):
        fill(namespace, name)
    follow(lake, namespace)
    lake("retention", "set", "prod/sales/t", "--cold-days", 35)
    unlisted = path_of(namespace, "sales/gone")
    rename(namespace, "sales/t", "other/u")
    namespace.client.deregister_table(DeregisterTableRequest(id=["sales", "gone"]))
    namespace.client.drop_table(DropTableRequest(id=["other", "dropped"]))
    assert expired(lake("sweep")) == 500
    assert [(one["dataset"], one["uri"]) for one in lake("dataset", "list")["datasets"]] == [
        ("prod/sales/t", f"{namespace.url}//other/u")
    ]
    assert (len(ids(namespace, "other/u")), lance.dataset(unlisted).count_rows()) == (3500, 4000)


def empty_pages(request):
    if call_of(request.target) in ("list", "table/list"):
        return Answer(200, b'{"tables": [], "namespaces": []}', JSON)


OUTAGES = {
    "down": lambda request: error(503, UNAVAILABLE),
    "a gateway's 404": lambda request: Answer(404, f"<html>{request.headers}</html>".encode()),
    "a login page": lambda request: Answer(200, b"<html></html>"),
    "an empty database": lambda request: empty_pages(request) or error(404, TABLE_NOT_FOUND),
    "a page that repeats": lambda request: Answer(200, b'{"tables": [], "namespaces": [], "page_token": "x"}', JSON),
    "empty pages": empty_pages,
}


def test_a_namespace_that_is_down_or_empty_retires_nothing(lake, namespace):
    fill(namespace)
    fill(namespace, "sales/u")
    follow(lake, namespace)
    for name, namespace.rule in OUTAGES.items():
        lake("sweep", code=1, LAKE_NAMESPACE_TOKEN=TOKEN)
        assert TOKEN not in lake.last_output and len(lake("dataset", "list")["datasets"]) == 2
        assert len(ids(namespace)) == (3000 if name == "empty pages" else 4000)


def test_an_idle_table_is_dropped_through_its_namespace(lake, namespace):
    fill(namespace)
    follow(lake, namespace)
    path = path_of(namespace)
    lake("retention", "set", "prod", "--drop-when-idle", "10d", "--yes")
    lake.sweep()
    assert expired(lake("sweep", **ahead(11))) == 3000 and namespace.count("drop") == 0
    assert lake("sweep", **ahead(19))["datasets"][0]["removed"] and namespace.count("drop") == 1
    assert not os.path.exists(path) and lake("sweep")["datasets"] == []


def test_a_cold_tier_is_refused_when_it_is_set(lake, namespace, tmp_path):
    fill(namespace)
    follow(lake, namespace)
    assert (
        "environment of its own" in lake("env", "cold-tier", "set", "prod", tmp_path / "cold", "--yes", code=2)["error"]
    )
    lake("env", "create", "tiered")
    assert "s3://" in lake("env", "cold-tier", "set", "tiered", namespace.url, "--yes", code=2)["error"]


@pytest.mark.parametrize("spelling", ["aws_{}", "{}", "s3.{}"])
def test_vended_credentials_are_used_and_renewed(lake, bucket, minio, s3, spelling):
    """lake has no keys of its own. MinIO's own last 15 minutes at least, so the proxy ends them sooner."""
    sts, ends = servers.client("sts", minio), {}

    def vend():
        keys = sts.assume_role(RoleArn="arn:aws:iam::0:role/lake", RoleSessionName="lake")["Credentials"]
        ends[keys["SessionToken"]] = time.time() + 3
        options = {"endpoint": s3.url, "access_key_id": keys["AccessKeyId"]}
        options |= {"secret_access_key": keys["SecretAccessKey"], "session_token": keys["SessionToken"]}
        named = {
            spelling.format(key.replace("_", "-") if "." in spelling else key): one for key, one in options.items()
        }
        return named | {"expires_at_millis": str(int(ends[keys["SessionToken"]] * 1000))}

    used = set()

    def check(request):
        used.add(token := request.headers.get("x-amz-security-token"))
        if ends.get(token, 0) + 5 < time.time():
            return s3_error(400, "ExpiredToken")
        if request.method == "PUT" and "_deletions" in request.target:
            time.sleep(9)

    with namespaces.serving(f"{bucket}/warehouse") as namespace:
        fill(namespace)
        namespace.vend, s3.rule = vend, check
        lake.env |= {
            "AWS_ACCESS_KEY_ID": "none",
            "AWS_SECRET_ACCESS_KEY": "none",
            "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:1",
        }
        follow(lake, namespace)
        used.clear()
        assert lake.sweep("-vv", **ONE)["rows_expired"] == 1000
        assert ids(namespace) == LIVE and len(used) > 1
    stored = b"".join(path.read_bytes() for path in files(lake.home)) + lake.last_output.encode()
    assert not any(token.encode() in stored for token in ends)


def test_the_commands_that_need_no_catalog_take_a_namespace(alone, namespace):
    def small_appends(name):
        namespace.create(name, rows([0]))
        for number in range(1, 64):
            namespace.append(name, rows([number]))

    small_appends("sales/t")
    assert [one["table"] for one in alone("estimate", "--namespace", namespace.url)["tables"]] == ["sales/t"]
    assert alone("maintain", f"{namespace.url}//sales")["fragments_compacted"] == 64
    assert alone("verify", namespace.url)["problems"] == []
    with watching(alone, namespace.url):
        small_appends("u")
        idle(path_of(namespace, "u"))
        until(lambda: len(namespace.open("u").get_fragments()) < 20)
    assert ids(namespace, "u") == ids(namespace) == list(range(64))


def test_the_python_package_takes_a_connection_and_its_tables(lake, namespace, monkeypatch):
    fill(namespace)
    namespace.token = TOKEN
    follow(lake, namespace, LAKE_NAMESPACE_TOKEN=TOKEN)
    monkeypatch.setenv("LAKE_HOME", str(lake.home))
    db = lancedb.connect_namespace("rest", {"uri": namespace.url, "header.Authorization": f"Bearer {TOKEN}"})
    table = db.open_table("t", namespace_path=["sales"])
    for source in (db, table):
        assert [one["uri"] for one in lance_lake.estimate(source)["tables"]] == [f"{namespace.url}//sales/t"]
    assert expired(lance_lake.sweep(table)) == 1000 and namespace.count("version/create") > 0
    with pytest.raises(lance_lake.LakeError, match="denied access"):
        lance_lake.maintain(table.to_lance())
    monkeypatch.setenv("LAKE_NAMESPACE_TOKEN", TOKEN)
    assert lance_lake.maintain(table.to_lance())["errors"] == 0
