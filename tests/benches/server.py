"""The server's workload."""

import shutil
import statistics
import subprocess
import time
from pathlib import Path

import serving
from contenders import Lake
from data import append, night, rows
from workloads import Figures

# Each with a word that shows the right answer.
REQUESTS = {"overview": ("/", "Healthy"), "retention": ("/api/v1/environments/bench/retention", "cold_days")}


def milliseconds(server: serving.Server, path: str, word: str) -> float:
    start = time.perf_counter()
    status, text = server.fetch(path)
    took = 1000 * (time.perf_counter() - start)
    if status != 200 or word not in text:
        raise RuntimeError(f"{path} answered {status}: {text}")
    return took


def serve(binary: Path, scratch: Path) -> Figures:
    """Two swept catalogs are asked in turns. The larger is then asked throughout a sweep that expires all its rows."""

    def start(count: int) -> tuple["subprocess.Popen[str]", str]:
        root = scratch / str(count)
        append(root / "t0.lance", rows(0, 120, 120))
        for number in range(1, count):
            shutil.copytree(root / "t0.lance", root / f"t{number}.lance")
        lake = Lake(binary, root, 30)
        lake.sweep(night(2))
        token = lake.run("token", "create", "bench", "--role", "admin")["token"]
        command = [lake.binary, *serving.ARGUMENTS, "--sweep-at", "never", "--json"]
        return subprocess.Popen(command, env=lake.env, stdout=subprocess.PIPE, text=True), token

    figures: Figures = {}
    with serving.serving(*start(100)) as small, serving.serving(*start(10_000)) as large:
        small.sign_in()
        large.sign_in()
        for name, request in REQUESTS.items():
            pairs = [(milliseconds(small, *request), milliseconds(large, *request)) for _ in range(500)]
            medians = list(map(statistics.median, zip(*pairs, strict=True)))
            figures[name] = {"ms": medians, "ratio": medians[1] / medians[0]}

        run, began = large.api("runs", "POST", status=202)["id"], time.perf_counter()
        during: dict[str, list[float]] = {name: [] for name in REQUESTS}
        while (record := large.api(f"runs/{run}"))["status"] == "running":
            for _ in range(100):
                for name, request in REQUESTS.items():
                    during[name].append(milliseconds(large, *request))
                time.sleep(0.02)
        if (record["status"], len(record["datasets"])) != ("succeeded", 10_000):
            raise RuntimeError(f"the sweep {record['status']} with {len(record['datasets'])} datasets changed")
        figures["sweep_seconds"] = time.perf_counter() - began
        for name, times in during.items():
            spread = [statistics.median(times), statistics.quantiles(times, n=100)[-1], max(times)]
            figures[name]["median_p99_max_ms_in_a_sweep"] = spread
    return figures
