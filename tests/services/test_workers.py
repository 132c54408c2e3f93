"""Several `lake sweep` processes on one PostgreSQL catalog."""

import json
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import servers
from conftest import Lake
from tables import LIVE, appends, ids, rows, upload, versions, write

LAST_DAY = LIVE[2900:]


def finish(process, code=0):
    stdout, stderr = process.communicate(timeout=900)
    assert process.returncode == code, stdout + stderr
    return json.loads(stdout)


def statuses(report):
    return [dataset["status"] for dataset in report["datasets"]]


def fleet(lake, bucket, tmp_path, count):
    """Tables with one expired day and one live day, each in two fragments."""
    write(tmp_path / "model", appends(range(29, 31)))
    uris = [f"{bucket}/t{number:03}.lance" for number in range(count)]
    upload(tmp_path / "model", uris)
    assert lake("dataset", "discover", "prod", bucket, "--time-column", "ts", "--yes")["registered"] == count
    return uris


@contextmanager
def held_at(lake, s3, is_the_request):
    """A worker with one job whose request waits in the proxy until the event is set."""
    arrived, resume = threading.Event(), threading.Event()

    def hold(request):
        if is_the_request(request) and not arrived.is_set():
            arrived.set()
            resume.wait()

    s3.rule = hold
    with lake.start("sweep", "--jobs", 1, AWS_ENDPOINT=s3.url, AWS_TIMEOUT="10m") as process:
        try:
            assert arrived.wait(120)
            yield process, resume
        finally:
            resume.set()
            process.kill()


def writes_a_transaction(request):
    """It comes before the last check of the lease."""
    return request.method == "PUT" and request.target.endswith(".txn")


@pytest.mark.nightly
def test_three_workers_sweep_200_tables_beside_a_writer_and_one_is_killed(worker, postgres, bucket, tmp_path):
    uris, stop = fleet(worker, bucket, tmp_path, 200), threading.Event()
    added = {uri: [] for uri in uris}

    def append():
        count = 0
        while not stop.wait(0.02):
            # The tables that are being swept just now.
            held = postgres.sql(worker.env["LAKE_CATALOG_URL"], "SELECT name FROM leases WHERE held_by IS NOT NULL")
            for uri in [f"{bucket}/{name}.lance" for name in held[::2]]:
                count += 1
                write(uri, [rows([-count])])
                added[uri].insert(0, -count)
        return count

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(append)
        try:
            victim, *others = [worker.start("sweep", "--jobs", 2, *flags) for flags in (["-v"], [], [])]
            with victim:
                expiries = (line for line in victim.stderr if '"expiry"' in line)
                assert len([line for _, line in zip(range(10), expiries, strict=False)]) == 10
                victim.kill()
            reports = [finish(process) for process in others]
        finally:
            stop.set()
    assert writer.result() > 10

    assert {uri: ids(uri) for uri in uris} == {uri: added[uri] + LAST_DAY for uri in uris}
    assert all(dataset["last_swept_at"] for dataset in worker("dataset", "list")["datasets"])
    runs = worker("runs")["runs"]
    assert sorted(run["status"] for run in runs) == ["interrupted", "succeeded", "succeeded"]
    assert {run["pass"] for run in runs} == {1} and all(report["swept"] > 10 for report in reports)
    assert max(Counter(dataset["dataset"] for run in runs for dataset in run["datasets"]).values()) == 1


def test_a_stalled_worker_loses_its_datasets_and_does_no_harm_past_its_check(worker, bucket, s3, tmp_path):
    (uri,) = fleet(worker, bucket, tmp_path, 1)
    with held_at(worker, s3, lambda request: request.is_commit) as (stalled, resume):
        stalled.send_signal(signal.SIGSTOP)
        assert statuses(worker("sweep")) == ["swept"]
        write(uri, [rows([-1])]).delete("id = 2950")
        before = versions(uri)
        resume.set()
        stalled.send_signal(signal.SIGCONT)
        (report,) = finish(stalled)["datasets"]
    assert (report["status"], report["rows_expired"], versions(uri)) == ("skipped", 0, before)
    assert ids(uri) == [-1, *(i for i in LAST_DAY if i != 2950)]


def test_a_worker_whose_lease_is_gone_does_not_commit(worker, postgres, bucket, s3, tmp_path):
    (uri,) = fleet(worker, bucket, tmp_path, 1)
    with held_at(worker, s3, writes_a_transaction) as (process, resume):
        postgres.sql(worker.env["LAKE_CATALOG_URL"], "UPDATE leases SET held_by = NULL, done_for = 99")
        resume.set()
        (report,) = finish(process)["datasets"]
    assert "taken over" in report["warnings"][0]
    assert versions(uri) == [1, 2, 3, 4]


def test_a_late_worker_joins_the_pass_and_a_policy_change_holds_for_the_rest(worker, bucket, s3, tmp_path):
    uris = fleet(worker, bucket, tmp_path, 3)
    with held_at(worker, s3, lambda request: "t001" in request.target) as (first, resume):
        worker("retention", "set", "prod/t002", "--hot-days", 7, "--cold-days", 365)
        second = worker("sweep")
        resume.set()
        assert [statuses(finish(first)), statuses(second)] == [
            ["swept", "swept", "skipped"],
            ["skipped"] * 2 + ["swept"],
        ]
    assert [len(ids(uri)) for uri in uris] == [100, 100, 200]


def test_a_stopped_worker_exits_1_with_the_flag_for_that_too(worker, bucket, s3, tmp_path):
    fleet(worker, bucket, tmp_path, 1)
    worker.launcher = ["sh", "-c", 'exec "$@" --fail-if-stopped', "sh"]
    with held_at(worker, s3, writes_a_transaction) as (process, resume):
        process.terminate()
        time.sleep(1)
        resume.set()
        assert (json.loads(process.communicate(timeout=60)[0])["stopped"], process.returncode) == (True, 1)
    assert statuses(worker("sweep")) == ["swept"]


def test_sigterm_ends_a_worker_before_its_next_commit_and_frees_its_leases(worker, postgres, bucket, s3, tmp_path):
    uris = fleet(worker, bucket, tmp_path, 2)
    with held_at(worker, s3, writes_a_transaction) as (process, _):
        process.terminate()
        report = finish(process, 1)
    assert (report["stopped"], statuses(report), versions(uris[0])) == (True, ["skipped"] * 2, [1, 2, 3, 4])
    assert postgres.sql(worker.env["LAKE_CATALOG_URL"], "SELECT name FROM leases WHERE held_by + done_for > 0") == []

    with held_at(worker, s3, writes_a_transaction) as (process, resume):
        process.terminate()
        time.sleep(1)
        resume.set()
        assert "told to stop" in finish(process, 1)["datasets"][0]["warnings"][0]
    assert [run["status"] for run in worker("runs")["runs"]] == ["stopped"] * 2
    assert statuses(worker("sweep")) == ["swept"] * 2


def test_workers_that_start_at_once_migrate_an_empty_database(postgres, tmp_path):
    lake, url = Lake(tmp_path), postgres.new_database()
    reports = [finish(process) for process in [lake.start("sweep", LAKE_CATALOG_URL=url) for _ in range(6)]]
    assert sorted(report["run_id"] for report in reports) == [1, 2, 3, 4, 5, 6]


def test_a_sqlite_catalog_is_copied_whole(lake, postgres, uri):
    write(uri, appends(range(29, 31)))
    lake.register(uri)
    lake.sweep()
    moved = {"LAKE_CATALOG_URL": postgres.new_database()}
    assert "no PostgreSQL database" in lake("catalog", "copy", code=2)["error"]
    assert lake("catalog", "copy", **moved)["rows"]["datasets"] == 1
    assert postgres.PASSWORD not in lake.last_output
    for command in [["env", "list"], ["dataset", "list"], ["audit"], ["runs"]]:
        assert lake(*command, **moved) == lake(*command)
    assert "not empty" in lake("catalog", "copy", code=2, **moved)["error"]
    assert lake("sweep", **moved)["run_id"] == 2


def test_each_cause_of_failure_is_named_without_the_password(worker, postgres):
    url = worker.env["LAKE_CATALOG_URL"]
    postgres.sql(url, "INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0)")
    for changed, code, cause in [
        (url, 1, "needs a newer lake"),
        (url.replace(postgres.PASSWORD, f"{postgres.PASSWORD}2"), 1, "password authentication failed"),
        (postgres.url("missing"), 1, 'database "missing" does not exist'),
        (url.replace(f":{postgres.port}/", f":{servers.free_port()}/"), 1, "Connection refused"),
        (url.replace("verify-full", "disable"), 1, "no encryption"),
        (url.partition("&")[0], 1, "invalid peer certificate"),
        (url.replace("@localhost", "@127.0.0.1"), 1, "invalid peer certificate"),
        (url.replace("sslmode", "ssl_mode"), 2, "takes only these parameters"),
    ]:
        assert cause in worker("sweep", "-vv", code=code, LAKE_CATALOG_URL=changed)["error"]
        assert postgres.PASSWORD not in worker.last_output
