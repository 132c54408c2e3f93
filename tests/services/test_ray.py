"""A sweep's workers as Ray tasks, on PostgreSQL and MinIO."""

import threading
from collections import Counter

import lance
import lance_lake
import pytest
from ray_cluster import ray_cluster
from tables import LIVE, appends, ids, upload, write

TABLES = 18


def test_each_dataset_is_swept_once_although_a_node_is_killed_midway(worker, bucket, s3, tmp_path):
    write(tmp_path / "model", appends(range(29, 31)))
    uris = [f"{bucket}/t{number:02}.lance" for number in range(TABLES)]
    upload(tmp_path / "model", uris)
    worker("dataset", "discover", "prod", bucket, "--time-column", "ts", "--yes")
    commits, lock = Counter(), threading.Lock()

    with ray_cluster(3) as (cluster, nodes):
        from lance_lake import ray as lake_on_ray

        with pytest.raises(lance_lake.UsageError, match="PostgreSQL"):
            lake_on_ray.sweep(catalog=f"sqlite://{tmp_path}/catalog.db")
        all_busy, is_killed = threading.Barrier(3, timeout=120), threading.Event()

        def kill_a_node_while_all_three_work(request):
            if not request.is_commit:
                return
            with lock:
                commits[request.target.partition("/_versions")[0]] += 1
            if len(commits) > 6 and not is_killed.is_set() and all_busy.wait() == 0:
                is_killed.set()
                cluster.remove_node(nodes[0], allow_graceful=False)
            elif len(commits) > 6:
                is_killed.wait()

        s3.rule = kill_a_node_while_all_three_work
        catalog, options = worker.env["LAKE_CATALOG_URL"], {"endpoint": s3.url, "timeout": "5m"}
        report = lake_on_ray.sweep("prod", workers=3, jobs=1, catalog=catalog, storage_options=options)

    assert is_killed.is_set()
    assert (report["swept"], report["errors"], report["skipped"]) == (TABLES, 0, 0)
    assert [dataset["dataset"] for dataset in report["datasets"]] == [f"prod/t{number:02}" for number in range(TABLES)]
    runs = worker("runs", "--all")["runs"]
    assert sorted(run["id"] for run in runs) == report["run_ids"] and len({run["pass"] for run in runs}) == 1
    assert any(run["status"] != "succeeded" for run in runs)
    expiries = Counter(one["dataset"] for run in runs for one in run["datasets"] if one["rows_expired"])
    # A worker that is killed just after a commit has not recorded it.
    assert set(expiries.values()) == {1} and len(expiries) >= TABLES - 1
    assert sum(dataset["rows_expired"] for dataset in report["datasets"]) == 100 * len(expiries)
    for uri in uris:
        table = lance.dataset(uri)
        counts = [table.checkout_version(version["version"]).count_rows() for version in table.versions()]
        assert ids(uri) == LIVE[2900:] and counts[3:] == [200] + [100] * (len(counts) - 4)
