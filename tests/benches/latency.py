"""The small workload in a bucket that answers after 20 ms, as S3 does."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import servers
from contenders import Lake, stock_script, timed
from data import append, appends, check_same_rows, night
from proxy import Answer, Proxy, Request
from workloads import Figures

DELAY, DAYS, WARM_NIGHTS, NIGHTS = 0.02, 8, 10, 15


class Timeline:
    """A proxy's rule that delays each request, and notes when it began and ended."""

    def __init__(self) -> None:
        self.spans: list[tuple[float, float, str]] = []

    def __call__(self, request: Request) -> Answer:
        began = time.monotonic()
        time.sleep(DELAY)
        answer = request.forward()
        self.spans.append((began, time.monotonic(), f"{request.method} {request.target}"))
        return answer

    def rounds(self) -> int:
        """The longest chain of requests of which each began after the one before had ended."""
        count, free_at = 0, 0.0
        for began, ended, _ in sorted(self.spans, key=lambda span: span[1]):
            if began >= free_at:
                count, free_at = count + 1, ended
        return count


def in_a_bucket(binary: Path, scratch: Path, tables: int) -> Figures:
    """Nights 11 to 15 count. Stock runs on 8 threads."""
    totals = {name: {"seconds": 0.0, "requests": 0.0, "rounds": 0.0} for name in ("lake", "stock")}
    with servers.minio() as endpoint, Proxy(endpoint) as proxy, ThreadPoolExecutor(8) as pool:
        bucket = f"s3://{servers.new_bucket(endpoint)}"
        ours, theirs = ([f"{bucket}/{side}/t{number}.lance" for number in range(tables)] for side in totals)
        lake = Lake(binary, scratch / "lake", DAYS, f"{bucket}/lake", AWS_ENDPOINT=proxy.url)

        def stock(day: int) -> None:
            list(pool.map(lambda table: stock_script(table, night(day), DAYS, proxy.url), theirs))

        for day in range(NIGHTS):
            for piece in appends(day, 20_000):
                list(pool.map(partial(append, piece=piece), ours + theirs))
            for name, sweep in [("lake", partial(lake.sweep, night(day + 1))), ("stock", partial(stock, day + 1))]:
                proxy.rule = timeline = Timeline()
                figures = {"seconds": timed(sweep), "requests": len(timeline.spans), "rounds": timeline.rounds()}
                for key in figures if day >= WARM_NIGHTS else ():
                    totals[name][key] += figures[key] / (NIGHTS - WARM_NIGHTS)
        check_same_rows(ours[0], theirs[0])
    return {"times_faster": totals["stock"]["seconds"] / totals["lake"]["seconds"], **totals}


WORKLOADS: dict[str, Callable[[Path, Path], Figures]] = {
    "bucket": partial(in_a_bucket, tables=1),
    "bucket-50": partial(in_a_bucket, tables=50),
}
