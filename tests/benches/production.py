"""The workloads that need a server, or a cold tier."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import lance
import namespaces
import servers
from contenders import Lake, stock_script, timed
from data import append, appends, check_same_rows, fsync, night, rows
from proxy import Proxy
from ray_cluster import ray_cluster
from workloads import Figures, check_row_count, growth


def upload(endpoint: str, table: Path, uri: str) -> None:
    s3, (bucket, prefix) = servers.client("s3", endpoint), uri.removeprefix("s3://").split("/", 1)
    for path in (path for path in table.rglob("*") if path.is_file()):
        s3.put_object(Bucket=bucket, Key=f"{prefix}/{path.relative_to(table)}", Body=path.read_bytes())


def small_on_s3(binary: Path, scratch: Path) -> Figures:
    """The small workload. Each side sweeps through a proxy that counts its requests and the bytes of their bodies."""
    with servers.minio() as endpoint, Proxy(endpoint) as ours, Proxy(endpoint) as theirs:
        bucket = f"s3://{servers.new_bucket(endpoint)}"
        tables = [f"{bucket}/lake/t.lance", f"{bucket}/stock/t.lance"]
        lake = Lake(binary, scratch / "lake", 30, f"{bucket}/lake", AWS_ENDPOINT=ours.url)
        for day in range(60):
            for piece in appends(day, 20_000):
                for table in tables:
                    append(table, piece)
            lake.sweep(night(day + 1))
            stock_script(tables[1], night(day + 1), 30, theirs.url)
        check_same_rows(*tables)
    requests = [len(proxy.log) for proxy in (ours, theirs)]
    moved = [sum(size for _, _, size in proxy.log) / 1e6 for proxy in (ours, theirs)]
    return {
        "requests": requests,
        "request_ratio": requests[0] / requests[1],
        "mb": moved,
        "byte_ratio": moved[0] / moved[1],
    }


def one_and_four_workers(binary: Path, scratch: Path, sweep: Callable[[Lake, int], None]) -> Figures:
    """One worker and then four, each with one job, on 48 tables behind 20 ms of latency."""
    model = scratch / "model"
    for first in range(0, 300, 50):
        append(model, rows(first, first + 50, 100))

    seconds = []
    with servers.minio() as endpoint, servers.postgres() as postgres, Proxy(endpoint) as proxy:
        for count in (1, 4):
            bucket = f"s3://{servers.new_bucket(endpoint)}"
            for number in range(48):
                upload(endpoint, model, f"{bucket}/t{number}.lance")
            lake = Lake(binary, scratch, 30, bucket, LAKE_CATALOG_URL=postgres.new_database())
            lake.env |= {"AWS_ENDPOINT": proxy.url, "LAKE_LANCE_RETAIN_VERSIONS": "2"}
            proxy.rule = lambda _: time.sleep(0.02)
            seconds.append(timed(sweep, lake, count))
            if {lance.dataset(f"{bucket}/t{number}.lance").count_rows() for number in range(48)} != {100}:
                raise RuntimeError("a table has the wrong rows")
    return {"seconds": seconds, "times_faster": seconds[0] / seconds[1]}


def workers(binary: Path, scratch: Path) -> Figures:
    def sweep(lake: Lake, count: int) -> None:
        command = [lake.binary, *lake.sweep_arguments(night(32)), "--jobs", "1", "--json"]
        processes = [subprocess.Popen(command, env=lake.env, stdout=subprocess.PIPE) for _ in range(count)]
        reports = [json.loads(process.communicate()[0]) for process in processes]
        if sum(report["swept"] for report in reports) != 48:
            raise RuntimeError(f"the workers did not sweep each table once: {reports}")

    return one_and_four_workers(binary, scratch, sweep)


def namespace_workers(binary: Path, scratch: Path) -> Figures:
    """1,000 idle tables of pylance's REST server, behind 20 ms of latency. One worker and then four."""

    def sweep(count: int) -> None:
        command = [lake.binary, "sweep", "--jobs", "1", "--json"]
        processes = [subprocess.Popen(command, env=lake.env, stdout=subprocess.PIPE) for _ in range(count)]
        reports = [json.loads(process.communicate()[0]) for process in processes]
        if sum(report["swept"] for report in reports) != 1000:
            raise RuntimeError("the workers did not sweep each table once")

    append(scratch / "model", rows(0, 100, 100))
    for number in range(1000):
        shutil.copytree(scratch / "model", scratch / "warehouse" / f"t{number}.lance")
    with namespaces.serving(scratch / "warehouse") as namespace, servers.postgres() as postgres:
        lake = Lake(binary, scratch, 3650, namespace.url, LAKE_CATALOG_URL=postgres.new_database())
        lake.run("sweep")
        namespace.rule, before = lambda _: time.sleep(0.02), len(namespace.proxy.log)
        seconds = [timed(sweep, 1)]
        calls = len(namespace.proxy.log) - before
        seconds.append(timed(sweep, 4))
    return {"calls_for_each_table": calls / 1000, "seconds": seconds, "times_faster": seconds[0] / seconds[1]}


def ray_workers(binary: Path, scratch: Path) -> Figures:
    """The same as tasks on a running cluster of four nodes."""

    def sweep(lake: Lake, count: int) -> None:
        from lance_lake import ray as lake_on_ray

        options = {name: value for name, value in lake.env.items() if name.startswith("AWS_")}
        with mock.patch.dict(os.environ, {name: value for name, value in lake.env.items() if name.startswith("LAKE_")}):
            report = lake_on_ray.sweep(workers=count, jobs=1, grace="0s", now=night(32), storage_options=options)
        if report["swept"] != 48:
            raise RuntimeError(f"the workers did not sweep each table once: {report}")

    with mock.patch.dict(os.environ, LAKE_BIN=str(binary.resolve())), ray_cluster(4):
        return one_and_four_workers(binary, scratch, sweep)


def estimate(binary: Path, scratch: Path) -> Figures:
    """1,000 tables of 6 fragments and 6 versions, beside opening and counting each with pylance."""
    for first in range(0, 300, 50):
        append(scratch / "t0.lance", rows(first, first + 50, 100))
    for number in range(1, 1000):
        shutil.copytree(scratch / "t0.lance", scratch / f"t{number}.lance")
    command = [str(binary), "estimate", str(scratch), "--keep", "30d"]
    seconds = timed(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))
    stock = timed(lambda: [lance.dataset(path).count_rows("ts IS NOT NULL") for path in scratch.glob("*.lance")])
    return {"seconds": seconds, "stock_seconds": stock}


def stale_records(binary: Path, scratch: Path) -> Figures:
    """A table with one version, and 1,000 or 10,000 records of versions that are gone."""
    model = scratch / "model"
    append(model, rows(0, 100, 100))
    dataset = lance.dataset(model)
    while dataset.version <= 10_000:
        dataset.update_config({"version": str(dataset.version)})
        if dataset.version % 100 == 1:
            dataset.cleanup_old_versions(retain_versions=1)

    def prune(s3: str, dynamodb: str, count: int) -> tuple[float, float]:
        bucket, name = servers.new_bucket(s3), servers.new_commit_table(dynamodb)
        upload(s3, model, f"s3://{bucket}/t")
        client = servers.client("dynamodb", dynamodb)
        for first in range(1, count + 1, 25):
            paths = {version: f"t/_versions/{2**64 - 1 - version}.manifest" for version in range(first, first + 25)}
            items = [
                {"base_uri": {"S": "t"}, "version": {"N": str(v)}, "path": {"S": path}} for v, path in paths.items()
            ]
            client.batch_write_item(RequestItems={name: [{"PutRequest": {"Item": item}} for item in items]})
        uri = f"s3+ddb://{bucket}/t?ddbTableName={name}"
        lance.dataset(uri, version=dataset.version)
        measured = Lake(binary, scratch / name, 30, uri).sweep_with_peak_memory(night(1))
        if client.scan(TableName=name)["Count"] != 1:
            raise RuntimeError("stale records are left")
        return measured

    with servers.minio() as s3, servers.moto() as dynamodb:
        return growth(prune(s3, dynamodb, 1000), prune(s3, dynamodb, 10_000))


def durable_copy(source: Path, target: Path) -> None:
    target.mkdir()
    copies = [Path(shutil.copyfile(path, target / path.name)) for path in source.iterdir()]
    fsync(*copies, target)


def move(binary: Path, scratch: Path) -> Figures:
    """20 finished fragments of 54 MB. lake's time is its whole sweep, with a grace period that keeps the hot copies."""

    def turn(directory: Path) -> tuple[float, float, float]:
        table = directory / "db/t.lance"
        for day in range(20):
            append(table, rows(day * 200_000, (day + 1) * 200_000, 200_000))
        lake = Lake(binary, table.parent, 30)
        lake.sweep(night(21))
        lake.run("env", "cold-tier", "set", "bench", str(directory / "cold"), "--yes")
        plain = timed(durable_copy, table / "data", directory / "copy")
        seconds, peak = lake.sweep_with_peak_memory(night(21), grace="1h")
        check_row_count(table, 4_000_000)
        if len(list((directory / "cold").rglob("*.lance"))) != 20:
            raise RuntimeError("not every fragment moved")
        shutil.rmtree(directory)
        return plain, seconds, peak

    plain, seconds, peaks = zip(*(turn(scratch / str(number)) for number in range(3)), strict=True)
    share = statistics.median(plain) / statistics.median(seconds)
    return {"copy_seconds": plain, "lake_seconds": seconds, "share_of_copy_speed": share, "peak_mb": max(peaks)}


def move_to_s3(binary: Path, scratch: Path) -> Figures:
    """Four fragments of 270 MB go to MinIO, beside boto3 uploading the same files."""
    table = scratch / "db/t.lance"
    for day in range(4):
        append(table, rows(day * 10**6, (day + 1) * 10**6, 10**6))
    with servers.minio() as endpoint:
        lake, bucket, s3 = Lake(binary, table.parent, 30), servers.new_bucket(endpoint), servers.client("s3", endpoint)
        lake.sweep(night(5))
        lake.run("env", "cold-tier", "set", "bench", f"s3://{bucket}/cold", "--yes")
        plain = sum(timed(partial(s3.upload_file, str(path), bucket, path.name)) for path in (table / "data").iterdir())
        seconds, peak = lake.sweep_with_peak_memory(night(5), grace="1h")
        if (
            sum(fragment.metadata.files[0].base_id is not None for fragment in lance.dataset(table).get_fragments())
            != 4
        ):
            raise RuntimeError("not every fragment moved")
    return {"copy_seconds": plain, "lake_seconds": seconds, "share_of_copy_speed": plain / seconds, "peak_mb": peak}


WORKLOADS: dict[str, Callable[[Path, Path], Figures]] = {
    "small-on-s3": small_on_s3,
    "workers": workers,
    "ray-workers": ray_workers,
    "namespace": namespace_workers,
    "estimate": estimate,
    "stale-records": stale_records,
    "move": move,
    "move-to-s3": move_to_s3,
}
