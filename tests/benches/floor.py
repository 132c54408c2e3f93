"""What a night must cost any program that sweeps through Lance, beside what it costs lake and the stock script."""

import json
import random
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import lance
from contenders import Lake, stock_script, timed
from data import APPENDS_A_DAY, append, appends, check_same_rows, fsync, night
from lance.optimize import Compaction
from workloads import Figures, pair

NIGHTS = 60
DAYS = 30
DAILY_ROWS = 20_000


class BareSteps:
    """The calls of Lance that a sweep needs, and nothing else. It knows the workload, and so reads no time column."""

    def __init__(self, table: Path) -> None:
        self.table = table
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def sync(self, *paths: Path) -> None:
        with self.part("syncs"):
            fsync(*paths)

    def sync_manifest(self) -> None:
        # Manifests are named so that the newest sorts first.
        self.sync(min((self.table / "_versions").glob("*.manifest")), self.table / "_versions")

    def sweep(self) -> None:
        with self.part("expiry"):
            dataset = lance.dataset(self.table)
            ids = [fragment.fragment_id for fragment in dataset.get_fragments()]
            if is_due := len(ids) - APPENDS_A_DAY >= DAYS:
                dataset = dataset.commit(dataset, lance.LanceOperation.Delete([], ids[:1], ""), dataset.version)
        if is_due:
            self.sync_manifest()
        with self.part("compaction"):
            [task] = Compaction.plan(dataset, {"target_rows_per_fragment": DAILY_ROWS}).tasks
            result = task.execute(dataset)
        [merged] = result.new_fragments
        self.sync(self.table / "data" / merged.files[0].path, self.table / "data")
        with self.part("compaction"):
            group = lance.LanceOperation.RewriteGroup(task.fragments, [merged])
            dataset = dataset.commit(dataset, lance.LanceOperation.Rewrite([group], []), dataset.version)
        self.sync_manifest()
        with self.part("cleanup"):
            dataset.cleanup_old_versions(retain_versions=10, delete_concurrency=32)

    def sweep_in_new_process(self) -> None:
        """Python's start and imports are not counted."""
        for name, seconds in json.loads(subprocess.check_output([sys.executable, __file__, self.table])).items():
            self.seconds[name] += seconds


def floor(binary: Path, scratch: Path) -> Figures:
    ours, theirs = pair(scratch)
    lake = Lake(binary, ours.parent, DAYS)
    warm, new = (BareSteps(scratch / name / "t.lance") for name in ("warm", "new"))
    seconds: dict[str, float] = defaultdict(float)
    for day in range(NIGHTS):
        for piece in appends(day, DAILY_ROWS):
            for table in (ours, theirs, warm.table, new.table):
                append(table, piece)
        turns: list[tuple[str, Callable[[], None]]] = [
            ("lake", partial(lake.sweep, night(day + 1))),
            ("stock", partial(stock_script, theirs, night(day + 1), DAYS)),
            ("warm", warm.sweep),
            ("new", new.sweep_in_new_process),
        ]
        for name, sweep in random.Random(day).sample(turns, len(turns)):
            seconds[name] += timed(sweep)
        seconds["start"] += timed(partial(subprocess.run, [binary, "--version"], capture_output=True, check=True))

    for table in (ours, warm.table, new.table):
        check_same_rows(table, theirs)

    def ms_a_night(totals: dict[str, float]) -> Figures:
        return {name: 1000 * total / NIGHTS for name, total in totals.items()}

    return ms_a_night({name: seconds[name] for name in ("lake", "stock", "start")}) | {
        "warm_steps": ms_a_night(warm.seconds),
        "new_process_steps": ms_a_night(new.seconds),
        "floor_times_faster": seconds["stock"] / (sum(new.seconds.values()) + seconds["start"]),
    }


if __name__ == "__main__":
    steps = BareSteps(Path(sys.argv[1]))
    steps.sweep()
    print(json.dumps(steps.seconds))
