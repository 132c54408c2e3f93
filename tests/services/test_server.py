"""`lake serve` as a process, on real tables."""

import signal
import time
from contextlib import ExitStack
from pathlib import Path

import lance
import pytest
import serving
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from tables import LIVE, appends, files, ids, write


def until(condition):
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def finished_runs(lake):
    runs = lake("runs")["runs"]
    return runs if all(run["status"] != "running" for run in runs) else []


def follow(lake, tmp_path, count):
    tables = [str(tmp_path / "db" / f"t{number}.lance") for number in range(count)]
    for table in tables:
        write(table, appends(range(25, 35), 1))
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    return tables


def test_the_first_start_says_how_to_make_a_token_and_ctrl_c_ends_it_cleanly(lake):
    process = lake.start(*serving.ARGUMENTS)
    with serving.serving(process, "none") as server:
        assert "lake token create" in process.stderr.readline()
        assert [server.fetch(path)[0] for path in ("/healthz", "/metrics")] == [200, 401]
        assert (
            "Address already in use" in lake("serve", "--listen", server.url.removeprefix("http://"), code=1)["error"]
        )
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert "cannot listen" in lake("serve", "--listen", "7470", code=2)["error"]


def test_a_token_is_nowhere_on_disk_and_stops_working_when_it_is_revoked(lake):
    with lake.serve("--sweep-at", "never") as server:
        server.sign_in()
        assert server.api("environments/prod/retention") == lake("retention", "get", "prod")
        assert [token["name"] for token in lake("token", "list")["tokens"]] == ["ada"]
        stored = b"".join(path.read_bytes() for path in lake.home.rglob("*") if path.is_file())
        assert server.token[5:] not in lake.last_output + stored.decode("latin-1")
        lake("token", "revoke", "ada")
        server.api("environments", status=401)
        assert "Sign in" in server.fetch("/")[1]


def test_servers_on_one_catalog_sweep_each_dataset_once_between_them(worker, tmp_path):
    tables = follow(worker, tmp_path, 6)
    with ExitStack() as servers:
        for process in [worker.start(*serving.ARGUMENTS, "--jobs", 1) for _ in range(3)]:
            servers.enter_context(serving.serving(process, "none"))
        until(lambda: finished_runs(worker))
    with worker.serve() as restarted:
        runs = restarted.api("runs")["runs"]
    assert {run["pass"] for run in worker("runs")["runs"]} == {1}
    assert sum(run["swept"] for run in runs) == 6
    assert all(ids(table) == LIVE[2500:] for table in tables)


def test_a_sweep_that_a_shutdown_stopped_is_finished_by_the_next_start(lake, tmp_path):
    tables = follow(lake, tmp_path, 30)
    with lake.serve("--jobs", 1) as server:
        until(lambda: any(run["datasets"] for run in server.api("runs")["runs"]))
    assert lake("runs")["runs"][0]["status"] == "stopped"
    with lake.serve():
        second, first = until(lambda: len(runs := finished_runs(lake)) == 2 and runs)
    assert (second["status"], second["pass"]) == ("succeeded", first["id"])
    assert second["swept"] < 30
    assert all(ids(table) == LIVE[2500:] for table in tables)


def test_a_preview_counts_the_tables_that_the_next_sweep_will_find(lake, tmp_path):
    follow(lake, tmp_path, 1)
    write(str(tmp_path / "db" / "new.lance"), appends(range(25, 35), 1))
    with lake.serve("--sweep-at", "never") as server:
        preview = server.api("environments/prod/retention/preview?hot_days=1&cold_days=28")
        refusal = server.api("environments/prod/retention", "PUT", {"hot_days": 1, "cold_days": 28}, 409)
    assert (preview["rows_due"], preview["datasets"]) == (1400, refusal["question"]["datasets"])


def test_prometheus_reads_the_metrics_of_a_sweep_whoever_ran_it(lake, uri, tmp_path):
    odd = 'a "quoted\\" name'
    lake("env", "create", odd)
    lake("env", "cold-tier", "set", "prod", tmp_path / "cold", "--yes")
    write(uri, appends(range(40), 1))
    lake.register(uri)
    report = lake.sweep(LAKE_LANCE_RETAIN_VERSIONS="1")
    report["bytes_freed"] -= report["bytes_written"] + report["bytes_moved"]
    with lake.serve("--sweep-at", "never") as server:
        families = text_string_to_metric_families(server.fetch("/metrics")[1])
        samples = {(one.name, one.labels["environment"]): one.value for family in families for one in family.samples}
    for name in ("rows_expired", "bytes_freed", "bytes_moved"):
        assert samples[f"lake_{name}_total", "prod"] == report[name] > 0
    (status,) = lake("status")["datasets"]
    assert [samples[f"lake_{tier}_bytes", "prod"] for tier in ("hot", "cold")] == [
        # A sweep measures the table before it records its groups.
        status["hot_bytes"] - Path(uri, "_refs/lake/groups").stat().st_size,
        status["cold_bytes"],
    ]
    assert abs(samples["lake_last_success_timestamp_seconds", "prod"] - time.time()) < 600
    assert samples["lake_last_success_timestamp_seconds", odd] == samples["lake_sweep_failures_total", "prod"] == 0


def test_the_bytes_freed_count_purges_and_are_net_of_what_was_written(lake, uri):
    write(uri, appends(range(20)))
    lake.register(uri)
    before = sum(files(uri).values())
    lake("sweep")
    lance.dataset(uri).delete("id % 2 = 0")
    lake("purge", "prod/t", "--grace", "0s", "--yes")
    with lake.serve("--sweep-at", "never") as server:
        freed = int(server.fetch("/metrics")[1].split('lake_bytes_freed_total{environment="prod"} ')[1].split()[0])
    assert freed == pytest.approx(before - sum(files(uri).values()), rel=0.2)
