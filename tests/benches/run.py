"""Benchmarks lake's sweep beside the stock nightly script. docs/internals/performance.md describes the method."""

import argparse
import json
import tempfile
from pathlib import Path

import busy
import drift
import floor
import forget
import latency
import lists
import loads
import production
import recovery
import server
import servers
import workloads
import written
from workloads import Figures

WORKLOADS = workloads.WORKLOADS | busy.WORKLOADS | production.WORKLOADS | recovery.WORKLOADS | latency.WORKLOADS
WORKLOADS |= {"forget": forget.forget, "serve": server.serve, "lists": lists.lists, "floor": floor.floor}
WORKLOADS |= {
    "watch-loads": loads.watch_loads,
    "watch-loads-on-s3": loads.watch_loads_on_s3,
    "written": written.written,
    "drift": drift.drift,
}


def draw(figures: Figures, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lake"})
    figure, axes = plt.subplots(figsize=(7, 3), layout="constrained")
    for name, label in [("stock", "stock script"), ("lake", "lake sweep")]:
        seconds = figures["each_night"][name]
        axes.plot(range(1, len(seconds) + 1), [1000 * each for each in seconds], label=label)
    axes.set(title="20,000 rows a day, 30 days kept", xlabel="night", ylabel="milliseconds", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="a release build of lake")
    parser.add_argument("--chart", type=Path, help="where to draw the small workload, night by night")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload called {', '.join(sorted(unknown))}")

    servers.use_only_loopback()
    for name in arguments.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory(prefix="lake-bench-") as scratch:
            figures = WORKLOADS[name](arguments.binary, Path(scratch))
        if name == "small" and arguments.chart:
            draw(figures, arguments.chart)
        figures.pop("each_night", None)
        rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 3))
        print(name, json.dumps(rounded), flush=True)


if __name__ == "__main__":
    main()
